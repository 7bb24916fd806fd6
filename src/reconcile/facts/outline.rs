//! What ties one capture's facts to those of others, so that unrelated captures can be added up apart.
//!
//! Every rule that looks beyond its own thread needs a tie here. The tests of the history compare
//! the sum of the parts with the sum of the whole.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::{Deserialize, Serialize};

use super::store::FactStore;
use super::thread::ThreadFacts;
use crate::model::{Id, Time, Until};

/// A short description of some facts. Only the build that made it may read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    /// The hashes of all that the facts name. Two states with no tie in common do not affect each
    /// other's entries. A collision only makes two states be added up together.
    pub(crate) ties: Vec<u64>,
    /// The ids of the threads, and of their parents.
    pub(crate) threads: Vec<Id>,
    /// The times of the first and of the last fact.
    pub(crate) span: Option<(Time, Time)>,
    /// A total may cover warm-up agents, which any thread of its runtime may be.
    pub(crate) depends_on_all: bool,
}

fn tie(name: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

impl Outline {
    pub(crate) fn of(store: &FactStore) -> Self {
        let mut outline = Self::default();
        for thread in store.threads.iter() {
            outline.add(thread);
        }
        outline.ties.sort_unstable();
        outline.ties.dedup();
        outline
    }

    fn add(&mut self, thread: &ThreadFacts) {
        let ThreadFacts { key, about, .. } = thread;
        let unnamed_sub_agents = || tie((key.runtime, "sub-agents"));
        let messages = || tie((key.runtime, "messages"));
        let relatives = [&key.id].into_iter().chain(&about.parent);
        self.threads.extend(relatives.clone().filter(|id| !id.is_empty()).cloned());
        let names = relatives.chain(&about.ancestor).chain(&about.harness_names);
        self.ties.extend(names.map(|id| tie(&**id)));
        self.ties.extend(thread.requests().map(|request| tie(&*request.fact.id)));
        // A Claude Code turn is named after a request, and a Codex review after its parent's turn.
        let turns = thread.turns.items().iter().map(|turn| &turn.fact);
        let named = turns.filter(|turn| turn.review || key.runtime.rules().usage_grows);
        self.ties.extend(named.map(|turn| tie(&*turn.id)));
        if about.is_sub_agent && about.parent.is_none() {
            self.ties.push(unnamed_sub_agents());
        }
        if !thread.messages.items().is_empty() {
            self.ties.push(messages());
        }
        let gaps = thread.gaps.items().iter().map(|gap| &gap.fact.until);
        for until in gaps.chain(thread.unrecorded.items().iter().map(|it| &it.fact.until)) {
            match until {
                Until::Thread(id)
                | Until::Review(id)
                | Until::Record(id)
                | Until::FinalCounts(id)
                | Until::Identity(id) => self.ties.push(tie(&**id)),
                Until::Original(_) => self.ties.push(messages()),
                Until::Child => self.ties.push(unnamed_sub_agents()),
                Until::Never
                | Until::Recorded
                | Until::Totalled
                | Until::Spent(_)
                | Until::Longer(..)
                | Until::Compactions(_)
                | Until::Streamed
                | Until::Echoed
                | Until::Events(_) => {}
            }
        }
        let originals = thread.totals.items().iter().filter_map(|total| total.fact.unless.as_ref());
        self.ties.extend(originals.map(|id| tie(&**id)));
        self.depends_on_all |= thread.has_untimed_total();
        for time in thread.places().filter_map(|place| place.time) {
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
        }
    }
}
