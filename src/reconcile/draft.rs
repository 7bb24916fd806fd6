//! A thread's turns, readings and gaps, after its sources have been weighed against each other.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::counter::{self, Row};
use super::placed::Placed;
use super::set::Set;
use super::state::State;
use super::thread::Thread;
use super::{forks, messages, reports};
use crate::model::{Code, Fingerprint, Gap, Id, StandIn, Time, Turn, TurnState, Verdict};
use crate::runtimes::{Place, Reports, Scope};

/// Agents give up long before this many retries of one turn or message.
const MAX_LISTED_LOSSES: u64 = 100;

#[derive(Debug)]
pub(super) struct TurnRow {
    pub(super) id: Id,
    pub(super) state: TurnState,
    pub(super) level: Option<u64>,
    pub(super) stand_in: Option<StandIn>,
    pub(super) place: Place,
    /// The stream that shows this turn. Everything in the turn is charged to its binding.
    pub(super) stream: Option<Arc<Scope>>,
}

#[derive(Debug)]
pub(super) struct Draft<'a> {
    pub(super) thread: &'a Thread,
    /// In order of time.
    pub(super) turns: Vec<TurnRow>,
    turn_index: HashMap<Id, usize>,
    /// The turn of each of the thread's messages.
    pub(super) message_turns: Vec<usize>,
    pub(super) rows: Vec<Row>,
    pub(super) gaps: Set<Placed<Gap>>,
    /// The requests that do not count, by id, and why.
    pub(super) uncounted: HashMap<&'a str, Verdict>,
    /// The turns that a fork only copied. They are left out with their gaps.
    pub(super) copied_turns: HashSet<&'a Id>,
    /// The stand-ins that were found to be other turns.
    paired: HashSet<&'a Id>,
    /// The id of each request that stands for a whole message, by the message's key.
    pub(super) whole_messages: HashMap<Fingerprint, &'a str>,
}

impl<'a> Draft<'a> {
    /// `thread` must be sorted.
    pub(super) fn new(state: &'a State, thread: &'a Thread) -> Self {
        let is_disputed = |id: &str| {
            let slot = state.seen.find(&state.threads, thread.key.runtime, id);
            slot.is_some_and(|slot| slot.get(&state.threads).0.disputed)
        };
        let mut draft = Self {
            thread,
            turns: Vec::new(),
            turn_index: HashMap::new(),
            message_turns: Vec::new(),
            rows: thread.readings.items().iter().cloned().map(Row::new).collect(),
            gaps: Set::default(),
            uncounted: HashMap::new(),
            copied_turns: HashSet::new(),
            paired: HashSet::new(),
            whole_messages: HashMap::new(),
        };
        forks::leave_out_copies(state, &mut draft);
        messages::choose_steps_or_messages(&mut draft);
        draft.add_stated_turns();
        messages::add_turns(&mut draft);
        reports::add_reports(&mut draft);
        if draft.has_record() {
            draft.check_readings();
        } else {
            for row in draft.rows.iter_mut().filter(|row| row.is_disputed(is_disputed)) {
                row.verdict = Some(Verdict::Rejected);
            }
            counter::count(&mut draft.rows, &mut draft.gaps);
        }
        draft.extend_history();
        draft.collect_gaps();
        draft
    }

    /// Whether the thread's own record, such as a rollout, counts in place of its streams.
    pub(super) fn has_record(&self) -> bool {
        self.thread.key.runtime.spec().rules.record_replaces_streams && self.thread.about.recorded
    }

    pub(super) fn covers(&self, total: u64) -> bool {
        self.thread.levels.items().binary_search(&total).is_ok()
    }

    pub(super) fn turn(&self, id: &str) -> Option<&TurnRow> {
        self.turn_index.get(id).map(|&index| &self.turns[index])
    }

    /// The stream that shows the turn with this id, or else the turn that was under way at `time`.
    pub(super) fn stream_of(&self, turn: Option<&str>, time: Option<Time>) -> Option<&Arc<Scope>> {
        let begun = || self.turns.partition_point(|turn| turn.place.time <= time);
        let during = || self.turns[..begun()].last().filter(|_| time.is_some());
        turn.and_then(|id| self.turn(id)).or_else(during)?.stream.as_ref()
    }

