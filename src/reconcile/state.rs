//! Taking in facts, and merging states.

use super::entry::Filter;
use super::index::ThreadIndex;
use super::links::Links;
use super::placed::Placed;
use super::remarks::KeptRemarks;
use super::requests::Requests;
use super::seen::{Seen, Slot};
use super::settle::Settled;
use super::source::{Source, Sources};
use super::tally::Tally;
use super::thread::Thread;
use crate::model::{
    About, Code, Error, Fact, Id, Note, Request, Role, Until, Verdict, without_credentials,
};
use crate::runtimes::{Place, ThreadKey};

/// Packing takes time, so it begins only where a state has this many threads.
const UNPACKED_THREADS: usize = 2000;

/// Everything known from any number of captures.
///
/// The same captures give the same usage, turns and digest, whatever the order in which their
/// states are [merged](Self::merge) and however often each is merged.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub(super) threads: Vec<Thread>,
    index: ThreadIndex,
    /// The thread of the last fact, which is nearly always the thread of the next.
    recent: usize,
    pub(super) seen: Seen,
    pub(super) links: Links,
    pub(crate) sources: Sources,
    pub(crate) remarks: KeptRemarks,
    /// The first conflict that some capture did not allow to be set aside.
    pub(super) conflict: Option<Error>,
    pub(super) repeats: u64,
    /// The sum of all distinct requests so far, before any is disputed or filtered out.
    requested: u64,
    /// Keep a note of everything that does not count.
    pub(crate) audit: bool,
    /// Some capture was left out for a modification time that may have been set.
    pub(crate) trusts_file_times: bool,
    /// Some capture is history or names a task or an attempt, so it matters which capture a fact is charged to.
    pub(super) has_claims: bool,
    pub(super) has_history: bool,
    pub(super) filter: Filter,
    /// The threads that are not settled.
    pub(super) changed: Vec<usize>,
    /// The sum over the threads that are.
    pub(super) total: Tally,
}

impl State {
    /// A state that knows nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds what `other` knows. The filter of `self` stays.
    pub fn merge(&mut self, other: Self) {
        self.sources.merge(other.sources);
        self.remarks.merge(other.remarks);
        self.conflict = self.conflict.take().into_iter().chain(other.conflict).min();
        self.repeats += other.repeats;
        self.audit |= other.audit;
        self.trusts_file_times |= other.trusts_file_times;
        self.has_claims |= other.has_claims;
        self.has_history |= other.has_history;
        let same_filter = self.filter == other.filter;
        for mut thread in other.threads {
            let alone = thread.settled.take().filter(|_| same_filter);
            let updated = self.settle_by_difference(&thread);
            let index = self.merge_thread(thread, alone);
            updated.into_iter().for_each(|settled| self.keep(index, settled));
        }
    }

    /// Returns the thread's index. `alone` is what it added up to on its own, if that is known.
    pub(super) fn merge_thread(&mut self, thread: Thread, alone: Option<Settled>) -> usize {
        let (known, repeats) = (self.threads.len(), self.repeats);
        let index = self.touch(&thread.key);
        let mut stands_alone = index == known && !thread.depends_on_relatives();
        self.links.relate(index, &thread.key, &thread.about);
        self.links.orphans.extend(thread.has_untimed_total().then_some(index));
        for gap in thread.gaps.items() {
            stands_alone &= !self.links.wait(index, &gap.fact);
        }
        for turn in thread.turns.items().iter().filter(|turn| turn.fact.review) {
            self.add_review(&turn.fact.id);
        }
        let requests = if index == known {
            self.threads[index] = thread;
            self.enter_requests(index)
        } else {
            self.threads[index].absorb(thread.shelf.into_facts())
        };
        requests.drain(|request| self.add_request(index, request));
        // The thread is new, shares no request and waits for no other. So the sum that its own
        // capture worked out still holds, and need not be worked out again under the merge's lock.
        if let Some(settled) = alone.filter(|_| stands_alone && self.repeats == repeats) {
            self.keep(index, settled);
            if index >= UNPACKED_THREADS && !self.filter.live {
                self.threads[index].shelf.pack();
            }
        }
        index
    }

    /// Enters the requests of a new thread where they lie. From the first that is a repeat, it takes
    /// them out and returns them.
    fn enter_requests(&mut self, index: usize) -> Requests {
        let requests = &self.threads[index].requests;
        for nth in 0..requests.next_index() {
            let (request, _) = requests.get(nth);
            if request.role == Role::Removed
                || self.seen.enter(&self.threads, Slot::new(index, nth), request.id).is_some()
            {
                return self.threads[index].requests.split_off(nth);
            }
            self.requested = self.requested.saturating_add(request.usage.total());
        }
        Requests::default()
    }

    /// Adds the record of a capture that was read, or skipped.
    pub fn add_source(&mut self, source: Source) {
        self.sources.add(source);
    }

