//! Why the gate has no verdict.

use std::io;
use std::path::PathBuf;

/// A side or a limit cannot be read, or a baseline cannot be saved. The caller adds the path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GateError {
    /// A file or a folder cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A capture is bad, and the reader is strict.
    #[error(transparent)]
    Capture(#[from] crate::Error),
    /// The file is no baseline.
    #[error("neither a folder of tasks nor a file written by `gate --save`")]
    NotABaseline(#[source] Option<io::Error>),
    /// The baseline is from a later release.
    #[error("only schemaVersion 1 is known. Update truetally, or save the baseline again.")]
    NewerBaseline,
    /// The baseline has contents that no release writes, such as a task with no attempts.
    #[error("{0}. Restore the file, or save the baseline again.")]
    DamagedBaseline(String),
    /// Two entries of a folder stand for one task.
    #[error(
        "{} and {} are both the task {task}. Rename one, or move both into its folder.",
        .entries[0].display(), .entries[1].display()
    )]
    RepeatedTask {
        /// The task's name.
        task: String,
        /// The entries' names.
        entries: [PathBuf; 2],
    },
    /// A file of limits has a mistake.
    #[error(r#"{message}. Write [tasks."NAME"], then max-increase = "5%" or max-tokens = 500."#)]
    BadLimits {
        /// The line of the mistake, counted from 1.
        line: usize,
        /// What is wrong there.
        message: String,
    },
    /// The text does not parse as a [`Percent`](super::Percent).
    #[error("expected a percentage of 0% or more, such as 10% or 2.5%")]
    NotAPercentage,
}
