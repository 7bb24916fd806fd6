//! Weighs reports of whole turns, as `codex exec` prints them: with no ids, and no stated basis.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};

use super::counter::Row;
use super::draft::Draft;
use super::placed::Placed;
use crate::model::{
    Basis, Code, Fingerprint, Id, OnReset, Reading, Report, TurnState, Until, Usage, Verdict,
    Version, id,
};
use crate::runtimes::Place;

/// One turn, with every sighting that is taken to be of it; the best comes first.
struct Invocation<'a> {
    id: Id,
    report: &'a Report,
    place: &'a Place,
    sightings: &'a [Placed<Report>],
}

impl Invocation<'_> {
    /// The reading, unless it is all zeros, which is what Codex writes when it has none.
    fn reading(&self) -> Option<Usage> {
        self.report.reading.filter(|reading| reading.total() > 0)
    }

    fn epoch(&self) -> u32 {
        self.sightings.iter().map(|sighting| sighting.fact.epoch).max().unwrap_or(0)
    }

    /// A sighting that is not history, if there is one, where a doubt about the turn must show.
    fn last_place(&self) -> &Place {
        self.sightings.last().map_or(self.place, |sighting| &sighting.place)
    }

    fn gap(&self, draft: &mut Draft<'_>, code: Code, nth: u32) {
        draft.add_gap(code, Fingerprint::of(&self.id).and_number(nth.into()), self.place);
    }
}

pub(super) fn add_reports(draft: &mut Draft<'_>) {
    let reports = draft.thread.reports.items();
    if reports.is_empty() {
        return;
    }
    let (basis, ambiguous) = basis(reports, draft.thread.about.version);
    let mut invocations = invocations(reports, basis);
    // Of two with the same reading, the first is charged it and the second has reported nothing.
    invocations.sort_by_key(|turn| turn.place.rank());
    let has_record = draft.has_record();
    let gaps = draft.thread.gaps.items().iter();
    let mut reviews = gaps.filter(|gap| matches!(gap.fact.until, Until::Review(_))).count();
    let mut readings = HashMap::new();
    for turn in &invocations {
        draft.add_losses(
            Fingerprint::of(&turn.id),
            1..u64::from(turn.report.retries) + 1,
            turn.place,
        );
        match (turn.report.state, turn.reading()) {
            (TurnState::Failed, _) => turn.gap(draft, Code::FailedTurn, 0),
            (TurnState::Completed, None) if reviews > 0 => reviews -= 1,
            (TurnState::Completed, None) => turn.gap(draft, Code::UsageNotReported, 0),
            (_, Some(reading)) if basis == Basis::Cumulative && !has_record => {
                let seen = readings.entry((turn.epoch(), reading)).or_insert(0);
                *seen += 1;
                if *seen > 1 && !turn.report.fallen {
                    // Which turn this is depends on the paths, and the digest must not.
                    let key =
                        Fingerprint::from_number(reading.total()).and_number(turn.epoch().into());
                    draft.add_gap(Code::UsageNotReported, key.and_number(*seen), turn.place);
                }
            }
            (_, Some(_)) if basis == Basis::Delta && turn.sightings.len() > 1 => {
                draft.add_gap(Code::AmbiguousDuplicate, turn.report.key, turn.last_place());
            }
            _ => {}
        }
        add_rows(draft, turn, basis);
    }
    let last = invocations
        .iter()
        .filter(|turn| turn.reading().is_some())
        .max_by_key(|turn| (!turn.last_place().scope.origin.earlier, turn.reading()));
    if let Some(last) = last {
        if ambiguous {
            draft.add_gap(Code::AmbiguousBasis, Fingerprint::default(), last.last_place());
        }
        // The failure is in one capture and the readings in others, so their epochs are unknown.
        let resets = invocations.iter().filter(|turn| turn.report.resets).count();
        let placed = invocations.iter().map(Invocation::epoch).max().unwrap_or(0) as usize;
        let declared = last.place.scope.origin.on_reset == OnReset::NewEpoch;
        if basis == Basis::Cumulative && resets > placed && !declared {
            draft.add_gap(Code::CounterReset, Fingerprint::default(), last.place);
        }
    }
    if has_record {
        pair_with_record(draft, &invocations);
    } else {
        for turn in &invocations {
            draft.add_turn(turn.id.clone(), turn.report.state, turn.place);
        }
    }
}

