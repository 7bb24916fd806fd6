//! The suite's change, and how sure we can be of it. `docs/gate.md` states the method.
//!
//! Everything is done on logarithms. A run's noise grows with its size, so on that scale tasks of
//! any size weigh alike, and the mean of a side's attempts does not drift with their number.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::limits::{Change, Percent};
use super::task::State;

/// Two-sided, in percent.
pub const CONFIDENCE: u8 = 95;

/// The value of each attempt at a task that both sides measured fully. Neither list is empty.
#[derive(Debug)]
pub struct Pair {
    pub before: Vec<f64>,
    pub after: Vec<f64>,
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
        if paired.as_ref().is_some_and(|paired| paired.state(limit) != State::Blocked) {
            return paired;
        }
        with(Method::WelchT, welch_margin(pairs)).or(paired).or(Some(totals))
    }

    pub fn state(&self, limit: Percent) -> State {
        match self.interval.unwrap_or([self.change; 2]).map(|end| limit.is_exceeded_by(end)) {
            [true, _] => State::Failed,
            [false, true] => State::Blocked,
            [false, false] => State::Passed,
        }
    }

    pub fn change_of_totals(&self) -> Change {
        Change::between(self.baseline_total, self.candidate_total)
    }
}

impl Pair {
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
            (0.0, after) => (after * self.before.len() as f64 / 0.5).ln(),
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
    let quantile = 0.5 + f64::from(CONFIDENCE) / 200.0;
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(quantile) * variance.sqrt())
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The squared standard error, with its degrees of freedom.
fn variance_of_mean(values: &[f64]) -> Option<(f64, f64)> {
    let (centre, count) = (mean(values), values.len() as f64);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (values.len() > 1).then(|| (squares / (count - 1.0) / count, count - 1.0))
}