    /// The captures that were read or skipped, in order of path.
    pub fn sources(&self) -> impl Iterator<Item = &Source> + Clone {
        self.sources.iter()
    }

    /// The index of the thread that is about to get a fact at `place`.
    #[inline]
    fn prepare_for(&mut self, key: &ThreadKey, place: &Place) -> usize {
        let origin = &place.scope.origin;
        self.has_history |= origin.earlier;
        self.has_claims |= origin.earlier || origin.binding.is_claim();
        self.touch(key)
    }

    /// Like [`insert`](Self::insert) for each of the `requests`, which come from one capture.
    #[cfg(feature = "read")]
    pub(super) fn insert_requests(&mut self, key: &ThreadKey, mut requests: Requests) {
        let index = match requests.iter().next() {
            Some((_, place)) => self.prepare_for(key, place),
            None => self.touch(key),
        };
        if self.threads[index].requests.next_index() == 0 {
            self.seen.reserve(requests.next_index());
            self.threads[index].requests = requests;
            requests = self.enter_requests(index);
        }
        requests.drain(|request| self.add_request(index, request));
    }

    pub(crate) fn insert(&mut self, key: &ThreadKey, place: Place, fact: Fact) {
        let index = self.prepare_for(key, &place);
        let thread = &mut self.threads[index];
        match fact {
            Fact::About(mut about) => {
                // Earlier releases stored some remotes with their credentials.
                about.project = about.project.and_then(|project| without_credentials(&project));
                self.links.relate(index, key, &about);
                thread.describe(about, place);
            }
            Fact::Total(fact) => {
                self.links.orphans.extend(fact.is_untimed().then_some(index));
                thread.totals.insert(Placed { fact, place });
            }
            Fact::Request(fact) => {
                self.add_request(index, Placed { fact: fact.with_id(&*fact.id), place });
            }
            Fact::Reading(fact) => thread.readings.insert(Placed { fact, place }),
            Fact::Report(fact) => thread.reports.insert(Placed { fact, place }),
            Fact::Message(fact) => thread.messages.insert(Placed { fact, place }),
            Fact::Levels(levels) => {
                thread.levels.insert_all(levels);
                if thread.described.is_none() {
                    thread.describe(About::default(), place);
                }
            }
            Fact::Turn(fact) => {
                if fact.review {
                    self.add_review(&fact.id);
                }
                self.threads[index].turns.insert(Placed { fact, place });
            }
            Fact::Gap(fact) => {
                self.links.wait(index, &fact);
                thread.gaps.insert(Placed { fact, place });
            }
        }
    }

    pub(crate) fn note(&mut self, key: &ThreadKey, place: Place, fact: Note) {
        let index = self.touch(key);
        self.threads[index].note(Placed { fact, place });
    }

    /// The conflict that makes this state unusable, if it has one.
    pub fn conflict(&self) -> Option<&Error> {
        self.conflict.as_ref()
    }

    /// No total depends on a project, so nothing needs to be settled again.
    #[cfg(feature = "report")]
    pub(crate) fn change_projects(&mut self, change: impl Fn(Id) -> Option<Id>) {
        for thread in &mut self.threads {
            thread.about.project = thread.about.project.take().and_then(&change);
        }
    }

    /// The threads that have an id.
    pub(crate) fn thread_keys(&self) -> Vec<ThreadKey> {
        self.threads
            .iter()
            .map(|thread| thread.key.clone())
            .filter(|key| !key.id.is_empty())
            .collect()
    }

    pub(crate) fn requested(&self) -> u64 {
        self.requested
    }

    /// Gives back the room that was kept for more facts.
    pub(crate) fn compact(&mut self) {
        self.threads.iter_mut().for_each(|thread| thread.compact());
    }

    pub(super) fn position(&self, key: &ThreadKey) -> Option<usize> {
        self.index.find(&self.threads, key)
    }

    /// The index of a thread that is about to change.
    pub(super) fn touch(&mut self, key: &ThreadKey) -> usize {
        self.links.strays.forget();
        if self
            .threads
            .get(self.recent)
            .is_some_and(|last| last.key.is(key) && last.settled.is_none())
        {
            self.wake_if_new(self.recent);
            return self.recent;
        }
        self.recent = self.position(key).unwrap_or_else(|| {
            self.changed.push(self.threads.len());
            self.index.push(&mut self.threads, key)
        });
        self.unsettle(self.recent);
        self.wake_if_new(self.recent);
        self.recent
    }

    /// The first facts of a thread may close the gaps of those that wait for it.
    fn wake_if_new(&mut self, index: usize) {
        if self.links.has_waiters() && !self.threads[index].is_captured() {
            self.wake(&Until::Thread(self.threads[index].key.id.clone()));
        }
    }

    fn add_review(&mut self, turn: &Id) {
        self.links.add_review(turn);
        self.wake(&Until::Review(turn.clone()));
    }

