//! Counts captures while they grow, and stops an agent that spends too much.
//!
//! - A [`Follower`] watches files, folders and pipes that something else writes.
//! - A [`Run`] starts the agent itself, so it can find that run's records and hold it to
//!   a [`Budget`].
//!
//! Facts only ever join, so reading something twice is always safe. What cannot be taken back is
//! the claim that a capture has ended, and so those facts wait until [`Follower::finish`].
//!
//! ```
//! use std::time::Duration;
//!
//! use truetally::follow::{Follower, Settings};
//!
//! let folder = tempfile::tempdir()?;
//! let mut follower = Follower::start(&[folder.path().into()], &Settings::default())?;
//!
//! let capture = std::fs::read("corpus/opencode/1.0.185/multi_step/run-1.jsonl")?;
//! std::fs::write(folder.path().join("run.jsonl"), capture)?;
//! while follower.totals()?.turns.completed == 0 {
//!     follower.step(Duration::from_secs(1))?;
//! }
//! assert_eq!(follower.finish()?.state.summary()?.requests, Some(3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod budget;
mod facts;
mod feed;
mod files;
mod follower;
mod journal;
mod observer;
mod own_run;
mod run;
mod stores;
mod stream;
mod tail;
mod totals;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::budget::{Budget, Metric, ParseBudgetError, SharedBudget};
pub use self::feed::{Feed, GroupTotals};
pub use self::follower::{Finished, Follower, Waker};
pub use self::observer::Observer;
pub use self::run::{Exit, Outcome, Run, RunReport};
pub use self::totals::Totals;
use crate::read::Cache;
use crate::report::text::count;
use crate::{Options, Origin, ledger};

/// How to read what is followed, and where to record it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// How to read each capture.
    pub options: Options,
    /// What is declared about every capture.
    pub template: Origin,
    /// Ask the system for no notifications, and look at everything twice a second.
    pub poll: bool,
    /// Record in this ledger as the captures grow.
    pub ledger: Option<PathBuf>,
    /// Start on each file from where this cache has it, unless it is recorded in a ledger.
    pub cache: Option<Cache>,
    /// Show this the state whenever its totals have changed, and at the end.
    pub observer: Option<Arc<dyn Observer>>,
}

/// A fault. It is an error where it ends the work, and a notice where counting goes on.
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
    /// A push of metrics failed while counting went on.
    #[error("cannot push metrics: {0}")]
    NotExported(String),
    /// The agent could not be started.
    #[error("cannot start {program}: {reason}")]
    NotStarted {
        /// The first word of its command.
        program: String,
        /// What the system said.
        reason: io::Error,
    },
    /// The agent was not started, because its shared budget has nothing left.
    #[error("not started: {}", budget.complaint(*spent))]
    BudgetSpent {
        /// The budget.
        budget: SharedBudget,
        /// What its runs have spent.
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
    /// A copy of the agent's output was given up.
    #[error("cannot write to {target}, so it is cut short: {reason}")]
    CopyFailed {
        /// `stdout` or `the capture`.
        target: &'static str,
        /// What the system said.
        reason: io::Error,
    },
}