/// The basis of a thread's readings, and whether the other one would give another total.
fn basis(reports: &[Placed<Report>], recorded_version: Option<Version>) -> (Basis, bool) {
    let declared = |report: &Placed<Report>| {
        let (origin, format) = (&report.place.scope.origin, report.place.scope.format?);
        let version = origin.binding.version(format.runtime()).or(recorded_version);
        origin.basis.or(version.map(|version| format.spec().reports.basis(version)))
    };
    let any = |basis| reports.iter().any(|report| declared(report) == Some(basis));
    let read: Vec<_> = reports
        .iter()
        .filter_map(|report| {
            Some((&report.fact, report.fact.reading.filter(|usage| usage.total() > 0)?))
        })
        .collect();
    match (any(Basis::Delta), any(Basis::Cumulative)) {
        (true, false) => (Basis::Delta, false),
        (delta, true) => (Basis::Cumulative, delta && read.len() > 1),
        (false, false) => {
            let all_equal = read.windows(2).all(|pair| pair[0].1 == pair[1].1);
            let turns: HashSet<_> = read.iter().map(|(report, _)| report.key).collect();
            let positions: HashSet<_> = read.iter().map(|(report, _)| report.ordinal).collect();
            if all_equal && turns.len() > 1 && turns.len() == positions.len() {
                return (Basis::Delta, false);
            }
            // Only releases with a cumulative counter write this field.
            let modern =
                read.iter().all(|(_, usage)| usage.tokens().reasoning_output_tokens.is_some());
            (Basis::Cumulative, read.len() > 1 && !modern)
        }
    }
}

/// Groups equal reports. Unless a counter shows them to be one, each attempt has its own.
fn invocations(reports: &[Placed<Report>], basis: Basis) -> Vec<Invocation<'_>> {
    let mut invocations = Vec::new();
    for equal in reports.chunk_by(|a, b| a.fact.key == b.fact.key) {
        let counter_decides = basis == Basis::Cumulative && equal[0].fact.reading.is_some();
        let same_attempt = |a: &Placed<Report>, b: &Placed<Report>| {
            let (a, b) = (&a.place.scope.origin.binding, &b.place.scope.origin.binding);
            counter_decides
                || !(a.names_work() && b.names_work())
                || (&a.task_id, &a.attempt_id) == (&b.task_id, &b.attempt_id)
        };
        for (nth, sightings) in equal.chunk_by(same_attempt).enumerate() {
            let Placed { fact: report, place } = &sightings[0];
            let id = id::local(format_args!("{}-{nth}", report.key));
            invocations.push(Invocation { id, report, place, sightings });
        }
    }
    invocations
}

fn add_rows(draft: &mut Draft<'_>, turn: &Invocation<'_>, basis: Basis) {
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
        draft.rows.push(Row { reading, place: place.in_turn(&turn.id), verdict, counted: None });
    }
}

/// Finds each stream turn among the rollout's: by its reading, or else by how it ended.
fn pair_with_record(draft: &mut Draft<'_>, invocations: &[Invocation<'_>]) {
    let mut taken = vec![false; draft.turns.len()];
    let mut by_level: HashMap<u64, VecDeque<usize>> = HashMap::new();
    let mut by_state: HashMap<TurnState, VecDeque<usize>> = HashMap::new();
    for (index, turn) in draft.turns.iter().enumerate() {
        by_state.entry(turn.state).or_default().push_back(index);
        by_level.entry(turn.level.unwrap_or(0)).or_default().push_back(index);
    }
    let mut take = |candidates: Option<&mut VecDeque<usize>>, oldest: bool| {
        let candidates = candidates?;
        std::iter::from_fn(|| if oldest { candidates.pop_front() } else { candidates.pop_back() })
            .find(|&index| !std::mem::replace(&mut taken[index], true))
    };
    let mut unpaired = Vec::new();
    for turn in invocations {
        match take(turn.reading().and_then(|reading| by_level.get_mut(&reading.total())), true) {
            Some(index) => draft.claim_turn(index, turn.place),
            None => unpaired.push(turn),
        }
    }
    // The last attempt takes the latest turn. History takes the oldest, since all that comes before
    // it is left out.
    for turn in unpaired.into_iter().rev() {
        let oldest = turn.place.scope.origin.earlier;
        use TurnState::{Completed, Failed, Interrupted, Unfinished};
        let stale = turn.reading().is_some_and(|reading| !draft.covers(reading.total()));
        let likeliest: &[TurnState] = match turn.report.state {
            _ if stale => &[Unfinished],
            // Some releases record a failed turn as complete, or with no end at all.
            Failed => &[Failed, Unfinished, Completed],
            Completed => &[Completed, Unfinished],
            Unfinished | Interrupted => &[Interrupted, Unfinished, Failed, Completed],
        };
        match likeliest.iter().find_map(|state| take(by_state.get_mut(state), oldest)) {
            Some(index) => {
                draft.claim_turn(index, turn.place);
                let paired = &mut draft.turns[index];
                // Where turns have no marks, only the stream shows that one failed.
                let is_unmarked = paired.id.starts_with(id::LOCAL);
                if turn.report.state == Failed && (paired.state == Completed || is_unmarked) {
                    paired.state = Failed;
                }
            }
            None => {
                draft.add_turn(turn.id.clone(), turn.report.state, turn.place);
                if !stale {
                    turn.gap(draft, Code::SourceGap, 0);
                }
            }
        }
    }
}