    /// Adds a turn, or joins it with the one of that id. Returns its index.
    pub(super) fn add_turn(&mut self, id: Id, state: TurnState, place: &Place) -> usize {
        let index = *self.turn_index.entry(id.clone()).or_insert_with(|| {
            self.turns.push(TurnRow {
                id,
                state,
                level: None,
                stand_in: None,
                place: place.clone(),
                stream: None,
            });
            self.turns.len() - 1
        });
        self.turns[index].state = self.turns[index].state.max(state);
        self.claim_turn(index, place);
        index
    }

    /// Notes that the capture at `place` shows the turn.
    pub(super) fn claim_turn(&mut self, index: usize, Place { scope, .. }: &Place) {
        let stream = &mut self.turns[index].stream;
        if scope.is_stream() && stream.as_ref().is_none_or(|first| scope.claim() < first.claim()) {
            *stream = Some(scope.clone());
        }
    }

    pub(super) fn add_gap(&mut self, code: Code, key: Fingerprint, place: &Place) {
        self.gaps.insert(Placed { fact: Gap::new(code, key), place: place.clone() });
    }

    /// Adds a lost request for each of `numbers`. Past the first few, one gap counts them all.
    pub(super) fn add_losses(&mut self, key: Fingerprint, numbers: Range<u64>, place: &Place) {
        let last_listed = numbers.start + MAX_LISTED_LOSSES;
        for nth in numbers.start..numbers.end.min(last_listed + 1) {
            let count = if nth == last_listed { numbers.end - nth } else { 1 };
            let fact = Gap { count, ..Gap::new(Code::LostRequest, key.and_number(nth)) };
            self.gaps.insert(Placed { fact, place: place.clone() });
        }
    }

    fn add_stated_turns(&mut self) {
        let has_record = self.has_record();
        let mut turns: Vec<_> = self.thread.turns.items().iter().collect();
        // An export gives local ids to turns that had none, and the record cannot match those.
        turns.retain(|turn| {
            let reports = turn.place.scope.format.map(|format| format.spec().reports);
            !(has_record && matches!(reports, Some(Reports::Turns { .. })))
        });
        turns.retain(|turn| !self.copied_turns.contains(&turn.fact.id));
        turns.sort_by_key(|turn| (turn.fact.stand_in.is_some(), turn.place.moment()));
        let named = turns.partition_point(|turn| turn.fact.stand_in.is_none());
        let mut by_size = None;
        for Placed { fact: turn, place } in turns {
            let is_untimed = turn.stand_in.is_some() && place.time.is_none() && named > 0;
            if is_untimed && let Some(size) = turn.level {
                let free = by_size.get_or_insert_with(|| self.unclaimed_by_size(named));
                take_nearest(free, size)
                    .into_iter()
                    .for_each(|index| self.claim_turn(index, place));
            }
            if is_untimed || self.pair_stand_in(turn, place, named) {
                self.paired.insert(&turn.id);
                continue;
            }
            let index = self.add_turn(turn.id.clone(), turn.state, place);
            (self.turns[index].level, self.turns[index].stand_in) = (turn.level, turn.stand_in);
            if !turn.started {
                self.add_gap(Code::UnmatchedTerminal, Fingerprint::of(&turn.id), place);
            }
            if has_record && !turn.recorded {
                self.add_gap(Code::SourceGap, Fingerprint::of(&turn.id), place);
            }
        }
    }

    /// The tokens and the index of those of the first `named` turns that no stream shows.
    fn unclaimed_by_size(&self, named: usize) -> BTreeSet<(u64, usize)> {
        let mut sizes = vec![0_u64; named];
        for (request, place) in self.thread.requests.iter() {
            let index = place.scope.turn.as_ref().and_then(|turn| self.turn_index.get(turn));
            if let Some(size) = index.and_then(|&index| sizes.get_mut(index)) {
                *size = size.saturating_add(request.usage.total());
            }
        }
        let sized = sizes.into_iter().zip(0..);
        sized.filter(|&(_, index)| self.turns[index].stream.is_none()).collect()
    }

    /// Whether `turn` only stands in for one of the first `named` turns, which then ends as it does.
    fn pair_stand_in(&mut self, turn: &Turn, place: &Place, named: usize) -> bool {
        let Some(StandIn { until }) = turn.stand_in else { return false };
        let named = &self.turns[..named];
        let index = named.partition_point(|other| other.place.time < place.time);
        let is_within =
            named.get(index).is_some_and(|other| until.is_none() || other.place.time <= until);
        if is_within {
            let state = &mut self.turns[index].state;
            // A stream that was cut off knows less of how the turn ended than the record does. But
            // where only its last line has the side requests, the turn is not whole without that.
            let lacks_total =
                || !self.thread.totals.items().iter().any(|it| it.fact.spans(place.time));
            let is_short =
                *state == TurnState::Completed && place.scope.is_stream() && lacks_total();
            if turn.state != TurnState::Unfinished || is_short {
                *state = turn.state;
            }
            self.claim_turn(index, place);
        }
        is_within
    }

