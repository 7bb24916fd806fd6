//! The verdict on one task, in one metric.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::Serialize;

use super::causes::{self, Causes};
use super::circumstances::{BothSides, Circumstances};
use super::limits::{Change, Limits, Percent};
use super::measure::{Measure, Role};
use super::metric::Metric;
use super::noise::{Noise, TaskTest};
use super::outcome::GateOutcome;
use super::side::Side;
use super::stats::{PairedAttempts, mean};
use crate::report::text::{count, number};

/// Whether noise can explain a task's rise over its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rise {
    BeyondNoise,
    WithinNoise,
    NoiseUnknown,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    #[serde(rename = "task")]
    pub name: String,
    #[serde(rename = "state")]
    pub outcome: GateOutcome,
    /// There is a baseline, and this task is not in it.
    pub new: bool,
    /// The task breaks a limit that fails the whole suite, such as `--max-tokens`.
    pub fails_suite: bool,
    /// The task was not run or not measured fully, so it counts against `--max-blocked`.
    pub left_out: bool,
    /// The change from the baseline. For a candidate that is not measured fully it is a lower
    /// bound, and is given only if it is over the limit, since a cut-off run must never look like a
    /// saving.
    #[serde(rename = "changePercent")]
    pub change: Option<Change>,
    #[serde(rename = "intervalPercent")]
    pub interval: Option<[Change; 2]>,
    pub rise: Option<Rise>,
    /// How many attempts on each side would settle a rise that noise may explain.
    pub attempts_needed: Option<u32>,
    pub baseline: Option<Measure>,
    pub candidate: Option<Measure>,
    pub causes: Option<Causes>,
    pub circumstances: Option<BothSides>,
    /// Why the task has not passed, or has passed in spite of a rise. The text holds no names or
    /// paths, so it needs no quoting.
    pub reason: Option<String>,
    /// The values of both sides, if both are measured fully.
    #[serde(skip)]
    pub pair: Option<PairedAttempts>,
    /// The budget and the most that one attempt used, if an attempt is over the budget.
    #[serde(skip)]
    broken_budget: Option<(u64, u64)>,
}

impl Task {
    /// Measures both sides. The verdict is left to [`Self::judge`], because the noise is estimated
    /// from all the tasks.
    pub fn new(
        name: &str,
        baseline: Option<&Side>,
        candidate: &Side,
        metric: Metric,
        limits: &Limits,
    ) -> Self {
        let measure =
            |side: &Side, role| Some(Measure::new(&side.attempts(name)?, role, metric, limits));
        let before = baseline.and_then(|side| measure(side, Role::Baseline));
        let after = measure(candidate, Role::Candidate);
        let compared =
            before.as_ref().zip(after.as_ref()).filter(|(old, new)| old.is_full() && new.is_full());
        Self {
            name: name.to_owned(),
            outcome: GateOutcome::NotRun,
            new: baseline.is_some() && before.is_none() && after.is_some(),
            fails_suite: false,
            left_out: after.is_none() || before.iter().chain(&after).any(|side| !side.is_full()),
            change: None,
            interval: None,
            rise: None,
            attempts_needed: None,
            causes: compared
                .map(|(old, new)| causes::split(&old.counted, &new.counted, metric, limits)),
            circumstances: compared.map(|(old, new)| BothSides {
                baseline: Circumstances::of(old.counted.iter()),
                candidate: Circumstances::of(new.counted.iter()),
            }),
            reason: after.is_none().then(|| "the candidate has no capture of it".into()),
            pair: compared.map(|(old, new)| PairedAttempts {
                before: old.lower_bounds.clone(),
                after: new.lower_bounds.clone(),
                unit: metric.unit(),
            }),
            broken_budget: broken_budget(name, candidate, limits)
                .filter(|_| metric == limits.metrics()[0]),
            baseline: before,
            candidate: after,
        }
    }

