//! Keeps the remarks of captures beside their facts.

use std::collections::BTreeMap;

use crate::model::{Id, RateLimit, Remark, Time};
use crate::runtimes::{Place, Runtime, ThreadKey};

#[derive(Clone, Debug, Default)]
pub(crate) struct KeptRemarks {
    /// The calls, results and compactions, in no order and once for each copy of a capture.
    pub(crate) all: Vec<(ThreadKey, Place, Remark)>,
    /// The latest reading of each rate limit, by its runtime, its name and its window in minutes.
    pub(crate) rate_limits: BTreeMap<(Runtime, Id, Option<u64>), (Time, RateLimit)>,
    /// The last reading of each limit that came with no time. Only a live reader can date it.
    pub(crate) undated_rate_limits: BTreeMap<(Runtime, Id, Option<u64>), RateLimit>,
}

impl KeptRemarks {
    pub(crate) fn add(&mut self, thread: ThreadKey, place: Place, remark: Remark) {
        match (remark, place.time) {
            (Remark::RateLimit(limit), Some(time)) => {
                self.add_rate_limit(thread.runtime, time, limit);
            }
            (Remark::RateLimit(limit), None) => {
                let key = (thread.runtime, limit.name.clone(), limit.window_minutes);
                self.undated_rate_limits.insert(key, limit);
            }
            (remark, _) => self.all.push((thread, place, remark)),
        }
    }

    pub(crate) fn add_rate_limit(&mut self, runtime: Runtime, time: Time, limit: RateLimit) {
        let key = (runtime, limit.name.clone(), limit.window_minutes);
        let is_later = |(then, old): &(Time, RateLimit)| {
            (time, limit.used_percent) > (*then, old.used_percent)
        };
        if self.rate_limits.get(&key).is_none_or(is_later) {
            self.rate_limits.insert(key, (time, limit));
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.all.extend(other.all);
        self.undated_rate_limits.extend(other.undated_rate_limits);
        for ((runtime, ..), (time, limit)) in other.rate_limits {
            self.add_rate_limit(runtime, time, limit);
        }
    }
}
