//! The result of one check.

use serde::{Serialize, Serializer};

/// How a check ended. The greatest of them all is the state of the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckOutcome {
    /// There was evidence, and all of it fits.
    Passed,
    /// The captures hold no evidence either way.
    NotRun,
    /// Something stands in the way of judging the evidence.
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
    /// Its name, such as `basis`.
    pub check: &'static str,
    /// How it ended.
    pub state: CheckOutcome,
    /// The evidence.
    pub seen: String,
    /// What the evidence leaves open.
    pub unknown: Option<String>,
    /// What to do, unless it passed.
    pub next: Option<&'static str>,
}

/// A check with no outcome yet. Every outcome but a pass needs a next step.
#[derive(Clone, Copy)]
pub(super) struct Pending(&'static str);

impl Check {
    pub(super) fn named(name: &'static str) -> Pending {
        Pending(name)
    }

    /// Says what the evidence leaves open.
    pub(super) fn unknown(self, unknown: impl Into<String>) -> Self {
        Self { unknown: Some(unknown.into()), ..self }
    }
}

impl Pending {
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
