//! Adds up entries, and keeps each thread's sum until the thread changes.

mod digest;
mod issue;
mod live_update;
mod running;
mod settled;
mod tally;
mod thread_sum;

pub use self::issue::Issue;
pub(super) use self::running::RunningSums;
#[cfg(feature = "read")]
pub(crate) use self::running::SavedSums;
#[cfg(feature = "ledger")]
pub(crate) use self::settled::SettledSums;
pub use self::tally::{Coverage, Tally, Turns};
