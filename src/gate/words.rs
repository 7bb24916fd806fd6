//! The figures and phrases that the table, Markdown and JUnit share.

use super::causes::{Cause, Causes};
use super::measure::Measure;
use super::metric::Metric;
use super::task::Task;

/// How an output keeps the user's text, such as a name or a path, from being taken for markup.
pub type Quote = fn(&str) -> String;

/// The headings of [`Task::figures`].
pub const FIGURES: [&str; 5] = ["Attempts", "Baseline", "Candidate", "Change", "Interval"];

/// A sentence names no more than this many things.
const MAX_LISTED: usize = 10;

impl Task {
    /// The cells under [`FIGURES`].
    pub fn figures(&self, metric: Metric) -> [String; 5] {
        let is_exact = self.sides().all(|(_, side)| side.is_exact());
        let change = match self.change {
            Some(change) if !is_exact => format!("≥{change}"),
            Some(change) => change.to_string(),
            None if self.new => "new".into(),
            None => "-".into(),
        };
        let sides = [&self.baseline, &self.candidate].map(Option::as_ref);
        let attempts =
            sides.map(|side| side.map_or("-".into(), |side| side.counted.len().to_string()));
        let [before, after] =
            sides.map(|side| side.map_or("-".into(), |side| figure(side, metric)));
        let interval =
            self.interval.map_or("-".into(), |[low, high]| format!("{low:.0} to {high:.0}"));
        [attempts.join(", "), before, after, change, interval]
    }
}

fn figure(side: &Measure, metric: Metric) -> String {
    match side.mean {
        None => "unknown".into(),
        Some(mean) if side.is_exact() => metric.amount(mean),
        Some(_) if side.may_include_earlier_usage => "partial".into(),
        Some(mean) => format!("≥{}", metric.amount(mean)),
    }
}

/// Joins `items` with commas, and counts those past the limit, as in `a, b and 3 more`.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    let (listed, more) = items.split_at(items.len().min(MAX_LISTED));
    let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
    listed.join(", ") + &more
}

/// The causes as text with the largest first, as in
/// `+5,200 from more requests, -40 from less output`.
pub fn causes(causes: &Causes, metric: Metric) -> String {
    let mut causes: Vec<_> = causes.iter().map(|(&cause, &amount)| (cause, amount)).collect();
    causes.sort_by(|(_, a), (_, b)| b.abs().total_cmp(&a.abs()));
    // A cause that would be printed as zero is left out.
    causes.retain(|(_, amount)| amount.abs() >= metric.unit() / 20.0);
    list(causes.into_iter().map(|(cause, amount)| {
        let [more, less] = match cause {
            Cause::Requests => ["more requests", "fewer requests"],
            Cause::Context => ["larger contexts", "smaller contexts"],
            Cause::Input => ["more input", "less input"],
            Cause::Output => ["more output", "less output"],
            Cause::Cache => ["fewer cache hits", "more cache hits"],
            Cause::Price => ["dearer tokens", "cheaper tokens"],
            Cause::SubAgents => ["sub-agents"; 2],
            Cause::Unexplained => ["what the sources do not break down"; 2],
        };
        let (sign, cause) = if amount > 0.0 { ('+', more) } else { ('-', less) };
        format!("{sign}{} from {cause}", metric.amount(amount.abs()))
    }))
}
