//! A report as one web page that loads no other file.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::why::{self, Whole, Why};
use super::{Estimate, Key, Query, Report, report_text, summary_text};
use crate::{Coverage, Error, Options, State};

const TEMPLATE: &str = include_str!("page.html");
const SCRIPTS: [&str; 2] = [include_str!("chart.umd.min.js"), include_str!("page.js")];

/// The most points in a session's chart. A longer session is cut into stretches, and shows the
/// largest request of each, or the largest that lost the cache.
const MAX_POINTS: usize = 60;

/// Tokens and cost over time, the sessions with their explanations, and the gaps.
#[derive(Debug)]
pub struct Page {
    /// The usage by day, model, runtime, project and session.
    pub report: Report,
    /// When the page was made, which it states if this is set.
    pub made: Option<jiff::Timestamp>,
    sessions: Vec<Why>,
}

impl Page {
    /// Sets `options` to keep the projects and tool calls that a page needs.
    pub fn prepare(options: &mut Options) {
        options.projects = true;
        options.remarks.activity = true;
    }

    /// The page for the usage that `query` selects. The query's keys and order are ignored.
    pub fn new(state: &mut State, query: &Query) -> Result<Self, Error> {
        let by = vec![Key::Day, Key::Model, Key::Runtime, Key::Project, Key::Session];
        let report = Query { by, top: None, ..query.clone() }.run(state)?;
        Ok(Self { report, made: None, sessions: why::sessions(state, query, None)? })
    }

    /// Writes the page.
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        // Every `<` is escaped, so that a name such as `</script>` cannot end the element that
        // holds the data.
        let data = self.data()?.to_string().replace('<', "\\u003c");
        writeln!(out, "{TEMPLATE}<script type=\"application/json\" id=\"data\">{data}</script>")?;
        SCRIPTS.iter().try_for_each(|script| writeln!(out, "<script>\n{script}</script>"))
    }

    /// The data that the page's script draws. Paths are left out, since a page is meant to be
    /// shared.
    fn data(&self) -> io::Result<Value> {
        let Report { summary, window, groups, total, estimate, .. } = &self.report;
        let mut price = Vec::new();
        report_text::price_note(&mut price, &self.report)?;
        let mut texts = BTreeMap::new();
        let rows = groups.iter().map(|group| {
            let usd = group.estimate.as_ref().and_then(Estimate::usd);
            let unpriced = group.estimate.as_ref().map_or(0, |estimate| estimate.unpriced_tokens);
            let recorded = group.estimate.as_ref().and_then(Estimate::from_recorded).is_some();
            let tokens = group.tally.tokens();
            let values: Vec<_> = group
                .values
                .iter()
                .map(|value| Some(index(value.as_deref()?, &mut texts)))
                .collect();
            let (total, is_partial) = (tokens.total_tokens, group.is_marked_partial());
            json!([values, total, usd, unpriced, recorded, is_partial])
        });
        let rows: Value = rows.collect();
        let gaps = summary.issues.iter();
        let gaps = gaps.map(|gap| json!([gap.code, gap.count, gap.code.meaning(), gap.next]));
        let zone = window.zone();
        let made = self
            .made
            .map(|now| now.to_zoned_datetime(zone.clone()).strftime("%F %R %Z").to_string());
        let sessions: Vec<_> = self.sessions.iter().map(|why| session(why, &mut texts)).collect();
        let mut texts: Vec<_> = texts.into_iter().collect();
        texts.sort_by_key(|&(_, index)| index);
        Ok(json!({
            "headline": summary_text::headline(summary),
            "window": window.describe(),
            "conditions": self.report.conditions,
            "zone": zone.iana_name(),
            "made": made,
            "hasPrices": estimate.is_some(),
            "price": String::from_utf8_lossy(&price),
            "rows": rows,
            "sessions": sessions,
            "texts": texts.into_iter().map(|(text, _)| text).collect::<Value>(),
            "lost": total.losses.describe(summary.usage.tokens.total_tokens.unwrap_or(0)),
            "gaps": gaps.collect::<Value>(),
            "limits": summary.limits,
        }))
    }
}

/// The place of `text` among `texts`. Names and findings repeat, so each is stored once.
fn index<'a>(text: &'a str, texts: &mut BTreeMap<&'a str, usize>) -> usize {
    let next = texts.len();
    *texts.entry(text).or_insert(next)
}

/// The data of one session.
fn session<'a>(why: &'a Why, texts: &mut BTreeMap<&'a str, usize>) -> Value {
    let stride = why.requests.len().div_ceil(MAX_POINTS).max(1);
    let stretches = why.requests.chunks(stride);
    let losses =
        stretches.clone().map(|all| all.iter().filter(|it| it.cache_loss.is_some()).count());
    let points = stretches.filter_map(|all| {
        all.iter().max_by_key(|one| (one.cache_loss.is_some(), one.input_tokens))
    });
    let whole = Whole::of(why.usage.tokens.total_tokens, why.list_price_estimate.as_ref());
    let findings = why.findings.iter().map(|finding| {
        let (text, remedy) = (index(&finding.text, texts), index(finding.remedy, texts));
        let usd = whole.usd.and(finding.usd).map(|usd| (usd * 1e4).round() / 1e4);
        json!([text, remedy, (whole.share(finding) * 100.0).round() as u64, usd])
    });
    json!({
        "id": why.session,
        "started": why.local_start,
        "runtime": why.runtime,
        "project": why.project,
        "model": why.model,
        "requests": why.request_count,
        "tokens": why.usage.tokens.total_tokens,
        "partial": why.usage.coverage == Coverage::Partial,
        "cut": why.is_cut,
        "losses": losses.collect::<Value>(),
        "price": why.list_price_estimate.as_ref().map(Estimate::cell),
        "stride": stride,
        "input": points.clone().map(|point| point.input_tokens).collect::<Value>(),
        "cached": points.map(|point| point.cached_input_tokens).collect::<Value>(),
        "findings": findings.collect::<Value>(),
    })
}
