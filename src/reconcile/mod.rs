//! The one state machine. All counting happens here, in three steps that are a folder each.
//!
//! 1. [`facts`] stores what captures say about each thread. Two sightings of one fact join, and no
//!    fact is taken back, so states merge in any order and any number of times.
//! 2. [`entries`] derives one thread's [entries](Entry) from the facts. Each counting rule is a file
//!    there, named for the case that it handles.
//! 3. [`sums`] keeps what each thread's entries add up to, so that a total costs only the threads
//!    that changed.
//!
//! [`State`] holds the three together, and is what the other layers call.

mod entries;
mod facts;
mod state;
mod sums;

pub(crate) use self::entries::Evidence;
pub use self::entries::{Entry, EntryKind, Filter, Observation};
#[cfg(feature = "report")]
pub(crate) use self::entries::{LeftOut, Listing};
#[cfg(feature = "read")]
pub(crate) use self::facts::FactSnapshot;
#[cfg(feature = "ledger")]
pub(crate) use self::facts::{Outline, Succession};
pub use self::facts::{Record, Source, UnknownTypes};
pub use self::state::State;
#[cfg(feature = "read")]
pub(crate) use self::sums::SavedSums;
#[cfg(feature = "ledger")]
pub(crate) use self::sums::SettledSums;
pub use self::sums::{Coverage, Issue, Tally, Turns};
