//! Readings of cumulative counters, which become amounts by their differences.
//!
//! A counter that restarts begins a new epoch, and each epoch is counted apart.

use std::cmp::Reverse;

use super::draft::{Draft, DraftReading};
use crate::model::{Code, Fingerprint, Gap, OnReset, Reading, Usage, Verdict};
use crate::reconcile::facts::{FactStore, Placed, Set};
use crate::runtimes::EpochMap;

/// Gives a verdict to every reading that has none.
pub(super) fn count(store: &FactStore, draft: &mut Draft<'_>) {
    if draft.record_replaces_streams() {
        return check_against_record(draft);
    }
    let runtime = draft.thread.key.runtime;
    let is_disputed =
        |id: &str| store.find_request(runtime, id).is_some_and(|(_, request)| request.disputed);
    for DraftReading { reading, verdict, .. } in &mut draft.readings {
        if is_disputed(&reading.id)
            || is_disputed(&Reading::basis_id(&reading.counter, &reading.epoch))
        {
            *verdict = Some(Verdict::Rejected);
        }
    }

    let mut undecided: Vec<_> =
        draft.readings.iter_mut().filter(|row| row.verdict.is_none()).collect();
    begin_declared_epochs(&mut undecided);
    undecided.sort_by(|a, b| {
        fn key(DraftReading { reading, place, .. }: &DraftReading) -> impl Ord + '_ {
            let highest_first = Reverse(reading.usage.total());
            (&reading.counter, &reading.epoch, highest_first, place.rank(), reading.usage)
        }
        key(a).cmp(&key(b))
    });
    let is_same_epoch = |a: &&mut DraftReading, b: &&mut DraftReading| {
        (&a.reading.counter, &a.reading.epoch) == (&b.reading.counter, &b.reading.epoch)
    };
    for epoch in undecided.chunk_by_mut(is_same_epoch) {
        count_epoch(epoch, &mut draft.gaps);
    }
}

/// Where a Codex rollout counts, a stream's readings only check it. A reading that the rollout does
/// not have shows that the rollout is stale or cut.
fn check_against_record(draft: &mut Draft<'_>) {
    let mut readings = std::mem::take(&mut draft.readings);
    for row in readings.iter_mut().filter(|row| row.verdict.is_none()) {
        let total = row.reading.usage.total();
        if draft.record_has_level(total) {
            row.verdict = Some(Verdict::Superseded);
        } else {
            row.verdict = Some(Verdict::Rejected);
            draft.add_gap(Code::SourceGap, Fingerprint::from_number(total), &row.place);
        }
    }
    draft.readings = readings;
}

/// Under `--on-reset new-epoch`, begins an epoch wherever a counter falls, taking the captures in
/// the order in which they were given. A fold cannot do this, since it sees only one capture.
fn begin_declared_epochs(rows: &mut [&mut DraftReading]) {
    let mut rows: Vec<&mut DraftReading> = rows.iter_mut().map(|row| &mut **row).collect();
    rows.retain(|row| {
        row.place.scope.origin.on_reset == OnReset::NewEpoch && row.reading.floor.is_none()
    });
    rows.sort_by_key(|row| (row.place.scope.origin.order, row.place.line));
    let mut epochs = EpochMap::default();
    for DraftReading { reading, .. } in rows {
        let counter = (reading.counter.clone(), reading.epoch.clone());
        let usage = Some(reading.usage);
        let restarts = epochs.read(counter, reading.id.clone(), usage, OnReset::NewEpoch).epoch;
        reading.fallen = false;
        if restarts > 0 {
            reading.epoch = format!("{}+{restarts}", reading.epoch).into();
            reading.may_include_earlier = false;
        }
    }
}

/// Counts the readings of one epoch, which are given highest first.
///
/// The highest reading decides the total. It is split at each lower reading that leads up to it, so
/// that every capture is charged what it added: readings of 30 and 10 count as 20 and 10.
fn count_epoch(rows: &mut [&mut DraftReading], gaps: &mut Set<Placed<Gap>>) {
    let floors = rows.iter().map(|row| row.reading.floor.unwrap_or(Usage::ZERO));
    let floor = floors.min().unwrap_or(Usage::ZERO);
    // The lowest reading that was counted so far.
    let mut above: Option<&mut DraftReading> = None;
    for row in rows {
        let usage = row.reading.usage;
        let rise = above.as_ref().and_then(|above| above.reading.usage.since(usage));
        let leads_up = above.is_none() || rise.is_some();
        if !row.reading.fallen && rise.is_some_and(|rise| rise.total() == 0) {
            row.verdict = Some(Verdict::Duplicate);
            if above.as_ref().is_some_and(|above| is_one_delta_in_two_attempts(above, row)) {
                gaps.insert(gap_at(row, Code::AmbiguousDuplicate));
            }
            continue;
        }
        if row.reading.fallen || !leads_up || usage.since(floor).is_none() {
            row.verdict = Some(Verdict::Rejected);
            gaps.insert(gap_at(row, Code::CounterReset));
            continue;
        }
        if let Some(above) = above {
            // A capture that comes after history reads lower than history only if the counter fell.
            if above.place.scope.origin.earlier && !row.place.scope.origin.earlier {
                gaps.insert(gap_at(row, Code::CounterReset));
            }
            above.counted = rise;
            above.reading.floor = Some(usage);
            above.reading.may_include_earlier = false;
        }
        row.verdict = Some(Verdict::Counted);
        row.counted = usage.since(floor);
        row.reading.floor = Some(floor);
        above = Some(row);
    }
}

/// Whether two equal readings are a delta that was exported under each of two attempts. They may be
/// one turn or two that happened to spend the same.
fn is_one_delta_in_two_attempts(one: &DraftReading, other: &DraftReading) -> bool {
    let attempts = one.place.scope.attempt.as_ref().zip(other.place.scope.attempt.as_ref());
    one.reading.counter == one.reading.id && attempts.is_some_and(|(a, b)| a != b)
}

fn gap_at(row: &DraftReading, code: Code) -> Placed<Gap> {
    let Reading { counter, epoch, .. } = &row.reading;
    let fact = Gap::new(code, Fingerprint::of(counter).and(&**epoch));
    Placed { fact, place: row.place.clone() }
}
