//! How an agent's process ends.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// How long an interrupted agent has to record its last request and end.
pub const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// How an agent's own process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// The process exited with this status.
    Code(i32),
    /// The signal with this number ended the process.
    Signal(i32),
    /// The system did not report how the process ended.
    Unknown,
}

/// The agent's status, which the threads for its signals, its exit and its stdout share.
#[derive(Default)]
pub struct AgentStatus {
    /// How the agent's own process ended. This is empty while it runs.
    pub exit: OnceLock<Exit>,
    /// A signal or the budget has asked for the run to end.
    pub is_told_to_stop: AtomicBool,
}
