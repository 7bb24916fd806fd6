//! One type for every failure, so that a binding needs only one kind of exception.

use std::fmt::Display;

use serde::Serialize;

use crate::read::state_file;
use crate::report::WindowError;
use crate::report::text::plain;
use crate::request::RequestError;
use crate::steps::StepsError;
use crate::{Code, follow};

/// Why a call has no result. An error never holds text from a capture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// The name of a [`Code`], a `USAGE_` code, `invalid-option`, `cancelled` or `internal-error`.
    pub code: String,
    /// The code, what happened and what to do.
    pub message: String,
    /// The capture at fault, if one is.
    pub path: Option<String>,
    /// The line at fault, counted from 1, if one is.
    pub line: Option<u64>,
}

impl Error {
    fn new(code: &str, detail: impl Display) -> Self {
        let message = plain(&format!("{code}: {detail}")).to_string();
        Self { code: code.into(), message, path: None, line: None }
    }

    pub(super) fn invalid_option(name: impl Display, reason: impl Display) -> Self {
        Self::new("invalid-option", format_args!("{name}: {reason}"))
    }

    pub(super) fn cancelled() -> Self {
        Self::new("cancelled", "The work was cancelled.")
    }

    pub(super) fn internal(reason: impl Display) -> Self {
        Self::new("internal-error", reason)
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        let message = plain(&error.to_string()).to_string();
        Self { code: error.code.name().into(), message, path: Some(error.path), line: error.line }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Invalid { option, reason } => Self::invalid_option(option, reason),
            RequestError::Window(WindowError::Since(why)) => Self::invalid_option("since", why),
            RequestError::Window(WindowError::Until(why)) => Self::invalid_option("until", why),
            RequestError::Window(_) => Self::invalid_option("since", "it must come before until"),
            RequestError::Prices { path, source } => {
                Self::invalid_option(format_args!("prices: {}", path.display()), source)
            }
            RequestError::Threads(why) => Self::invalid_option("jobs", why),
            RequestError::Config { .. } => Self::invalid_option("history", error),
            // The bindings read no variables and take no list of paths.
            RequestError::Variable { .. }
            | RequestError::List { .. }
            | RequestError::StdinUsedTwice => Self::internal(error),
        }
    }
}

impl From<state_file::Error> for Error {
    fn from(error: state_file::Error) -> Self {
        match error {
            state_file::Error::Capture(error) => error.into(),
            error => Self::new(Code::UnreadableInput.name(), error),
        }
    }
}

impl From<follow::Error> for Error {
    fn from(error: follow::Error) -> Self {
        match error {
            follow::Error::Capture(error) => error.into(),
            // The other errors concern a ledger or a supervised agent, and the bindings use
            // neither.
            error => Self::internal(error),
        }
    }
}

impl From<StepsError> for Error {
    fn from(error: StepsError) -> Self {
        Self { code: error.to_string(), message: error.to_string(), path: None, line: None }
    }
}
