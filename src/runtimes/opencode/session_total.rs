//! Checks the total that a store or an export states for a session against the session's messages.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::event::SessionTotal;
use crate::model::{Code, Covers, Fact, Fingerprint, Gap, Id, Time, Total, Until, Usage};
use crate::runtimes::{Emitter, Mark};

/// A total of an OpenCode 2 session. All are of one series, whichever source states them.
pub(super) fn session_total(usage: Usage, until: Option<Time>) -> Total {
    let id = format!("{}-{}", usage.total(), until.map_or(0, Time::millis));
    Total { until, ..Total::new("session", id.into(), vec![(None, usage)], Covers::Thread) }
}

/// The check of the session whose messages are being read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TotalCheck {
    /// The session's own row, at the time when the session was created.
    session: Mark,
    pub(super) is_v2: bool,
    pub(super) total: SessionTotal,
    last_message: Option<Time>,
    /// The sum of the five fields of each step or message that the total should include.
    own: HashMap<Fingerprint, u64>,
    /// The usage of each copied message, if the total includes the copies.
    copies: HashMap<Fingerprint, Usage>,
}

impl TotalCheck {
    pub(super) fn new(total: SessionTotal, is_v2: bool, session: Mark) -> Self {
        Self {
            session,
            is_v2,
            total,
            last_message: None,
            own: HashMap::new(),
            copies: HashMap::new(),
        }
    }

    pub(super) fn is_of(&self, session: &Id) -> bool {
        self.session.thread == *session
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

    /// States what the total shows, at the session's own row.
    pub(super) fn finish(self, out: &mut Emitter) {
        let total = self.copies.values().fold(self.total.usage, |total, &copy| total.beyond(copy));
        let requests = self.own.values().copied().fold(0, u64::saturating_add);
        out.at_mark(self.session, |out| {
            // OpenCode 2's total also has the title, so it may be more than the messages and never
            // less. OpenCode 1's drops the steps that were reverted, so it may be less and never more.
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
        });
    }
}
