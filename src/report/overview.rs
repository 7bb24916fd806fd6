//! What bare `truetally` shows on one screen: recent days, the heaviest sessions and the rate
//! limits.

use std::cmp::Reverse;
use std::io::{self, Write};

use console::{measure_text_width, truncate_str};
use jiff::Timestamp;

use super::bar_table::shorten;
use super::prices::{Estimate, RECORDED_MARK};
use super::text::{brief, count, duration, name, percent};
use super::{Key, Query, Report, Sort, Terminal, only, rows, summary_text};
use crate::model::RateLimit;
use crate::{Coverage, Error, Options, Runtime, State, Time};

const SESSIONS: usize = 3;
const MAX_RATE_LIMITS: usize = 2;
/// The columns that the line on unpriced usage has left for its models.
const MAX_UNPRICED_NAME: usize = 24;

/// What a state shows at a glance.
#[derive(Debug)]
pub struct Overview {
    days: Report,
    sessions: Report,
    runtimes: Report,
    /// The rate limits to show, each with the time of its reading. The fullest limits that are
    /// still in force are chosen first, and then the latest. They are sorted with the shortest
    /// window first.
    rate_limits: Vec<(Runtime, Time, RateLimit)>,
    now: Timestamp,
}

impl Overview {
    /// Sets `options` to keep the projects and rate limits that an overview needs.
    pub fn prepare(options: &mut Options) {
        options.projects = true;
        options.remarks.rate_limits = true;
    }

    /// The overview of `state` in the window and at the prices of `query`.
    pub fn new(state: &mut State, query: &Query, now: Timestamp) -> Result<Self, Error> {
        let reports = Self::queries(query).map(|query| query.run(state));
        let [days, runtimes, sessions] = reports;
        Ok(Self::of_reports([days?, runtimes?, sessions?], state, query, now))
    }

    /// The queries whose answers an overview shows.
    pub(crate) fn queries(query: &Query) -> [Query; 3] {
        let by = |key, sort, top| Query { by: vec![key], sort, top, ..query.clone() };
        [
            by(Key::Day, Sort::Key, None),
            by(Key::Runtime, Sort::Tokens, None),
            by(Key::Session, Sort::Tokens, Some(SESSIONS)),
        ]
    }

    /// The overview with these answers to its [queries](Self::queries), and the limits of `state`.
    pub(crate) fn of_reports(
        [days, runtimes, sessions]: [Report; 3],
        state: &State,
        query: &Query,
        now: Timestamp,
    ) -> Self {
        let sessions = Report { rest: None, ..sessions };
        let readings = state.remarks.rate_limits.iter();
        let mut rate_limits: Vec<_> = readings
            .map(|((runtime, ..), (time, limit))| (*runtime, *time, limit.clone()))
            .collect();
        rate_limits.retain(|(runtime, ..)| only::admits(&query.only, *runtime));
        rate_limits.sort_by_key(|(_, time, limit)| {
            Reverse((is_in_force(limit, *time, now).then_some(limit.used_percent as u64), *time))
        });
        rate_limits.truncate(MAX_RATE_LIMITS);
        rate_limits.sort_by_key(|(.., limit)| limit.window_minutes);
        Self { days, sessions, runtimes, rate_limits, now }
    }

    /// Whether nothing was used and nothing is missing.
    pub fn is_empty(&self) -> bool {
        self.days.groups.is_empty()
    }

    /// Writes the overview for people. Seven days take at most 23 lines below the headline.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let Report { summary, window, total, .. } = &self.days;
        let mut text = format!("{}\n", summary_text::headline(summary));
        let runtimes = self.runtimes.groups.iter().filter_map(|group| {
            let tokens = brief(group.tally.tokens().total_tokens?);
            Some(format!("{} {tokens}", group.values[0].as_deref()?))
        });
        let since = window.describe().unwrap_or("All time".into());
        let runtimes = runtimes.collect::<Vec<_>>().join(", ");
        let width = terminal.width.unwrap_or(usize::MAX);
        // If the runtimes do not fit beside the window, they take the place of the blank line, so
        // that the height stays the same.
        text += &match format!("{since}: {runtimes}") {
            line if measure_text_width(&line) <= width => format!("{line}\n\n"),
            _ => format!("{since}:\n{runtimes}\n"),
        };
        let fitted = |out: &mut dyn Write, text: &str| {
            text.lines().try_for_each(|line| writeln!(out, "{}", truncate_str(line, width, "…")))
        };
        fitted(out, &text)?;
        rows::table(&self.days, terminal).0.write(out, terminal)?;
        writeln!(out)?;
        let (mut sessions, _) = rows::table(&self.sessions, terminal);
        sessions.drop_footer_and_details();
        sessions.write(out, terminal)?;

