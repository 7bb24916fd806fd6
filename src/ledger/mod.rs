//! A durable record of captures, in one SQLite file, that counts nothing twice.
//!
//! The ledger keeps each capture's facts, and never a total. A report merges them all, as a
//! [`Reader`](crate::read::Reader) does, so the two agree. `docs/ledger.md` describes the file.
//!
//! ```
//! use truetally::Options;
//! use truetally::ledger::Ledger;
//! use truetally::read::{Reader, Search};
//!
//! let folder = tempfile::tempdir()?;
//! let mut ledger = Ledger::open(&folder.path().join("ledger.db"))?;
//! let inputs = Search::new(["corpus/codex/0.177.3/resume"]).inputs(false)?;
//! let reader = Reader::new(Options::default());
//! assert_eq!(ledger.import(inputs.clone(), &reader)?.added, 5);
//! assert_eq!(ledger.import(inputs, &reader)?.unchanged, 5);
//!
//! let mut state = ledger.state(Default::default())?;
//! assert_eq!(state.summary()?.usage.tokens.total_tokens, Some(76_926));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod captures;
mod check_note;
mod conflict;
mod error;
mod file;
mod forget;
mod history;
mod import;
mod input;
#[cfg(feature = "follow")]
mod limit_file;
#[cfg(feature = "follow")]
pub(crate) mod live;
mod merge;
mod method;
mod moved;
mod receipt;
mod records;
mod relabel;
pub(crate) mod runs;
mod show;
mod verify;
mod write;

pub use self::conflict::Conflict;
pub use self::error::{Error, Problem};
pub use self::file::Ledger;
pub use self::forget::{Forget, Forgotten};
#[cfg(any(feature = "cli", feature = "embed"))]
pub(crate) use self::history::Inquiry;
pub use self::history::{History, Notice};
pub use self::receipt::Receipt;
pub use self::runs::{RunRecord, RunStatus, Runs, Spent, StopReason};
pub use self::verify::Verification;
