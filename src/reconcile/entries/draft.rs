//! A thread's turns, readings and gaps, while the rules work them out.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::model::{Code, Fingerprint, Gap, Id, Reading, StandIn, Time, TurnState, Usage, Verdict};
use crate::reconcile::facts::{Placed, Set, ThreadFacts};
use crate::runtimes::{Place, Scope};

/// Agents give up long before this many retries of one turn or message.
const MAX_LISTED_LOSSES: u64 = 100;

/// One turn, however many captures show it.
#[derive(Debug)]
pub(super) struct DraftTurn {
    pub(super) id: Id,
    pub(super) state: TurnState,
    pub(super) step: u32,
    pub(super) level: Option<u64>,
    pub(super) stand_in: Option<StandIn>,
    pub(super) place: Place,
    /// The stream that shows this turn. Everything in the turn is charged to its binding.
    pub(super) stream: Option<Arc<Scope>>,
}

/// One reading of a counter, and what it adds.
#[derive(Debug)]
pub(super) struct DraftReading {
    /// Once the reading is counted, its floor is the counted reading before it.
    pub(super) reading: Reading,
    pub(super) place: Place,
    /// `None` until a rule has decided.
    pub(super) verdict: Option<Verdict>,
    pub(super) counted: Option<Usage>,
}

#[derive(Debug)]
pub(super) struct Draft<'a> {
    pub(super) thread: &'a ThreadFacts,
    /// The turns, in order of time.
    pub(super) turns: Vec<DraftTurn>,
    turn_indexes: HashMap<Id, usize>,
    /// For each of the thread's messages, the index of its turn.
    pub(super) message_turns: Vec<Option<usize>>,
    pub(super) readings: Vec<DraftReading>,
    pub(super) gaps: Set<Placed<Gap>>,
    /// The requests that do not count, by id, and why.
    pub(super) uncounted: HashMap<&'a str, Verdict>,
    /// For an export, the echoes with which some requests were paired, by the requests' ids.
    pub(super) aliases: HashMap<&'a str, Fingerprint>,
    /// The times of the requests that have no echo, if the thread has a second source.
    pub(super) unechoed: Vec<Time>,
    /// The turns that a fork only copied. They are left out with their gaps.
    pub(super) copied_turns: HashSet<&'a Id>,
    /// The ids that streams made up for turns which the thread's record also has.
    pub(super) matched_stand_ins: HashSet<&'a Id>,
    /// The id of each request that stands for a whole message, by the message's key.
    pub(super) whole_messages: HashMap<Fingerprint, &'a str>,
    /// Other threads count in place of this one, so its totals and blind spots do not apply.
    pub(super) is_superseded: bool,
}

impl<'a> Draft<'a> {
    /// A draft with the readings of `thread`, to which no rule has been applied.
    pub(super) fn new(thread: &'a ThreadFacts) -> Self {
        let undecided = |Placed { fact: reading, place }| DraftReading {
            reading,
            place,
            verdict: None,
            counted: None,
        };
        Self {
            thread,
            turns: Vec::new(),
            turn_indexes: HashMap::new(),
            message_turns: Vec::new(),
            readings: thread.readings.items().iter().cloned().map(undecided).collect(),
            gaps: Set::default(),
            uncounted: HashMap::new(),
            aliases: HashMap::new(),
            unechoed: Vec::new(),
            copied_turns: HashSet::new(),
            matched_stand_ins: HashSet::new(),
            whole_messages: HashMap::new(),
            is_superseded: false,
        }
    }

    /// Whether the thread's own record, such as a Codex rollout, counts in place of its streams.
    pub(super) fn record_replaces_streams(&self) -> bool {
        self.thread.key.runtime.rules().record_replaces_streams && self.thread.about.recorded
    }

    /// Whether the thread's record shows its counter at `total`.
    pub(super) fn record_has_level(&self, total: u64) -> bool {
        self.thread.levels.items().binary_search(&total).is_ok()
    }

    pub(super) fn turn_index(&self, id: &str) -> Option<usize> {
        self.turn_indexes.get(id).copied()
    }

    pub(super) fn turn(&self, id: &str) -> Option<&DraftTurn> {
        self.turn_index(id).map(|index| &self.turns[index])
    }

    /// The stream that shows the turn with this id, or else the turn that was under way at `time`.
    pub(super) fn stream_of(&self, turn: Option<&str>, time: Option<Time>) -> Option<&Arc<Scope>> {
        let begun = || self.turns.partition_point(|turn| turn.place.time <= time);
        let under_way = || self.turns[..begun()].last().filter(|_| time.is_some());
        turn.and_then(|id| self.turn(id)).or_else(under_way)?.stream.as_ref()
    }

    /// The stream of the process that started `agent`, if that is one of Claude Code 2.0's warm-up
    /// agents. Such an agent begins while no turn is under way, and its process begins the next.
    pub(super) fn starter_of(&self, agent: &ThreadFacts) -> Option<&Arc<Scope>> {
        let began = agent.described.as_ref().filter(|_| self.thread.has_untimed_total())?.time?;
        let begun = self.turns.partition_point(|turn| turn.place.time < Some(began));
        let is_under_way = self.turns[..begun].last().is_some_and(|turn| {
            let mut places = self.thread.requests().map(|request| &request.place);
            turn.state != TurnState::Completed
                || places
                    .any(|it| it.time > Some(began) && it.scope.turn.as_ref() == Some(&turn.id))
        });
        self.turns.get(begun).filter(|_| !is_under_way)?.stream.as_ref()
    }

    /// Adds a turn, or joins it with the one of that id. Returns its index.
    pub(super) fn add_turn(&mut self, id: Id, state: TurnState, place: &Place) -> usize {
        let index = *self.turn_indexes.entry(id.clone()).or_insert_with(|| {
            let place = place.clone();
            self.turns.push(DraftTurn {
                id,
                state,
                step: 0,
                level: None,
                stand_in: None,
                place,
                stream: None,
            });
            self.turns.len() - 1
        });
        self.turns[index].state = self.turns[index].state.max(state);
        self.claim_turn(index, place);
        index
    }

    /// Notes that the capture at `place` shows the turn at `index`. If several streams do, the turn
    /// is charged to the one with the best [claim](Scope::claim).
    pub(super) fn claim_turn(&mut self, index: usize, Place { scope, .. }: &Place) {
        let stream = &mut self.turns[index].stream;
        if scope.is_stream() && stream.as_ref().is_none_or(|first| scope.claim() < first.claim()) {
            *stream = Some(scope.clone());
        }
    }

    pub(super) fn add_gap(&mut self, code: Code, key: Fingerprint, place: &Place) {
        self.gaps.insert(Placed { fact: Gap::new(code, key), place: place.clone() });
    }

    /// Adds a `lost-request` for each of `numbers`. Past the first hundred, one gap counts the rest.
    pub(super) fn add_losses(&mut self, key: Fingerprint, numbers: Range<u64>, place: &Place) {
        let last_listed = numbers.start + MAX_LISTED_LOSSES;
        for nth in numbers.start..numbers.end.min(last_listed + 1) {
            let count = if nth == last_listed { numbers.end - nth } else { 1 };
            let fact = Gap { count, ..Gap::new(Code::LostRequest, key.and_number(nth)) };
            self.gaps.insert(Placed { fact, place: place.clone() });
        }
    }
}
