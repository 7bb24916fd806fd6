//! How a task or a suite came out.

use std::fmt;

use serde::Serialize;

/// How a task or a suite came out. The variants are ordered from worst to best, and a suite takes
/// the least of its metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GateOutcome {
    /// The task or suite is over a limit.
    Failed,
    /// The data cannot show whether the limits hold, as when an attempt is partial.
    Blocked,
    /// The candidate lacks the task.
    NotRun,
    /// The task or suite is within its limits. That says nothing about the quality of the work.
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
