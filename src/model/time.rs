//! Points in time as captures state them. The core reads no clock.

use std::num::NonZeroI64;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Milliseconds since 1970. Zero is what writers put for "unknown", so it is not a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(NonZeroI64);

impl Time {
    /// The time `millis` after the Unix epoch.
    pub fn from_millis(millis: i64) -> Option<Self> {
        NonZeroI64::new(millis).map(Self)
    }

    /// Milliseconds since the Unix epoch.
    pub fn millis(self) -> i64 {
        self.0.get()
    }

    /// The time in RFC 3339 form, if it falls within the calendar.
    pub fn to_rfc3339(self) -> Option<String> {
        Timestamp::from_millisecond(self.millis()).ok().map(|time| format!("{time:.3}"))
    }

    pub(crate) fn plus_millis(self, millis: i64) -> Self {
        Self::from_millis(self.millis().saturating_add(millis)).unwrap_or(self)
    }

    pub(crate) fn parse(rfc3339: &str) -> Option<Self> {
        Self::from_millis(rfc3339.parse::<Timestamp>().ok()?.as_millisecond())
    }
}