        text = "\n".into();
        for (runtime, time, limit) in &self.rate_limits {
            let age = duration(self.now.as_millisecond().saturating_sub(time.millis()));
            let reset = match until_reset(limit, self.now) {
                Some(left @ 1..) => format!(", resets in {}", duration(left)),
                Some(_) => ", since reset".into(),
                None => String::new(),
            };
            let (runtime, label, used) =
                (runtime.name(), label(*runtime, limit), limit.used_percent);
            text += &format!("{runtime} {label} limit: {used:.0}% used {age} ago{reset}\n");
        }
        let tokens = summary.usage.tokens.total_tokens.unwrap_or(0);
        let open = total.tally.gaps().saturating_sub(total.losses.requests);
        if open > 0 {
            text += &format!(
                "* {}: `truetally sum --local` says how to close them.\n",
                count(open, "gap")
            );
        }
        text.extend(total.losses.describe(tokens).map(|lost| lost + "\n"));
        let estimate = total.estimate.as_ref();
        text.extend(estimate.and_then(|estimate| unpriced_line(estimate, tokens)));
        text += &match estimate.and_then(Estimate::from_recorded) {
            Some(_) => format!("Dollars are list prices ({RECORDED_MARK} the agent's own)"),
            None => "Dollars are estimates at API list prices".into(),
        };
        text += ", not a bill. Next: truetally why ID";
        fitted(out, &text)
    }

    /// One short line: the window's tokens and estimate, and the limits that have not been reset.
    pub fn status_line(&self) -> String {
        let summary = &self.days.summary;
        let least = if summary.usage.coverage == Coverage::Partial { "≥" } else { "" };
        let tokens = summary.usage.tokens.total_tokens.map_or("?".into(), brief);
        let mut parts = vec![format!("{least}{tokens} tokens")];
        let estimate = self.days.estimate.as_ref().filter(|estimate| estimate.usd().is_some());
        parts.extend(estimate.map(|estimate| format!("{} est.", estimate.cell())));
        for (runtime, time, limit) in &self.rate_limits {
            if is_in_force(limit, *time, self.now) {
                parts.push(format!("{} {:.0}%", label(*runtime, limit), limit.used_percent));
            }
        }
        parts.join(" · ")
    }
}

/// A line of at most 80 columns on the part of all `tokens` that has no price, if there is one.
fn unpriced_line(estimate: &Estimate, tokens: u64) -> Option<String> {
    let share = percent(Some(estimate.unpriced_tokens).filter(|&count| count > 0)?, tokens);
    let Some(first) = estimate.unpriced_models.first() else {
        let remedy = "Name it: sum --local --model M";
        return Some(format!("Unpriced: {share} of tokens, of no known model. {remedy}\n"));
    };
    let more = match estimate.unpriced_models.len() - 1 {
        0 => String::new(),
        others => format!(" +{others}"),
    };
    let model = shorten(&name(first), MAX_UNPRICED_NAME - more.len());
    Some(format!("Unpriced: {share} of tokens ({model}{more}). Set TRUETALLY_PRICES=FILE.\n"))
}

fn until_reset(limit: &RateLimit, now: Timestamp) -> Option<i64> {
    Some(limit.resets_at?.millis().saturating_sub(now.as_millisecond()))
}

/// Whether `limit`, whose reading is from the time `read`, has not been reset since.
fn is_in_force(limit: &RateLimit, read: Time, now: Timestamp) -> bool {
    // If a whole window has passed since the reading, the limit has been reset, even if the reading
    // gives no time for that.
    let age = now.as_millisecond().saturating_sub(read.millis()).unsigned_abs();
    let is_recent = limit.window_minutes.is_none_or(|minutes| age / 60_000 < minutes);
    until_reset(limit, now).map_or(is_recent, |left| left > 0)
}

/// The limit's window, such as `5h` or `7d`. The limit's name comes first if it differs from the
/// runtime's.
fn label(runtime: Runtime, limit: &RateLimit) -> String {
    let window = match limit.window_minutes {
        None => "rate".into(),
        Some(minutes @ 1440..) => format!("{}d", minutes.div_ceil(1440)),
        Some(minutes @ 60..) => format!("{}h", minutes.div_ceil(60)),
        Some(minutes) => format!("{minutes}m"),
    };
    if *limit.name == *runtime.name() { window } else { format!("{} {window}", name(&limit.name)) }
}
