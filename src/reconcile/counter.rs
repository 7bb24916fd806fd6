//! The epoch map: turns the readings of cumulative counters into amounts.

use hashbrown::HashMap;

use super::placed::Placed;
use super::set::Set;
use crate::model::{Code, Fingerprint, Gap, Id, OnReset, Reading, Usage, Verdict};
use crate::runtimes::Place;

/// A reading and what becomes of it. A counted row's floor is the reading before it.
#[derive(Debug)]
pub(super) struct Row {
    pub(super) reading: Reading,
    pub(super) place: Place,
    pub(super) verdict: Option<Verdict>,
    pub(super) counted: Option<Usage>,
}

impl Row {
    pub(super) fn new(Placed { fact: reading, place }: Placed<Reading>) -> Self {
        Self { reading, place, verdict: None, counted: None }
    }

    /// Whether its own id or its counter's basis is in dispute.
    pub(super) fn is_disputed(&self, is_disputed: impl Fn(&str) -> bool) -> bool {
        is_disputed(&self.reading.id)
            || is_disputed(&Reading::basis_id(&self.reading.counter, &self.reading.epoch))
    }

    /// Whether the two are one delta, exported apart under different attempts.
    fn is_twin_of(&self, other: &Self) -> bool {
        let attempts = self.place.scope.attempt.as_ref().zip(other.place.scope.attempt.as_ref());
        self.reading.counter == self.reading.id && attempts.is_some_and(|(a, b)| a != b)
    }

    fn gap(&self, code: Code) -> Placed<Gap> {
        let Reading { counter, epoch, .. } = &self.reading;
        let fact = Gap::new(code, Fingerprint::of(counter).and(&**epoch));
        Placed { fact, place: self.place.clone() }
    }
}

/// Gives a verdict to every row that has none.
pub(super) fn count(rows: &mut [Row], gaps: &mut Set<Placed<Gap>>) {
    let mut open: Vec<_> = rows.iter_mut().filter(|row| row.verdict.is_none()).collect();
    split_epochs(&mut open);
    open.sort_by(|a, b| {
        fn key(Row { reading, place, .. }: &Row) -> impl Ord + '_ {
            let highest_first = std::cmp::Reverse(reading.usage.total());
            (&reading.counter, &reading.epoch, highest_first, place.rank(), reading.usage)
        }
        key(a).cmp(&key(b))
    });
    let same_epoch = |a: &&mut Row, b: &&mut Row| {
        (&a.reading.counter, &a.reading.epoch) == (&b.reading.counter, &b.reading.epoch)
    };
    open.chunk_by_mut(same_epoch).for_each(|epoch| count_epoch(epoch, gaps));
}

/// Under `--on-reset new-epoch`, starts an epoch wherever the counter falls in the order given.
fn split_epochs(rows: &mut [&mut Row]) {
    let restarts = |row: &&mut &mut Row| {
        row.place.scope.origin.on_reset == OnReset::NewEpoch && row.reading.floor.is_none()
    };
    let mut rows: Vec<_> = rows.iter_mut().filter(restarts).collect();
    rows.sort_by_key(|row| (row.place.scope.origin.order, row.place.line));
    let mut counters: HashMap<(Id, Id), (Usage, u32)> = HashMap::new();
    let mut replayed: HashMap<Id, u32> = HashMap::new();
    for Row { reading, .. } in rows.into_iter().map(|row| &mut **row) {
        let falls = *replayed.entry(reading.id.clone()).or_insert_with(|| {
            let key = (reading.counter.clone(), reading.epoch.clone());
            let (last, falls) = counters.entry(key).or_insert((Usage::ZERO, 0));
            *falls += u32::from(reading.usage.since(*last).is_none());
            *last = reading.usage;
            *falls
        });
        reading.fallen = false;
        if falls > 0 {
            reading.epoch = format!("{}+{falls}", reading.epoch).into();
            reading.may_include_earlier = false;
        }
    }
}

/// Counts one epoch, given highest first. The highest reading stands, and each lower one that
/// leads up to it takes its share, so that every capture is charged what it added.
fn count_epoch(rows: &mut [&mut Row], gaps: &mut Set<Placed<Gap>>) {
    let floors = rows.iter().map(|row| row.reading.floor.unwrap_or(Usage::ZERO));
    let floor = floors.min().unwrap_or(Usage::ZERO);
    let mut above: Option<&mut Row> = None;
    for row in rows {
        let usage = row.reading.usage;
        let step = above.as_ref().map(|above| above.reading.usage.since(usage));
        let step = step.filter(|_| !row.reading.fallen);
        if step.flatten().is_some_and(|step| step.total() == 0) {
            row.verdict = Some(Verdict::Duplicate);
            if above.as_ref().is_some_and(|above| above.is_twin_of(row)) {
                gaps.insert(row.gap(Code::AmbiguousDuplicate));
            }
            continue;
        }
        if row.reading.fallen || step == Some(None) || usage.since(floor).is_none() {
            row.verdict = Some(Verdict::Rejected);
            gaps.insert(row.gap(Code::CounterReset));
            continue;
        }
        if let Some(above) = above {
            // What comes after history cannot read lower than history, unless the counter fell.
            if above.place.scope.origin.earlier && !row.place.scope.origin.earlier {
                gaps.insert(row.gap(Code::CounterReset));
            }
            above.counted = step.flatten();
            above.reading.floor = Some(usage);
            above.reading.may_include_earlier = false;
        }
        row.verdict = Some(Verdict::Counted);
        row.counted = usage.since(floor);
        row.reading.floor = Some(floor);
        above = Some(row);
    }
}
