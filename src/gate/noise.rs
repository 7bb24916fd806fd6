//! How much each task varies from run to run, and whether its change is beyond that.
//!
//! Three attempts say little about a task's noise, so each task's variance is drawn towards that of
//! the whole suite: far if the tasks are about equally noisy, and hardly if they are not. This is a
//! moderated t-test, on logarithms. `README.md` states the method, and `docs/gate-reference.md`
//! its measured rates.

use super::limits::Change;
use super::stats::{POWER_MARGIN, PairedAttempts, least_attempts, mean, quantile, variance};

/// The chance that any task of an unchanged suite is called beyond its noise.
const FALSE_ALARMS: f64 = 0.05;

/// The least variance of a task, as a share of the suite's. Equal attempts have a variance of zero,
/// which has no logarithm.
const LEAST_SHARE: f64 = 0.01;

/// The variance of the logarithm of one attempt, and the degrees of freedom of that estimate.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub variance: f64,
    pub freedom: f64,
}

/// The noise of each of `pairs`, or `None` where there are too few attempts and tasks to estimate
/// it.
pub fn estimate(pairs: &[&PairedAttempts]) -> Vec<Option<Noise>> {
    let own: Vec<_> = pairs.iter().map(|pair| between_attempts(pair)).collect();
    let known: Vec<_> = own.iter().flatten().copied().collect();
    if known.is_empty() {
        return between_tasks(pairs);
    }
    let suite = pooled(&known);
    let worth = worth_of_pool(&known, suite);
    let moderated = |own: Option<Noise>| {
        let own = own.unwrap_or(Noise { variance: 0.0, freedom: 0.0 });
        Some(pooled(&[own, Noise { freedom: worth.min(suite.freedom - own.freedom), ..suite }]))
    };
    own.into_iter().map(moderated).collect()
}

fn pooled(noises: &[Noise]) -> Noise {
    let freedom: f64 = noises.iter().map(|noise| noise.freedom).sum();
    let squares: f64 = noises.iter().map(|noise| noise.variance * noise.freedom).sum();
    Noise { variance: squares / freedom, freedom }
}

/// The noise that a task's own attempts show, if either side has two or more.
fn between_attempts(pair: &PairedAttempts) -> Option<Noise> {
    let of_side = |logs: &Vec<f64>| {
        Some(Noise { variance: variance(logs)?, freedom: logs.len() as f64 - 1.0 })
    };
    let sides: Vec<_> = pair.logs_of_all().iter().filter_map(of_side).collect();
    (!sides.is_empty()).then(|| pooled(&sides))
}

/// The noise of each task when every task has one attempt on each side. It is estimated from the
/// changes of the other tasks.
fn between_tasks(pairs: &[&PairedAttempts]) -> Vec<Option<Noise>> {
    let changes: Vec<_> = pairs.iter().map(|pair| pair.shift()).collect();
    let without = |index: usize| {
        let others = [&changes[..index], &changes[index + 1..]].concat();
        // A change holds the noise of two attempts, so its variance is halved. The degrees of
        // freedom are halved too, because this task may be noisier than the others. With all of
        // them, unchanged suites of uneven noise raise an alarm 13% of the time.
        let freedom = (others.len() as f64 - 1.0) / 2.0;
        Some(Noise { variance: variance(&others)? / 2.0, freedom })
    };
    (0..pairs.len()).map(without).collect()
}

/// How many degrees of freedom the suite's variance is worth to one task. It falls as the tasks'
/// variances lie further apart than chance would put them.
fn worth_of_pool(noises: &[Noise], suite: Noise) -> f64 {
    let least = (suite.variance * LEAST_SHARE).max(f64::MIN_POSITIVE);
    let logs: Vec<_> = noises.iter().map(|noise| noise.variance.max(least).ln()).collect();
    let by_chance: Vec<_> = noises.iter().map(|noise| trigamma(noise.freedom / 2.0)).collect();
    let excess = variance(&logs).unwrap_or(0.0) - mean(&by_chance);
    // This solves trigamma(worth / 2) = excess, nearly.
    if excess > 0.0 { 2.0 / excess + 1.0 } else { f64::INFINITY }
}

/// The variance of the logarithm of a gamma variable, to four digits.
fn trigamma(x: f64) -> f64 {
    if x < 4.0 {
        return trigamma(x + 1.0) + 1.0 / (x * x);
    }
    1.0 / x + 1.0 / (2.0 * x * x) + 1.0 / (6.0 * x.powi(3))
}

/// The test of one task, as one of `tests` that share the suite's chance of a false alarm.
#[derive(Clone, Copy, Debug)]
pub struct TaskTest<'a> {
    pub pair: &'a PairedAttempts,
    pub noise: Noise,
    pub tests: usize,
}

impl TaskTest<'_> {
    fn critical(&self, freedom: f64) -> f64 {
        quantile(1.0 - FALSE_ALARMS / self.tests as f64, freedom)
    }

    /// The confidence interval of the task's change.
    pub fn interval(&self) -> [Change; 2] {
        let weight = 1.0 / self.pair.before.len() as f64 + 1.0 / self.pair.after.len() as f64;
        let margin = self.critical(self.noise.freedom) * (self.noise.variance * weight).sqrt();
        [-margin, margin].map(|end| Change((self.pair.shift() + end).exp()))
    }

    /// How many attempts on each side would show the rise four times in five, if it is real.
    pub fn attempts_needed(&self) -> Option<u32> {
        least_attempts(self.pair.fewest_attempts(), |attempts| {
            let critical = self.critical(self.noise.freedom.max(2.0 * attempts - 2.0));
            (critical + POWER_MARGIN) * (self.noise.variance * 2.0 / attempts).sqrt()
                < self.pair.shift()
        })
    }
}
