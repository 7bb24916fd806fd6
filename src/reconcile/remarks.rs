//! Keeps the remarks of captures beside their facts.

use std::collections::{BTreeMap, BTreeSet};

use super::state::State;
use crate::model::{Id, RateLimit, Remark, Time};
use crate::runtimes::{Place, Runtime, ThreadKey};

#[derive(Clone, Debug, Default)]
pub(crate) struct KeptRemarks {
    /// In no order, and once for each copy of a capture.
    pub(crate) all: Vec<(ThreadKey, Place, Remark)>,
    /// The latest reading of each limit.
    pub(crate) rate_limits: BTreeMap<(Runtime, Id, Option<u64>), (Time, RateLimit)>,
    /// Each folder with each remote that it was seen to have.
    pub(crate) checkouts: BTreeSet<(Id, Id)>,
}

impl KeptRemarks {
    pub(crate) fn add(&mut self, thread: ThreadKey, place: Place, remark: Remark) {
        match (remark, place.time) {
            (Remark::RateLimit(limit), Some(time)) => self.read(thread.runtime, time, limit),
            (Remark::RateLimit(_), None) => {}
            (Remark::Checkout { folder, remote }, _) => _ = self.checkouts.insert((folder, remote)),
            (remark, _) => self.all.push((thread, place, remark)),
        }
    }

    pub(super) fn read(&mut self, runtime: Runtime, time: Time, limit: RateLimit) {
        let key = (runtime, limit.name.clone(), limit.window_minutes);
        let is_later = |(then, old): &(Time, RateLimit)| {
            (time, limit.used_percent) > (*then, old.used_percent)
        };
        if self.rate_limits.get(&key).is_none_or(is_later) {
            self.rate_limits.insert(key, (time, limit));
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.all.extend(other.all);
        self.checkouts.extend(other.checkouts);
        for ((runtime, ..), (time, limit)) in other.rate_limits {
            self.read(runtime, time, limit);
        }
    }
}

#[cfg_attr(not(feature = "report"), expect(dead_code, reason = "only reports need these"))]
impl State {
    /// Each thread that names its remote or folder, with that.
    pub(crate) fn projects(&self) -> impl Iterator<Item = (&str, &str)> {
        let threads = self.threads.iter();
        threads.filter_map(|thread| Some((&*thread.key.id, thread.shelf.project()?)))
    }

    /// Narrows the filter further, in place of what was left out before.
    pub(crate) fn leave_out(&mut self, left_out: super::LeftOut) {
        self.set_filter(super::Filter { left_out, ..self.filter.clone() });
    }
}
