//! One side's attempts at a task, in one metric.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Number;

use super::attempt::Attempt;
use super::limits::Limits;
use super::metric::Metric;
use super::stats::mean;

/// Which side of the comparison some attempts are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Baseline,
    Candidate,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Candidate => "candidate",
        }
    }
}

/// One side's attempts at a task, in one metric.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measure {
    /// The mean of the attempts that count. It is unknown if the value of any of them is.
    pub mean: Option<f64>,
    /// The value of every attempt, including those that are set aside.
    pub attempts: Vec<Option<Number>>,
    /// The reasons why the side is not measured fully. Attempts that were set aside add none.
    pub missing: BTreeSet<&'static str>,
    pub may_include_earlier_usage: bool,
    pub partial_attempts: Vec<PartialAttempt>,
    /// The attempts that are not set aside.
    #[serde(skip)]
    pub counted: Vec<Attempt>,
    /// The least that each counted attempt used, which is its value if nothing is missing.
    #[serde(skip)]
    pub lower_bounds: Vec<f64>,
}

/// An attempt that is not measured fully.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PartialAttempt {
    /// The name of the attempt's file or folder, or else its number.
    pub attempt: String,
    pub path: Option<String>,
    pub missing: BTreeSet<&'static str>,
    pub set_aside: bool,
    /// What the user can do if the attempt is whole but has no value in this metric.
    #[serde(skip)]
    pub remedy: Option<Remedy>,
}

/// How to get a value in some metric for an attempt that lacks one.
#[derive(Debug)]
pub enum Remedy {
    AddSources,
    SaveAgain,
    NameTheModel,
    PriceTheModel(String),
}

impl Measure {
    pub fn new(attempts: &[Attempt], role: Role, metric: Metric, limits: &Limits) -> Self {
        let value = |attempt: &Attempt| attempt.value(metric, limits);
        let lower_bound = |attempt: &Attempt| attempt.lower_bound(metric, limits);
        let whole: Vec<_> =
            attempts.iter().filter(|one| one.is_whole()).filter_map(value).collect();
        let enough_remain = limits.min_attempts.is_some_and(|least| whole.len() >= least.get());

        let (mut counted, mut partial_attempts) = (Vec::new(), Vec::new());
        for (number, attempt) in (1..).zip(attempts) {
            let missing = missing(attempt, value(attempt));
            // A candidate's partial attempt that used more than the whole ones is kept. A run that
            // timed out is often the most expensive, and dropping it would look like a saving.
            let is_expensive = role == Role::Candidate && lower_bound(attempt) > mean(&whole);
            let set_aside = enough_remain && !missing.is_empty() && !is_expensive;
            if !set_aside {
                counted.push(attempt.clone());
            }
            if !missing.is_empty() {
                partial_attempts.push(PartialAttempt {
                    attempt: attempt.name.clone().unwrap_or_else(|| u32::to_string(&number)),
                    path: attempt.path.clone(),
                    missing,
                    set_aside,
                    remedy: attempt.is_whole().then(|| remedy(attempt, metric, limits)),
                });
            }
        }
        let number = |value: f64| match metric {
            Metric::Cost => Number::from_f64(value),
            _ => Some((value as u64).into()),
        };
        let blocking = partial_attempts.iter().filter(|_| !enough_remain);
        Self {
            mean: counted.iter().map(value).collect::<Option<Vec<_>>>().as_deref().map(mean),
            attempts: attempts.iter().map(|attempt| number(value(attempt)?)).collect(),
            missing: blocking.flat_map(|attempt| &attempt.missing).copied().collect(),
            may_include_earlier_usage: counted.iter().any(|one| one.may_include_earlier_usage),
            lower_bounds: counted.iter().map(lower_bound).collect(),
            partial_attempts,
            counted,
        }
    }

    /// Whether the side is measured fully, so that it can be compared.
    pub fn is_full(&self) -> bool {
        self.missing.is_empty()
    }

    /// Whether the mean is of whole attempts alone.
    pub fn is_exact(&self) -> bool {
        self.partial_attempts.iter().all(|attempt| attempt.set_aside)
    }

    pub fn whole_attempts(&self) -> usize {
        self.attempts.len() - self.partial_attempts.len()
    }
}

fn missing(attempt: &Attempt, value: Option<f64>) -> BTreeSet<&'static str> {
    let mut missing: BTreeSet<_> = attempt.gaps.iter().map(|gap| gap.name()).collect();
    missing.extend((attempt.stopped_turns > 0).then_some("stopped-turn"));
    missing.extend((attempt.is_whole() && value.is_none()).then_some("unknown-metric"));
    missing
}

fn remedy(attempt: &Attempt, metric: Metric, limits: &Limits) -> Remedy {
    let parts = match &attempt.parts {
        _ if metric != Metric::Cost => return Remedy::AddSources,
        None => return Remedy::SaveAgain,
        Some(parts) => parts,
    };
    let unpriced = parts.iter().find(|part| part.cost(limits).is_none());
    match unpriced.filter(|part| part.input.is_some()).map(|part| part.model(limits)) {
        Some(Some(model)) => Remedy::PriceTheModel(model.to_owned()),
        Some(None) => Remedy::NameTheModel,
        None => Remedy::AddSources,
    }
}
