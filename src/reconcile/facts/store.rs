//! Takes in facts, and keeps each request once however many captures and threads repeat it.

use super::joins::Placed;
use super::seen::{Seen, Slot};
use super::thread::{RequestSlots, ThreadFacts};
use super::threads::Threads;
use crate::model::{About, Error, Fact, Note, Request, Verdict, without_credentials};
use crate::runtimes::{Place, Runtime, ThreadKey};

#[derive(Clone, Debug, Default)]
pub(crate) struct FactStore {
    pub(crate) threads: Threads,
    seen: Seen,
    /// The first conflict over an id, among those that a capture did not allow to be set aside.
    pub(crate) conflict: Option<Error>,
    /// How many sightings repeated a request that was already here.
    pub(crate) repeats: u64,
    /// The sum of all distinct requests so far, before any is disputed or filtered out.
    pub(crate) requested: u64,
    /// Whether each repeat leaves a note, for `explain`.
    pub(crate) audit: bool,
    /// Whether some capture is history or has a task, an attempt or a label. Only then does it
    /// matter which capture a fact is charged to.
    pub(crate) has_claims: bool,
    /// Whether some capture is history, whose usage is recognised and left out.
    pub(crate) has_history: bool,
}

impl FactStore {
    /// The request with `id`, and the thread that has it.
    pub(crate) fn find_request(
        &self,
        runtime: Runtime,
        id: &str,
    ) -> Option<(&ThreadFacts, &Request)> {
        let slot = self.seen.find(&self.threads, runtime, id)?;
        Some((&self.threads[slot.thread()], &slot.get(&self.threads)?.fact))
    }

    pub(crate) fn insert(&mut self, key: &ThreadKey, place: Place, fact: Fact) {
        let origin = &place.scope.origin;
        self.has_history |= origin.earlier;
        self.has_claims |= origin.earlier || origin.binding.is_claim();
        let threads = &mut self.threads;
        let index = threads.open(key);
        if let Some(trial) = &origin.trial {
            threads[index].add_trial(trial, &place);
        }
        match fact {
            Fact::About(mut about) => {
                // Release 0.1.0 stored some remotes with their credentials.
                about.project = about.project.and_then(|project| without_credentials(&project));
                threads.links.add_relatives(index, key, &about);
                threads[index].describe(about, place);
            }
            Fact::Total(fact) => {
                if fact.depends_on_any_thread() {
                    threads.links.depend_on_all.insert(index);
                }
                threads[index].totals.insert(Placed { fact, place });
            }
            Fact::Request(fact) => self.add_request(index, Placed { fact, place }),
            Fact::Reading(fact) => threads[index].readings.insert(Placed { fact, place }),
            Fact::TurnReport(fact) => threads[index].turn_reports.insert(Placed { fact, place }),
            Fact::Message(fact) => threads[index].messages.insert(Placed { fact, place }),
            Fact::Unrecorded(fact) => threads[index].unrecorded.insert(Placed { fact, place }),
            Fact::Levels(levels) => {
                let thread = &mut threads[index];
                thread.levels.insert_all(levels);
                // Levels have no place of their own, and are stored at the thread's description.
                if thread.described.is_none() {
                    thread.describe(About::default(), place);
                }
            }
            Fact::Turn(fact) => {
                if fact.review {
                    threads.add_review(index, &fact.id);
                }
                threads[index].turns.insert(Placed { fact, place });
            }
            Fact::Gap(fact) => {
                threads.links.add_gap(index, &fact);
                threads[index].gaps.insert(Placed { fact, place });
            }
        }
    }

    pub(crate) fn note(&mut self, key: &ThreadKey, place: Place, fact: Note) {
        let index = self.threads.open(key);
        self.threads[index].note(Placed { fact, place });
    }

    /// Takes in all that `other` knows but its threads, which it returns for
    /// [`merge_thread`](Self::merge_thread).
    pub(crate) fn begin_merge(&mut self, other: Self) -> Threads {
        self.add_conflict(other.conflict);
        self.repeats += other.repeats;
        self.audit |= other.audit;
        self.has_claims |= other.has_claims;
        self.has_history |= other.has_history;
        other.threads
    }

