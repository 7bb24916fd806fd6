//! Why the suite has its outcome, what else changed, and what to do about it, in sentences.

use std::collections::{BTreeMap, BTreeSet};

use super::circumstances::{BothSides, SUITE_CACHE_POINTS, TASK_CACHE_POINTS};
use super::comparison::{CONFIDENCE, Comparison};
use super::metric::Metric;
use super::outcome::GateOutcome;
use super::solved::{SolveRate, SolveRates};
use super::stats::MAX_ATTEMPTS;
use super::suite::{GateReport, MetricReport};
use super::task::{Rise, Task};
use super::words::{self, Quote, list};
use crate::report::text::count;

impl GateReport {
    pub(super) fn headline(&self) -> String {
        if self.is_only_saved && self.outcome() == GateOutcome::Passed {
            return "Baseline measured, and nothing judged".into();
        }
        format!("Token gate {}", self.outcome())
    }

    /// A heading for the part of the report that is about one metric, if there are several.
    pub(super) fn heading(&self, report: &MetricReport) -> Option<String> {
        self.has_several_metrics()
            .then(|| format!("Metric {}: {}", report.metric.name(), report.outcome))
    }

    pub(super) fn findings(&self, quote: Quote) -> Vec<String> {
        let rates = self.solve_rate.as_ref();
        let mut findings = rates.map(|rates| rates.findings(quote)).unwrap_or_default();
        for report in self.metrics() {
            let sentences = [self.about_tasks(report, quote), self.about_suite(report)].concat();
            let metric = self.has_several_metrics().then(|| format!("{}: ", report.metric.name()));
            let metric = metric.unwrap_or_default();
            findings.extend(sentences.iter().map(|sentence| format!("{metric}{sentence}")));
        }
        // These findings are the same for every metric, so the first metric that has any gives
        // them. An earlier one may have none, as cost has none without prices.
        for tell in [MetricReport::surprises, MetricReport::what_else_changed] {
            let mut told = self.metrics().map(|report| tell(report, quote));
            findings.extend(told.find(|sentences| !sentences.is_empty()).unwrap_or_default());
        }
        let resumed =
            self.first.count(|task| task.sides().any(|(_, side)| side.may_include_earlier_usage));
        findings.extend(resumed.map(|tasks| {
            format!("{tasks} may include earlier turns, if resumed. Add the rollouts to be sure.")
        }));
        if !self.recorded_models.is_empty() {
            let models = list(self.recorded_models.iter().map(|name| quote(name)));
            findings.push(format!("No list price, so the runtime's own cost counts: {models}."));
        }
        if !self.skipped.is_empty() {
            let skipped = list(self.skipped.iter().map(|name| quote(name)));
            findings.push(format!("Skipped for holding no capture: {skipped}."));
        }
        if self.tokens_of_no_task > 0 {
            let tokens = count(self.tokens_of_no_task, "token");
            findings.push(format!("Left out for belonging to no task: {tokens}."));
        }
        if rates.is_none_or(|rates| rates.p_value.is_none()) {
            findings.push("This judges token use only, not whether the work is acceptable.".into());
        }
        findings
    }

    fn about_tasks(&self, report: &MetricReport, quote: Quote) -> Vec<String> {
        let names = |wanted: &dyn Fn(&Task) -> bool| report.names(wanted, quote);
        let is_advice = |task: &Task| task.rise == Some(Rise::BeyondNoise) && !task.fails_suite;
        let mut findings = Vec::new();
        findings.extend(names(&|task| task.fails_suite).map(|tasks| {
            format!("Over a limit that single tasks are held to, which fails the suite: {tasks}.")
        }));
        findings.extend(names(&is_advice).map(|tasks| {
            format!(
                "Warning: over the limit and beyond what noise explains: {tasks}. That would fail \
                 the suite, but --max-task-increase is off."
            )
        }));
        findings.extend(names(&|task| task.outcome == GateOutcome::Blocked && !task.left_out).map(
            |tasks| {
                format!("The gate cannot tell a rise from noise without more attempts: {tasks}.")
            },
        ));
        findings.extend(report.count(|task| task.left_out).map(|tasks| {
            let allowed = self.limits.max_blocked;
            format!(
                "{tasks} left out, and --max-blocked allows {allowed}.{}",
                report.min_attempts_hint()
            )
        }));
        let sides = report.tasks.iter().flat_map(Task::sides);
        let set_aside =
            sides.flat_map(|(_, side)| &side.partial_attempts).filter(|one| one.set_aside);
        let set_aside = set_aside.count() as u64;
        findings.extend(
            (set_aside > 0).then(|| format!("{} set aside.", count(set_aside, "partial attempt"))),
        );
        findings
    }