    /// Sets the outcome and its reason. `tests` is how many tasks and metrics share the chance of a
    /// false alarm.
    pub fn judge(&mut self, noise: Option<Noise>, tests: usize, limits: &Limits) {
        let Some(after) = &self.candidate else { return };
        let own = limits.tasks.get(&self.name).copied().unwrap_or_default();
        let plain_limit = own.max_increase.unwrap_or(limits.max_increase);
        let plain_binds = limits.each || own.max_increase.is_some();
        // A plain limit ignores noise, and a tested limit allows for it. A task's own plain limit
        // replaces `--max-task-increase`, as it does every general limit.
        let general_test = limits.task_limit().filter(|_| own.max_increase.is_none());
        let test_limit = own.max_task_increase.or(general_test);

        let before = self.baseline.as_ref().filter(|before| before.is_full());
        let change = before
            .map(|before| Change::between(mean(&before.lower_bounds), mean(&after.lower_bounds)));
        let is_over = |limit: Percent| change.is_some_and(|change| limit.is_exceeded_by(change));
        let test =
            self.pair.as_ref().zip(noise).map(|(pair, noise)| TaskTest { pair, noise, tests });
        self.interval = test.map(|test| test.interval());
        let limit = test_limit.unwrap_or(plain_limit);
        self.rise = (is_over(limit) && self.pair.is_some()).then_some(match self.interval {
            Some([low, _]) if low.0 > 1.0 => Rise::BeyondNoise,
            Some(_) => Rise::WithinNoise,
            None => Rise::NoiseUnknown,
        });
        let unsettled = test.filter(|_| self.rise == Some(Rise::WithinNoise));
        self.attempts_needed = unsettled.and_then(|test| test.attempts_needed());

        // A task with a tested limit is not also held to the plain one, unless the plain one binds
        // through `--each` or the task's own limits.
        let is_tested = test_limit.is_some() && self.pair.is_some();
        let over_plain = is_over(plain_limit) && (plain_binds || !is_tested);
        let tested = self.rise.filter(|_| is_tested);
        self.change = change.filter(|_| over_plain || after.is_full());
        self.fails_suite = self.broken_budget.is_some()
            || over_plain && plain_binds
            || tested == Some(Rise::BeyondNoise);
        self.outcome = if self.fails_suite {
            GateOutcome::Failed
        } else if self.left_out || tested == Some(Rise::NoiseUnknown) {
            GateOutcome::Blocked
        } else {
            GateOutcome::Passed
        };
        let exceeded = if over_plain { Some(plain_limit) } else { self.rise.map(|_| limit) };
        self.reason = self.reason(exceeded, limits);
    }

    fn reason(&self, exceeded: Option<Percent>, limits: &Limits) -> Option<String> {
        let mut reasons = Vec::new();
        if let Some((max, peak)) = self.broken_budget {
            let used = count(peak, limits.budget_metric().noun());
            reasons.push(format!("an attempt used {used}, over the limit of {}", number(max)));
        }
        if let Some(limit) = exceeded {
            let noise = match self.rise {
                Some(Rise::BeyondNoise) => ", beyond what noise explains",
                Some(Rise::WithinNoise) => ", which noise may explain",
                Some(Rise::NoiseUnknown) => ", with too few attempts to know its noise",
                None => "",
            };
            reasons.push(format!("rose by more than {limit}{noise}"));
        }
        for (role, side) in self.sides().filter(|(_, side)| !side.is_full()) {
            let missing = Vec::from_iter(side.missing.iter().copied()).join(", ");
            reasons.push(format!("the {} is not measured fully ({missing})", role.name()));
        }
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }

    pub fn sides(&self) -> impl Iterator<Item = (Role, &Measure)> {
        let sides = [(Role::Baseline, &self.baseline), (Role::Candidate, &self.candidate)];
        sides.into_iter().filter_map(|(role, side)| Some((role, side.as_ref()?)))
    }

    /// Whether a harness gave the task different checksums on the two sides.
    pub fn has_changed(&self) -> bool {
        let checksums = self.sides().map(|(_, side)| {
            BTreeSet::from_iter(side.counted.iter().flat_map(|attempt| &attempt.task_checksum))
        });
        let known: Vec<_> = checksums.filter(|checksums| !checksums.is_empty()).collect();
        matches!(&known[..], [before, after] if before != after)
    }

    /// Whether the candidate made fewer attempts than the baseline.
    pub fn has_fewer_attempts(&self) -> bool {
        let both = self.baseline.as_ref().zip(self.candidate.as_ref());
        both.is_some_and(|(before, after)| after.attempts.len() < before.attempts.len())
    }

    /// Whether the task fell by half or more, as it does when an agent gives up.
    pub fn has_collapsed(&self) -> bool {
        self.pair.is_some() && self.change.is_some_and(|change| change.0 <= 0.5)
    }

    pub fn worst_first(&self, other: &Self) -> Ordering {
        let rank = |task: &Self| (!task.fails_suite, task.outcome);
        let change = |task: &Self| task.change.map_or(f64::NEG_INFINITY, |change| change.0);
        rank(self).cmp(&rank(other)).then(change(other).total_cmp(&change(self)))
    }
}

/// The budget of `task` and the most that one attempt used, if that is over it. Attempts that are
/// set aside are checked too.
fn broken_budget(task: &str, candidate: &Side, limits: &Limits) -> Option<(u64, u64)> {
    let max = limits.max_tokens_of(task)?;
    let lower_bounds = candidate
        .tasks
        .get(task)?
        .iter()
        .map(|one| one.lower_bound(limits.budget_metric(), limits));
    let peak = lower_bounds.fold(0.0, f64::max) as u64;
    (peak > max).then_some((max, peak))
}
