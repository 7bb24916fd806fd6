//! Finds the forks in a store whose original session was deleted.
//!
//! A fork copies messages under new ids, but each copy keeps the time of its original. Copies do not
//! count. So if no other message has that time, the original's usage is missing from the store.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::model::{Code, Fact, Fingerprint, Gap, Time, Until};
use crate::runtimes::{Emitter, Mark};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Originals {
    /// The time of each message with usage that is no copy.
    times: HashSet<Time>,
    /// Where each copy of a message with usage lies, with the message's time.
    copies: Vec<(Mark, Time)>,
}

impl Originals {
    /// Notes a message that has usage, at the emitter's position.
    pub(super) fn add(&mut self, time: Option<Time>, is_copy: bool, out: &Emitter) {
        match time {
            Some(time) if is_copy => self.copies.push((out.mark(), time)),
            time => self.times.extend(time),
        }
    }

    /// States one gap for each fork that has a copy with no original.
    pub(super) fn close(&mut self, out: &mut Emitter) {
        self.copies.retain(|(_, time)| !self.times.contains(time));
        self.copies.dedup_by(|(next, _), (first, _)| next.thread == first.thread);
        for (mark, time) in self.copies.drain(..) {
            let gap = Gap::new(Code::SourceGap, Fingerprint::of("original"));
            out.at_mark(mark, |out| {
                out.fact(Fact::Gap(Gap { until: Until::Original(time), ..gap }))
            });
        }
    }
}
