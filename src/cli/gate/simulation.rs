//! How often the gate is right about seeded, noisy suites.

use std::collections::BTreeMap;

use fastrand::Rng;
use statrs::distribution::{ContinuousCDF, Normal};

use super::limits::Limits;
use super::side::{Attempt, Metric, Side};
use super::suite::Report;
use super::task::State;

const SUITES: usize = 2000;

#[derive(Clone, Copy)]
struct Design {
    tasks: usize,
    /// Of the baseline, and of the candidate.
    attempts: [usize; 2],
    /// The standard deviation of a run's logarithm, in percent.
    noise: f64,
    /// The true change, in percent.
    change: f64,
}

const USUAL: Design = Design { tasks: 30, attempts: [1, 1], noise: 10.0, change: 0.0 };

impl Design {
    fn side(self, rng: &mut Rng, sizes: &[f64], attempts: usize, change: f64) -> Side {
        let noise = Normal::new(0.0, self.noise / 100.0).unwrap();
        let mut attempt = |size: f64| {
            let total = size * (1.0 + change / 100.0) * noise.inverse_cdf(rng.f64()).exp();
            Attempt { total: Some(total.round() as u64), ..Attempt::default() }
        };
        let tasks = sizes.iter().enumerate().map(|(task, &size)| {
            (task.to_string(), (0..attempts).map(|_| attempt(size)).collect())
        });
        Side { tasks: tasks.collect(), ..Side::default() }
    }

    fn verdict(self, rng: &mut Rng) -> State {
        let sizes: Vec<_> = (0..self.tasks).map(|_| 10_f64.powf(4.0 + 3.0 * rng.f64())).collect();
        let baseline = self.side(rng, &sizes, self.attempts[0], 0.0);
        let candidate = self.side(rng, &sizes, self.attempts[1], self.change);
        let limits = Limits {
            metric: Metric::Total,
            max_increase: "10%".parse().unwrap(),
            max_tokens: None,
            max_blocked: 0,
            each: false,
            tasks: BTreeMap::new(),
        };
        Report::new(Some(&baseline), &candidate, limits).state
    }

    /// How often the suite passes and fails, in percent. The docs must state the same.
    fn rates(self) -> (f64, f64) {
        let mut rng = Rng::with_seed(1);
        let verdicts: Vec<_> = (0..SUITES).map(|_| self.verdict(&mut rng)).collect();
        let [passed, blocked, failed] =
            [State::Passed, State::Blocked, State::Failed].map(|state| {
                verdicts.iter().filter(|&&verdict| verdict == state).count() as f64 * 100.0
                    / SUITES as f64
            });
        let Self { tasks, attempts: [before, after], noise, change } = self;
        let row = format!(
            "| {tasks} | {before}, {after} | {noise}% | {change:+}% \
             | {passed:.2}% | {blocked:.2}% | {failed:.2}% |"
        );
        assert!(include_str!("../../../docs/gate.md").contains(&row), "docs/gate.md lacks {row}");
        (passed, failed)
    }
}

#[test]
fn an_unchanged_suite_passes_nine_times_in_ten_and_almost_never_fails() {
    let (passed, failed) = USUAL.rates();
    assert!(passed >= 90.0 && failed <= 1.0);
}

#[test]
fn a_regression_of_a_quarter_fails_nine_times_in_ten() {
    let (passed, failed) = Design { change: 25.0, ..USUAL }.rates();
    assert!(failed >= 90.0 && passed <= 1.0);
}

#[test]
fn a_change_right_at_the_limit_is_seldom_decided() {
    let (passed, failed) = Design { change: 10.0, ..USUAL }.rates();
    assert!(passed.max(failed) <= 3.5);
}

#[test]
fn two_intervals_together_are_wrong_at_most_twice_as_often_as_one() {
    let (passed, failed) = Design { tasks: 5, attempts: [5, 5], change: 10.0, ..USUAL }.rates();
    assert!(passed.max(failed) <= 5.0);
}

#[test]
fn unequal_numbers_of_attempts_favour_neither_side() {
    let (passed, failed) = Design { attempts: [5, 1], noise: 40.0, change: 10.0, ..USUAL }.rates();
    assert!(passed.max(failed) <= 3.5);
}

#[test]
fn a_small_suite_with_one_attempt_mostly_cannot_tell() {
    let (passed, failed) = Design { tasks: 5, ..USUAL }.rates();
    assert!(passed <= 50.0 && failed <= 1.0);
}

#[test]
fn attempts_make_up_for_a_small_suite() {
    let (passed, failed) = Design { tasks: 5, attempts: [5, 5], ..USUAL }.rates();
    assert!(passed >= 85.0 && failed <= 1.0);
}
