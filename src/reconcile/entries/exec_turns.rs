//! The turns of a `codex exec` stream, which reports each as a whole, with no id and no stated basis.
//!
//! From Codex 0.79 on, a turn's usage is the thread's running counter. Before that it was the usage
//! of one process. This file decides which, tells a repeated turn from an equal one, and finds each
//! turn in the thread's rollout if that is captured.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};

use super::draft::{Draft, DraftReading};
use crate::model::{
    Basis, Code, Fingerprint, Id, OnReset, Reading, TurnReport, TurnState, Until, Usage, Verdict,
    Version, id,
};
use crate::reconcile::facts::Placed;
use crate::runtimes::Place;

/// One turn, with every sighting that is taken to be of it.
struct ExecTurn<'a> {
    id: Id,
    /// The sighting that ranks first, which the turn is charged to.
    report: &'a TurnReport,
    place: &'a Place,
    sightings: &'a [Placed<TurnReport>],
}

impl ExecTurn<'_> {
    /// The reading, unless it is all zeros, which is what Codex writes when it has none.
    fn reading(&self) -> Option<Usage> {
        self.report.reading.filter(|reading| reading.total() > 0)
    }

    fn epoch(&self) -> u32 {
        self.sightings.iter().map(|sighting| sighting.fact.epoch).max().unwrap_or(0)
    }

    /// Where to raise a doubt about the turn. History ranks first and its gaps are filtered out, so
    /// this is the sighting that ranks last.
    fn place_of_doubt(&self) -> &Place {
        self.sightings.last().map_or(self.place, |sighting| &sighting.place)
    }

    fn add_gap(&self, draft: &mut Draft<'_>, code: Code) {
        draft.add_gap(code, Fingerprint::of(&self.id).and_number(0), self.place);
    }
}

pub(super) fn add_turns(draft: &mut Draft<'_>) {
    let reports = draft.thread.turn_reports.items();
    if reports.is_empty() {
        return;
    }
    let (basis, is_ambiguous) = basis(reports, draft.thread.about.version);
    let mut turns = group_sightings(reports, basis);
    // When two turns have the same reading, the first is charged it and the second reported nothing.
    turns.sort_by_key(|turn| turn.place.rank());
    add_gaps_of_turns(draft, &turns, basis);
    add_gaps_of_counter(draft, &turns, basis, is_ambiguous);
    for turn in &turns {
        add_readings(draft, turn, basis);
    }
    if draft.record_replaces_streams() {
        match_with_rollout(draft, &turns);
    } else {
        for turn in &turns {
            draft.add_turn(turn.id.clone(), turn.report.state, turn.place);
        }
    }
}

/// The basis of a thread's readings, and whether it is a guess on which the total depends.
fn basis(reports: &[Placed<TurnReport>], recorded_version: Option<Version>) -> (Basis, bool) {
    let declared = |report: &Placed<TurnReport>| {
        let (origin, format) = (&report.place.scope.origin, report.place.scope.format?);
        let version = origin.binding.version(format.runtime()).or(recorded_version);
        origin.basis.or(version.map(|version| format.spec().reports.basis(version)))
    };
    let is_declared = |basis| reports.iter().any(|report| declared(report) == Some(basis));
    let readings: Vec<_> = reports
        .iter()
        .filter_map(|Placed { fact, .. }| Some((fact, fact.reading.filter(|it| it.total() > 0)?)))
        .collect();
    match (is_declared(Basis::Delta), is_declared(Basis::Cumulative)) {
        (true, false) => (Basis::Delta, false),
        (also_delta, true) => (Basis::Cumulative, also_delta && readings.len() > 1),
        (false, false) => {
            // A counter cannot stand still over several turns of one process.
            let are_equal = readings.windows(2).all(|pair| pair[0].1 == pair[1].1);
            let turns: HashSet<_> = readings.iter().map(|(report, _)| report.key).collect();
            let positions: HashSet<_> = readings.iter().map(|(report, _)| report.ordinal).collect();
            if are_equal && turns.len() > 1 && turns.len() == positions.len() {
                return (Basis::Delta, false);
            }
            // Only releases with a cumulative counter write this field.
            let is_recent =
                readings.iter().all(|(_, usage)| usage.tokens().reasoning_output_tokens.is_some());
            (Basis::Cumulative, readings.len() > 1 && !is_recent)
        }
    }
}

