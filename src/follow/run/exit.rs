//! How an agent's process ends.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// How long an interrupted agent has to record its last request and end.
pub const GRACE: Duration = Duration::from_secs(5);

/// How an agent's own process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// With this status.
    Code(i32),
    /// By the signal with this number.
    Signal(i32),
    /// The system would not say.
    Unknown,
}

/// What the threads around an agent know about its end.
#[derive(Default)]
pub struct Fate {
    pub exit: OnceLock<Exit>,
    /// A signal or the budget has asked for the run to end.
    pub is_told_to_stop: AtomicBool,
}
