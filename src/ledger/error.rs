//! Why a ledger could not be used.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

use crate::read::own_files::OwnFile;

/// Why a ledger could not be used. After an error, the ledger is as it was before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture is bad, or conflicts with the ledger.
    #[error(transparent)]
    Capture(#[from] crate::Error),
    /// Something is wrong with the ledger itself.
    #[error("ledger {}: {problem}", path.display())]
    Ledger {
        /// The ledger's file.
        path: PathBuf,
        /// What is wrong.
        problem: Problem,
    },
}

impl Error {
    pub(super) fn is_locked(&self) -> bool {
        matches!(self, Self::Ledger { problem: Problem::Locked, .. })
    }
}

/// What is wrong with a ledger.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// There is no file.
    #[error("there is none. Make one with `truetally ledger import`, or pass --ledger.")]
    Missing,
    /// The file has no bytes. A new ledger is never empty, so this one may have been truncated.
    #[error("it is empty: it was cut to nothing, or nothing was imported. {RESTORE}")]
    Empty,
    /// The path is named like a capture, so it was probably given by mistake.
    #[error("that is a capture's name. Name captures before --ledger, or a ledger after it.")]
    NamedLikeCapture,
    /// The file is some other SQLite database.
    #[error("this database is not a ledger. Pass another --ledger.")]
    OtherDatabase,
    /// The file is no SQLite database at all.
    #[error("it is damaged, or is not a ledger. {RESTORE}")]
    NoDatabase,
    /// A later release wrote something, described here, that this one does not know.
    #[error("{0}. Upgrade truetally.")]
    Newer(String),
    /// Stored bytes, described here, are not what was written.
    #[error("it is damaged ({0}). {RESTORE}")]
    Damaged(String),
    /// Another process held the lock for longer than we would wait.
    #[error("another process keeps it locked. Try again when that has ended.")]
    Locked,
    /// A write failed, for this reason.
    #[error("the disk is full or failing ({0}). What it held is intact; make room and try again.")]
    DiskFull(String),
    /// The file cannot be opened or written, for this reason.
    #[error("it cannot be used ({0}). Check the path and its permissions.")]
    Unusable(String),
    /// A filter names something that the ledger does not have.
    #[error("nothing in it has that task, attempt or thread.")]
    NothingSelected,
    /// A filter names only captures whose usage is all charged to other work.
    #[error(
        "all that the captures of that task hold is charged to another. \
         See `--by task`, and `truetally ledger relabel`."
    )]
    ChargedElsewhere,
    /// The ledger has nothing that matches what was to be forgotten.
    #[error(
        "it has nothing of that to forget. `truetally ledger show --by KEY` lists what it has."
    )]
    NothingToForget,
    /// Several projects have the last name that was to be forgotten.
    #[error(transparent)]
    AmbiguousProject(crate::report::AmbiguousProject),
    /// The ids of several sessions, of which these are the first, start with what was to be forgotten.
    #[error("several sessions fit: {}", .0.join(", "))]
    AmbiguousSession(Vec<String>),
    /// Forgetting would change the total of the usage that stays in this thread.
    #[error("forgetting that would change the total of thread {0}, so nothing was removed.")]
    Inseparable(String),
    /// A run that is to be relabelled is still being recorded.
    #[error("a run under that name is still running. Relabel it when it has ended.")]
    StillRunning,
    /// The file is another kind that truetally writes, such as a state. The text says which command
    /// reads it.
    #[error("{0}")]
    OtherFile(&'static str),
}

const RESTORE: &str = "Restore a backup, or import into a new ledger.";

/// An [`Error`] that does not know its ledger's path yet.
#[derive(Debug)]
pub(super) enum Failure {
    Capture(crate::Error),
    Problem(Problem),
}

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub fn at(self, path: &Path) -> Error {
        match self {
            Self::Capture(error) => Error::Capture(error),
            // The file is opened only once it is known to be no database. Closing any descriptor of
            // a real ledger would release this process's locks on it.
            Self::Problem(Problem::NoDatabase)
                if let Some(own) = OwnFile::at(path).filter(|own| *own != OwnFile::Ledger) =>
            {
                Self::from(Problem::OtherFile(own.advice())).at(path)
            }
            Self::Problem(problem) => Error::Ledger { path: path.to_owned(), problem },
        }
    }
}

pub(super) fn damaged(what: impl Into<String>) -> Failure {
    Problem::Damaged(what.into()).into()
}

/// The error for a row that matches its checksum but cannot be decoded, which means that a later
/// release wrote it.
pub(super) fn unknown_content() -> Failure {
    Problem::Newer("it holds a runtime, format or fact that this release does not know".into())
        .into()
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::Capture(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Problem::Unusable(error.to_string()).into()
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let reason = error.to_string();
        Self::Problem(match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Problem::NoDatabase,
            // Our statements are valid for the schema, so one that fails has met a damaged table or
            // value.
            None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::Unknown) => {
                Problem::Damaged(reason)
            }
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Problem::DiskFull(reason),
            Some(ErrorCode::DatabaseBusy) => Problem::Locked,
            Some(_) => Problem::Unusable(reason),
        })
    }
}
