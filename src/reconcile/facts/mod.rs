//! Stores facts by thread, and joins two sightings of one fact. Nothing here adds up tokens.

mod joins;
mod links;
#[cfg(feature = "ledger")]
mod outline;
#[cfg(feature = "ledger")]
mod outlived;
mod record;
mod remarks;
mod seen;
mod set;
#[cfg(feature = "read")]
mod snapshot;
mod source;
mod store;
mod thread;
mod threads;

pub(super) use self::joins::Placed;
#[cfg(feature = "ledger")]
pub(crate) use self::outline::Outline;
#[cfg(feature = "ledger")]
pub(crate) use self::outlived::{Succession, outlived};
pub use self::record::Record;
pub(super) use self::remarks::KeptRemarks;
pub(super) use self::set::Set;
#[cfg(feature = "read")]
pub(crate) use self::snapshot::FactSnapshot;
pub(super) use self::source::Sources;
pub use self::source::{Source, UnknownTypes};
pub(super) use self::store::FactStore;
pub(super) use self::thread::ThreadFacts;
pub(super) use self::threads::Threads;
