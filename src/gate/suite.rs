//! The verdict on the suite.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::causes::Causes;
use super::circumstances::{BothSides, Circumstances};
use super::comparison::Comparison;
use super::limits::Limits;
use super::measure::Measure;
use super::metric::Metric;
use super::noise;
use super::outcome::GateOutcome;
use super::side::Side;
use super::solved::SolveRates;
use super::task::Task;
use crate::report::text::json_line;

/// The verdict on a suite and on each task, with the reasons. `docs/gate-reference.md` describes
/// its JSON.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateReport {
    schema_version: u32,
    #[serde(rename = "state")]
    outcome: GateOutcome,
    /// The verdict on the solve rate, or `not-evaluated` if there are no outcomes to compare.
    acceptance: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) solve_rate: Option<SolveRates>,
    /// The usage on both sides that names no task, and so is left out.
    #[serde(skip)]
    pub(super) tokens_of_no_task: u64,
    /// The candidate is about to become a baseline, and nothing else is asked of it.
    #[serde(skip)]
    pub(super) is_only_saved: bool,
    #[serde(flatten)]
    pub(super) limits: Limits,
    #[serde(flatten)]
    pub(super) first: MetricReport,
    other_metrics: Vec<MetricReport>,
    /// Entries that are named like captures, and hold none on either side.
    pub(super) skipped: BTreeSet<String>,
    /// The models whose cost is their runtime's own figure, for lack of a list price.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) recorded_models: BTreeSet<String>,
    #[serde(skip)]
    pub(super) baseline_path: Option<PathBuf>,
    #[serde(skip)]
    pub(super) candidate_path: PathBuf,
}

/// The verdict on the suite and its tasks in one metric.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricReport {
    pub metric: Metric,
    #[serde(rename = "metricState")]
    pub outcome: GateOutcome,
    pub comparison: Option<Comparison>,
    /// How many attempts at every task on each side would settle a blocked comparison.
    pub attempts_needed: Option<u32>,
    pub causes: Causes,
    pub circumstances: Option<BothSides>,
    pub left_out: usize,
    pub tasks: Vec<Task>,
}

impl GateReport {
    /// Judges `candidate`. Without a baseline, only budgets apply. With neither there is nothing to
    /// pass, and the suite is blocked.
    pub fn new(baseline: Option<&Side>, candidate: &Side, limits: &Limits) -> Self {
        let mut report = Self::for_saving(baseline, candidate, limits);
        if std::mem::take(&mut report.is_only_saved) {
            report.outcome = GateOutcome::Blocked;
            for part in [&mut report.first].into_iter().chain(&mut report.other_metrics) {
                part.outcome = GateOutcome::Blocked;
            }
        }
        report
    }

    /// Judges a `candidate` that is to be saved. It needs no baseline and no budget, and then
    /// passes if it is measured fully.
    pub fn for_saving(baseline: Option<&Side>, candidate: &Side, limits: &Limits) -> Self {
        let sides = || baseline.into_iter().chain([candidate]);
        // The names in the limits are included, so that a misspelt one shows as a task that was not
        // run.
        let names = sides().flat_map(|side| side.tasks.keys()).chain(limits.tasks.keys());
        let names: BTreeSet<_> = names.collect();
        let skipped = sides().flat_map(|side| &side.skipped).filter(|name| !names.contains(name));

        let judge = |&metric: &Metric| {
            let tasks =
                names.iter().map(|name| Task::new(name, baseline, candidate, metric, limits));
            MetricReport::new(tasks.collect(), baseline.is_some(), metric, limits)
        };
        let mut other_metrics: Vec<_> = limits.metrics().iter().map(judge).collect();
        let first = other_metrics.remove(0);
        let attempts = sides().flat_map(|side| side.tasks.values()).flatten();
        let recorded_models = attempts
            .flat_map(|attempt| attempt.parts.iter().flatten())
            .filter(|part| {
                limits.metrics().contains(&Metric::Cost) && part.has_recorded_price(limits)
            })
            .map(|part| part.model(limits).unwrap_or("unknown").to_owned());
        let solve_rate = SolveRates::new(baseline, candidate, limits);
        let acceptance = solve_rate.as_ref().and_then(|rates| rates.outcome(limits));
        let outcomes = other_metrics.iter().map(|other| other.outcome).chain(acceptance);
        Self {
            schema_version: 1,
            outcome: outcomes.fold(first.outcome, Ord::min),
            acceptance: acceptance.map_or("not-evaluated".into(), |outcome| outcome.to_string()),
            solve_rate,
            tokens_of_no_task: sides().map(|side| side.tokens_of_no_task).sum(),
            is_only_saved: baseline.is_none() && !limits.has_budget(),
            limits: Limits { max_task_increase: limits.task_limit(), ..limits.clone() },
            first,
            other_metrics,
            skipped: skipped.cloned().collect(),
            recorded_models: recorded_models.collect(),
            baseline_path: baseline.map(|side| side.path.clone()),
            candidate_path: candidate.path.clone(),
        }
    }

