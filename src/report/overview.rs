//! What bare `truetally` shows on one screen: recent days, the heaviest sessions and the rate
//! limits.

use std::cmp::Ordering;
use std::io::{self, Write};

use jiff::Timestamp;

use super::bar_table::shorten;
use super::limits::{Limit, Limits};
use super::prices::{Estimate, RECORDED_MARK};
use super::screen::{Need, Screen, captured};
use super::text::{brief, count, name, percent};
use super::{Key, Query, Report, Sort, Terminal, rows, summary_text};
use crate::{Coverage, Error, Options, State};

const SESSIONS: usize = 3;
/// The most days of an overview that is shortened to one screen.
const MAX_FITTED_DAYS: usize = 8;
/// The columns that the line on unpriced usage has left for its models.
const MAX_UNPRICED_NAME: usize = 24;

/// What a state shows at a glance.
#[derive(Debug)]
pub struct Overview {
    days: Report,
    sessions: Report,
    runtimes: Report,
    /// Every limit in the logs, and the ones to show.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) limits: Limits,
    pub(crate) shown_limits: Vec<Limit>,
    /// The report on the same hours of an earlier week, and how many days earlier that is.
    pub(crate) previous: Option<(Report, i32)>,
    now: Timestamp,
}

impl Overview {
    pub(crate) const MAX_LIMITS: usize = 3;

    /// The report that has the total of the whole window.
    #[cfg(feature = "cli")]
    pub(crate) fn total(&self) -> &Report {
        &self.days
    }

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
        let limits = Limits::of(state);
        let shown_limits = limits.fullest(Self::MAX_LIMITS, &query.only, now);
        Self { days, sessions, runtimes, limits, shown_limits, previous: None, now }
    }

    /// Whether nothing was used and nothing is missing.
    pub fn is_empty(&self) -> bool {
        self.days.groups.is_empty()
    }

    /// How the usage compares with that of the earlier week, if that is known.
    fn comparison(&self) -> Option<String> {
        let (earlier, days) = self.previous.as_ref()?;
        let tokens = |report: &Report| report.summary.usage.tokens.total_tokens;
        let (now, then) = (tokens(&self.days)?, tokens(earlier)?);
        let period = format!("the same hours {days} days earlier");
        if then == 0 {
            return Some(format!("No usage is known of {period}."));
        }
        let change = match now.cmp(&then) {
            Ordering::Greater => format!("Up {} on", percent(now - then, then)),
            Ordering::Less => format!("Down {} on", percent(then - now, then)),
            Ordering::Equal => "Level with".into(),
        };
        let least = if earlier.summary.usage.coverage == Coverage::Partial { "≥" } else { "" };
        let price = earlier.estimate.as_ref().map(|estimate| format!(", {}", estimate.cell()));
        let price = price.unwrap_or_default();
        Some(format!("{change} {period} ({least}{} tokens{price}).", brief(then)))
    }

    /// Writes the overview for people. If a week is too high for the terminal, the blank lines and
    /// then the sessions give way.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let Report { summary, window, total, conditions, groups, .. } = &self.days;
        let height = terminal.height.filter(|_| groups.len() <= MAX_FITTED_DAYS);
        let mut screen = Screen::new(Terminal { height, ..terminal });
        screen.prose(Need::Always, &summary_text::headline(summary));
        let runtimes = self.runtimes.groups.iter().filter_map(|group| {
            let tokens = brief(group.tally.tokens().total_tokens?);
            Some(format!("{} {tokens}", group.values[0].as_deref()?))
        });
        let since = window.describe().unwrap_or("All time".into());
        let runtimes = runtimes.collect::<Vec<_>>().join(", ");
        screen.prose(Need::Always, &format!("{since}: {runtimes}"));
        for line in conditions.iter().chain(&self.comparison()) {
            screen.prose(Need::Always, line);
        }
        screen.blank(Need::Low);
        let days = captured(|out| rows::table(&self.days, terminal).0.write(out, terminal))?;
        screen.fixed(Need::Always, &days);
        screen.blank(Need::Low);
        let (mut sessions, _) = rows::table(&self.sessions, terminal);
        sessions.drop_footer_and_details();
        screen.table(&captured(|out| sessions.write(out, terminal))?);
        screen.blank(Need::Low);

        let mut text = String::new();
        text.extend(self.shown_limits.iter().map(|limit| limit.describe(self.now) + "\n"));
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
        screen.prose(Need::Always, &text);
        screen.write(out, None)
    }

    /// One short line: the window's tokens and estimate, and the limits that have not been reset.
    pub fn status_line(&self) -> String {
        let summary = &self.days.summary;
        let least = if summary.usage.coverage == Coverage::Partial { "≥" } else { "" };
        let tokens = summary.usage.tokens.total_tokens.map_or("?".into(), brief);
        let mut parts = vec![format!("{least}{tokens} tokens")];
        let estimate = self.days.estimate.as_ref().filter(|estimate| estimate.usd().is_some());
        parts.extend(estimate.map(|estimate| format!("{} est.", estimate.cell())));
        for limit in self.shown_limits.iter().filter(|limit| limit.is_in_force(self.now)) {
            parts.push(format!("{} {:.0}%", limit.label(None), limit.used_percent));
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
