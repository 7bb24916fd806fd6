//! Why a request is refused.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use crate::report::{PricesError, WindowError};

/// A fault in the options, or in a file or variable that they rely on.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// An option has a bad value, or contradicts another. `option` is its name in camel case.
    #[error("{option}: {reason}")]
    Invalid { option: &'static str, reason: String },
    /// An environment variable has a bad value.
    #[error("{name}: {reason}")]
    Variable { name: &'static str, reason: String },
    /// The user's `config.toml` cannot be used.
    #[error("{}: {reason}", path.display())]
    Config { path: PathBuf, reason: String },
    /// The ends of the time window are outside the calendar, or in the wrong order.
    #[error(transparent)]
    Window(#[from] WindowError),
    /// The file of prices cannot be used.
    #[error("prices {}", path.display())]
    Prices { path: PathBuf, source: PricesError },
    /// The file that lists the captures cannot be read.
    #[error("unreadable-input: {}", path.display())]
    List { path: PathBuf, source: io::Error },
    #[error("stdin cannot be both the list and a capture")]
    StdinUsedTwice,
    /// The system will not start the reader's threads.
    #[error(transparent)]
    Threads(io::Error),
}

impl RequestError {
    pub(super) fn invalid(option: &'static str, reason: impl Display) -> Self {
        Self::Invalid { option, reason: reason.to_string() }
    }

    pub(super) fn variable(name: &'static str, reason: impl Display) -> Self {
        Self::Variable { name, reason: reason.to_string() }
    }
}