    fn about_suite(&self, report: &MetricReport) -> Vec<String> {
        let Some(comparison) = &report.comparison else { return vec![self.not_compared(report)] };
        let mut findings = self.compared(report, comparison);
        let causes = words::causes(&report.causes, report.metric);
        findings.extend((!causes.is_empty()).then(|| format!("Why: {causes}.")));
        findings
    }

    fn compared(&self, report: &MetricReport, comparison: &Comparison) -> Vec<String> {
        let (limit, noun) = (self.limits.max_increase, report.metric.noun());
        let (outcome, change) = (comparison.outcome(limit), comparison.change_of_totals());
        let [before, after] = [comparison.baseline_total, comparison.candidate_total]
            .map(|total| report.metric.amount(total));
        let unit =
            if before.starts_with('$') { "at list prices".into() } else { format!("{noun}s") };
        let totals = format!("from {before} to {after} {unit} ({change})");
        let place = match outcome {
            GateOutcome::Passed => "within",
            GateOutcome::Failed => "over",
            GateOutcome::Blocked | GateOutcome::NotRun => "on both sides of",
        };
        let Some([low, high]) = comparison.interval else {
            return vec![format!(
                "Too little data for a confidence interval, so the totals were compared: \
                 {totals}, {place} the limit of {limit}."
            )];
        };
        let mut findings = vec![format!(
            "Across {}, {noun}s per task changed by {}. The {CONFIDENCE}% interval, {low} to \
             {high}, is {place} the limit of {limit}.",
            count(comparison.tasks as u64, "task"),
            comparison.change,
        )];
        if outcome == GateOutcome::Blocked && report.outcome != GateOutcome::Failed {
            findings.push(match report.attempts_needed {
                Some(needed) => format!(
                    "The gate cannot tell. About {needed} attempts at every task, on each side, would settle it."
                ),
                None => format!(
                    "The gate cannot tell, and the change is so near the limit that {MAX_ATTEMPTS} \
                     attempts would not settle it. Move --max-increase."
                ),
            });
        }
        findings.push(if report.outcome == GateOutcome::Passed && limit.is_exceeded_by(change) {
            format!(
                "The total went {totals}, which is more than the limit, though tasks weigh alike \
                 in the verdict. Give the largest tasks limits of their own with --limits."
            )
        } else {
            format!("The total went {totals}.")
        });
        findings
    }

    fn not_compared(&self, report: &MetricReport) -> String {
        if self.baseline_path.is_some() {
            return "No task was measured fully on both sides, so nothing was compared.".into();
        }
        if !self.limits.has_budget() && !self.is_only_saved {
            return "There is nothing to pass. Give --baseline, --max-tokens or --save.".into();
        }
        let measured = count((report.tasks.len() - report.left_out) as u64, "task");
        let budget =
            self.limits.max_tokens.map(|max| count(max, self.limits.budget_metric().noun()));
        let budget = budget.map(|max| format!(" An attempt may use {max}.")).unwrap_or_default();
        format!("{measured} measured fully, with no baseline to compare.{budget}")
    }
}

impl MetricReport {
    /// How many tasks are `wanted`, as in `3 tasks`, or `None` if none is.
    fn count(&self, wanted: impl Fn(&Task) -> bool) -> Option<String> {
        let found = self.tasks.iter().filter(|task| wanted(task)).count();
        (found > 0).then(|| count(found as u64, "task"))
    }

