//! What can go wrong while following.

use std::io;

use super::budget::SharedBudget;
use crate::ledger;
use crate::report::text::count;

/// A fault while following. One that ends the work is returned as an error. One that lets counting
/// go on is reported as a notice.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture is bad, or cannot be read.
    #[error(transparent)]
    Capture(#[from] crate::Error),
    /// The ledger cannot be used at all.
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    /// A write to the ledger failed while counting went on.
    #[error("the ledger is missing some of this: {0}")]
    NotRecorded(ledger::Error),
    /// Received telemetry could not be written to the history. Its sender is told to try again.
    #[error("telemetry is counted, but the history cannot keep it: {0}")]
    NotInHistory(ledger::Error),
    /// A push of metrics failed while counting went on.
    #[error("cannot push metrics: {0}")]
    NotExported(String),
    /// The receiver of telemetry cannot listen on this address.
    #[error("cannot receive on {0}: {1}")]
    NotReceiving(std::net::SocketAddr, io::Error),
    /// The agent was not started, because we cannot switch on its telemetry.
    #[error(
        "not started: --telemetry needs a command that is called claude, codex, gemini or opencode"
    )]
    NoTelemetry,
    /// The agent was not started, because this variable or file sets an exporter of the user's own.
    #[error(
        "not started: {0} sets where the agent's telemetry goes, and --telemetry would override it. \
         Leave --telemetry out, and let that collector write a file or forward to `truetally follow --receive`."
    )]
    OwnExporter(String),
    /// The agent was not started, because its budget would have nothing to count.
    #[error(
        "not started: with {option} the agent keeps no record for a budget to count. Add {remedy}."
    )]
    CannotCount {
        /// The agent's option that switches its record off.
        option: &'static str,
        /// The agent's option that prints its usage.
        remedy: &'static str,
    },
    /// The agent was not started, because this option has its work done where a budget cannot stop it.
    #[error(
        "not started: with {0} the agent works elsewhere, where a budget cannot stop it. Leave {0} out."
    )]
    CannotStop(&'static str),
    /// This session is counted, though nothing shows that the run wrote it.
    #[error(
        "session {} is counted, but may be that of another agent in this folder",
        crate::report::text::name(.0)
    )]
    MayBeAnothers(String),
    /// The agent could not be started.
    #[error("cannot start {program}: {reason}")]
    NotStarted {
        /// The first word of the agent's command.
        program: String,
        /// The operating system's error.
        reason: io::Error,
    },
    /// The agent was not started, because its shared budget has nothing left.
    #[error("not started: {}", budget.complaint(*spent))]
    BudgetSpent {
        /// The shared budget that is used up.
        budget: SharedBudget,
        /// What the runs under that budget have spent.
        spent: u64,
    },
    /// The agent was not started, because a shared budget is kept in a ledger and there is none.
    #[error("a shared budget needs a ledger")]
    NoLedger,
    /// The ledger has this many earlier runs under the same task and attempt.
    #[error(
        "the ledger has {} under this attempt already, and adds this one to it. \
         Give each run its own --attempt.",
        count(*.0 as u64, "run")
    )]
    AttemptReused(usize),
    /// The process that would stop the agent after this one's death could not be started.
    #[error("if this process is killed, the agent will go on: cannot start /bin/sh: {0}")]
    Unguarded(io::Error),
    /// This many of the agent's processes had left its group when the budget was passed.
    #[error("processes that had left the agent's group, and are stopped too: {0}")]
    StraysStopped(usize),
    /// This many processes outside the agent's group are alive at the end of a run with a budget.
    #[error("processes that left the agent's group, and go on with no budget: {0}")]
    StraysLeft(usize),
    /// Copying the agent's output failed, and that copy was stopped.
    #[error("cannot write to {target}, so it is cut short: {reason}")]
    CopyFailed {
        /// Where the copy went: `stdout` or `the capture`.
        target: &'static str,
        /// The operating system's error.
        reason: io::Error,
    },
}
