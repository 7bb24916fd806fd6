//! Keeps the cost of a live update apart from the length of its thread.
//!
//! New facts nearly always concern only a thread's latest ones. So a copy of those is added up
//! before and after the update, by the usual rules, and the thread's tally moves by the difference.
//! In any other case the whole thread is added up again, as it always is for a summary.

use hashbrown::HashSet;

use super::tally::Tally;
use super::thread_sum::ThreadSum;
use crate::model::{
    Fact, Fingerprint, Gap, Id, LOCAL, MessageOutcome, Request, Role, Time, Unrecorded, Until, id,
};
use crate::reconcile::entries::{Context, Filter};
use crate::reconcile::facts::{FactStore, Placed, ThreadFacts};
use crate::runtimes::Place;

/// A new copy has this many of a thread's requests, of its turns and of its messages.
const KEPT: usize = 4;

/// A thread with more requests, turns or messages than this is given a copy of its latest ones, and
/// a copy that has grown this large is cut back.
const MAX_SIZE: usize = 32;

/// Whether `thread` is long, and `news` of it can be counted from its latest facts alone.
pub(super) fn applies(thread: &ThreadFacts, news: &ThreadFacts) -> bool {
    let mut about = thread.about.clone();
    about.join(news.about.clone());
    size(thread) > MAX_SIZE.max(size(news))
        && !needs_whole_thread(thread)
        && !needs_whole_thread(news)
        && about == thread.about
        && news.requests().all(|request| request.fact.role != Role::Whole)
        && news.totals.items().is_empty()
        && news.gaps.items().is_empty()
        && (news.unrecorded.items().iter()).all(|it| {
            it.fact.until == Until::Totalled && thread.key.runtime.rules().totals_cover_children
        })
        && news.turns.items().iter().all(|turn| !turn.fact.review)
}

fn size(thread: &ThreadFacts) -> usize {
    thread.requests_at_most().max(thread.turns.items().len()).max(thread.messages.items().len())
}

/// Counters, echoes, a harness's copies and the totals of one thread are weighed as a whole.
fn needs_whole_thread(thread: &ThreadFacts) -> bool {
    !thread.readings.items().is_empty()
        || !thread.turn_reports.items().is_empty()
        || !thread.totals.items().is_empty() && !thread.key.runtime.rules().totals_cover_children
        || thread.has_second_source
        || thread.key.runtime.rules().copies_agents
        || thread.gaps.items().iter().any(|gap| matches!(gap.fact.until, Until::Spent(_)))
}

/// A copy of one thread's latest facts.
#[derive(Clone, Debug, Default)]
pub(super) struct RecentFacts {
    /// A store with the copy as its only thread.
    store: FactStore,
    /// What the copy adds up to.
    sum: ThreadSum,
    /// The turns and messages that are too old to be in the copy.
    old_turns: HashSet<Id>,
    old_messages: HashSet<Fingerprint>,
    old_blind_spots: HashSet<Fingerprint>,
    /// The levels at which the ancestors' requests left their counter. A fork's request at one of
    /// them may be a copy.
    inherited_levels: HashSet<u64>,
    /// The thread has a turn that is matched with another by its time or size.
    has_stand_ins: bool,
    /// The [moment](Place::moment) of the last of the old messages.
    last_old_message: Option<(Option<Time>, u64)>,
}

impl RecentFacts {
    /// The latest facts of `thread`, which must be sorted.
    pub(super) fn of(thread: &ThreadFacts, whole: &FactStore, filter: &Filter) -> Self {
        let has_stand_ins = thread.turns.items().iter().any(|turn| turn.fact.stand_in.is_some());
        let mut recent = Self { has_stand_ins, ..Self::default() };
        // Claude Code's copies keep their ids, so the seen map finds them.
        if !thread.key.runtime.rules().usage_grows {
            for ancestor in whole.threads.ancestors(thread) {
                let levels = ancestor.requests().filter_map(|request| id::level(&request.fact.id));
                recent.inherited_levels.extend(levels);
                let turns = ancestor.turns.items().iter().map(|turn| &turn.fact.id);
                recent.old_turns.extend(turns.filter(|turn| !turn.starts_with(LOCAL)).cloned());
            }
        }
        recent.keep_end_of(thread, filter);
        recent
    }