    /// The suite's worst outcome in any metric.
    pub fn outcome(&self) -> GateOutcome {
        self.outcome
    }

    /// Whether `path` is the baseline that the candidate has not passed against. Saving the
    /// candidate there would let a second try pass.
    pub fn objects_to_saving(&self, path: &Path) -> bool {
        let baseline = self.baseline_path.as_ref().and_then(|path| path.canonicalize().ok());
        self.outcome != GateOutcome::Passed
            && baseline.is_some()
            && baseline == path.canonicalize().ok()
    }

    /// Writes the report as one line of JSON.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json_line(out, self)
    }

    pub(super) fn metrics(&self) -> impl Iterator<Item = &MetricReport> {
        [&self.first].into_iter().chain(&self.other_metrics)
    }

    pub(super) fn has_several_metrics(&self) -> bool {
        !self.other_metrics.is_empty()
    }
}

impl MetricReport {
    fn new(mut tasks: Vec<Task>, has_baseline: bool, metric: Metric, limits: &Limits) -> Self {
        let pairs: Vec<_> = tasks.iter().filter_map(|task| task.pair.as_ref()).collect();
        let noises = noise::estimate(&pairs);
        let comparison = Comparison::new(&pairs, limits.max_increase);
        let attempts_needed = comparison.as_ref().and_then(|comparison| {
            comparison.attempts_needed(&pairs, &noises, limits.max_increase)
        });
        let tests = pairs.len() * limits.metrics().len();
        let mut noises = noises.into_iter();
        for task in &mut tasks {
            let noise = task.pair.as_ref().and_then(|_| noises.next()?);
            task.judge(noise, tests, limits);
        }
        tasks.sort_by(Task::worst_first);

        let left_out = tasks.iter().filter(|task| task.left_out).count();
        let overall = match &comparison {
            Some(comparison) => comparison.outcome(limits.max_increase),
            None if has_baseline || left_out == tasks.len() => GateOutcome::Blocked,
            None => GateOutcome::Passed,
        };
        let is_untestable = |task: &Task| task.outcome == GateOutcome::Blocked && !task.left_out;
        let outcome = if tasks.iter().any(|task| task.fails_suite) {
            GateOutcome::Failed
        } else if left_out > limits.max_blocked || tasks.iter().any(is_untestable) {
            overall.min(GateOutcome::Blocked)
        } else {
            overall
        };

        let mut causes = Causes::new();
        for (&cause, amount) in tasks.iter().flat_map(|task| task.causes.iter().flatten()) {
            *causes.entry(cause).or_default() += amount;
        }
        let of = |side: fn(&Task) -> &Option<Measure>| {
            let compared = tasks.iter().filter(|task| task.pair.is_some());
            Circumstances::of(compared.flat_map(side).flat_map(|side| &side.counted))
        };
        let circumstances = comparison.as_ref().map(|_| BothSides {
            baseline: of(|task| &task.baseline),
            candidate: of(|task| &task.candidate),
        });
        Self {
            metric,
            outcome,
            comparison,
            attempts_needed,
            causes,
            circumstances,
            left_out,
            tasks,
        }
    }
}
