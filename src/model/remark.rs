//! What a capture says besides usage. A remark changes no total and no digest, and only the cache stores it.

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Id, Time};

/// The remarks to keep. By default there are none, and reading pays nothing for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Remarks {
    /// The latest reading of each rate limit.
    pub rate_limits: bool,
    /// Compactions, the names of the tools that were called, and the sizes of their results.
    pub activity: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Remark {
    Call {
        id: Fingerprint,
        tool: Id,
        /// The usage of the request that made the call is written after it, not before.
        precedes_usage: bool,
    },
    /// The size in bytes of a call's result. If the line was over the size bound, the true size is larger.
    Result(Fingerprint, u64),
    Compaction(Fingerprint),
    RateLimit(RateLimit),
}

/// How much of a plan's allowance for some stretch of time is used up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RateLimit {
    /// Tells apart the allowances of one runtime.
    pub(crate) name: Id,
    pub(crate) window_minutes: Option<u64>,
    pub(crate) used_percent: f64,
    pub(crate) resets_at: Option<Time>,
}
