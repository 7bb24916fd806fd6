//! The one state machine. All counting happens here.
//!
//! [`State`] holds [facts](crate::model::Fact) per thread. Facts only ever join, so states merge in any order and
//! any number of times. What they add up to is derived afterwards, one thread at a time, as
//! [entries](Entry), and only for the threads that changed.

mod counter;
mod derive;
mod digest;
mod draft;
mod entry;
mod forks;
mod index;
mod issue;
mod links;
mod listing;
mod messages;
#[cfg(feature = "read")]
mod packed;
mod placed;
mod recent;
mod record;
mod remarks;
mod reports;
mod requests;
mod seen;
mod set;
mod settle;
mod shelf;
mod source;
mod state;
mod strays;
mod tally;
mod thread;
mod totals;
mod wire;

pub use self::entry::{Entry, EntryKind, Filter, Observation};
pub(crate) use self::entry::{Evidence, LeftOut};
pub use self::issue::Issue;
#[cfg(feature = "report")]
pub(crate) use self::listing::Listing;
#[cfg(feature = "read")]
pub(crate) use self::packed::{AsJson, Packed, Sums};
pub use self::record::Record;
pub use self::source::{Source, UnknownTypes};
pub use self::state::State;
pub use self::tally::{Coverage, Tally, Turns};
