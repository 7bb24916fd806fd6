//! Requests that a fork or a sub-agent copied from its ancestors.
//!
//! A Codex fork may open with its parent's readings, and every release marks them in another way,
//! or not at all. So the ancestors decide: a reading that an ancestor's record also has is the
//! ancestor's. The hints in the fork's own file, which its requests carry as their [`Role`], matter
//! only where that record is missing.

use std::cell::LazyCell;

use hashbrown::{HashMap, HashSet};

use super::draft::Draft;
use crate::model::{
    Code, Fingerprint, Gap, Id, LOCAL, Request, Role, Time, TurnState, Until, Usage, Verdict, id,
};
use crate::reconcile::facts::{FactStore, Placed, ThreadFacts, Threads};
use crate::runtimes::Place;

/// The requests of `thread` that an ancestor may have made.
pub(crate) fn possible_copies(thread: &ThreadFacts) -> impl Iterator<Item = &Placed<Request>> {
    thread
        .requests()
        .filter(|request| (Role::ProbablyOwn..=Role::Copy).contains(&request.fact.role))
}

/// Leaves out the thread's copied requests, with the turns that hold nothing else.
pub(super) fn leave_out<'a>(store: &'a FactStore, draft: &mut Draft<'a>) {
    let thread = draft.thread;
    if thread.key.runtime.rules().usage_grows {
        // Claude Code's copies keep their ids, so the seen map has already given each request to
        // one thread. A turn is named after its first request, and goes where that request went.
        let is_in_other_thread = |turn: &&Id| {
            let found = store.find_request(thread.key.runtime, turn);
            found.is_some_and(|(owner, _)| owner.key != thread.key)
        };
        let turns = thread.turns.items().iter().map(|turn| &turn.fact.id);
        draft.copied_turns.extend(turns.filter(is_in_other_thread));
    }
    if let Some(parent) = &thread.about.ancestor {
        let ancestors = AncestorRecords::of(&store.threads, thread);
        leave_out_requests(draft, &ancestors, parent);
        leave_out_turns(draft, &ancestors);
    }
}

fn leave_out_requests(draft: &mut Draft<'_>, ancestors: &AncestorRecords<'_>, parent: &Id) {
    let thread = draft.thread;
    let has_parent_record = !ancestors.threads.is_empty();
    let is_parent_cut = LazyCell::new(|| ancestors.end_before(thread));
    // `ProbablyCopy` means that a line came in the burst with which the fork began. If every line
    // did, as in a file that was rewritten at once, the times say nothing about which are copies.
    let has_later_lines = thread.requests().any(|request| request.fact.role < Role::ProbablyCopy);
    for Placed { fact: request, place } in possible_copies(thread) {
        let is_ancestors = ancestors.have(request);
        let looks_copied = request.role == Role::Copy
            || request.role == Role::ProbablyCopy && (has_later_lines || !has_parent_record);
        if is_ancestors || looks_copied {
            draft.uncounted.insert(&request.id, Verdict::Inherited);
        }
        let gap = match request.role {
            _ if is_ancestors => continue,
            // Either the parent's record is stale, or the request is not the parent's after all.
            _ if has_parent_record && looks_copied => {
                Gap::new(Code::SourceGap, Fingerprint::of(parent))
            }
            // Only a pause in the times says that this request is no copy, and the parent's record
            // stops short of where it would be.
            Role::MaybeCopy if *is_parent_cut || ancestors.lack_turn_of(thread, place) => {
                Gap::new(Code::SourceGap, Fingerprint::of(parent))
            }
            Role::MaybeCopy | Role::ProbablyCopy if !has_parent_record => {
                let gap = Gap::new(Code::AmbiguousDuplicate, Fingerprint::of(parent));
                Gap { until: Until::Record(parent.clone()), ..gap }
            }
            _ => continue,
        };
        draft.gaps.insert(Placed { fact: gap, place: place.clone() });
    }
}