    /// The tasks that are `wanted`, as in `login (+31.0%), search`, or `None` if none is.
    fn names(&self, wanted: &dyn Fn(&Task) -> bool, quote: Quote) -> Option<String> {
        let name = |task: &Task| match task.change.filter(|_| !task.left_out) {
            Some(change) => format!("{} ({change})", quote(&task.name)),
            None => quote(&task.name),
        };
        Some(list(self.tasks.iter().filter(|task| wanted(task)).map(name)))
            .filter(|names| !names.is_empty())
    }

    /// A sentence that suggests `--min-attempts`, if that would bring back a task that is left out.
    /// Otherwise the text is empty.
    fn min_attempts_hint(&self) -> String {
        let left_out = self.tasks.iter().filter(|task| task.left_out && task.candidate.is_some());
        let whole = left_out.filter_map(|task| {
            let partial = task.sides().filter(|(_, side)| !side.is_full());
            partial.map(|(_, side)| side.whole_attempts()).min()
        });
        let least = whole.filter(|&attempts| attempts > 0).min();
        least.map_or_else(String::new, |least| {
            format!(" To compare the whole attempts that remain, pass --min-attempts {least}.")
        })
    }

    /// Sentences about the tasks that break no limit but deserve a look: those that fell by half,
    /// those with fewer attempts, and new ones.
    fn surprises(&self, quote: Quote) -> Vec<String> {
        let mut findings = Vec::new();
        findings.extend(self.names(&Task::has_collapsed, quote).map(|tasks| {
            format!("Fell by half or more: {tasks}. Check that the agent did the work, and did not give up.")
        }));
        let changed = self.names(&Task::has_changed, quote);
        findings.extend(
            changed.map(|tasks| format!("The task itself changed, by its checksum: {tasks}.")),
        );
        let fewer = self.tasks.iter().filter(|task| task.has_fewer_attempts()).map(|task| {
            let made: Vec<_> = task.sides().map(|(_, side)| side.attempts.len()).collect();
            format!("{} ({} of {})", quote(&task.name), made[1], made[0])
        });
        let fewer = Some(list(fewer)).filter(|tasks| !tasks.is_empty());
        findings.extend(fewer.map(|tasks| format!("Fewer attempts than the baseline: {tasks}.")));
        let new = self
            .tasks
            .iter()
            .filter(|task| task.new)
            .filter_map(|task| task.candidate.as_ref()?.mean);
        let added: f64 = new.sum();
        if let Some(tasks) = self.names(&|task| task.new, quote) {
            let rest =
                self.comparison.as_ref().map_or(0.0, |comparison| comparison.candidate_total);
            let size = match added / rest {
                times @ 1.0..f64::INFINITY => {
                    format!(", {times:.1} times the compared tasks together")
                }
                share @ 0.0..1.0 => {
                    format!(", {:.0}% of the compared tasks together", share * 100.0)
                }
                _ => String::new(),
            };
            let adds =
                (added > 0.0).then(|| format!(" That adds {}{size}.", self.metric.amount(added)));
            let adds = adds.unwrap_or_default();
            findings.push(format!("New, and held to --max-tokens alone: {tasks}.{adds}"));
        }
        findings
    }

    fn what_else_changed(&self, quote: Quote) -> Vec<String> {
        let Some(suite) = &self.circumstances else { return Vec::new() };
        let suite_cache = suite.cache_moved(SUITE_CACHE_POINTS);
        let mut tasks_by_change: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for task in &self.tasks {
            let changes = task
                .circumstances
                .iter()
                .flat_map(|both| changes(both, suite_cache.is_none(), quote));
            changes.for_each(|change| {
                tasks_by_change.entry(change).or_default().push(quote(&task.name))
            });
        }
        let compared = self.comparison.as_ref().map_or(0, |comparison| comparison.tasks);
        let sentence = |(change, tasks): (String, Vec<String>)| match tasks.len() {
            all if all == compared && all > 1 => format!("{change} in every task."),
            _ => format!("{change} in {}.", list(tasks)),
        };
        let mut findings: Vec<_> = tasks_by_change.into_iter().map(sentence).collect();
        findings.extend(
            suite_cache
                .map(|(old, new)| format!("The cache hit rate went from {old:.0}% to {new:.0}%.")),
        );
        findings
    }
}

