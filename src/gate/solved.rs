//! How many attempts solved their task, and whether that share fell by more than chance explains.
//!
//! An agent that gives up uses few tokens, so a saving means nothing without this test. It is the
//! exact form of the Cochran-Mantel-Haenszel test, in which each task is compared only with itself.

use serde::Serialize;
use statrs::distribution::{Discrete, Hypergeometric};

use super::attempt::Attempt;
use super::limits::Limits;
use super::metric::Metric;
use super::outcome::GateOutcome;
use super::side::Side;

/// The most that this test adds to the chance that an unchanged suite fails.
const FALSE_ALARMS: f64 = 0.015;

/// Totals that are less likely than this are dropped, so that a large suite takes little time.
const NEGLIGIBLE: f64 = 1e-18;

/// The solve rates of the sides that have outcomes. If both have, only the tasks with outcomes on
/// both sides count.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SolveRates {
    pub baseline: Option<SolveRate>,
    pub candidate: Option<SolveRate>,
    /// How often chance alone would leave the candidate with this few solved attempts.
    pub p_value: Option<f64>,
    /// The tasks of which the candidate solved a smaller share.
    pub fell: Vec<String>,
    /// The tasks in which a whole attempt of the candidate has no outcome, though others have one.
    pub unchecked: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SolveRate {
    pub solved: u64,
    pub attempts: u64,
    /// What all the attempts used, divided by the number that solved their task.
    pub tokens_per_solved: Option<f64>,
    pub usd_per_solved: Option<f64>,
    /// Some attempts are partial, so those amounts are lower bounds.
    pub is_lower_bound: bool,
}

impl SolveRates {
    /// Returns `None` if no attempt has an outcome.
    pub fn new(baseline: Option<&Side>, candidate: &Side, limits: &Limits) -> Option<Self> {
        let shared: Vec<_> = (candidate.tasks.iter())
            .filter_map(|(name, after)| Some((name, baseline?.tasks.get(name)?, after)))
            .filter(|(_, before, after)| counts(before).1 > 0 && counts(after).1 > 0)
            .collect();
        let rate = |side: &Side| {
            let attempts: Vec<_> = if shared.is_empty() {
                side.tasks.values().flatten().collect()
            } else {
                shared.iter().flat_map(|(name, ..)| &side.tasks[*name]).collect()
            };
            SolveRate::new(attempts, limits)
        };
        let pairs: Vec<_> = shared.iter().map(|(_, old, new)| [counts(old), counts(new)]).collect();
        let fell =
            shared.iter().zip(&pairs).filter(|(_, [old, new])| new.0 * old.1 < old.0 * new.1);
        let is_compared = |name: &String| {
            baseline.and_then(|side| side.tasks.get(name)).is_some_and(|old| counts(old).1 > 0)
        };
        let unchecked = candidate.tasks.iter().filter(|(name, attempts)| {
            is_compared(name) && attempts.iter().any(|one| one.is_whole() && one.solved.is_none())
        });
        let mut rates = Self {
            baseline: baseline.and_then(rate),
            candidate: rate(candidate),
            p_value: (!pairs.is_empty()).then(|| chance_of_so_few(&pairs)),
            fell: fell.map(|((name, ..), _)| (*name).clone()).collect(),
            unchecked: Vec::new(),
        };
        if rates.candidate.is_some() {
            rates.unchecked = unchecked.map(|(name, _)| name.clone()).collect();
        }
        (rates.baseline.is_some() || rates.candidate.is_some()).then_some(rates)
    }

    /// The verdict on the solve rate, unless there is nothing to compare.
    pub fn outcome(&self, limits: &Limits) -> Option<GateOutcome> {
        if self.has_fallen() {
            Some(GateOutcome::Failed)
        } else if self.unchecked.len() > limits.max_blocked {
            Some(GateOutcome::Blocked)
        } else {
            self.p_value.map(|_| GateOutcome::Passed)
        }
    }

    /// Whether the solve rate fell beyond noise.
    pub fn has_fallen(&self) -> bool {
        self.p_value.is_some_and(|chance| chance <= FALSE_ALARMS)
    }
}

impl SolveRate {
    fn new(mut attempts: Vec<&Attempt>, limits: &Limits) -> Option<Self> {
        attempts.retain(|attempt| attempt.solved.is_some());
        let solved = attempts.iter().filter(|attempt| attempt.solved == Some(true)).count() as u64;
        let per_solved = |metric| {
            let values = attempts.iter().map(|attempt| match attempt.is_whole() {
                true => attempt.value(metric, limits),
                false => Some(attempt.lower_bound(metric, limits)),
            });
            Some(values.sum::<Option<f64>>()? / solved as f64).filter(|_| solved > 0)
        };
        (!attempts.is_empty()).then(|| Self {
            solved,
            attempts: attempts.len() as u64,
            tokens_per_solved: per_solved(Metric::Total),
            usd_per_solved: limits.prices.as_ref().and_then(|_| per_solved(Metric::Cost)),
            is_lower_bound: !attempts.iter().all(|attempt| attempt.is_whole()),
        })
    }

    pub fn percent(&self) -> f64 {
        self.solved as f64 * 100.0 / self.attempts as f64
    }
}

/// How many of `attempts` solved their task, and how many have an outcome.
fn counts(attempts: &[Attempt]) -> (u64, u64) {
    let outcomes = attempts.iter().filter_map(|attempt| attempt.solved);
    outcomes.fold((0, 0), |(solved, all), is_solved| (solved + u64::from(is_solved), all + 1))
}

/// The chance that the candidate gets no more of the solved attempts than it has, if each task's
/// attempts are dealt to the two sides at random.
fn chance_of_so_few(tasks: &[[(u64, u64); 2]]) -> f64 {
    // `chances[i]` is the chance that the candidate gets `least + i` in the tasks so far.
    let (mut chances, mut least, mut observed) = (vec![1.0], 0, 0);
    for &[(old_solved, old), (new_solved, new)] in tasks {
        let solved = old_solved + new_solved;
        let Ok(deal) = Hypergeometric::new(old + new, solved, new) else { continue };
        let possible = solved.saturating_sub(old)..=solved.min(new);
        let mut next = vec![0.0; chances.len() + (possible.end() - possible.start()) as usize];
        least += possible.start();
        for (offset, chance) in possible.map(|count| deal.ln_pmf(count).exp()).enumerate() {
            next[offset..].iter_mut().zip(&chances).for_each(|(sum, old)| *sum += old * chance);
        }
        let dropped = next.iter().take_while(|&&chance| chance < NEGLIGIBLE).count();
        chances = next.into_iter().skip(dropped).take_while(|&it| it >= NEGLIGIBLE).collect();
        least += dropped as u64;
        observed += new_solved;
    }
    let chance: f64 = chances.iter().take((observed + 1).saturating_sub(least) as usize).sum();
    // It is rounded, so that every platform prints the same. Adding zero turns -0 into 0.
    (chance * 1e9).round() / 1e9 + 0.0
}

#[cfg(test)]
mod tests {
    use super::chance_of_so_few;

    #[test]
    fn the_chances_are_those_of_fishers_test_and_of_the_sign_test() {
        assert_eq!(chance_of_so_few(&[[(3, 4), (1, 4)]]), 0.242_857_143);
        assert_eq!(chance_of_so_few(&[[(1, 1), (0, 1)]; 6]), 1.0 / 64.0);
        assert_eq!(chance_of_so_few(&[[(3, 3), (3, 3)], [(0, 2), (0, 5)]]), 1.0);
        assert_eq!(chance_of_so_few(&[[(1, 1), (0, 1)]; 2000]), 0.0);
    }
}
