//! Stage 3: the one state machine. All counting happens here.
//!
//! [`State`] holds [facts](fact) per thread. Facts only ever join, so states merge in any order and
//! any number of times. What they add up to is derived afterwards, one thread at a time, as
//! [entries](Entry), and only for the threads that changed.

mod counter;
mod derive;
mod digest;
mod draft;
mod entry;
mod exec;
mod fact;
mod links;
mod messages;
mod place;
mod record;
mod requests;
mod seen;
mod set;
mod settle;
mod state;
mod tally;
mod thread;
mod window;

pub(crate) use self::entry::Evidence;
pub use self::entry::{Entry, EntryKind, Filter, Observation, Verdict};
pub use self::fact::TurnState;
pub(crate) use self::fact::{
    About, Doubt, Fact, Gap, Message, Note, Outcome, Reading, Report, Request, Role, Turn, Until,
};
pub(crate) use self::place::{Place, Scope};
pub use self::record::Record;
pub use self::state::State;
pub use self::tally::{Coverage, Tally, Turns};
pub(crate) use self::thread::ThreadKey;
