//! How a task or a suite came out.

use std::fmt;

use serde::Serialize;

/// How a task or a suite came out. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GateOutcome {
    /// It is over a limit.
    Failed,
    /// The gate cannot tell.
    Blocked,
    /// The candidate lacks the task.
    NotRun,
    /// It is within its limits. That says nothing about the quality of the work.
    Passed,
}

impl fmt::Display for GateOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::NotRun => "not-run",
            Self::Passed => "passed",
        })
    }
}
