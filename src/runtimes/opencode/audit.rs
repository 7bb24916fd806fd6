//! Checks what a record says of a session against the session's own messages.

use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::event::SessionTotal;
use crate::model::{Code, Covers, Fact, Fingerprint, Gap, Id, Time, Total, Until, Usage};
use crate::runtimes::Emitter;

/// The series of OpenCode 2's session totals, whichever source states them.
pub(super) fn session_total(usage: Usage, until: Option<Time>) -> Total {
    let id = format!("{}-{}", usage.total(), until.map_or(0, Time::millis));
    Total { until, ..Total::new("session", id.into(), vec![(None, usage)], Covers::Thread) }
}

/// The session whose messages are being read, with its total.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Audit {
    pub(super) session: Id,
    pub(super) is_v2: bool,
    pub(super) total: SessionTotal,
    line: u64,
    created: Option<Time>,
    last_message: Option<Time>,
    /// The sum of the five fields of each step or message that the total should include.
    own: HashMap<Fingerprint, u64>,
    copies: HashMap<Fingerprint, Usage>,
}

impl Audit {
    pub(super) fn new(total: SessionTotal, is_v2: bool, out: &Emitter) -> Self {
        let (session, line, created) = (out.thread.id.clone(), out.line, out.time);
        let (own, copies) = Default::default();
        Self { session, is_v2, total, line, created, last_message: None, own, copies }
    }

    pub(super) fn add(&mut self, id: &str, tokens: u64, time: Option<Time>) {
        self.own.insert(Fingerprint::of(id), tokens);
        self.last_message = self.last_message.max(time);
    }

    pub(super) fn add_copy(&mut self, id: &str, usage: Usage) {
        if self.total.has_copies {
            self.copies.insert(Fingerprint::of(id), usage);
        }
    }

    /// States what the total shows, at the session's own line.
    pub(super) fn settle(self, out: &mut Emitter) {
        let here = (out.thread.id.clone(), out.line, out.time);
        (out.thread.id, out.line, out.time) = (self.session, self.line, self.created);
        let total = self.copies.values().fold(self.total.usage, |total, &copy| total.beyond(copy));
        let requests = self.own.values().copied().fold(0, u64::saturating_add);
        // In OpenCode 2 a total also has the title. In OpenCode 1 it drops the steps that were reverted.
        let gap = Gap::new(Code::SourceGap, Fingerprint::of("session total"));
        if self.is_v2 && total.total() < requests {
            out.fact(Fact::Gap(gap));
        } else if !self.is_v2 && total.total() > requests {
            let key = gap.key.and_number(total.total());
            out.fact(Fact::Gap(Gap { key, until: Until::Spent(total.total()), ..gap }));
        }
        if self.is_v2 && total.total() > 0 {
            // A title is asked for with the first prompt, so the remainder has the session's own time.
            let until = self.last_message.max(self.total.updated);
            out.fact(Fact::Total(Box::new(session_total(total, until))));
        }
        (out.thread.id, out.line, out.time) = here;
    }
}

/// Finds the forks whose original was deleted. A copy keeps the time of its original.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Originals {
    times: HashSet<Time>,
    /// The session, the line and the time of each copy of a message that had a price.
    copies: Vec<(Id, u64, Time)>,
}

impl Originals {
    pub(super) fn add(&mut self, time: Option<Time>, is_copy: bool, out: &Emitter) {
        match time {
            Some(time) if is_copy => self.copies.push((out.thread.id.clone(), out.line, time)),
            time => self.times.extend(time),
        }
    }

    pub(super) fn close(&mut self, out: &mut Emitter) {
        self.copies.retain(|(.., time)| !self.times.contains(time));
        self.copies.dedup_by(|next, first| next.0 == first.0);
        for (session, line, time) in self.copies.drain(..) {
            (out.thread.id, out.line, out.time) = (session, line, Some(time));
            let gap = Gap::new(Code::SourceGap, Fingerprint::of("original"));
            out.fact(Fact::Gap(Gap { until: Until::Original(time), ..gap }));
        }
    }
}
