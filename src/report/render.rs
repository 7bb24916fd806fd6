//! A report as JSON, and for people.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::prices::Estimate;
use super::table::Terminal;
use super::text::{count, dollars, json_line, name, percent};
use super::window::TimeWindow;
use super::{Group, Key, RecordedCost, Report, rows, view};
use crate::{Summary, Turns, UsageSummary};

/// The summary, with a field more for each flag that asks for one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<&'a TimeWindow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    list_price_estimate: Option<&'a Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_cost: Option<RecordedCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<JsonGroup<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    other_groups: Option<JsonRest<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonRest<'a> {
    count: usize,
    usage: UsageSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    list_price_estimate: Option<&'a Estimate>,
}

#[derive(Serialize)]
struct JsonSession<'a> {
    started: Option<String>,
    ended: Option<String>,
    project: Option<&'a str>,
    model: Option<&'a str>,
}

impl<'a> From<&'a Group> for JsonSession<'a> {
    fn from(group: &'a Group) -> Self {
        let [started, ended] = [group.first, group.last].map(|time| time?.to_rfc3339());
        Self { started, ended, project: group.project(), model: group.main_model() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonGroup<'a> {
    key: BTreeMap<&'a str, &'a Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<JsonSession<'a>>,
    usage: UsageSummary,
    requests: Option<u64>,
    turns: Turns,
    #[serde(skip_serializing_if = "Option::is_none")]
    list_price_estimate: Option<&'a Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_cost: Option<RecordedCost>,
}

pub(super) fn json(
    out: &mut dyn Write,
    Report { summary, window, keys, groups, estimate, recorded_cost, rest, .. }: &Report,
) -> io::Result<()> {
    let rows = groups.iter().map(|group| JsonGroup {
        key: keys.iter().map(|key| key.name()).zip(&group.values).collect(),
        session: (*keys == [Key::Session]).then(|| group.into()),
        usage: (&group.tally).into(),
        requests: group.tally.requests(),
        turns: group.tally.turns(),
        list_price_estimate: group.estimate.as_ref(),
        recorded_cost: group.recorded_cost,
    });
    let json = Json {
        summary,
        window: window.is_limited().then_some(window),
        list_price_estimate: estimate.as_ref(),
        groups: (!keys.is_empty()).then(|| rows.collect()),
        recorded_cost: *recorded_cost,
        other_groups: rest.as_ref().map(|rest| JsonRest {
            count: rest.count,
            usage: (&rest.sum.tally).into(),
            list_price_estimate: rest.sum.estimate.as_ref(),
        }),
    };
    json_line(out, &json)
}

pub(super) fn text(out: &mut dyn Write, report: &Report, terminal: Terminal) -> io::Result<()> {
    let Report { summary, window, groups, total, .. } = report;
    writeln!(out, "{}", view::headline(summary))?;
    window.describe().iter().try_for_each(|window| writeln!(out, "{window}"))?;
    writeln!(out)?;
    if groups.is_empty() {
        view::breakdown(out, summary, total.tally.tokens_at_least())?;
    } else {
        let (table, has_mark) = rows::table(report, terminal);
        table.write(out, terminal)?;
        if has_mark {
            writeln!(out, "* partial: some usage is missing")?;
        }
        writeln!(out)?;
    }
    if total.estimate.is_some() {
        price_note(out, report)?;
        writeln!(out)?;
    }
    view::details(out, summary, &total.losses, !groups.is_empty())?;
    // Below a table, what holds for every report of these runtimes gets one line.
    let general = summary.limits.len() - report.caveats;
    if groups.is_empty() || general < 2 {
        return view::limits(out, &summary.limits);
    }
    view::limits(out, &summary.limits[general..])?;
    writeln!(out, "These sources have {general} known blind spots, which are listed without --by.")
}

pub(super) fn price_note(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let Some(estimate) = &report.estimate else { return Ok(()) };
    writeln!(out, "List-price estimate, not a bill: {}", estimate.cell())?;
    if let Some(source) = report.price_source {
        writeln!(out, "  At API prices ({source}), not a subscription's charge.")?;
    }
    if report.overrides_prices {
        writeln!(out, "  Where your file of prices lists a model, its price was used.")?;
    }
    if estimate.unpriced_tokens > 0 {
        let models: Vec<_> = estimate.unpriced_models.iter().map(|model| name(model)).collect();
        let why = if models.is_empty() {
            "of no known model; declare it with --model".into()
        } else {
            format!("including those of {}", models.join(", "))
        };
        writeln!(out, "  Unpriced: {}, {why}.", count(estimate.unpriced_tokens, "token"))?;
    }
    if let Some(RecordedCost { usd, tokens }) = report.recorded_cost {
        let share = percent(tokens, report.summary.usage.tokens.total_tokens.unwrap_or(0));
        writeln!(out, "  The runtimes' own figure: {}, for {share} of the tokens.", dollars(usd))?;
    }
    Ok(())
}
