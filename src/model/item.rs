//! The items of a turn, such as commands and messages, without their content.

use serde::Serialize;

/// What an agent did, in our own words only: no text of a capture gets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Item {
    /// `message`, `reasoning`, `command`, `file-change`, `tool`, `sub-agent`, `error` or `other`.
    pub kind: &'static str,
    /// `completed`, `failed` or `declined`, where the source says.
    pub status: Option<&'static str>,
    /// A command's exit code.
    pub exit_code: Option<i32>,
}

impl Item {
    pub(crate) const fn of(kind: &'static str) -> Self {
        Self { kind, status: None, exit_code: None }
    }

    /// `status` is the runtime's own word. One that we do not know is dropped.
    pub(crate) fn new(kind: &'static str, status: Option<&str>, exit_code: Option<i64>) -> Self {
        let status = match status {
            Some("completed") => Some("completed"),
            Some("failed" | "error") => Some("failed"),
            Some("declined") => Some("declined"),
            _ => None,
        };
        Self { kind, status, exit_code: exit_code.and_then(|code| code.try_into().ok()) }
    }
}
