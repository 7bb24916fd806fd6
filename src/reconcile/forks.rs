//! Decides which of a thread's requests were copied from its ancestors.
//!
//! A fork or a sub-agent may open with its parent's readings, and every release marks them in
//! another way, or not at all. So the ancestors decide: a reading that an ancestor's record holds
//! is the ancestor's. The marks in the thread's own file matter only where that record is missing.

use hashbrown::{HashMap, HashSet};

use super::draft::Draft;
use super::placed::Placed;
use super::state::State;
use super::thread::Thread;
use crate::model::{
    Code, Fingerprint, Gap, Id, LOCAL, Request, Role, Time, Until, Usage, Verdict, id,
};
use crate::runtimes::Place;

/// The readings of a thread's ancestors, by the level at which each left the counter.
struct Held<'a> {
    ancestors: Vec<&'a Thread>,
    readings: HashMap<u64, Vec<(Usage, Option<Time>)>>,
    /// When the thread was made, if its clock and its parent's agree that the parent came first.
    forked: Option<Time>,
}

impl<'a> Held<'a> {
    fn of(state: &'a State, thread: &'a Thread) -> Self {
        let ancestors: Vec<_> = state.ancestors(thread).collect();
        let wanted: HashSet<_> =
            candidates(thread).filter_map(|(request, _)| id::level(request.id)).collect();
        let mut readings = HashMap::<_, Vec<_>>::new();
        for (request, place) in ancestors.iter().flat_map(|ancestor| ancestor.requests.iter()) {
            if let Some(level) = id::level(request.id).filter(|level| wanted.contains(level)) {
                readings.entry(level).or_default().push((request.usage, place.time));
            }
        }
        let began = |thread: &Thread| thread.described.as_ref()?.time;
        let parent = ancestors.first().and_then(|parent| began(parent));
        let forked = began(thread).filter(|_| parent.is_some() && parent < began(thread));
        Self { ancestors, readings, forked }
    }

    fn has(&self, request: &Request<&str>) -> bool {
        let Some(level) = id::level(request.id) else { return false };
        let mut readings = self.readings.get(&level).into_iter().flatten();
        if request.role >= Role::ProbablyCopy {
            let has_level =
                |ancestor: &&Thread| ancestor.levels.items().binary_search(&level).is_ok();
            return readings.next().is_some() || self.ancestors.iter().any(has_level);
        }
        // The parent may go on after the fork, and happen to spend just what the fork does.
        readings.any(|&(usage, time)| {
            usage.agreed_with(request.usage).is_some()
                && (self.forked.is_none() || time <= self.forked)
        })
    }
}

fn candidates(thread: &Thread) -> impl Iterator<Item = (Request<&str>, &Place)> {
    thread
        .requests
        .iter()
        .filter(|(request, _)| (Role::ProbablyOwn..=Role::Copy).contains(&request.role))
}

#[cfg(feature = "follow")]
impl State {
    pub(crate) fn has_possible_copies(&self) -> bool {
        self.threads.iter().any(|thread| candidates(thread).next().is_some())
    }

    /// For each thread with possible copies, its nearest ancestor whose record is not here.
    pub(crate) fn missing_ancestors(&self) -> Vec<String> {
        let forks = self.threads.iter().filter(|thread| candidates(thread).next().is_some());
        let oldest = forks.map(|fork| self.ancestors(fork).last().unwrap_or(fork));
        oldest.filter_map(|thread| Some(thread.about.ancestor.as_deref()?.to_owned())).collect()
    }
}

/// Leaves out the thread's copied requests, with the turns that hold nothing else.
pub(super) fn leave_out_copies<'a>(state: &'a State, draft: &mut Draft<'a>) {
    let thread = draft.thread;
    if thread.key.runtime.spec().rules.usage_grows {
        // A turn that is named after its first request goes where that request does.
        let is_elsewhere = |turn: &&Id| {
            let slot = state.seen.find(&state.threads, thread.key.runtime, turn);
            slot.is_some_and(|slot| state.threads[slot.thread()].key != thread.key)
        };
        draft
            .copied_turns
            .extend(thread.turns.items().iter().map(|turn| &turn.fact.id).filter(is_elsewhere));
    }
    let Some(ancestor) = thread.about.ancestor.as_ref() else { return };
    let held = Held::of(state, thread);
    let has_parent = !held.ancestors.is_empty();
    // If every line came at once, the clock says nothing about which of them are copies.
    let has_clock = thread.requests.iter().any(|(request, _)| request.role < Role::ProbablyCopy);
    for (request, place) in candidates(thread) {
        let is_held = held.has(&request);
        let looks_copied = request.role == Role::Copy
            || request.role == Role::ProbablyCopy && (has_clock || !has_parent);
        if is_held || looks_copied {
            draft.uncounted.insert(request.id, Verdict::Inherited);
        }
        let gap = match request.role {
            _ if is_held => continue,
            // Either the parent's record is stale, or the request is not the parent's after all.
            _ if has_parent && looks_copied => Gap::new(Code::SourceGap, Fingerprint::of(ancestor)),
            Role::MaybeCopy | Role::ProbablyCopy if !has_parent => {
                let gap = Gap::new(Code::AmbiguousDuplicate, Fingerprint::of(ancestor));
                Gap { until: Until::Record(ancestor.clone()), ..gap }
            }
            _ => continue,
        };
        draft.gaps.insert(Placed { fact: gap, place: place.clone() });
    }

    let turn_of = |(request, place): (Request<&'a str>, &'a Place)| {
        Some((request.id, place.scope.turn.as_ref()?))
    };
    let (copied, own): (Vec<_>, Vec<_>) = thread
        .requests
        .iter()
        .filter_map(turn_of)
        .partition(|(id, _)| draft.uncounted.contains_key(id));
    let own: HashSet<_> = own.into_iter().map(|(_, turn)| turn).collect();
    let is_ancestors = |turn: &Id| {
        let has = |ancestor: &&Thread| {
            ancestor.turns.items().binary_search_by(|other| other.fact.id.cmp(turn)).is_ok()
        };
        held.ancestors.iter().any(has)
    };
    // Local ids are only numbers within a file, so the ancestors cannot tell whose those turns are.
    let unnamed = copied.into_iter().map(|(_, turn)| turn).filter(|turn| turn.starts_with(LOCAL));
    let named = thread
        .turns
        .items()
        .iter()
        .map(|turn| &turn.fact.id)
        .filter(|turn| !turn.starts_with(LOCAL) && is_ancestors(turn));
    draft.copied_turns.extend(unnamed.chain(named).filter(|turn| !own.contains(turn)));
}
