//! The notes on one task: the causes of its change, its partial attempts, and what to do next.

use super::circumstances::TASK_CACHE_POINTS;
use super::measure::{PartialAttempt, Remedy, Role};
use super::metric::Metric;
use super::outcome::GateOutcome;
use super::suite::GateReport;
use super::task::{Rise, Task};
use super::words::{self, Quote};

impl GateReport {
    /// Sentences about `task`, to stand under its name. A task that did not move has none.
    pub(super) fn notes(&self, task: &Task, metric: Metric, quote: Quote) -> Vec<String> {
        let mut notes = Vec::new();
        match task.attempts_needed {
            _ if task.fails_suite => {}
            Some(needed) => {
                notes.push(format!("About {needed} attempts on each side would settle it."))
            }
            None if task.rise == Some(Rise::NoiseUnknown)
                && task.outcome == GateOutcome::Blocked =>
            {
                notes.push("3 attempts on each side would show its noise.".into());
            }
            None => {}
        }
        if task.outcome == GateOutcome::NotRun {
            notes.push(
                match task.baseline {
                    Some(_) => {
                        "Run it. If it is gone for good, save a baseline without it, with --save and --accept."
                    }
                    None => "Only the limits name it. Run it, or correct its name there.",
                }
                .into(),
            );
        }
        let causes =
            task.causes.as_ref().filter(|causes| !causes.is_empty() && self.has_moved(task));
        if let Some(causes) = causes {
            notes.push(format!("Why: {}.", words::causes(causes, metric)));
            let cache =
                task.circumstances.as_ref().and_then(|both| both.cache_moved(TASK_CACHE_POINTS));
            notes.extend(
                cache.map(|(old, new)| {
                    format!("Its cache hit rate went from {old:.0}% to {new:.0}%.")
                }),
            );
        }
        for (role, side) in task.sides() {
            let partial = side.partial_attempts.iter();
            notes.extend(
                partial.map(|attempt| self.about_attempt(attempt, role, side.is_full(), quote)),
            );
        }
        notes
    }

    /// Whether `task` rose over its limit, or fell as far and beyond its noise.
    fn has_moved(&self, task: &Task) -> bool {
        let limit = self.limits.max_task_increase.unwrap_or(self.limits.max_increase);
        let fell = task.change.is_some_and(|change| limit.is_exceeded_by(change.reversed()));
        let is_clear = task.interval.is_none_or(|[_, high]| high.0 < 1.0);
        task.rise.is_some() || task.fails_suite || fell && is_clear || task.has_collapsed()
    }

    fn about_attempt(
        &self,
        attempt: &PartialAttempt,
        role: Role,
        is_compared: bool,
        quote: Quote,
    ) -> String {
        let place = attempt.path.as_deref().map_or_else(
            || {
                let baseline = self.baseline_path.as_ref().filter(|_| role == Role::Baseline);
                let file = baseline.unwrap_or(&self.candidate_path).to_string_lossy();
                format!("{} in {}", quote(&attempt.attempt), quote(&file))
            },
            quote,
        );
        let missing = Vec::from_iter(attempt.missing.iter().copied()).join(", ");
        let next = match &attempt.remedy {
            _ if attempt.set_aside => "It was set aside.".into(),
            _ if is_compared => {
                "It counts as it is, since it used more than the whole ones.".into()
            }
            Some(Remedy::PriceTheModel(model)) => {
                format!("Add {} to the file of --prices.", quote(model))
            }
            Some(Remedy::NameTheModel) => "It names no model: pass --model.".into(),
            Some(Remedy::SaveAgain) => {
                "It was saved without its models: save it again from the runs.".into()
            }
            Some(Remedy::AddSources) if attempt.path.is_some() => {
                "Add the runtime's own record of the run, or choose another --metric.".into()
            }
            Some(Remedy::AddSources) => {
                "Choose another --metric, or save runs that have this one.".into()
            }
            None if attempt.path.is_some() => {
                "`truetally sum` on that path says more. Run it again.".into()
            }
            None => "Run the task again, and save it with --save and --update.".into(),
        };
        format!("Attempt {place}: {missing}. {next}")
    }
}
