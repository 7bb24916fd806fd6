//! Counts captures while they grow, and stops an agent that spends too much.
//!
//! - A [`Follower`] watches files, folders and pipes that something else writes.
//! - A [`Run`] starts the agent itself, so it can find that run's records and hold it to
//!   a [`Budget`].
//!
//! Merging a fact twice changes nothing, so it is always safe to read a file again. A fact cannot
//! be taken back, though. So the facts that say that a capture has ended, such as an unfinished
//! turn, wait until [`Follower::finish`].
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

mod amount;
mod budget;
mod error;
mod facts;
mod files;
mod follower;
mod groups;
#[cfg(feature = "http")]
pub(crate) mod http;
mod journal;
mod observer;
mod own_run;
#[cfg(feature = "receive")]
mod receiver;
mod recorder;
mod run;
mod settings;
mod stores;
mod stream;
mod tail;
mod totals;
mod watch;

pub use self::amount::{Dollars, ParseAmountError, parse_tokens};
pub use self::budget::{Budget, Metric, ParseBudgetError, SharedBudget};
pub use self::error::Error;
pub use self::follower::{Finished, Follower, Waker};
pub use self::groups::{GroupTotals, GroupTracker};
#[cfg(feature = "http")]
pub use self::http::{Address, AddressError};
pub use self::observer::Observer;
pub use self::run::{Exit, Run, RunOutcome, RunReport};
pub use self::settings::Settings;
pub use self::totals::Totals;
