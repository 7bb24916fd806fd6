//! A report as JSON, and for people.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::Report;
use super::prices::Estimate;
use super::table::{Column, Role, Table, Terminal};
use super::text::{count, dollars, json_line, name, number};
use super::view;
use super::window::TimeWindow;
use crate::{Coverage, Summary, Tokens, UsageSummary};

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
    groups: Option<Vec<JsonGroup<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonGroup<'a> {
    key: BTreeMap<&'static str, &'a Option<String>>,
    usage: UsageSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    list_price_estimate: Option<&'a Estimate>,
}

pub(super) fn json(
    out: &mut dyn Write,
    Report { summary, window, keys, groups, estimate }: &Report,
) -> io::Result<()> {
    let rows = groups.iter().map(|group| JsonGroup {
        key: keys.iter().map(|key| key.name()).zip(&group.values).collect(),
        usage: (&group.tally).into(),
        list_price_estimate: group.estimate.as_ref(),
    });
    let json = Json {
        summary,
        window: window.is_limited().then_some(window),
        list_price_estimate: estimate.as_ref(),
        groups: (!keys.is_empty()).then(|| rows.collect()),
    };
    json_line(out, &json)
}

pub(super) fn text(out: &mut dyn Write, report: &Report, terminal: Terminal) -> io::Result<()> {
    let Report { summary, window, keys, groups, estimate } = report;
    if keys.is_empty() && estimate.is_none() && !window.is_limited() {
        return view::write_summary(out, summary);
    }
    writeln!(out, "{}", view::headline(summary))?;
    window.describe().iter().try_for_each(|window| writeln!(out, "{window}"))?;
    writeln!(out)?;
    if keys.is_empty() || groups.is_empty() {
        view::breakdown(out, summary)?;
    } else {
        table(report).write(out, terminal)?;
        if summary.usage.coverage == Coverage::Partial {
            writeln!(out, "* partial: some usage is missing")?;
        }
        writeln!(out)?;
    }
    estimate.iter().try_for_each(|estimate| price_note(out, estimate))?;
    view::details(out, summary)
}

fn table(Report { summary, keys, groups, estimate, .. }: &Report) -> Table {
    let rows = groups.iter().map(|group| ((&group.tally).into(), group.estimate.as_ref()));
    let rows: Vec<(UsageSummary, _)> = rows.chain([(summary.usage, estimate.as_ref())]).collect();
    let mut columns = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let values = groups.iter().map(|group| group.values[index].as_deref());
        let cells = values.map(|value| value.map_or("(unknown)".into(), name));
        let footer = if index == 0 { "Total" } else { "" };
        columns.push(Column::new(Role::Name, key.name(), cells.chain([footer.into()])));
    }
    let figure = |tokens: Option<u64>| tokens.map_or("unknown".into(), number);
    let part = |heading, part: fn(&Tokens) -> Option<u64>| {
        Column::new(
            Role::Detail,
            heading,
            rows.iter().map(|(usage, _)| figure(part(&usage.tokens))),
        )
    };
    columns.push(part("input", |tokens| tokens.input_tokens));
    columns.push(part("cached", |tokens| tokens.cached_input_tokens));
    columns.push(part("output", |tokens| tokens.output_tokens));
    let totals = rows.iter().map(|(usage, _)| {
        let mark = if usage.coverage == Coverage::Partial { "*" } else { "" };
        format!("{mark}{}", figure(usage.tokens.total_tokens))
    });
    columns.push(Column::new(Role::Figure, "tokens", totals));
    if estimate.is_some() {
        let prices = rows.iter().filter_map(|(_, estimate)| estimate.map(price));
        columns.push(Column::new(Role::Figure, "list est.", prices));
    }
    let weights = groups.iter().map(|group| group.tally.tokens().total_tokens.unwrap_or(0));
    Table { columns, weights: weights.collect() }
}

fn price(estimate: &Estimate) -> String {
    let is_whole = estimate.unpriced_tokens == 0;
    let Some(usd) = estimate.usd() else { return if is_whole { "-" } else { "unpriced" }.into() };
    format!("{}{}", if is_whole { "" } else { "≥" }, dollars(usd))
}

fn price_note(out: &mut dyn Write, estimate: &Estimate) -> io::Result<()> {
    writeln!(out, "List-price estimate, not a bill: {}", price(estimate))?;
    if estimate.unpriced_tokens > 0 {
        let models: Vec<_> = estimate.unpriced_models.iter().map(|model| name(model)).collect();
        let why = if models.is_empty() {
            "of no known model; declare it with --model".into()
        } else {
            format!("including those of {}", models.join(", "))
        };
        writeln!(out, "  Unpriced: {}, {why}.", count(estimate.unpriced_tokens, "token"))?;
    }
    writeln!(out)
}
