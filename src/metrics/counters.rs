//! Turns totals that may be corrected into counters that never fall.
//!
//! A late source can lower a total, or move usage to another model. So the series of one kind add
//! up to the highest total so far, and they rise only when the total passes that. If each series
//! kept its own highest value, usage that moved would count twice.

use std::collections::BTreeMap;

use crate::{Entry, EntryKind, Error, Observation, Runtime, State};

/// How many kinds of count there are: the total and its five parts, in the order of
/// [`Tokens`](crate::Tokens).
pub(super) const KINDS: usize = 6;

/// The most series with labels of their own. A capture can name any number of models and providers.
const MAX_SERIES: usize = 100;

/// The runtime, provider and model of some usage. `None` is the one series for all usage past
/// [`MAX_SERIES`].
pub(super) type Labels = Option<(Runtime, Option<String>, Option<String>)>;

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    /// The true count at the last update.
    known: u64,
    /// The value of the exported counter, which never falls.
    shown: u64,
}

#[derive(Debug, Default)]
pub(super) struct Counters(BTreeMap<Labels, [Count; KINDS]>);

impl Counters {
    /// Catches up with `state`, and calls `rise` with the labels, kind and amount of each rise.
    pub(super) fn update(
        &mut self,
        state: &mut State,
        rise: impl FnMut(&Labels, usize, u64),
    ) -> Result<(), Error> {
        let mut sums = BTreeMap::<Labels, [u64; KINDS]>::new();
        // Entries come thread by thread, so most have the same labels as the one before. Each run
        // of such entries is summed before its series is looked up.
        let mut run: Option<(Labels, [u64; KINDS])> = None;
        let mut end_run = |counters: &mut Self, run: Option<(Labels, [u64; KINDS])>| {
            if let Some((labels, counts)) = run {
                add(sums.entry(counters.admit(labels)).or_default(), counts);
            }
        };
        state.entries(|entry| {
            let EntryKind::Usage(Observation { counted: Some(usage), .. }) = entry.kind else {
                return;
            };
            end_run(self, run.take_if(|(labels, _)| !has_labels(entry, labels)));
            let own = || {
                Some((entry.runtime, entry.provider.map(Into::into), entry.model.map(Into::into)))
            };
            let counts = usage.tokens().fields().map(Option::unwrap_or_default);
            add(&mut run.get_or_insert_with(|| (own(), [0; KINDS])).1, counts);
        })?;
        end_run(self, run);
        self.advance(&sums, rise);
        Ok(())
    }

    /// How far the counters of each kind are above the true total.
    pub(super) fn excess(&self) -> [u64; KINDS] {
        std::array::from_fn(|kind| {
            let sum = |of: fn(&Count) -> u64| self.0.values().map(|it| of(&it[kind])).sum::<u64>();
            sum(|count| count.shown).saturating_sub(sum(|count| count.known))
        })
    }

    /// The series for usage with these `labels`: their own if it exists or there is room, and
    /// otherwise the overflow series.
    fn admit(&mut self, labels: Labels) -> Labels {
        let has_room = self.0.len() < MAX_SERIES || self.0.contains_key(&labels);
        let labels = labels.filter(|_| has_room);
        self.0.entry(labels.clone()).or_default();
        labels
    }

    fn advance(
        &mut self,
        sums: &BTreeMap<Labels, [u64; KINDS]>,
        mut rise: impl FnMut(&Labels, usize, u64),
    ) {
        for kind in 0..KINDS {
            let shown: u64 = self.0.values().map(|counts| counts[kind].shown).sum();
            let mut left = sums.values().map(|sums| sums[kind]).sum::<u64>().saturating_sub(shown);
            // A rise goes first to the series that have just risen, and then to any that is behind.
            for is_first_round in [true, false] {
                for (labels, counts) in &mut self.0 {
                    let (count, now) =
                        (&mut counts[kind], sums.get(labels).map_or(0, |it| it[kind]));
                    let floor =
                        if is_first_round { count.known.max(count.shown) } else { count.shown };
                    let amount = now.saturating_sub(floor).min(left);
                    count.known = now;
                    count.shown += amount;
                    left -= amount;
                    if amount > 0 {
                        rise(labels, kind, amount);
                    }
                }
            }
        }
    }
}

fn add(sums: &mut [u64; KINDS], counts: [u64; KINDS]) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

fn has_labels(entry: &Entry<'_>, labels: &Labels) -> bool {
    labels.as_ref().is_some_and(|(runtime, provider, model)| {
        (*runtime, provider.as_deref(), model.as_deref())
            == (entry.runtime, entry.provider, entry.model)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(model: usize) -> Labels {
        Some((Runtime::Unknown, None, Some(model.to_string())))
    }

    /// Moves the counters to these totals of each model, and returns the rise of each.
    fn rises<const N: usize>(counters: &mut Counters, totals: [u64; N]) -> [u64; N] {
        let sums = (0..N).map(|model| (counters.admit(labels(model)), [totals[model]; KINDS]));
        let (sums, mut rises) = (sums.collect(), [0; N]);
        counters.advance(&sums, |risen, kind, amount| {
            let model = (0..N).position(|model| labels(model) == *risen).unwrap();
            rises[model] += if kind == 0 { amount } else { 0 };
        });
        rises
    }

    #[test]
    fn usage_that_moves_to_another_model_counts_once() {
        let counters = &mut Counters::default();
        assert_eq!(rises(counters, [100, 0, 0]), [100, 0, 0]);
        assert_eq!(rises(counters, [0, 100, 0]), [0, 0, 0]);
        assert_eq!(rises(counters, [0, 100, 30]), [0, 0, 30]);
        assert_eq!(counters.excess()[0], 0);
    }

    #[test]
    fn after_a_correction_the_counters_wait_for_the_total() {
        let counters = &mut Counters::default();
        assert_eq!(rises(counters, [100]), [100]);
        assert_eq!((rises(counters, [60]), counters.excess()[0]), ([0], 40));
        assert_eq!((rises(counters, [110]), counters.excess()[0]), ([10], 0));
    }

    #[test]
    fn the_counters_add_up_to_the_highest_total_so_far() {
        let (mut rng, counters) = (fastrand::Rng::with_seed(1), &mut Counters::default());
        let (mut shown, mut highest) = (0, 0);
        for step in 0..500 {
            let totals = [(); 4].map(|()| rng.u64(..10 + step));
            let total: u64 = totals.iter().sum();
            shown += rises(counters, totals).iter().sum::<u64>();
            highest = highest.max(total);
            assert_eq!((shown, counters.excess()[0]), (highest, highest - total));
        }
    }
}
