//! The verdict on one task.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::limits::{Change, Limits};
use super::side::{Attempt, Metric, Side};
use super::stats::{Pair, mean};
use crate::cli::text::{count, number};

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Failed,
    Blocked,
    NotRun,
    Passed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::NotRun => "not-run",
            Self::Passed => "passed",
        })
    }
}

/// One side's attempts at a task, in one metric.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measure {
    /// Unknown if any attempt's value is.
    pub mean: Option<f64>,
    pub attempts: Vec<Option<u64>>,
    /// Why the side is not measured fully.
    pub missing: BTreeSet<&'static str>,
    pub may_include_earlier_usage: bool,
    /// The least that each attempt used, which is its value if nothing is missing.
    #[serde(skip)]
    floors: Vec<f64>,
}

impl Measure {
    fn new(attempts: &[Attempt], metric: Metric) -> Self {
        let values: Vec<_> = attempts.iter().map(|attempt| attempt.value(metric)).collect();
        let known: Option<Vec<_>> = values.iter().map(|&value| Some(value? as f64)).collect();
        let mut missing = BTreeSet::new();
        for attempt in attempts {
            missing.extend(attempt.gaps.iter().map(|gap| gap.name()));
            missing.extend((attempt.stopped_turns > 0).then_some("stopped-turn"));
            let is_unknown = attempt.is_whole() && attempt.value(metric).is_none();
            missing.extend(is_unknown.then_some("unknown-metric"));
        }
        Self {
            mean: known.as_deref().map(mean),
            attempts: values,
            missing,
            may_include_earlier_usage: attempts.iter().any(|one| one.may_include_earlier_usage),
            floors: attempts.iter().map(|attempt| attempt.floor(metric) as f64).collect(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.missing.is_empty()
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    #[serde(rename = "task")]
    pub name: String,
    pub state: State,
    /// There is a baseline, and this task is not in it.
    pub new: bool,
    /// Its failure is more than advice.
    pub fails_suite: bool,
    /// It counts against `--max-blocked`.
    pub left_out: bool,
    /// For a candidate that is not measured fully, a lower bound, and known only if it is over the
    /// limit: such a run must never look like a saving.
    #[serde(rename = "changePercent")]
    pub change: Option<Change>,
    pub baseline: Option<Measure>,
    pub candidate: Option<Measure>,
    /// Why it has not passed. It holds none of the user's text.
    pub reason: Option<String>,
    #[serde(skip)]
    pub pair: Option<Pair>,
}

impl Task {
    pub fn new(name: &str, baseline: Option<&Side>, candidate: &Side, limits: &Limits) -> Self {
        let measure = |side: &Side| Some(Measure::new(&side.attempts(name)?, limits.metric));
        let before = baseline.and_then(measure);
        let mut task = Self {
            name: name.to_owned(),
            state: State::NotRun,
            new: false,
            fails_suite: false,
            left_out: true,
            change: None,
            baseline: before,
            candidate: None,
            reason: Some("the candidate has no capture of it".into()),
            pair: None,
        };
        if let Some(after) = measure(candidate) {
            task.new = baseline.is_some() && task.baseline.is_none();
            task.judge(&after, limits);
            task.candidate = Some(after);
        }
        task
    }

    fn judge(&mut self, after: &Measure, limits: &Limits) {
        let own = limits.tasks.get(&self.name).copied().unwrap_or_default();
        let max_increase = own.max_increase.unwrap_or(limits.max_increase);
        let peak = after.floors.iter().copied().fold(0.0, f64::max) as u64;
        let broken_budget = own.max_tokens.or(limits.max_tokens).filter(|&max| peak > max);

        let before = self.baseline.as_ref().filter(|before| before.is_full());
        let change =
            before.map(|before| Change::between(mean(&before.floors), mean(&after.floors)));
        let rose = change.is_some_and(|change| max_increase.is_exceeded_by(change));
        self.change = change.filter(|_| rose || after.is_full());
        self.pair = before
            .filter(|_| after.is_full())
            .map(|before| Pair { before: before.floors.clone(), after: after.floors.clone() });

        let mut reasons = Vec::new();
        if let Some(max) = broken_budget {
            let used = count(peak, limits.metric.noun());
            reasons.push(format!("an attempt used {used}, over the limit of {}", number(max)));
        }
        if rose {
            reasons.push(format!("rose by more than {max_increase}"));
        }
        self.left_out = false;
        for (role, side) in [("baseline", self.baseline.as_ref()), ("candidate", Some(after))] {
            if let Some(side) = side.filter(|side| !side.is_full()) {
                let missing = Vec::from_iter(side.missing.iter().copied()).join(", ");
                reasons.push(format!("the {role} is not measured fully ({missing})"));
                self.left_out = true;
            }
        }
        self.reason = (!reasons.is_empty()).then(|| reasons.join("; "));
        self.fails_suite =
            broken_budget.is_some() || rose && (limits.each || own.max_increase.is_some());
        self.state = match (rose || broken_budget.is_some(), self.left_out) {
            (true, _) => State::Failed,
            (false, true) => State::Blocked,
            (false, false) => State::Passed,
        };
    }

    pub fn worst_first(&self, other: &Self) -> Ordering {
        let rank = |task: &Self| (!task.fails_suite, task.state);
        let change = |task: &Self| task.change.map_or(f64::NEG_INFINITY, |change| change.0);
        rank(self).cmp(&rank(other)).then(change(other).total_cmp(&change(self)))
    }
}
