//! What a runtime itself says that some usage cost.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// No request or session costs this many dollars. Below it, a JSON number holds a cost exactly.
const MAX_USD: f64 = 1e6;

/// An amount in billionths of a dollar. Unlike floats, whole numbers give the same sum in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Cost(u64);

impl Cost {
    /// `None` for a number that is no amount.
    pub(crate) fn from_usd(usd: f64) -> Option<Self> {
        Self::from_nanodollars((usd * 1e9).round() as u64).filter(|_| usd >= 0.0)
    }

    /// `None` for an amount over the limit.
    pub(crate) fn from_nanodollars(nanodollars: u64) -> Option<Self> {
        (nanodollars < (MAX_USD * 1e9) as u64).then_some(Self(nanodollars))
    }

    pub(crate) fn nanodollars(self) -> u64 {
        self.0
    }

    pub(crate) fn usd(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

/// A cost is written as a number of dollars.
impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.usd())
    }
}

impl<'de> Deserialize<'de> for Cost {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_usd(f64::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("a cost that is out of range"))
    }
}
