//! Measures how often the gate is right about simulated suites with seeded noise.

use fastrand::Rng;
use statrs::distribution::{ContinuousCDF, Normal};

use super::attempt::Attempt;
use super::limits::Limits;
use super::outcome::GateOutcome;
use super::side::Side;
use super::suite::GateReport;

const SUITES: usize = 2000;

fn assert_documented(row: &str) {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/gate-reference.md"))
            .unwrap();
    assert!(page.contains(row), "docs/gate-reference.md lacks {row}");
}

#[derive(Clone, Copy)]
struct Design {
    tasks: usize,
    /// How many attempts the baseline and the candidate make at each task.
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

    fn verdict(self, rng: &mut Rng) -> GateOutcome {
        let sizes: Vec<_> = (0..self.tasks).map(|_| 10_f64.powf(4.0 + 3.0 * rng.f64())).collect();
        let baseline = self.side(rng, &sizes, self.attempts[0], 0.0);
        let candidate = self.side(rng, &sizes, self.attempts[1], self.change);
        // These rates are those of the suite's own test, so the test of each task is off.
        let limits = Limits { tests_each_task: false, ..Limits::default() };
        GateReport::new(Some(&baseline), &candidate, &limits).outcome()
    }

    /// How often the suite passes and fails, in percent. The docs must state the same.
    fn rates(self) -> (f64, f64) {
        let mut rng = Rng::with_seed(1);
        let verdicts: Vec<_> = (0..SUITES).map(|_| self.verdict(&mut rng)).collect();
        let [passed, blocked, failed] =
            [GateOutcome::Passed, GateOutcome::Blocked, GateOutcome::Failed].map(|state| {
                verdicts.iter().filter(|&&verdict| verdict == state).count() as f64 * 100.0
                    / SUITES as f64
            });
        let Self { tasks, attempts: [before, after], noise, change } = self;
        let row = format!(
            "| {tasks} | {before}, {after} | {noise}% | {change:+}% \
             | {passed:.2}% | {blocked:.2}% | {failed:.2}% |"
        );
        assert_documented(&row);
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

/// How the logarithms of a task's runs scatter.
#[derive(Clone, Copy)]
enum Scatter {
    /// The logarithms are normal, with this standard deviation.
    Even(f64),
    /// The logarithms are normal, and each task has its own deviation between 5% and 40%.
    Uneven,
    /// Three tasks have a deviation of 40%, and the rest have 5%.
    Split,
    /// The deviation is 10%, and one run in twenty is three times as large.
    Spiky,
}

impl Scatter {
    fn name(self) -> String {
        match self {
            Self::Even(noise) => format!("{:.0}%", noise * 100.0),
            Self::Uneven => "each task its own, 5% to 40%".into(),
            Self::Split => "three tasks 40%, seven 5%".into(),
            Self::Spiky => "10%, and 1 run in 20 is tripled".into(),
        }
    }

    /// Both sides of a suite of ten tasks, of which the first rise by `rises` percent.
    fn suite(self, rng: &mut Rng, attempts: usize, rises: &[f64]) -> [Side; 2] {
        let mut sides = [Side::default(), Side::default()];
        for task in 0..10 {
            let size = 10_f64.powf(4.0 + 3.0 * rng.f64());
            let noise = match self {
                Self::Even(noise) => noise,
                Self::Uneven => 0.05 + 0.35 * rng.f64(),
                Self::Split if task < 3 => 0.4,
                Self::Split => 0.05,
                Self::Spiky => 0.1,
            };
            for (side, rise) in sides.iter_mut().zip([0.0, *rises.get(task).unwrap_or(&0.0)]) {
                let attempt = |_| {
                    let spike =
                        if matches!(self, Self::Spiky) && rng.f64() < 0.05 { 3.0 } else { 1.0 };
                    let luck = Normal::new(0.0, noise).unwrap().inverse_cdf(rng.f64()).exp();
                    let total = size * (1.0 + rise / 100.0) * luck * spike;
                    Attempt { total: Some(total.round() as u64), ..Attempt::default() }
                };
                side.tasks.insert(task.to_string(), (0..attempts).map(attempt).collect());
            }
        }
        sides
    }

    /// How often the gate with no flags fails such a suite, in percent.
    fn failures(self, attempts: usize, rises: &[f64]) -> f64 {
        let mut rng = Rng::with_seed(1);
        let limits = Limits::default();
        let fails = |_: &usize| {
            let [baseline, candidate] = self.suite(&mut rng, attempts, rises);
            GateReport::new(Some(&baseline), &candidate, &limits).outcome() == GateOutcome::Failed
        };
        let failed = (0..TASK_SUITES).filter(fails).count() as f64 * 100.0 / TASK_SUITES as f64;
        let change = rises
            .first()
            .map_or("none".into(), |rise| format!("{} of 10 tasks +{rise}%", rises.len()));
        assert_documented(&format!("| {change} | {attempts} | {} | {failed:.1}% |", self.name()));
        failed
    }
}

const TASK_SUITES: usize = 1000;

macro_rules! task_rates {
    ($($name:ident: $scatter:expr, $attempts:expr, $rises:expr, $wanted:expr;)*) => {$(
        #[test]
        fn $name() {
            let failed = $scatter.failures($attempts, &$rises);
            assert!($wanted.contains(&failed), "{failed}");
        }
    )*};
}

task_rates! {
    no_alarm_with_3_attempts_and_low_noise: Scatter::Even(0.1), 3, [], (..=7.0);
    no_alarm_with_3_attempts_and_high_noise: Scatter::Even(0.3), 3, [], (..=7.0);
    no_alarm_with_10_attempts_and_low_noise: Scatter::Even(0.1), 10, [], (..=7.0);
    no_alarm_with_10_attempts_and_high_noise: Scatter::Even(0.3), 10, [], (..=7.0);
    no_alarm_with_1_attempt_and_uneven_noise: Scatter::Uneven, 1, [], (..=7.0);
    no_alarm_with_3_attempts_and_uneven_noise: Scatter::Uneven, 3, [], (..=7.0);
    no_alarm_with_10_attempts_and_uneven_noise: Scatter::Uneven, 10, [], (..=7.0);
    no_alarm_with_a_few_noisy_tasks: Scatter::Split, 3, [], (..=7.0);
    no_alarm_with_heavy_tails: Scatter::Spiky, 3, [], (..=7.0);
    two_small_rises_are_caught_with_3_attempts: Scatter::Even(0.1), 3, [30.0; 2], (80.0..);
    two_small_rises_are_caught_with_10_attempts: Scatter::Even(0.1), 10, [30.0; 2], (99.0..);
    one_large_rise_is_caught_in_high_noise: Scatter::Even(0.3), 3, [225.0], (90.0..);
}

#[test]
fn the_advised_number_of_attempts_mostly_settles_a_rise() {
    let mut rng = Rng::with_seed(1);
    let limits = Limits::default();
    let mut first_task = |attempts| {
        let [baseline, candidate] = Scatter::Even(0.2).suite(&mut rng, attempts, &[30.0]);
        let tasks = GateReport::new(Some(&baseline), &candidate, &limits).first.tasks;
        tasks.into_iter().find(|task| task.name == "0").unwrap()
    };
    let advice: Vec<_> = (0..200).filter_map(|_| first_task(3).attempts_needed).collect();
    let settled =
        advice.iter().filter(|&&attempts| first_task(attempts as usize).fails_suite).count();
    assert!(advice.len() > 100 && settled * 10 > advice.len() * 7, "{settled} of {}", advice.len());
}

/// How often the gate with no flags fails a suite whose tokens are unchanged, and in which the
/// candidate gives up on `lost` percent of the attempts that it would have solved.
fn failures_with_outcomes(tasks: usize, attempts: usize, lost: f64) -> f64 {
    let mut rng = Rng::with_seed(1);
    let design = Design { tasks, ..USUAL };
    let fails = |_: &usize| {
        let sizes = vec![1e5; tasks];
        let ease: Vec<_> = (0..tasks).map(|_| 0.2 + 0.8 * rng.f64()).collect();
        let [baseline, candidate] = [0.0, lost].map(|lost| {
            let mut side = design.side(&mut rng, &sizes, attempts, 0.0);
            for (attempts, ease) in side.tasks.values_mut().zip(&ease) {
                let chance = ease * (1.0 - lost / 100.0);
                attempts.iter_mut().for_each(|attempt| attempt.solved = Some(rng.f64() < chance));
            }
            side
        });
        let report = GateReport::new(Some(&baseline), &candidate, &Limits::default());
        report.outcome() == GateOutcome::Failed
    };
    let failed = (0..TASK_SUITES).filter(fails).count() as f64 * 100.0 / TASK_SUITES as f64;
    assert_documented(&format!("| {tasks} | {attempts} | {lost}% | {failed:.1}% |"));
    failed
}

macro_rules! solve_rates {
    ($($name:ident: $tasks:expr, $attempts:expr, $lost:expr, $wanted:expr;)*) => {$(
        #[test]
        fn $name() {
            let failed = failures_with_outcomes($tasks, $attempts, $lost);
            assert!($wanted.contains(&failed), "{failed}");
        }
    )*};
}

solve_rates! {
    no_alarm_with_outcomes_of_10_tasks: 10, 3, 0.0, (..=7.0);
    no_alarm_with_outcomes_of_30_tasks: 30, 5, 0.0, (..=7.0);
    no_alarm_with_outcomes_of_single_attempts: 30, 1, 0.0, (..=7.0);
    a_small_suite_catches_an_agent_that_always_gives_up: 10, 3, 100.0, (99.0..);
    a_small_suite_often_catches_half_the_solutions_lost: 10, 3, 50.0, (40.0..);
    a_larger_suite_catches_half_the_solutions_lost: 30, 5, 50.0, (99.0..);
    a_larger_suite_often_catches_a_quarter_lost: 30, 5, 25.0, (55.0..);
}
