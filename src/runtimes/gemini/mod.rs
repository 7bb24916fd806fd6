//! Gemini CLI. `docs/formats.md` says what each of its formats shows.

mod chat;
mod json;
mod stream;
mod telemetry;
mod tokens;

use std::path::Path;

pub(super) use self::chat::GeminiChat;
pub(super) use self::json::GeminiJson;
pub(super) use self::stream::GeminiStream;
pub(super) use self::telemetry::GeminiTelemetry;
use super::{Files, Format, LaunchSpec, Rules, RuntimeSpec};
use crate::model::{Id, Version};

/// The series of the totals that a process prints. It prints one or the other, so they add up.
const RESULTS: &str = "result";

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    name: "gemini",
    qualified: Version(0, 72, 0),
    derives_from: None,
    files: Files {
        variable: Some("GEMINI_CLI_HOME"),
        defaults: &[""],
        // In its sandbox, Gemini CLI keeps its chats under `.cache`.
        entries: &[".gemini/tmp", ".cache/.gemini/tmp"],
        project_note: Some(".project_root"),
        format_by_name,
        ..Files::NONE
    },
    client_flags: &[],
    launch: LaunchSpec {
        stream_options: &["--output-format stream-json", "-o stream-json"],
        ..LaunchSpec::PLAIN
    },
    rules: Rules {
        shares_requests: true,
        usage_grows: true,
        totals_cover_children: true,
        ..Rules::PLAIN
    },
    telemetry: Some(&telemetry::SPEC),
    earlier_usage: "A result of Gemini CLI may include earlier usage.",
};

/// The provider of `models`. Gemini CLI does not record which of Google's services it used, and
/// another maker's model can only have come through a proxy.
fn provider<'a>(mut models: impl Iterator<Item = &'a Option<Id>>) -> Option<&'static str> {
    let is_googles = |model: &Id| model.starts_with("gemini") || model.starts_with("gemma");
    models.any(|model| model.as_ref().is_some_and(is_googles)).then_some("google")
}

/// `chats/session-*.jsonl`, or a sub-agent's `chats/PARENT/ID.jsonl`. Older releases write `.json`.
fn format_by_name(path: &Path) -> Option<Format> {
    path.extension().filter(|&last| last == "json" || last == "jsonl")?;
    let (name, folder) = (path.file_name()?.as_encoded_bytes(), path.parent()?);
    let is_session = folder.ends_with("chats") && name.starts_with(b"session-2");
    let is_agent = folder.parent().is_some_and(|above| above.ends_with("chats"))
        && folder.file_name()?.len() == 36;
    (is_session || is_agent).then_some(Format::GeminiChat)
}