    fn wake(&mut self, source: &Until) {
        for (waiter, _) in self.links.waiters(source).collect::<Vec<_>>() {
            self.unsettle(waiter);
        }
    }

    fn next_slot(&self, thread: usize) -> Slot {
        Slot::new(thread, self.threads[thread].requests.next_index())
    }

    fn add_request(&mut self, thread: usize, request: Placed<Request<&str>>) {
        match self.seen.enter(&self.threads, self.next_slot(thread), request.fact.id) {
            None => {
                self.requested = self.requested.saturating_add(request.fact.usage.total());
                self.threads[thread].requests.push(request);
            }
            Some(first) => self.add_repeat(first, thread, request),
        }
    }

    fn add_repeat(&mut self, mut slot: Slot, thread: usize, mut repeat: Placed<Request<&str>>) {
        self.unsettle(slot.thread());
        let (home, guest) = (&self.threads[slot.thread()], &self.threads[thread]);
        let (fact, place) = slot.get(&self.threads);
        let first = Placed { fact: fact.with_id(repeat.fact.id), place: place.clone() };
        let same_scope = first.fact.check == repeat.fact.check
            && (thread == slot.thread() || home.key.runtime.spec().rules.shares_requests);
        let (ours, theirs) = (first.fact.usage, repeat.fact.usage);
        let grown = home.key.runtime.spec().rules.usage_grows.then(|| ours.max(theirs));
        let usage = ours.agreed_with(theirs).or(grown).filter(|_| same_scope);
        let agree = usage.is_some();
        if !agree {
            self.conflict = self.conflict.take().into_iter().chain(conflict(&first, &repeat)).min();
        }
        let disputed = !agree || first.fact.disputed || repeat.fact.disputed;
        let doubt = first.fact.doubt.max(repeat.fact.doubt);
        // A stream shows only the requests that its own thread made, whereas a record may hold copies.
        let is_copy = |place: &Place| thread != slot.thread() && !place.scope.is_stream();
        let wins = (repeat.fact.role, is_copy(&repeat.place), &guest.key, repeat.place.rank())
            < (first.fact.role, is_copy(&first.place), &home.key, first.place.rank());
        self.repeats += u64::from(repeat.fact.role <= Role::Relayed);

        let mut loser_thread = thread;
        if wins {
            let winner = std::mem::replace(&mut repeat, first);
            loser_thread = slot.thread();
            slot = self.replace_request(slot, thread, winner);
        }
        let kept = self.threads[slot.thread()].requests.get_mut(slot.request());
        (kept.fact.disputed, kept.fact.doubt) = (disputed, doubt);
        kept.fact.usage = usage.unwrap_or(kept.fact.usage);
        if loser_thread == slot.thread() {
            kept.place.join(&repeat.place);
        } else if grown.is_some() {
            // The loser's thread may yet win with another sighting, which may have a later time.
            kept.place.time = kept.place.time.into_iter().chain(repeat.place.time).min();
        }
        let Placed { fact: loser, place } = repeat;
        if self.audit && loser.role <= Role::Relayed {
            let verdict = if agree { Verdict::Duplicate } else { Verdict::Rejected };
            let fact =
                Note::Observation { id: loser.id.into(), reading: Some(loser.usage), verdict };
            self.threads[loser_thread].note(Placed { fact, place });
        }
    }

    /// Puts another sighting, from `thread`, in the place of the request at `slot`.
    fn replace_request(&mut self, slot: Slot, thread: usize, new: Placed<Request<&str>>) -> Slot {
        let home = &mut self.threads[slot.thread()].requests;
        if thread == slot.thread() {
            let old = home.get_mut(slot.request());
            *old = Placed { fact: new.fact.with_id(old.fact.id), place: new.place };
            return slot;
        }
        home.remove(slot.request());
        let moved = self.next_slot(thread);
        self.seen.relocate(new.fact.id, slot, moved);
        self.threads[thread].requests.push(new);
        moved
    }
}

impl Request<&str> {
    /// The code under which a dispute over this identity is reported.
    pub(super) fn dispute(&self) -> Code {
        if self.role == Role::Basis { Code::MixedBasis } else { Code::ConflictingId }
    }
}

/// The error for two sightings that disagree, unless both captures allow it to be set aside.
fn conflict(first: &Placed<Request<&str>>, second: &Placed<Request<&str>>) -> Option<Error> {
    let mut places = [&first.place, &second.place];
    if places.iter().all(|place| place.scope.origin.keep_going) {
        return None;
    }
    places.sort_by_key(|place| place.position());
    let [(other_path, other_line), (path, line)] = places.map(Place::position);
    let code = first.fact.dispute().max(second.fact.dispute());
    let detail = format!("{} The other is at {other_path}:{other_line}.", code.meaning());
    Some(Error::new(code, path, Some(line)).because(detail))
}
