//! Explains many sessions at once, such as those of a week or a project.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::findings::{Whole, general_text};
use super::{Finding, WhyError, sessions, text};
use crate::report::screen::{Need, Screen, captured};
use crate::report::text::{count, json_line};
use crate::report::{Estimate, Key, Query, Report, Sort, Terminal, rows, summary_text};
use crate::{State, UsageSummary};

const LISTED_SESSIONS: usize = 5;

/// Where the tokens of all the sessions that a query selects went. `docs/why.md` describes its JSON.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    schema_version: u32,
    /// The tokens of all the sessions.
    pub usage: UsageSummary,
    session_count: u64,
    /// How many of the sessions the query selects only a part of.
    cut_session_count: u64,
    list_price_estimate: Option<Estimate>,
    causes: Vec<Finding>,
    findings: Vec<Finding>,
    #[serde(skip)]
    heaviest: Report,
}

impl Spending {
    /// Explains the usage that `query` selects. The query's keys and order are ignored.
    pub fn new(state: &mut State, query: &Query) -> Result<Self, WhyError> {
        let sort = if query.prices.is_some() { Sort::Cost } else { Sort::Tokens };
        let by_session =
            Query { by: vec![Key::Session], sort, top: Some(LISTED_SESSIONS), ..query.clone() };
        let heaviest = Report { rest: None, ..by_session.run(state)? };
        let sessions = sessions(state, query, None)?;
        if sessions.is_empty() {
            return Err(WhyError::NoSession);
        }
        let usage = UsageSummary::from(&heaviest.total.tally);
        let total = usage.tokens.total_tokens;
        let mut sums = BTreeMap::new();
        for one in sessions.iter().flat_map(|why| why.causes.iter().chain([&why.cache_lost])) {
            let sum = sums.entry((one.cause, &one.tool)).or_insert_with(|| {
                let text = general_text(one.cause, one.tool.as_deref());
                Finding { tokens: 0, usd: None, text, ..one.clone() }
            });
            sum.tokens += one.tokens;
            sum.usd = one.usd.map(|usd| usd + sum.usd.unwrap_or(0.0)).or(sum.usd);
            sum.share = sum.tokens as f64 / total.unwrap_or(0).max(1) as f64;
        }
        let cache_lost = sums.remove(&("cache-lost", &None)).unwrap_or_default();
        let mut causes: Vec<_> = sums.into_values().collect();
        causes.sort_by_key(|cause| Reverse(cause.tokens));
        Ok(Self {
            schema_version: 1,
            usage,
            session_count: sessions.len() as u64,
            cut_session_count: sessions.iter().filter(|why| why.is_cut).count() as u64,
            list_price_estimate: heaviest.estimate.clone(),
            findings: Whole::of(total, heaviest.estimate.as_ref()).chief(&causes, &cache_lost),
            causes,
            heaviest,
        })
    }

    /// Writes the explanation as one line of JSON.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json_line(out, self)
    }

    /// Writes the explanation for people.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let Report { summary, window, conditions, estimate, .. } = &self.heaviest;
        let mut screen = Screen::new(terminal);
        screen.prose(Need::Always, &summary_text::headline(summary));
        for line in window.describe().iter().chain(conditions) {
            screen.prose(Need::Always, line);
        }
        let mut about = count(self.session_count, "session");
        if self.cut_session_count > 0 {
            about += &format!(", {} only in part", self.cut_session_count);
        }
        if let Some(estimate) = estimate {
            about += &format!(". At API list prices, not a bill: {}", estimate.cell());
        }
        screen.prose(Need::Always, &about);
        let whole = Whole::of(self.usage.tokens.total_tokens, estimate.as_ref());
        text::findings(&mut screen, &self.findings, whole, terminal);
        screen.blank(Need::Low);
        let (mut table, _) = rows::table(&self.heaviest, terminal);
        table.drop_footer_and_details();
        screen.table(&captured(|out| table.write(out, terminal))?);
        screen.prose(Need::High, &self.heaviest.caveats().join("\n"));
        screen.write(out, None)
    }
}
