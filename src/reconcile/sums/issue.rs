//! The open gaps of one code, taken together.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::Code;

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

    /// Adds `count` gaps at `path` and `line` to the issue of their code.
    pub(crate) fn add(
        issues: &mut BTreeMap<Code, Self>,
        code: Code,
        count: u64,
        path: &str,
        line: Option<u64>,
    ) {
        let first = || Self { count: 0, ..Self::new(code, path, line) };
        let issue = issues.entry(code).or_insert_with(first);
        issue.count = issue.count.saturating_add(count);
        if (path, line) < (&issue.source, issue.line) {
            issue.source = path.to_owned();
            issue.line = line;
        }
    }
}
