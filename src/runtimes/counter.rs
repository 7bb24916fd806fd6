//! Follows cumulative counters through a capture, and notices when one falls or restarts.
//!
//! This only labels readings. What they add up to is worked out after the merge.

use std::hash::Hash;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::{OnReset, Usage};

/// What was known of a counter when one of its readings came.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CounterPhase {
    /// How many times the counter had restarted from zero.
    pub(crate) epoch: u32,
    /// The counter had fallen in this epoch for no known reason, so the reading cannot be trusted.
    pub(crate) has_fallen: bool,
}

/// One counter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CounterTracker {
    phase: CounterPhase,
    last: Option<Usage>,
}

impl CounterTracker {
    pub(crate) fn phase(&self) -> CounterPhase {
        self.phase
    }

    /// The last reading, or `None` while the counter's level is unknown.
    pub(crate) fn last(&self) -> Option<Usage> {
        self.last
    }

    /// Takes in the next reading. Returns what the counter gained, or `None` if it fell.
    pub(crate) fn read(&mut self, reading: Usage, on_fall: OnReset) -> Option<Usage> {
        let gain = self.last.replace(reading).map_or(Some(reading), |last| reading.since(last));
        match on_fall {
            _ if gain.is_some() => {}
            OnReset::Gap => self.phase.has_fallen = true,
            OnReset::NewEpoch => self.phase.epoch += 1,
        }
        gain
    }

    /// Notes that the source has set the counter to `zero`, as Codex does after a context-window
    /// error. A new epoch begins, unless the counter had not risen yet.
    pub(crate) fn restart(&mut self, zero: Usage) {
        let had_risen = self.last.replace(zero).is_some_and(|last| last.total() > 0);
        self.phase.epoch += u32::from(had_risen);
        self.phase.has_fallen = false;
    }
}

/// The epoch map: several counters, named by `C`, whose readings have ids of type `R`.
///
/// A capture may replay its own readings. A replayed reading must not look like a fall, so it keeps
/// the phase of its first sighting and does not move the counter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EpochMap<C: Eq + Hash, R: Eq + Hash> {
    counters: HashMap<C, CounterTracker>,
    readings: HashMap<R, CounterPhase>,
}

impl<C: Eq + Hash, R: Eq + Hash> Default for EpochMap<C, R> {
    fn default() -> Self {
        Self { counters: HashMap::new(), readings: HashMap::new() }
    }
}

impl<C: Eq + Hash, R: Eq + Hash> EpochMap<C, R> {
    /// The phase of the reading `id` of `counter`. A turn that reported no `usage` has one too.
    pub(crate) fn read(
        &mut self,
        counter: C,
        id: R,
        usage: Option<Usage>,
        on_fall: OnReset,
    ) -> CounterPhase {
        *self.readings.entry(id).or_insert_with(|| {
            let counter = self.counters.entry(counter).or_default();
            if let Some(usage) = usage {
                counter.read(usage, on_fall);
            }
            counter.phase()
        })
    }

    /// See [`CounterTracker::restart`].
    pub(crate) fn restart(&mut self, counter: C) {
        self.counters.entry(counter).or_default().restart(Usage::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use super::EpochMap;
    use crate::model::{OnReset, Usage};

    /// The epoch of each of these readings, and whether the counter had fallen.
    fn phases(readings: &[(&str, u64)], on_fall: OnReset) -> Vec<(u32, bool)> {
        let mut epochs = EpochMap::default();
        let phase = |&(id, total)| epochs.read((), id, Usage::from_total(total), on_fall);
        readings.iter().map(phase).map(|phase| (phase.epoch, phase.has_fallen)).collect()
    }

    #[test]
    fn a_fall_spoils_the_epoch_or_begins_another_and_a_replay_does_neither() {
        let readings = [("a", 10), ("b", 30), ("a", 10), ("c", 20), ("d", 40), ("b", 30)];
        let (sound, fallen, next) = ((0, false), (0, true), (1, false));
        assert_eq!(phases(&readings, OnReset::Gap), [sound, sound, sound, fallen, fallen, sound]);
        assert_eq!(phases(&readings, OnReset::NewEpoch), [sound, sound, sound, next, next, sound]);
    }
}