impl SolveRates {
    fn findings(&self, quote: Quote) -> Vec<String> {
        let names = |tasks: &[String]| list(tasks.iter().map(|task| quote(task)));
        let rate = |side: &SolveRate| {
            format!("{:.0}% ({} of {})", side.percent(), side.solved, side.attempts)
        };
        let mut findings = Vec::new();
        let both = self.baseline.as_ref().zip(self.candidate.as_ref());
        if let Some((old, new)) = both.filter(|_| self.p_value.is_some()) {
            let is_lower = self.has_fallen() || new.percent() < old.percent();
            let noise = match (self.has_fallen(), is_lower) {
                (true, _) => ", a fall beyond what noise explains, which fails the suite",
                (false, true) => ", a fall that noise may explain",
                (false, false) => "",
            };
            findings.push(format!(
                "The solve rate went from {} to {}{noise}.",
                rate(old),
                rate(new)
            ));
            if is_lower && !self.fell.is_empty() {
                findings.push(format!("Solved less often: {}.", names(&self.fell)));
            }
            let (old, new) = (old.per_solved(), new.per_solved());
            findings.push(format!("Usage per solved task: {old} before, and {new} now."));
        } else {
            for (role, side) in [("baseline", &self.baseline), ("candidate", &self.candidate)] {
                findings.extend(side.as_ref().map(|side| {
                    format!(
                        "The {role}'s solve rate is {}, with no outcomes to compare it with. Usage \
                         per solved task: {}.",
                        rate(side),
                        side.per_solved()
                    )
                }));
            }
        }
        if !self.unchecked.is_empty() {
            let tasks = names(&self.unchecked);
            findings.push(format!("Some attempts have no outcome, so run their check: {tasks}."));
        }
        findings
    }
}

impl SolveRate {
    fn per_solved(&self) -> String {
        if self.solved == 0 {
            return "unknown (none was solved)".into();
        }
        let Some(tokens) = self.tokens_per_solved else { return "unknown".into() };
        let least = if self.is_lower_bound { "at least " } else { "" };
        let usd = self.usd_per_solved.map(|usd| format!(" ({})", Metric::Cost.amount(usd)));
        format!("{least}{} tokens{}", Metric::Total.amount(tokens), usd.unwrap_or_default())
    }
}

/// What differs in one task, each as the start of a sentence.
fn changes(both: &BothSides, with_cache: bool, quote: Quote) -> Vec<String> {
    let names = |names: &BTreeSet<String>| list(names.iter().map(|name| quote(name)));
    let (old, new) = (&both.baseline, &both.candidate);
    let mut changes = Vec::new();
    for (what, old, new) in
        [("model", &old.models, &new.models), ("runtime", &old.runtimes, &new.runtimes)]
    {
        changes.extend(match (old, new) {
            (Some(old), Some(new)) if old != new => {
                Some(format!("The {what} changed from {} to {}", names(old), names(new)))
            }
            (None, Some(new)) => {
                Some(format!("The {what} is {}, and the baseline's is unknown", names(new)))
            }
            (Some(old), None) => {
                Some(format!("The {what} was {}, and the candidate's is unknown", names(old)))
            }
            _ => None,
        });
    }
    changes.extend(both.changed(|side| &side.has_sub_agents).map(|(_, &has_any)| {
        if has_any { "A sub-agent is new" } else { "A sub-agent is gone" }.to_owned()
    }));
    let cache = both.cache_moved(TASK_CACHE_POINTS).filter(|_| with_cache);
    changes.extend(
        cache.map(|(old, new)| format!("The cache hit rate went from {old:.0}% to {new:.0}%")),
    );
    changes
}