    /// Takes in `news`, and moves the `tally` of the whole thread by what they add.
    ///
    /// `None` if the copy cannot tell, and is of no further use. `whole` is the store that has all
    /// of the thread, before the news.
    pub(super) fn update(
        &mut self,
        tally: &mut Tally,
        news: &ThreadFacts,
        whole: &FactStore,
        filter: &Filter,
    ) -> Option<()> {
        if !self.has_every_fact_repeated_in(news, whole) {
            return None;
        }
        self.store.merge_thread(news.clone());
        let thread = &whole.threads[whole.threads.index_of(&news.key)?];
        if thread.depends_on_relatives() && !self.is_apart_from_relatives(thread, news, whole) {
            return None;
        }
        let before = std::mem::take(&mut self.sum);
        self.add_up(filter);
        let is_sound = self.store.conflict.is_none() && !self.sum.tally.overflows();
        if !is_sound || self.sum.issues != before.issues || !self.are_messages_in_order() {
            return None;
        }
        tally.subtract(&before.tally);
        tally.merge(&self.sum.tally);
        if size(&self.store.threads[0]) > MAX_SIZE {
            let full = std::mem::take(&mut self.store);
            self.keep_end_of(&full.threads[0], filter);
        }
        Some(())
    }

    /// Whether `news`, which the copy has taken in, adds up without the relatives of `thread`, and
    /// changes no sum of its parent or its sub-agents.
    fn is_apart_from_relatives(
        &self,
        thread: &ThreadFacts,
        news: &ThreadFacts,
        whole: &FactStore,
    ) -> bool {
        let runtime = thread.key.runtime;
        let sessions = || whole.threads.with_parents(thread);
        let is_own = |role| matches!(role, Role::Own | Role::ProbablyOwn | Role::Event);
        let is_new = |id: &str| news.requests().any(|new| *new.fact.id == *id);
        let is_elsewhere = |id: &str| {
            whole.find_request(runtime, id).is_some_and(|(owner, _)| owner.key != thread.key)
        };
        let is_plain = |Placed { fact, place }: &Placed<Request>| {
            let mut totals = sessions().flat_map(|session| session.totals.items());
            let final_counts = || id::of_last_request(&thread.key.id, fact.usage);
            let is_in_inherited_turn =
                || place.scope.turn.as_ref().is_some_and(|turn| self.old_turns.contains(turn));
            let may_be_copy = id::level(&fact.id)
                .is_some_and(|it| self.inherited_levels.contains(&it))
                || thread.about.ancestor.is_some() && is_in_inherited_turn();
            !is_elsewhere(&fact.id)
                && (!fact.role.has_usage()
                    || !may_be_copy
                        && !totals.any(|total| total.fact.spans(place.time))
                        && (thread.about.parent.is_none() || !is_elsewhere(&final_counts())))
        };
        let closes =
            |gap: &Placed<Gap>| matches!(&gap.fact.until, Until::FinalCounts(id) if is_new(id));
        let is_open = |spot: &Placed<Unrecorded>| {
            let mut totals = sessions().flat_map(|session| session.totals.items());
            !totals.any(|total| total.fact.spans(spot.place.time))
                && spot.place.scope.turn.as_ref().is_none_or(|turn| !is_elsewhere(turn))
        };
        let mut latest = self.store.threads[0].requests();
        !self.has_stand_ins
            && news.unrecorded.items().iter().all(is_open)
            && !thread.about.is_compaction
            && sessions().all(|session| !needs_whole_thread(session))
            && latest.clone().all(|request| is_own(request.fact.role))
            && latest.all(|request| !is_new(&request.fact.id) || is_plain(request))
            && !sessions().flat_map(|session| session.gaps.items()).any(closes)
            && (news.turns.items().iter())
                .all(|turn| turn.fact.stand_in.is_none() && !is_elsewhere(&turn.fact.id))
    }