    /// Takes in a thread of another store. Returns its index here, and whether it adds up to the
    /// same here as there: it is new, shares no request and depends on no other thread.
    pub(crate) fn merge_thread(&mut self, thread: ThreadFacts) -> (usize, bool) {
        let repeats = self.repeats;
        let known_threads = self.threads.len();
        let index = self.threads.open(&thread.key);
        let is_new = index == known_threads;
        let mut is_independent = is_new && !thread.depends_on_relatives();

        let links = &mut self.threads.links;
        links.add_relatives(index, &thread.key, &thread.about);
        if thread.totals.items().iter().any(|total| total.fact.depends_on_any_thread()) {
            links.depend_on_all.insert(index);
        }
        for gap in thread.gaps.items() {
            is_independent &= !links.add_gap(index, &gap.fact);
        }
        for turn in thread.turns.items().iter().filter(|turn| turn.fact.review) {
            self.threads.add_review(index, &turn.fact.id);
        }

        let requests = if is_new {
            self.threads[index] = thread;
            self.enter_requests_in_place(index)
        } else {
            self.threads[index].absorb(thread)
        };
        for request in requests.into_iter().flatten() {
            self.add_request(index, request);
        }
        (index, is_independent && self.repeats == repeats)
    }

    /// Enters a new thread's requests in the seen map without moving them. From the first that is
    /// a repeat, it takes them out of the thread and returns them.
    fn enter_requests_in_place(&mut self, thread: usize) -> RequestSlots {
        for nth in 0..self.threads[thread].request_slots.len() {
            let slot = Slot::new(thread, nth);
            let Some(Placed { fact, .. }) = slot.get(&self.threads) else { continue };
            if self.seen.enter(&self.threads, slot, &fact.id).is_some() {
                return self.threads[thread].request_slots.split_off(nth);
            }
            self.requested = self.requested.saturating_add(fact.usage.total());
        }
        RequestSlots::new()
    }

    fn next_slot(&self, thread: usize) -> Slot {
        Slot::new(thread, self.threads[thread].request_slots.len())
    }

    fn add_request(&mut self, thread: usize, request: Placed<Request>) {
        self.threads[thread].has_second_source |= request.fact.role.is_of_second_source();
        match self.seen.enter(&self.threads, self.next_slot(thread), &request.fact.id) {
            None => {
                self.requested = self.requested.saturating_add(request.fact.usage.total());
                self.threads[thread].request_slots.push(Some(request));
            }
            Some(first) => self.add_repeat(first, thread, request),
        }
    }

