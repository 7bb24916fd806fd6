//! The suite's change, and how sure we can be of it. `docs/gate.md` states the method.
//!
//! Everything is done on logarithms. A run's noise grows with its size, so on that scale tasks of
//! any size weigh alike, and the mean of a side's attempts does not drift with their number.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::limits::{Change, Percent};
use super::noise::Noise;
use super::task::Outcome;

/// Two-sided, in percent.
pub const CONFIDENCE: u8 = 95;
const UPPER_END: f64 = 0.5 + CONFIDENCE as f64 / 200.0;

/// An effect that is this many standard errors past the line is found four times in five.
pub const POWER_MARGIN: f64 = 0.84;

/// To advise more attempts than this would help nobody.
pub const MAX_ATTEMPTS: u32 = 1000;

/// The value of each attempt at a task that both sides measured fully. Neither list is empty.
#[derive(Debug)]
pub struct Pair {
    pub before: Vec<f64>,
    pub after: Vec<f64>,
    /// The least amount that differs from nothing.
    pub unit: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Student's t, on the spread between tasks.
    PairedT,
    /// Welch's t, on the spread between attempts.
    WelchT,
    /// No interval: the totals as they are.
    Totals,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub method: Method,
    pub tasks: usize,
    #[serde(rename = "changePercent")]
    pub change: Change,
    #[serde(rename = "intervalPercent")]
    pub interval: Option<[Change; 2]>,
    /// The sum of the tasks' means.
    pub baseline_total: f64,
    pub candidate_total: f64,
}

impl Comparison {
    /// `None` if there is nothing to compare.
    pub fn new(pairs: &[&Pair], limit: Percent) -> Option<Self> {
        if pairs.is_empty() {
            return None;
        }
        let baseline_total = pairs.iter().map(|pair| mean(&pair.before)).sum();
        let candidate_total = pairs.iter().map(|pair| mean(&pair.after)).sum();
        let totals = Self {
            method: Method::Totals,
            tasks: pairs.len(),
            change: Change::between(baseline_total, candidate_total),
            interval: None,
            baseline_total,
            candidate_total,
        };
        let changes: Vec<_> = pairs.iter().map(|pair| pair.log_change()).collect();
        let centre = mean(&changes);
        let with = |method, margin: Option<f64>| {
            let interval = [centre - margin?, centre + margin?].map(|end| Change(end.exp()));
            Some(Self { method, change: Change(centre.exp()), interval: Some(interval), ..totals })
        };
        // The spread between tasks includes their real differences, which no number of attempts
        // shrinks. So where it cannot decide, the spread between attempts is asked.
        let paired = with(Method::PairedT, paired_margin(&changes));
        if paired.as_ref().is_some_and(|paired| paired.outcome(limit) != Outcome::Blocked) {
            return paired;
        }
        with(Method::WelchT, welch_margin(pairs)).or(paired).or(Some(totals))
    }

    pub fn outcome(&self, limit: Percent) -> Outcome {
        match self.interval.unwrap_or([self.change; 2]).map(|end| limit.is_exceeded_by(end)) {
            [true, _] => Outcome::Failed,
            [false, true] => Outcome::Blocked,
            [false, false] => Outcome::Passed,
        }
    }

    /// If it cannot tell: how many attempts on each side of every task would, four times in five,
    /// if the change is what it seems.
    pub fn attempts_needed(
        &self,
        pairs: &[&Pair],
        noises: &[Option<Noise>],
        limit: Percent,
    ) -> Option<u32> {
        if self.outcome(limit) != Outcome::Blocked {
            return None;
        }
        let changes: Vec<_> = pairs.iter().map(|pair| pair.log_change()).collect();
        let noises: Option<Vec<_>> =
            noises.iter().map(|noise| Some(noise.as_ref()?.variance)).collect();
        let noise =
            noises.map(|noises| mean(&noises)).or_else(|| Some(variance(&changes)? / 2.0))?;
        let (tasks, room) = (pairs.len() as f64, (self.change.0 / limit.ratio()).ln().abs());
        least_attempts(pairs.iter().map(|pair| pair.fewest_attempts()).min()?, |attempts| {
            let critical = quantile(UPPER_END, tasks * (2.0 * attempts - 2.0));
            (critical + POWER_MARGIN) * (noise * 2.0 / attempts / tasks).sqrt() < room
        })
    }

    pub fn change_of_totals(&self) -> Change {
        Change::between(self.baseline_total, self.candidate_total)
    }
}

impl Pair {
    /// Both sides' logarithms, with half a unit for an attempt of zero.
    pub fn logs_of_all(&self) -> [Vec<f64>; 2] {
        [&self.before, &self.after]
            .map(|side| side.iter().map(|x| x.max(0.5 * self.unit).ln()).collect())
    }

    /// How far the mean of those logarithms moved.
    pub fn shift(&self) -> f64 {
        let [before, after] = self.logs_of_all();
        mean(&after) - mean(&before)
    }

    pub fn fewest_attempts(&self) -> usize {
        self.before.len().min(self.after.len())
    }

    /// Both sides' logarithms, unless an attempt is zero.
    fn logs(&self) -> Option<[Vec<f64>; 2]> {
        let logs = |side: &[f64]| side.iter().map(|&x| (x > 0.0).then(|| x.ln())).collect();
        let (before, after): (Option<_>, Option<_>) = (logs(&self.before), logs(&self.after));
        Some([before?, after?])
    }

    fn log_change(&self) -> f64 {
        if let Some([before, after]) = self.logs() {
            return mean(&after) - mean(&before);
        }
        match (mean(&self.before), mean(&self.after)) {
            // An infinite saving would hide any regression in the other tasks.
            (_, 0.0) => 0.0,
            // The usual continuity correction: a count of zero stands for a half.
            (0.0, after) => (after * self.before.len() as f64 / (0.5 * self.unit)).ln(),
            (before, after) => (after / before).ln(),
        }
    }

    fn is_same(&self) -> bool {
        let sorted = |side: &[f64]| {
            let mut side = side.to_vec();
            side.sort_by(f64::total_cmp);
            side
        };
        sorted(&self.before) == sorted(&self.after)
    }
}

/// Half the width of the interval, if there are two tasks or more.
fn paired_margin(changes: &[f64]) -> Option<f64> {
    let (variance, freedom) = variance_of_mean(changes)?;
    margin(variance, freedom)
}

/// Half the width of the interval, if every task has two attempts or more on both sides.
fn welch_margin(pairs: &[&Pair]) -> Option<f64> {
    let (mut variance, mut weight) = (0.0, 0.0);
    for pair in pairs {
        for side in pair.logs()? {
            let (part, freedom) = variance_of_mean(&side)?;
            variance += part;
            weight += part * part / freedom;
        }
    }
    // Sides that agree in every attempt are the same runs, not two samples.
    if pairs.iter().all(|pair| pair.is_same()) {
        return Some(0.0);
    }
    // The Welch-Satterthwaite equation gives the degrees of freedom.
    margin(variance / (pairs.len() as f64).powi(2), variance * variance / weight)
}

fn margin(variance: f64, freedom: f64) -> Option<f64> {
    if variance == 0.0 {
        return Some(0.0);
    }
    (freedom > 0.0).then(|| quantile(UPPER_END, freedom) * variance.sqrt())
}

/// Of Student's t. With no freedom, nothing is beyond it.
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

/// The squared standard error, with its degrees of freedom.
fn variance_of_mean(values: &[f64]) -> Option<(f64, f64)> {
    let count = values.len() as f64;
    Some((variance(values)? / count, count - 1.0))
}