/// Takes equal reports for sightings of one turn. The exception is equal deltas that are bound to
/// different attempts: two attempts can spend the same, but a counter cannot read the same twice.
fn group_sightings(reports: &[Placed<TurnReport>], basis: Basis) -> Vec<ExecTurn<'_>> {
    let mut turns = Vec::new();
    for equal in reports.chunk_by(|a, b| a.fact.key == b.fact.key) {
        let is_counter_reading = basis == Basis::Cumulative && equal[0].fact.reading.is_some();
        let is_same_turn = |a: &Placed<TurnReport>, b: &Placed<TurnReport>| {
            let (a, b) = (&a.place.scope.origin.binding, &b.place.scope.origin.binding);
            is_counter_reading
                || !(a.names_work() && b.names_work())
                || (&a.task_id, &a.attempt_id) == (&b.task_id, &b.attempt_id)
        };
        for (nth, sightings) in equal.chunk_by(is_same_turn).enumerate() {
            let Placed { fact: report, place } = &sightings[0];
            let id = id::local(format_args!("{}-{nth}", report.key));
            turns.push(ExecTurn { id, report, place, sightings });
        }
    }
    turns
}

fn add_gaps_of_turns(draft: &mut Draft<'_>, turns: &[ExecTurn<'_>], basis: Basis) {
    // A review reports all zeros in the stream. The rollout raises its own gap for each review.
    let gaps = draft.thread.gaps.items().iter();
    let mut reviews = gaps.filter(|gap| matches!(gap.fact.until, Until::Review(_))).count();
    let mut times_read = HashMap::new();
    for turn in turns {
        let retries = u64::from(turn.report.retries);
        draft.add_losses(Fingerprint::of(&turn.id), 1..retries + 1, turn.place);
        match (turn.report.state, turn.reading()) {
            (TurnState::Failed, _) => turn.add_gap(draft, Code::FailedTurn),
            (TurnState::Completed, None) if reviews > 0 => reviews -= 1,
            (TurnState::Completed, None) => turn.add_gap(draft, Code::UsageNotReported),
            (_, Some(reading))
                if basis == Basis::Cumulative && !draft.record_replaces_streams() =>
            {
                let times = times_read.entry((turn.epoch(), reading)).or_insert(0);
                *times += 1;
                if *times > 1 && !turn.report.fallen {
                    // The counter did not move. Which of the turns comes second depends on the
                    // paths and the digest must not, so the gap's key is made of the reading.
                    let key =
                        Fingerprint::from_number(reading.total()).and_number(turn.epoch().into());
                    draft.add_gap(Code::UsageNotReported, key.and_number(*times), turn.place);
                }
            }
            (_, Some(_)) if basis == Basis::Delta && turn.sightings.len() > 1 => {
                draft.add_gap(Code::AmbiguousDuplicate, turn.report.key, turn.place_of_doubt());
            }
            _ => {}
        }
    }
}

