//! The result of one check.

use serde::{Serialize, Serializer};

/// How a check ended. The variants are ordered from best to worst, and a qualification takes the
/// worst of its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckOutcome {
    /// There was evidence, and all of it fits.
    Passed,
    /// The captures hold no evidence either way.
    NotRun,
    /// The evidence cannot be judged, as when no version was declared or a line is damaged.
    Blocked,
    /// Some evidence contradicts the mapping.
    Failed,
}

impl CheckOutcome {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::NotRun => "not-run",
            Self::Blocked => "blocked",
            Self::Failed => "failed",
        }
    }
}

impl Serialize for CheckOutcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One question about the captures, and its answer.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The name of the check, such as `basis`.
    pub check: &'static str,
    /// How the check ended.
    pub state: CheckOutcome,
    /// What the captures showed.
    pub seen: String,
    /// What the evidence leaves open.
    pub unknown: Option<String>,
    /// What to do next, unless the check passed.
    pub next: Option<&'static str>,
}

/// A check with no outcome yet. Every outcome but a pass needs a next step.
#[derive(Clone, Copy)]
pub(super) struct PendingCheck(&'static str);

impl Check {
    pub(super) fn named(name: &'static str) -> PendingCheck {
        PendingCheck(name)
    }

    /// Says what the evidence leaves open.
    pub(super) fn unknown(self, unknown: impl Into<String>) -> Self {
        Self { unknown: Some(unknown.into()), ..self }
    }
}

impl PendingCheck {
    pub fn passed(self, seen: impl Into<String>) -> Check {
        self.end(CheckOutcome::Passed, seen.into(), None)
    }

    pub fn not_run(self, seen: impl Into<String>, next: &'static str) -> Check {
        self.end(CheckOutcome::NotRun, seen.into(), Some(next))
    }

    pub fn blocked(self, seen: impl Into<String>, next: &'static str) -> Check {
        self.end(CheckOutcome::Blocked, seen.into(), Some(next))
    }

    pub fn failed(self, seen: impl Into<String>, next: &'static str) -> Check {
        self.end(CheckOutcome::Failed, seen.into(), Some(next))
    }

    fn end(self, state: CheckOutcome, seen: String, next: Option<&'static str>) -> Check {
        Check { check: self.0, state, seen, unknown: None, next }
    }
}
