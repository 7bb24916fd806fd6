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
    #[error(
        "neither a folder of tasks nor a file written by `gate --save`, nor an export, a state or a ledger"
    )]
    NotABaseline(#[source] Option<io::Error>),
    /// The baseline is from a later release.
    #[error("only schemaVersion 1 is known. Update truetally, or save the baseline again.")]
    NewerBaseline,
    /// The baseline has contents that no release writes, such as a task with no attempts.
    #[error("{0}. Restore the file, or save the baseline again.")]
    DamagedBaseline(String),
    /// A state or a ledger cannot be read.
    #[error(transparent)]
    Stored(Box<dyn std::error::Error + Send + Sync>),
    /// An export, a state or a ledger names no task.
    #[error("nothing in the file names a task. Write it with --task and --attempt.")]
    NoTasks,
    /// The file that should hold an attempt's outcome does not.
    #[error("{} holds no reward. Write 1 if the attempt solved its task, and 0 if not.", .0.display())]
    BadReward(PathBuf),
    /// The side lacks a task that was asked for.
    #[error("it has no task {0}. Check the name after --task.")]
    UnknownTask(String),
    /// The entries of a folder seem to be the attempts at one task, and not tasks.
    #[error("its entries look like attempts, not tasks. Name their task with --task {0}.")]
    AttemptsAsTasks(String),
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
