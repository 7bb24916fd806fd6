//! The limits that a candidate must stay within, and the percentages in which they are stated.

use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::error::GateError;
use super::metric::Metric;
use crate::read;
use crate::report::Prices;

/// The tolerance with which a change is compared to a limit. Without it, a change of exactly the
/// limit could be rounded to either side. It is far above the error of the arithmetic, and below
/// one token in any real run.
const ROUNDING: f64 = 1e-12;

/// A file of limits of this size has room for tens of thousands of tasks.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The metrics to compare, and the limits that a candidate must stay within.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Limits {
    /// The metrics to compare, in each of which the suite must pass. An empty list means the total.
    #[serde(skip)]
    pub metrics: Vec<Metric>,
    /// How far the suite may rise. The default is 10%.
    #[serde(rename = "maxIncreasePercent")]
    pub max_increase: Percent,
    /// A task that rises by more than this, and beyond its noise, fails the suite. The default is
    /// `max_increase`.
    #[serde(rename = "maxTaskIncreasePercent")]
    pub max_task_increase: Option<Percent>,
    /// Whether `max_task_increase` applies, as it does by default.
    #[serde(skip)]
    pub tests_each_task: bool,
    /// The most that one attempt may use, in the first metric that is a count.
    pub max_tokens: Option<u64>,
    /// How many tasks may be left out.
    pub max_blocked: usize,
    /// Set a side's partial attempts aside if this many whole ones remain.
    pub min_attempts: Option<NonZeroUsize>,
    /// A task that rises by more than `max_increase` fails the suite, whatever its noise.
    pub each: bool,
    /// The limits of single tasks, by name.
    #[serde(skip)]
    pub tasks: BTreeMap<String, TaskLimits>,
    /// The prices of both sides. Without them, the cost is unknown.
    #[serde(skip)]
    pub prices: Option<Arc<Prices>>,
    /// The model whose price applies to usage that names no model.
    #[serde(skip)]
    pub model: Option<String>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            metrics: Vec::new(),
            max_increase: Percent(10.0),
            max_task_increase: None,
            tests_each_task: true,
            max_tokens: None,
            max_blocked: 0,
            min_attempts: None,
            each: false,
            tasks: BTreeMap::new(),
            prices: None,
            model: None,
        }
    }
}

impl Limits {
    /// Takes the limits of single tasks from the `[tasks.NAME]` tables of a TOML file.
    pub fn read_tasks(&mut self, path: &Path) -> Result<(), GateError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Tables {
            #[serde(default)]
            tasks: BTreeMap<String, TaskLimits>,
        }
        let text = io::read_to_string(read::settings(File::open(path)?, MAX_FILE_BYTES))?;
        // The TOML error displays as several lines, and a `GateError` is printed on one.
        let tables: Tables = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            GateError::BadLimits { line, message: error.message().to_owned() }
        })?;
        self.tasks = tables.tasks;
        Ok(())
    }

    /// The limit of the test of each task, unless that test is off.
    pub(super) fn task_limit(&self) -> Option<Percent> {
        self.tests_each_task.then(|| self.max_task_increase.unwrap_or(self.max_increase))
    }

    /// Whether any limit applies without a baseline.
    pub(super) fn has_budget(&self) -> bool {
        self.max_tokens.is_some() || self.tasks.values().any(|own| own.max_tokens.is_some())
    }

    /// The metrics without repeats, or the total if none is named.
    pub(super) fn metrics(&self) -> Vec<Metric> {
        let is_first =
            |&(index, metric): &(usize, &Metric)| !self.metrics[..index].contains(metric);
        let metrics = self.metrics.iter().enumerate().filter(is_first).map(|(_, &metric)| metric);
        metrics.chain(self.metrics.is_empty().then_some(Metric::Total)).collect()
    }

    /// The metric that `max_tokens` counts, which is the first one that is not cost.
    pub(super) fn budget_metric(&self) -> Metric {
        self.metrics.iter().copied().find(|&metric| metric != Metric::Cost).unwrap_or(Metric::Total)
    }

    pub(super) fn max_tokens_of(&self, task: &str) -> Option<u64> {
        self.tasks.get(task).and_then(|own| own.max_tokens).or(self.max_tokens)
    }
}

/// A task's own limits. Each replaces the general one, and breaking it fails the suite.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct TaskLimits {
    /// How far the task may rise, whatever its noise.
    pub max_increase: Option<Percent>,
    /// How far the task may rise, if the rise is also beyond its noise.
    pub max_task_increase: Option<Percent>,
    /// The most that one attempt may use.
    pub max_tokens: Option<u64>,
}

/// A limit on an increase, parsed from text such as `10%`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Percent(f64);

impl Percent {
    /// The highest candidate within this limit, as a multiple of the baseline: 1.1 for 10%.
    pub(super) fn ratio(self) -> f64 {
        1.0 + self.0 / 100.0
    }

    pub(super) fn is_exceeded_by(self, change: Change) -> bool {
        change.0 > self.ratio() * (1.0 + ROUNDING)
    }
}

impl FromStr for Percent {
    type Err = GateError;

    /// Parses text such as `10%`. The percent sign is required, because `0.1` could mean 10% or
    /// 0.1%.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let number = number.filter(|number: &f64| number.is_finite() && number.is_sign_positive());
        number.map(Self).ok_or(GateError::NotAPercentage)
    }
}

impl TryFrom<String> for Percent {
    type Error = GateError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// The candidate as a multiple of the baseline. It is infinite for a rise from zero.
#[derive(Clone, Copy, Debug)]
pub struct Change(pub f64);

impl Change {
    pub fn between(before: f64, after: f64) -> Self {
        Self(if before == after { 1.0 } else { after / before })
    }

    pub fn reversed(self) -> Self {
        Self(1.0 / self.0)
    }

    fn percent(self, decimals: i32) -> f64 {
        let scale = 10_f64.powi(decimals);
        // Adding zero turns -0 into 0.
        ((self.0 - 1.0) * 100.0 * scale).round() / scale + 0.0
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = f.precision().unwrap_or(1);
        match self.percent(decimals as i32) {
            f64::INFINITY => f.write_str("+∞"),
            percent if percent >= 10_000.0 => f.write_str(">+9999%"),
            percent => write!(f, "{percent:+.decimals$}%"),
        }
    }
}

impl Serialize for Change {
    /// Writes the change in percent. It is rounded, so that platforms whose logarithms differ in
    /// the last bits print the same.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.percent(4))
    }
}
