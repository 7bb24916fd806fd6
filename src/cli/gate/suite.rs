//! The verdict on the suite.

use std::collections::BTreeSet;

use serde::Serialize;

use super::limits::Limits;
use super::side::Side;
use super::stats::Comparison;
use super::task::{State, Task};

/// What `--json` prints, and what the other outputs are made from.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    schema_version: u32,
    pub state: State,
    /// Few tokens are not accepted work.
    acceptance: &'static str,
    #[serde(flatten)]
    pub limits: Limits,
    pub comparison: Option<Comparison>,
    pub left_out: usize,
    pub tasks: Vec<Task>,
    /// Entries that are named like captures, and hold none on either side.
    pub skipped: BTreeSet<String>,
    #[serde(skip)]
    pub has_baseline: bool,
}

impl Report {
    pub fn new(baseline: Option<&Side>, candidate: &Side, limits: Limits) -> Self {
        let sides = || baseline.into_iter().chain([candidate]);
        // A misspelt name among the limits shows as a task that was not run.
        let names = sides().flat_map(|side| side.tasks.keys()).chain(limits.tasks.keys());
        let names: BTreeSet<_> = names.collect();
        let skipped = sides().flat_map(|side| &side.skipped).filter(|name| !names.contains(name));
        let skipped = skipped.cloned().collect();

        let mut tasks: Vec<_> =
            names.iter().map(|name| Task::new(name, baseline, candidate, &limits)).collect();
        let pairs: Vec<_> = tasks.iter().filter_map(|task| task.pair.as_ref()).collect();
        let comparison = Comparison::new(&pairs, limits.max_increase);
        tasks.sort_by(Task::worst_first);

        let left_out = tasks.iter().filter(|task| task.left_out).count();
        let overall = match &comparison {
            Some(comparison) => comparison.state(limits.max_increase),
            None if baseline.is_some() || left_out == tasks.len() => State::Blocked,
            None => State::Passed,
        };
        let state = if tasks.iter().any(|task| task.fails_suite) {
            State::Failed
        } else if left_out > limits.max_blocked {
            overall.min(State::Blocked)
        } else {
            overall
        };
        Self {
            schema_version: 1,
            state,
            acceptance: "not-evaluated",
            limits,
            comparison,
            left_out,
            tasks,
            skipped,
            has_baseline: baseline.is_some(),
        }
    }
}