    fn check_readings(&mut self) {
        let mut rows = std::mem::take(&mut self.rows);
        for row in rows.iter_mut().filter(|row| row.verdict.is_none()) {
            let total = row.reading.usage.total();
            row.verdict = Some(if self.covers(total) {
                Verdict::Superseded
            } else {
                self.add_gap(Code::SourceGap, Fingerprint::from_number(total), &row.place);
                Verdict::Rejected
            });
        }
        self.rows = rows;
    }

    /// Whatever came before a turn that is history is history too.
    fn extend_history(&mut self) {
        if !self.thread.about.recorded {
            return;
        }
        let mut history = None;
        for turn in self.turns.iter_mut().rev() {
            history =
                history.or_else(|| turn.stream.clone().filter(|stream| stream.origin.earlier));
            if turn.stream.is_none() {
                turn.stream.clone_from(&history);
            }
        }
    }

    fn collect_gaps(&mut self) {
        let mut gaps = std::mem::take(&mut self.gaps);
        // An exported gap for an unfinished turn is raised again below, if it still is unfinished.
        let restated = |gap: &&Placed<Gap>| {
            gap.fact.code == Code::UnfinishedTurn
                && (gap.place.scope.turn.as_ref())
                    .is_some_and(|turn| self.turn(turn).is_some() || self.paired.contains(turn))
        };
        // Damage is in this file, whoever's turn it interrupts.
        let is_copied = |gap: &&Placed<Gap>| {
            gap.fact.copy == Fingerprint::default()
                && gap
                    .place
                    .scope
                    .turn
                    .as_ref()
                    .is_some_and(|turn| self.copied_turns.contains(turn))
        };
        let stated =
            self.thread.gaps.items().iter().filter(|gap| !restated(gap) && !is_copied(gap));
        stated.for_each(|gap| gaps.insert(gap.clone()));
        // What an unfinished turn lacks comes after its last usage, which matters to a time window.
        let unfinished = self.turns.iter().filter(|turn| turn.state == TurnState::Unfinished);
        let mut last_seen: HashMap<_, _> =
            unfinished.clone().map(|turn| (&turn.id, turn.place.time)).collect();
        let requests = self.thread.requests.iter().map(|(_, place)| place);
        for place in requests.chain(self.rows.iter().map(|row| &row.place)) {
            if let Some(last) = place.scope.turn.as_ref().and_then(|turn| last_seen.get_mut(turn)) {
                *last = place.time.max(*last);
            }
        }
        for turn in unfinished {
            let fact = Gap::new(Code::UnfinishedTurn, Fingerprint::of(&turn.id));
            let place = Place { time: last_seen[&turn.id], ..turn.place.in_turn(&turn.id) };
            gaps.insert(Placed { fact, place });
        }
        gaps.sort();
        if !self.has_record() {
            self.gaps = gaps;
            return;
        }
        // A loss that the stream and the rollout both show is one loss.
        let in_stream = |gap: &Placed<Gap>| gap.place.scope.is_stream();
        let is_loss =
            |gap: &Placed<Gap>| matches!(gap.fact.code, Code::LostRequest | Code::UsageNotReported);
        let mut recorded_losses =
            gaps.items().iter().filter(|gap| is_loss(gap) && !in_stream(gap)).count();
        for gap in gaps.items() {
            let filled = matches!(
                gap.fact.code,
                Code::FailedTurn
                    | Code::CounterReset
                    | Code::AmbiguousBasis
                    | Code::AmbiguousDuplicate
            );
            if in_stream(gap) && is_loss(gap) && recorded_losses > 0 {
                recorded_losses -= 1;
            } else if !(in_stream(gap) && filled) {
                self.gaps.insert(gap.clone());
            }
        }
    }
}

/// Takes the turn whose size is nearest to `size` out of `turns`, and returns its index.
fn take_nearest(turns: &mut BTreeSet<(u64, usize)>, size: u64) -> Option<usize> {
    let around = [turns.range((size, 0)..).next(), turns.range(..(size, 0)).next_back()];
    let nearest = *around.into_iter().flatten().min_by_key(|(own, _)| own.abs_diff(size))?;
    turns.take(&nearest).map(|(_, index)| index)
}