/// A turn is a copy if it has no request of the thread's own, and either an ancestor has its id or
/// it has a copied request. The second test is for ids that we made up, which are only numbers
/// within one file, so that the ancestors cannot tell.
fn leave_out_turns(draft: &mut Draft<'_>, ancestors: &AncestorRecords<'_>) {
    let thread = draft.thread;
    let mut own = HashSet::new();
    let mut copied = Vec::new();
    for Placed { fact: request, place } in thread.requests() {
        let Some(turn) = &place.scope.turn else { continue };
        if !draft.uncounted.contains_key(&*request.id) {
            own.insert(turn);
        } else if turn.starts_with(LOCAL) {
            copied.push(turn);
        }
    }
    let turns = thread.turns.items().iter().map(|turn| &turn.fact.id);
    copied.extend(turns.filter(|turn| !turn.starts_with(LOCAL) && ancestors.have_turn(turn)));
    draft.copied_turns.extend(copied.into_iter().filter(|turn| !own.contains(turn)));
}

/// The captured ancestors of one fork.
struct AncestorRecords<'a> {
    threads: Vec<&'a ThreadFacts>,
    /// The usage and time of the ancestors' requests, by the level at which each left the counter.
    /// Only the levels that the fork also reached are here.
    requests: HashMap<u64, Vec<(Usage, Option<Time>)>>,
    /// When the fork was made, if its clock and its parent's agree that the parent came first.
    forked: Option<Time>,
}

impl<'a> AncestorRecords<'a> {
    fn of(all: &'a Threads, fork: &'a ThreadFacts) -> Self {
        let threads: Vec<_> = all.ancestors(fork).collect();
        let wanted: HashSet<_> =
            possible_copies(fork).filter_map(|request| id::level(&request.fact.id)).collect();
        let mut requests = HashMap::<_, Vec<_>>::new();
        if !wanted.is_empty() {
            for Placed { fact, place } in threads.iter().flat_map(|thread| thread.requests()) {
                if let Some(level) = id::level(&fact.id).filter(|level| wanted.contains(level)) {
                    requests.entry(level).or_default().push((fact.usage, place.time));
                }
            }
        }
        let began = |thread: &ThreadFacts| thread.described.as_ref()?.time;
        let parent_began = threads.first().and_then(|parent| began(parent));
        let forked = began(fork).filter(|_| parent_began.is_some() && parent_began < began(fork));
        Self { threads, requests, forked }
    }

    /// Whether an ancestor has the fork's `request`.
    fn have(&self, request: &Request) -> bool {
        let Some(level) = id::level(&request.id) else { return false };
        let mut at_level = self.requests.get(&level).into_iter().flatten();
        if request.role >= Role::ProbablyCopy {
            // The request already looks like a copy, so an equal level is proof enough.
            let has_level =
                |ancestor: &&ThreadFacts| ancestor.levels.items().binary_search(&level).is_ok();
            return at_level.next().is_some() || self.threads.iter().any(has_level);
        }
        // The parent may go on after the fork and happen to spend just what the fork does, so only
        // a request from before the fork can be the original.
        at_level.any(|&(usage, time)| {
            usage.agreed_with(request.usage).is_some()
                && (self.forked.is_none() || time <= self.forked)
        })
    }

    /// Whether the parent's record ends within a turn that began before `fork` was made, so that the
    /// fork may have copied requests which the record lacks.
    fn end_before(&self, fork: &ThreadFacts) -> bool {
        let made = fork.described.as_ref().and_then(|place| place.time);
        self.threads.first().is_some_and(|parent| {
            let last_turn = parent.turns.items().iter().max_by_key(|turn| turn.place.moment());
            last_turn.is_some_and(|turn| turn.fact.state == TurnState::Unfinished)
                && parent.requests().all(|request| request.place.time <= made)
        })
    }

    /// Whether `place` is in a turn that `fork` did not begin, and that the parent's record lacks.
    fn lack_turn_of(&self, fork: &ThreadFacts, place: &Place) -> bool {
        let turn = place.scope.turn.as_ref().filter(|_| !self.threads.is_empty());
        turn.is_some_and(|turn| !has_turn(fork, turn) && !self.have_turn(turn))
    }

    fn have_turn(&self, turn: &Id) -> bool {
        self.threads.iter().any(|ancestor| has_turn(ancestor, turn))
    }
}

fn has_turn(thread: &ThreadFacts, turn: &Id) -> bool {
    thread.turns.items().binary_search_by(|other| other.fact.id.cmp(turn)).is_ok()
}
