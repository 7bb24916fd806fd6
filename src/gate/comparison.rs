//! The change of the whole suite, with its confidence interval. `README.md` states the method.

use serde::Serialize;

use super::limits::{Change, Percent};
use super::noise::Noise;
use super::outcome::GateOutcome;
use super::stats::{POWER_MARGIN, PairedAttempts, least_attempts, mean, quantile, variance};

/// The two-sided confidence level of the interval, in percent.
pub const CONFIDENCE: u8 = 95;
const UPPER_END: f64 = 0.5 + CONFIDENCE as f64 / 200.0;

/// How the interval of the suite's change was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Student's t, on the spread between tasks.
    PairedT,
    /// Welch's t, on the spread between attempts.
    WelchT,
    /// There is too little data for an interval, so the totals are compared as they are.
    Totals,
}

/// The change from the baseline to the candidate, over the tasks that both measured fully.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub method: Method,
    pub tasks: usize,
    #[serde(rename = "changePercent")]
    pub change: Change,
    #[serde(rename = "intervalPercent")]
    pub interval: Option<[Change; 2]>,
    /// The sum of the baseline's mean for each task.
    pub baseline_total: f64,
    pub candidate_total: f64,
}

impl Comparison {
    /// Compares the `pairs`, or returns `None` if there are none.
    pub fn new(pairs: &[&PairedAttempts], limit: Percent) -> Option<Self> {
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
        // The paired interval includes the real differences between tasks, which more attempts do
        // not shrink. So if that interval has the limit inside it, Welch's interval on the attempts
        // is tried.
        let paired = with(Method::PairedT, paired_margin(&changes));
        if paired.as_ref().is_some_and(|paired| paired.outcome(limit) != GateOutcome::Blocked) {
            return paired;
        }
        with(Method::WelchT, welch_margin(pairs)).or(paired).or(Some(totals))
    }

    pub fn outcome(&self, limit: Percent) -> GateOutcome {
        match self.interval.unwrap_or([self.change; 2]).map(|end| limit.is_exceeded_by(end)) {
            [true, _] => GateOutcome::Failed,
            [false, true] => GateOutcome::Blocked,
            [false, false] => GateOutcome::Passed,
        }
    }

    /// For a blocked comparison, how many attempts at every task on each side would settle it four
    /// times in five, if the measured change is the true one.
    pub fn attempts_needed(
        &self,
        pairs: &[&PairedAttempts],
        noises: &[Option<Noise>],
        limit: Percent,
    ) -> Option<u32> {
        if self.outcome(limit) != GateOutcome::Blocked {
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

/// Half the width of the paired interval, if there are two tasks or more.
fn paired_margin(changes: &[f64]) -> Option<f64> {
    let (variance, freedom) = variance_of_mean(changes)?;
    margin(variance, freedom)
}

/// Half the width of Welch's interval, if every task has two attempts or more on both sides.
fn welch_margin(pairs: &[&PairedAttempts]) -> Option<f64> {
    let (mut variance, mut weight) = (0.0, 0.0);
    for pair in pairs {
        for side in pair.logs()? {
            let (part, freedom) = variance_of_mean(&side)?;
            variance += part;
            weight += part * part / freedom;
        }
    }
    // Two sides that agree in every attempt are copies of the same runs, so their difference has no
    // uncertainty.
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

/// The squared standard error of the mean of `values`, with its degrees of freedom.
fn variance_of_mean(values: &[f64]) -> Option<(f64, f64)> {
    let count = values.len() as f64;
    Some((variance(values)? / count, count - 1.0))
}
