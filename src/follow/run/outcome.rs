//! How a supervised run ended, and its form in JSON.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use serde::Serialize;

use super::exit::Exit;
use super::system;
use crate::Summary;
use crate::ledger::StopReason;
use crate::report::Estimate;

/// How a run ended, and what it spent.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunOutcome {
    /// How the agent ended.
    pub exit: Exit,
    /// The budget that interrupted the agent, if one did.
    pub stopped_by: Option<StopReason>,
    /// A budget was passed, before or after the agent's end.
    pub is_over_budget: bool,
    /// What the runs of the shared budget have spent, if that is more than it allows.
    pub shared_excess: Option<u64>,
    /// What the run cost, if it had a budget in dollars.
    pub estimate: Option<Estimate>,
    /// The sessions that are counted, though another agent in the same folder may have written them.
    pub doubtful_threads: BTreeSet<String>,
    /// How many earlier runs the ledger has under the same task and attempt.
    pub earlier_runs: usize,
    /// What the run spent, or the conflict or overflow that left it without a total.
    pub summary: Result<Summary, crate::Error>,
}

/// A summary with the extra member `run`, ready to be serialized.
#[derive(Debug, Serialize)]
pub struct RunReport<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    run: RunEnding<'a>,
}

/// The member `run` of a [`RunReport`].
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct RunEnding<'a> {
    exit_code: Option<i32>,
    signal: Option<String>,
    stopped_by: Option<StopReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier_runs: Option<NonZeroUsize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "listPriceEstimate")]
    estimate: Option<&'a Estimate>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    doubtful_threads: &'a BTreeSet<String>,
}

/// The exit code of a process, or the name of the signal that ended it.
pub(super) fn code_and_signal(exit: Exit) -> (Option<i32>, Option<String>) {
    match exit {
        Exit::Code(code) => (Some(code), None),
        Exit::Signal(number) => (None, Some(system::signal_name(number))),
        Exit::Unknown => (None, None),
    }
}

impl RunOutcome {
    /// The summary together with how the agent ended, if there is a summary.
    pub fn report(&self) -> Option<RunReport<'_>> {
        let (exit_code, signal) = code_and_signal(self.exit);
        let earlier_runs = NonZeroUsize::new(self.earlier_runs);
        let run = RunEnding {
            exit_code,
            signal,
            stopped_by: self.stopped_by,
            earlier_runs,
            estimate: self.estimate.as_ref(),
            doubtful_threads: &self.doubtful_threads,
        };
        Some(RunReport { summary: self.summary.as_ref().ok()?, run })
    }
}