/// Raises the doubts that concern the counter as a whole, at its highest reading outside history.
fn add_gaps_of_counter(
    draft: &mut Draft<'_>,
    turns: &[ExecTurn<'_>],
    basis: Basis,
    is_ambiguous: bool,
) {
    let read = turns.iter().filter(|turn| turn.reading().is_some());
    let highest =
        read.max_by_key(|turn| (!turn.place_of_doubt().scope.origin.earlier, turn.reading()));
    let Some(highest) = highest else { return };
    if is_ambiguous {
        draft.add_gap(Code::AmbiguousBasis, Fingerprint::default(), highest.place_of_doubt());
    }
    // A context-window failure sets the counter to zero. If the failure is in one capture and the
    // readings in others, nothing says which readings came before it.
    let resets = turns.iter().filter(|turn| turn.report.resets).count();
    let resets_between_readings = turns.iter().map(ExecTurn::epoch).max().unwrap_or(0) as usize;
    let is_order_declared = highest.place.scope.origin.on_reset == OnReset::NewEpoch;
    if basis == Basis::Cumulative && resets > resets_between_readings && !is_order_declared {
        draft.add_gap(Code::CounterReset, Fingerprint::default(), highest.place);
    }
}

fn add_readings(draft: &mut Draft<'_>, turn: &ExecTurn<'_>, basis: Basis) {
    let Some(usage) = turn.report.reading else { return };
    let epoch = if basis == Basis::Delta { 0 } else { turn.epoch() };
    for Placed { fact: report, place } in turn.sightings {
        let reading = Reading {
            id: turn.id.clone(),
            // A delta is a counter of its own, with a single reading.
            counter: if basis == Basis::Delta { turn.id.clone() } else { "thread".into() },
            epoch: epoch.to_string().into(),
            usage,
            floor: None,
            fallen: basis == Basis::Cumulative && report.fallen,
            may_include_earlier: basis == Basis::Cumulative && epoch == 0,
        };
        let verdict = (usage.total() == 0).then_some(Verdict::Rejected);
        let place = place.in_turn(&turn.id);
        draft.readings.push(DraftReading { reading, place, verdict, counted: None });
    }
}

/// Finds each of the stream's turns among the rollout's: by its reading, or else by how it ended.
fn match_with_rollout(draft: &mut Draft<'_>, turns: &[ExecTurn<'_>]) {
    use TurnState::{Completed, Failed, Interrupted, Unfinished};

    let mut is_taken = vec![false; draft.turns.len()];
    let mut by_level: HashMap<u64, VecDeque<usize>> = HashMap::new();
    let mut by_state: HashMap<TurnState, VecDeque<usize>> = HashMap::new();
    for (index, turn) in draft.turns.iter().enumerate() {
        by_state.entry(turn.state).or_default().push_back(index);
        by_level.entry(turn.level.unwrap_or(0)).or_default().push_back(index);
    }
    let mut take = |candidates: Option<&mut VecDeque<usize>>, oldest: bool| {
        let candidates = candidates?;
        std::iter::from_fn(|| if oldest { candidates.pop_front() } else { candidates.pop_back() })
            .find(|&index| !std::mem::replace(&mut is_taken[index], true))
    };
    let mut unmatched = Vec::new();
    for turn in turns {
        match take(turn.reading().and_then(|reading| by_level.get_mut(&reading.total())), true) {
            Some(index) => draft.claim_turn(index, turn.place),
            None => unmatched.push(turn),
        }
    }
    // The last attempt takes the rollout's latest turn. A stream of history takes the oldest, since
    // every turn before the one that it takes is left out too.
    for turn in unmatched.into_iter().rev() {
        let oldest = turn.place.scope.origin.earlier;
        let is_rollout_stale =
            turn.reading().is_some_and(|reading| !draft.record_has_level(reading.total()));
        let likeliest_first: &[TurnState] = match turn.report.state {
            _ if is_rollout_stale => &[Unfinished],
            // Some releases record a failed turn as complete, or with no end at all.
            Failed => &[Failed, Unfinished, Completed],
            Completed => &[Completed, Unfinished],
            Unfinished | Interrupted => &[Interrupted, Unfinished, Failed, Completed],
        };
        match likeliest_first.iter().find_map(|state| take(by_state.get_mut(state), oldest)) {
            Some(index) => {
                draft.claim_turn(index, turn.place);
                let matched = &mut draft.turns[index];
                // Where the rollout marks no turns, only the stream shows that one failed.
                let is_unmarked = matched.id.starts_with(id::LOCAL);
                if turn.report.state == Failed && (matched.state == Completed || is_unmarked) {
                    matched.state = Failed;
                }
            }
            None => {
                draft.add_turn(turn.id.clone(), turn.report.state, turn.place);
                // For a stale rollout, the turn's reading raises the gap.
                if !is_rollout_stale {
                    turn.add_gap(draft, Code::SourceGap);
                }
            }
        }
    }
}