    fn add_up(&mut self, filter: &Filter) {
        self.store.threads[0].sort();
        self.sum = ThreadSum::of(&Context::new(&self.store), &self.store.threads[0], filter, false);
    }

    /// Fills the empty store with the latest facts of `thread`, which is long and sorted.
    fn keep_end_of(&mut self, thread: &ThreadFacts, filter: &Filter) {
        let mut keep = |place: &Place, fact| self.store.insert(&thread.key, place.clone(), fact);
        if let Some(place) = &thread.described {
            keep(place, Fact::About(thread.about.clone()));
        }

        let old_requests = thread.requests_at_most().saturating_sub(KEPT);
        for (nth, Placed { fact, place }) in thread.requests().enumerate() {
            // Every normalized record repeats its counter's basis, so that stays in the copy.
            if nth >= old_requests || fact.role == Role::Basis {
                keep(place, Fact::Request(fact.clone()));
            }
        }

        let turns = by_time(thread.turns.items());
        let (old, latest) = turns.split_at(turns.len().saturating_sub(KEPT));
        self.old_turns.extend(old.iter().map(|turn| turn.fact.id.clone()));
        for turn in latest {
            keep(&turn.place, Fact::Turn(turn.fact.clone()));
        }

        let blind_spots = by_time(thread.unrecorded.items());
        let (old, latest) = blind_spots.split_at(blind_spots.len().saturating_sub(KEPT));
        self.old_blind_spots.extend(old.iter().map(|spot| spot.fact.key));
        for spot in latest {
            // The copy lacks what may close a blind spot of another kind.
            if spot.fact.until == Until::Totalled {
                keep(&spot.place, Fact::Unrecorded(spot.fact.clone()));
            } else {
                self.old_blind_spots.insert(spot.fact.key);
            }
        }

        let messages = by_time(thread.messages.items());
        let (old, latest) = messages.split_at(messages.len().saturating_sub(KEPT));
        self.old_messages.extend(old.iter().map(|message| message.fact.key));
        self.last_old_message =
            self.last_old_message.max(old.last().map(|message| message.place.moment()));
        // A turn has the time of its first message, so that of the running turn stays in the copy.
        let first_of_turn = old.iter().rev().take_while(|message| message.fact.followed).last();
        for message in first_of_turn.into_iter().chain(latest) {
            keep(&message.place, Fact::Message(message.fact));
        }
        self.store.threads.open(&thread.key);
        self.add_up(filter);
    }

    /// An update may repeat a request, a turn or a message that `whole` already has. The difference
    /// is right only if the copy has that fact too, since it would otherwise be counted as new.
    fn has_every_fact_repeated_in(&self, news: &ThreadFacts, whole: &FactStore) -> bool {
        let has = |store: &FactStore, id| store.find_request(news.key.runtime, id).is_some();
        news.requests().all(|new| has(&self.store, &new.fact.id) || !has(whole, &new.fact.id))
            && news.turns.items().iter().all(|new| !self.old_turns.contains(&new.fact.id))
            && news.unrecorded.items().iter().all(|it| !self.old_blind_spots.contains(&it.fact.key))
            && news.messages.items().iter().all(|new| !self.old_messages.contains(&new.fact.key))
    }

    /// Whether the copy's messages all come after the old ones. A failed message does not qualify,
    /// since it is matched with the store's by its neighbours, which may be old.
    fn are_messages_in_order(&self) -> bool {
        let messages = self.store.threads[0].messages.items().iter();
        messages.filter(|message| !self.old_messages.contains(&message.fact.key)).all(|message| {
            Some(message.place.moment()) > self.last_old_message
                && message.fact.outcome != MessageOutcome::Failed
        })
    }
}

fn by_time<T>(facts: &[Placed<T>]) -> Vec<&Placed<T>> {
    let mut facts: Vec<_> = facts.iter().collect();
    facts.sort_by_key(|fact| fact.place.moment());
    facts
}
