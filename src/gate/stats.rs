//! The statistics that the tests of a suite and of a task share. `README.md` states the method.
//!
//! Everything is done on logarithms. A run's noise grows with its size, so on that scale tasks of
//! any size weigh alike, and the mean of a side's attempts does not drift with their number.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// An effect that is this many standard errors past the line is found four times in five.
pub const POWER_MARGIN: f64 = 0.84;

/// The most attempts that a report advises. Nobody would run more.
pub const MAX_ATTEMPTS: u32 = 1000;

/// The value of each attempt at a task that both sides measured fully. Neither list is empty.
#[derive(Debug)]
pub struct PairedAttempts {
    pub before: Vec<f64>,
    pub after: Vec<f64>,
    /// The smallest amount above zero in the metric.
    pub unit: f64,
}

impl PairedAttempts {
    /// The logarithms of both sides' attempts. An attempt of zero counts as half a unit.
    pub fn logs_of_all(&self) -> [Vec<f64>; 2] {
        [&self.before, &self.after]
            .map(|side| side.iter().map(|x| x.max(0.5 * self.unit).ln()).collect())
    }

    /// How far the mean of [`logs_of_all`](Self::logs_of_all) moved from the baseline to the
    /// candidate.
    pub fn shift(&self) -> f64 {
        let [before, after] = self.logs_of_all();
        mean(&after) - mean(&before)
    }

    pub fn fewest_attempts(&self) -> usize {
        self.before.len().min(self.after.len())
    }

    /// The logarithms of both sides' attempts, or `None` if any attempt is zero.
    pub fn logs(&self) -> Option<[Vec<f64>; 2]> {
        let logs = |side: &[f64]| side.iter().map(|&x| (x > 0.0).then(|| x.ln())).collect();
        let (before, after): (Option<_>, Option<_>) = (logs(&self.before), logs(&self.after));
        Some([before?, after?])
    }

    pub fn log_change(&self) -> f64 {
        if let Some([before, after]) = self.logs() {
            return mean(&after) - mean(&before);
        }
        match (mean(&self.before), mean(&self.after)) {
            // A fall to zero counts as no change, because an infinite saving would hide any rise in
            // the other tasks.
            (_, 0.0) => 0.0,
            // For a rise from zero, the baseline counts as half a unit in all, which is the usual
            // continuity correction.
            (0.0, after) => (after * self.before.len() as f64 / (0.5 * self.unit)).ln(),
            (before, after) => (after / before).ln(),
        }
    }

    /// Whether both sides have the same values, in any order.
    pub fn is_same(&self) -> bool {
        let sorted = |side: &[f64]| {
            let mut side = side.to_vec();
            side.sort_by(f64::total_cmp);
            side
        };
        sorted(&self.before) == sorted(&self.after)
    }
}

/// The quantile of Student's t at `share`. It is infinite if there are no degrees of freedom.
pub fn quantile(share: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(share))
}

/// The least number of attempts above the `present` one that `is_enough`.
pub fn least_attempts(present: usize, is_enough: impl Fn(f64) -> bool) -> Option<u32> {
    let more: Vec<_> = (2..=MAX_ATTEMPTS).skip(present - 1).collect();
    more.get(more.partition_point(|&attempts| !is_enough(attempts.into()))).copied()
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sample variance, if there are two values or more.
pub fn variance(values: &[f64]) -> Option<f64> {
    let centre = mean(values);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (values.len() > 1).then(|| squares / (values.len() - 1) as f64)
}