    /// Joins the request at `slot` with a `repeat` of its id that was seen in `thread`.
    ///
    /// The result must not depend on which of the two came first. So one sighting is chosen by a
    /// fixed order, and the request lies in the thread of that sighting.
    fn add_repeat(&mut self, slot: Slot, thread: usize, repeat: Placed<Request>) {
        self.threads.mark_stale(slot.thread());
        let first = slot.get_mut(&mut self.threads).take().expect("a seen slot holds a request");
        if are_two_replies_under_one_id(&first.fact, &repeat.fact) {
            return self.keep_both(slot, first, thread, repeat);
        }
        let is_same_thread = thread == slot.thread();
        let rules = self.threads[thread].key.runtime.rules();

        let may_be_one =
            first.fact.check == repeat.fact.check && (is_same_thread || rules.shares_requests);
        let progress = |request: &Request| (request.is_final, request.usage);
        let latest = rules.usage_grows.then(|| progress(&first.fact).max(progress(&repeat.fact)).1);
        let agreed = first.fact.usage.agreed_with(repeat.fact.usage).or(latest);
        let agreed = agreed.filter(|_| may_be_one);
        if agreed.is_none() {
            self.add_conflict(conflict(&first, &repeat));
        }
        self.repeats += u64::from(repeat.fact.role.has_usage());

        // A stream shows only the requests that its own thread made, whereas a fork's record may
        // hold copies. So between two threads, the one with a stream made the request.
        let rank = |request: &Placed<Request>, thread: usize| {
            let may_be_copy = !is_same_thread && !request.place.scope.is_stream();
            (request.fact.role, may_be_copy, &self.threads[thread].key)
        };
        let repeat_is_better = (rank(&repeat, thread), repeat.place.rank())
            < (rank(&first, slot.thread()), first.place.rank());
        let (mut kept, dropped, dropped_from) =
            if repeat_is_better { (repeat, first, slot.thread()) } else { (first, repeat, thread) };

        kept.fact.disputed |= dropped.fact.disputed || agreed.is_none();
        kept.fact.is_final |= dropped.fact.is_final;
        kept.fact.alias = kept.fact.alias.max(dropped.fact.alias);
        kept.fact.doubt = kept.fact.doubt.max(dropped.fact.doubt);
        kept.fact.usage = agreed.unwrap_or(kept.fact.usage);
        if is_same_thread {
            kept.place.join(&dropped.place);
        } else if rules.usage_grows {
            // The other thread may yet be chosen by a third sighting with a later time. Keeping the
            // earliest time of all gives the same result in any order.
            kept.place.time = kept.place.time.into_iter().chain(dropped.place.time).min();
            kept.place.join_terms(&dropped.place);
        }
        self.put_back(slot, if repeat_is_better { thread } else { slot.thread() }, kept);

        let Placed { fact: Request { id, usage, role, .. }, place } = dropped;
        if self.audit && role.has_usage() {
            let verdict = if agreed.is_some() { Verdict::Duplicate } else { Verdict::Rejected };
            let fact = Note::Observation { id: id.into(), reading: Some(usage), verdict };
            self.threads[dropped_from].note(Placed { fact, place });
        }
    }

    /// Keeps two replies that a gateway gave one id. The one with less input keeps the id, whichever
    /// came first, and the other is added again under an id that includes its input.
    fn keep_both(
        &mut self,
        slot: Slot,
        first: Placed<Request>,
        thread: usize,
        repeat: Placed<Request>,
    ) {
        let mut both = [(slot.thread(), first), (thread, repeat)];
        both.sort_by_key(|(_, request)| input(&request.fact));
        let [(smaller_thread, smaller), (larger_thread, mut larger)] = both;
        self.put_back(slot, smaller_thread, smaller);
        larger.fact.id = format!("{}/{}", larger.fact.id, input(&larger.fact)).into();
        self.add_request(larger_thread, larger);
    }

    /// Gives `thread` the `request` whose id the seen map has at the emptied `slot`.
    fn put_back(&mut self, slot: Slot, thread: usize, request: Placed<Request>) {
        if thread == slot.thread() {
            *slot.get_mut(&mut self.threads) = Some(request);
        } else {
            self.seen.relocate(&request.fact.id, slot, self.next_slot(thread));
            self.threads[thread].request_slots.push(Some(request));
        }
    }

    /// Keeps the least conflict, so that the error does not depend on the order of the captures.
    fn add_conflict(&mut self, conflict: Option<Error>) {
        self.conflict = self.conflict.take().into_iter().chain(conflict).min();
    }
}

fn input(request: &Request) -> u64 {
    request.usage.tokens().input_tokens.unwrap_or(0)
}

/// One request has one input. So two finished replies with different inputs are two requests, as
/// behind a gateway that gives every reply the same id.
fn are_two_replies_under_one_id(one: &Request, other: &Request) -> bool {
    one.is_final && other.is_final && input(one) != input(other) && input(one).min(input(other)) > 0
}

/// The error for two sightings that disagree, unless both captures allow it to be set aside.
fn conflict(first: &Placed<Request>, second: &Placed<Request>) -> Option<Error> {
    let mut places = [&first.place, &second.place];
    if places.iter().all(|place| place.scope.origin.keep_going) {
        return None;
    }
    places.sort_by_key(|place| place.position());
    let [(other_path, other_line), (path, line)] = places.map(Place::position);
    let code = first.fact.role.dispute_code().max(second.fact.role.dispute_code());
    let detail = format!("{} The other is at {other_path}:{other_line}.", code.meaning());
    Some(Error::new(code, path, Some(line)).because(detail))
}
