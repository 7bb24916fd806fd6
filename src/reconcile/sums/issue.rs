//! The open gaps of one code, taken together.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::Code;
use crate::reconcile::entries::Entry;

/// All the open gaps of one code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Issue {
    /// What is missing.
    pub code: Code,
    /// How often.
    pub count: u64,
    /// The first capture that has it.
    pub source: String,
    /// The first line there, unless it concerns the capture as a whole.
    pub line: Option<u64>,
    /// What to do about it.
    pub next: &'static str,
}

impl Issue {
    pub(crate) fn new(code: Code, path: &str, line: Option<u64>) -> Self {
        Self { code, count: 1, source: path.to_owned(), line, next: code.next() }
    }

    /// The issue of one open gap.
    pub(crate) fn of_gap(code: Code, count: u64, entry: &Entry<'_>) -> Self {
        let next = if entry.is_thread_recorded { code.next_with_logs() } else { code.next() };
        Self { count, next, ..Self::new(code, entry.path, entry.line) }
    }

    /// Joins this issue with the one of its code among `issues`. The remedy is that of the place
    /// which is cited.
    pub(crate) fn add_to(mut self, issues: &mut BTreeMap<Code, Self>) {
        if let Some(known) = issues.remove(&self.code) {
            let count = known.count.saturating_add(self.count);
            if (&known.source, known.line, known.next) <= (&self.source, self.line, self.next) {
                self = known;
            }
            self.count = count;
        }
        issues.insert(self.code, self);
    }
}
