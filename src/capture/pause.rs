//! Puts a capture away between two lines, and takes it up again in another process.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::line_policy::{LinePolicy, with_source};
use super::scanner::ScannerPosition;
use super::{Capture, Options};
use crate::model::Origin;
use crate::reconcile::{FactSnapshot, Filter, Source, State};

impl Options {
    /// Whether a capture that is read like this can be paused. What an audit and the activity of a
    /// session add is large and seldom asked for, and tool names are stored nowhere.
    pub(crate) fn allow_pausing(&self) -> bool {
        !(self.audit || self.remarks.activity)
    }
}

/// The first part of a paused capture. It is all that is read if the capture has not grown.
#[derive(Serialize, Deserialize)]
struct Findings {
    facts: FactSnapshot,
    /// What the capture is and adds if it ends here, unless that is an error.
    ending: Option<(Source, FactSnapshot)>,
}

impl Capture {
    /// All that the capture has learnt, without any content, for [`resume`](Self::resume) or
    /// [`facts_of_paused`](Self::facts_of_paused).
    ///
    /// `None` within a line or a value, and after a fault.
    pub(crate) fn pause(&mut self) -> Option<Vec<u8>> {
        let is_sound =
            self.failure.is_none() && self.policy.fault.is_none() && !self.policy.has_broken_off();
        let position = self.scanner.position().filter(|_| is_sound)?;
        let findings =
            Findings { facts: self.policy.state.snapshot(), ending: self.snapshot_of_ending() };
        // Facts leave out their empty fields, which only an encoding with field names can read back.
        let mut paused = rmp_serde::to_vec_named(&findings).ok()?;
        rmp_serde::encode::write_named(&mut paused, &(position, &self.policy)).ok()?;
        Some(paused)
    }

    fn snapshot_of_ending(&mut self) -> Option<(Source, FactSnapshot)> {
        let facts = std::mem::take(&mut self.policy.state);
        let mut ending = self.policy.clone();
        ending.is_at_end = true;
        self.policy.state = facts;
        // `follow` states no reach, but `sum` may be the one to read this.
        let states_reach = self.options.states_reach || ending.database.is_none();
        let threads = if states_reach { self.policy.state.thread_keys() } else { Vec::new() };
        let ending = ending.end(threads, &Filter::default()).ok()?;
        let source = Source { origin: Arc::default(), ..ending.sources().next()?.clone() };
        Some((source, ending.snapshot()))
    }

    /// Makes a new capture go on from where one was `paused` by this same build, under the same
    /// options and origin. If that fails, it is still new.
    pub(crate) fn resume(&mut self, paused: &[u8]) -> Option<()> {
        let mut decoder = rmp_serde::Deserializer::from_read_ref(paused);
        let findings = Findings::deserialize(&mut decoder).ok()?;
        let (position, mut policy) =
            <(ScannerPosition, LinePolicy)>::deserialize(&mut decoder).ok()?;
        let origin = self.policy.source.origin.clone();
        policy.state.restore_snapshot(&origin, findings.facts)?;
        policy.set_origin(origin);
        self.scanner.restore_position(position);
        self.policy = policy;
        Some(())
    }

    /// What [`into_facts`](Self::into_facts) would give right after [`resume`](Self::resume).
    pub(crate) fn facts_of_paused(paused: &[u8], origin: Origin, filter: &Filter) -> Option<State> {
        let Findings { facts, ending } = rmp_serde::from_slice(paused).ok()?;
        let (source, ending) = ending?;
        let origin = Arc::new(origin);
        let mut state = State::new();
        state.restore_snapshot(&origin, facts)?;
        state.restore_snapshot(&origin, ending)?;
        Some(with_source(state, Source { origin, ..source }, filter))
    }
}
