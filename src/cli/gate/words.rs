//! The wording that the table, Markdown and JUnit share.
//!
//! None of it holds the user's text. Each output adds the names, in its own quoting.

use super::side::Metric;
use super::stats::{CONFIDENCE, Comparison};
use super::suite::Report;
use super::task::{Measure, State, Task};
use crate::cli::text::{count, number};

/// The headings of [`Task::figures`].
pub const FIGURES: [&str; 3] = ["Baseline", "Candidate", "Change"];

impl Metric {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Total => "token",
            Self::Input => "input token",
            Self::Uncached => "uncached token",
            Self::Output => "output token",
            Self::Requests => "request",
        }
    }
}

impl Report {
    pub fn headline(&self) -> String {
        format!("Token gate {}", self.state)
    }

    /// Why the suite has its state and what to do about it, in sentences.
    pub fn findings(&self) -> Vec<String> {
        let tasks = |wanted: fn(&Task) -> bool| {
            let found = self.tasks.iter().filter(|task| wanted(task)).count();
            (found > 0).then(|| count(found as u64, "task"))
        };
        let mut findings = Vec::new();
        findings.extend(tasks(|task| task.fails_suite).map(|tasks| {
            format!("{tasks} broke a limit that single tasks are held to, which fails the suite.")
        }));
        findings.extend(tasks(|task| task.left_out).map(|tasks| {
            let allowed = self.limits.max_blocked;
            format!(
                "{tasks} left out, and --max-blocked allows {allowed}. \
                 `truetally sum` on an attempt says what it lacks."
            )
        }));
        match &self.comparison {
            Some(comparison) => findings.extend(self.compared(comparison)),
            None => findings.push(self.not_compared()),
        }
        findings.extend(tasks(|task| task.state == State::Failed && !task.fails_suite).map(
            |tasks| {
                format!(
                    "{tasks} over the limit; without --each, that alone does not fail the suite."
                )
            },
        ));
        findings.extend(tasks(Task::may_include_earlier_usage).map(|tasks| {
            format!("{tasks} may include earlier turns, if resumed. Add the rollouts to be sure.")
        }));
        findings.push("This judges token use only, not whether the work is acceptable.".into());
        findings
    }

    fn compared(&self, comparison: &Comparison) -> Vec<String> {
        let (limit, noun) = (self.limits.max_increase, self.limits.metric.noun());
        let (state, change) = (comparison.state(limit), comparison.change_of_totals());
        let [before, after] = [comparison.baseline_total, comparison.candidate_total].map(amount);
        let totals = format!("from {before} to {after} {noun}s ({change})");
        let place = match state {
            State::Passed => "within",
            State::Failed => "over",
            State::Blocked | State::NotRun => "on both sides of",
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
        if state == State::Blocked {
            findings
                .push("The gate cannot tell: add attempts to every task, on both sides.".into());
        }
        findings.push(if state == State::Passed && limit.is_exceeded_by(change) {
            format!(
                "The total went {totals}, which is more than the limit, though tasks weigh alike \
                 in the verdict. Give the largest tasks limits of their own with --limits."
            )
        } else {
            format!("The total went {totals}.")
        });
        findings
    }

    fn not_compared(&self) -> String {
        if self.has_baseline {
            return "No task was measured fully on both sides, so nothing was compared.".into();
        }
        let measured = count((self.tasks.len() - self.left_out) as u64, "task");
        let budget = self.limits.max_tokens.map(|max| count(max, self.limits.metric.noun()));
        let budget = budget.map(|max| format!(" An attempt may use {max}.")).unwrap_or_default();
        format!("{measured} measured fully, with no baseline to compare.{budget}")
    }

    /// The note on skipped entries, with the first one's name as `quote` writes it.
    pub fn skipped_note(&self, quote: fn(&str) -> String) -> Option<String> {
        let (first, more) = (quote(self.skipped.first()?), self.skipped.len() - 1);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        Some(format!("Skipped for holding no capture: {first}{more}."))
    }
}

impl Task {
    /// The cells under [`FIGURES`].
    pub fn figures(&self) -> [String; 3] {
        let change = match self.change {
            Some(change) if self.left_out => format!("≥{change}"),
            Some(change) => change.to_string(),
            None if self.new => "new".into(),
            None => "-".into(),
        };
        [figure(self.baseline.as_ref()), figure(self.candidate.as_ref()), change]
    }

    fn may_include_earlier_usage(&self) -> bool {
        self.baseline.iter().chain(&self.candidate).any(|side| side.may_include_earlier_usage)
    }
}

fn figure(side: Option<&Measure>) -> String {
    let Some(side) = side else { return "-".into() };
    match side.mean {
        None => "unknown".into(),
        Some(mean) if side.is_full() => amount(mean),
        Some(_) if side.may_include_earlier_usage => "partial".into(),
        Some(mean) => format!("≥{}", amount(mean)),
    }
}

/// A mean. Its fraction matters only where it is small, as a number of requests is.
fn amount(mean: f64) -> String {
    if mean < 100.0 && mean.fract() != 0.0 {
        format!("{mean:.1}")
    } else {
        number(mean.round() as u64)
    }
}
