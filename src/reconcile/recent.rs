//! Keeps the cost of a live update apart from the length of its thread.
//!
//! New facts nearly always concern only a thread's latest ones. A copy of those is added up before
//! and after, by the usual rules, and the thread's tally moves by the difference. Anything else has
//! the whole thread added up again, as a summary always does.

use hashbrown::HashSet;

use super::entry::Filter;
use super::placed::Placed;
use super::settle::Settled;
use super::state::State;
use super::thread::Thread;
use crate::model::{Fact, Fingerprint, Id, Outcome, Role, Time, Until};
use crate::runtimes::Place;

/// A new copy has this many of a thread's requests, turns and messages.
const KEPT: usize = 4;

/// A thread with more requests, turns or messages is given a copy of its latest ones, and a copy
/// that has grown this large is cut back.
const MOST: usize = 32;

/// A copy of one thread's latest facts.
#[derive(Clone, Debug, Default)]
pub(super) struct Recent {
    /// It holds one thread.
    state: State,
    /// The turns and messages that are too old to be in the copy.
    turns: HashSet<Id>,
    messages: HashSet<Fingerprint>,
    /// When the last of those messages was.
    edge: Option<(Option<Time>, u64)>,
}

fn size(thread: &Thread) -> usize {
    thread.requests.next_index().max(thread.turns.items().len()).max(thread.messages.items().len())
}

/// Counters, totals, copies and whole messages are weighed against the whole of their thread.
fn has_counters(thread: &Thread) -> bool {
    !(thread.readings.items().is_empty()
        && thread.reports.items().is_empty()
        && thread.totals.items().is_empty())
        || thread.depends_on_relatives()
        || thread.gaps.items().iter().any(|gap| matches!(gap.fact.until, Until::Spent(_)))
}

/// The facts in order of time, and how many come before the last few.
fn in_order<T>(facts: &[Placed<T>]) -> (Vec<&Placed<T>>, usize) {
    let mut facts: Vec<_> = facts.iter().collect();
    facts.sort_by_key(|fact| fact.place.moment());
    let earlier = facts.len().saturating_sub(KEPT);
    (facts, earlier)
}

impl State {
    /// What the thread of `news` will add up to once they are merged, if its recent facts can tell.
    pub(super) fn settle_by_difference(&mut self, news: &Thread) -> Option<Settled> {
        if !self.filter.live || self.depends_on_bindings() {
            return None;
        }
        let index = self.position(&news.key)?;
        let thread = &self.threads[index];
        let mut about = thread.about.clone();
        about.join(news.about.clone());
        if size(thread) <= MOST.max(size(news))
            || has_counters(thread)
            || has_counters(news)
            || about != thread.about
            || news.requests.iter().any(|(request, _)| request.role == Role::Whole)
            || !news.gaps.items().is_empty()
            || news.turns.items().iter().any(|turn| turn.fact.review)
        {
            return None;
        }
        let mut settled = self.unsettle(index)?;
        let mut recent = settled.recent.take().unwrap_or_else(|| {
            self.threads[index].sort();
            let mut recent = Box::<Recent>::default();
            recent.move_to_end_of(&self.threads[index], &self.filter);
            recent
        });
        if !recent.has_every_fact_repeated_in(news, self) {
            return None;
        }

        let (before, issues) = (recent.state.tally().ok()?.clone(), recent.state.issues().ok()?);
        recent.state.merge_thread(news.clone(), None);
        if recent.state.issues().ok()? != issues || !recent.is_in_order() {
            return None;
        }
        settled.adjust(&before, &recent.state.total);
        if let Some(full) = recent.state.threads.pop_if(|thread| size(thread) > MOST) {
            recent.move_to_end_of(&full, &self.filter);
        }
        settled.recent = Some(recent);
        Some(settled)
    }
}

impl Recent {
    /// Keeps the latest facts of `thread`, which must be sorted.
    fn move_to_end_of(&mut self, thread: &Thread, filter: &Filter) {
        self.state = State::new();
        self.state.set_filter(filter.clone());
        let mut keep = |place: &Place, fact| self.state.insert(&thread.key, place.clone(), fact);
        thread.described.iter().for_each(|place| keep(place, Fact::About(thread.about.clone())));

        let earlier = thread.requests.next_index().saturating_sub(KEPT);
        for (nth, (request, place)) in thread.requests.iter().enumerate() {
            // Every record of a counter repeats its basis.
            if nth >= earlier || request.role == Role::Basis {
                keep(place, Fact::Request(request.with_id(request.id.into())));
            }
        }

        let (turns, earlier) = in_order(thread.turns.items());
        self.turns.extend(turns[..earlier].iter().map(|turn| turn.fact.id.clone()));
        turns[earlier..].iter().for_each(|turn| keep(&turn.place, Fact::Turn(turn.fact.clone())));

        let (messages, earlier) = in_order(thread.messages.items());
        let (left, kept) = messages.split_at(earlier);
        self.messages.extend(left.iter().map(|message| message.fact.key));
        self.edge = self.edge.max(left.last().map(|message| message.place.moment()));
        // A turn has the time of its first message.
        let first = left.iter().rev().take_while(|message| message.fact.followed).last();
        for message in first.into_iter().chain(kept) {
            keep(&message.place, Fact::Message(message.fact));
        }
    }

    /// An update may repeat a request, a turn or a message that `whole` already has. The difference
    /// is right only if the copy has it too, since it would otherwise be counted as new.
    fn has_every_fact_repeated_in(&self, news: &Thread, whole: &State) -> bool {
        let has =
            |state: &State, id| state.seen.find(&state.threads, news.key.runtime, id).is_some();
        news.requests.iter().all(|(new, _)| has(&self.state, new.id) || !has(whole, new.id))
            && news.turns.items().iter().all(|new| !self.turns.contains(&new.fact.id))
            && news.messages.items().iter().all(|new| !self.messages.contains(&new.fact.key))
    }

    /// Whether the messages here follow those left behind. A failure is judged by its neighbours.
    fn is_in_order(&self) -> bool {
        let messages = self.state.threads.iter().flat_map(|thread| thread.messages.items());
        messages.filter(|message| !self.messages.contains(&message.fact.key)).all(|message| {
            Some(message.place.moment()) > self.edge && message.fact.outcome != Outcome::Failed
        })
    }
}
