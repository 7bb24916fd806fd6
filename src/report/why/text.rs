//! An explanation for people.

use std::cmp::Reverse;
use std::io::{self, Write};

use console::style;

use super::{Finding, RequestRow, Whole, Why};
use crate::Coverage;
use crate::report::bar_table::{BarTable, Column, ColumnRole, shorten};
use crate::report::prices::RECORDED_MARK;
use crate::report::screen::{Need, Screen, captured};
use crate::report::text::{brief, count, dollars, duration, name, number, percent};
use crate::report::{Terminal, projects};

/// The most requests in the table. A longer session shows its first and last, and those at which
/// the context changed most.
const MAX_REQUESTS: usize = 12;
const MIN_REQUESTS: usize = 3;
/// The table's heading, and the lines on all requests, on the cache and on lost requests.
const LINES_BESIDE_ROWS: usize = 4;
const MAX_LISTED: usize = 5;
/// Providers keep a cache for at least this long.
const CACHE_SECONDS: i64 = 300;

pub(super) fn write(out: &mut dyn Write, why: &Why, terminal: Terminal) -> io::Result<()> {
    let tokens = why.usage.tokens;
    let total = tokens.total_tokens.unwrap_or(0);
    let mut screen = Screen::new(terminal);
    screen.fixed(Need::Always, &bold(&format!("Session {}", name(&why.session)), terminal));
    screen.prose(Need::Always, &heading(why));
    let whole = Whole::of(tokens.total_tokens, why.list_price_estimate.as_ref());
    findings(&mut screen, &why.findings, whole, terminal);
    screen.blank(Need::Medium);
    if why.requests.is_empty() {
        let text = "These captures show no single requests. Add the runtime's own records.";
        screen.prose(Need::Always, text);
    } else {
        let rows =
            screen.room().saturating_sub(LINES_BESIDE_ROWS).clamp(MIN_REQUESTS, MAX_REQUESTS);
        screen.fixed(Need::High, &captured(|out| context(why, rows).write(out, terminal))?);
        if why.requests.len() > rows {
            let all = number(why.requests.len() as u64);
            screen.prose(Need::Medium, &format!("--json lists all {all} requests."));
        }
        screen.blank(Need::Low);
    }
    if let Some((cached, input)) = tokens.cached_input_tokens.zip(tokens.input_tokens) {
        let losses = why.requests.iter().filter(|request| request.cache_loss.is_some()).count();
        let (share, times) = (percent(cached, input), count(losses as u64, "time"));
        screen.prose(
            Need::Medium,
            &format!("Cache: {share} of input was read from it; lost {times}."),
        );
    }
    if why.compactions > 0 {
        screen.prose(Need::Low, &format!("Compactions: {}.", number(why.compactions)));
    }
    if why.lost_requests > 0 {
        let size = match why.likely_lost_tokens {
            0 => String::new(),
            tokens => format!(", est. {} tokens", brief(tokens)),
        };
        let requests = count(why.lost_requests, "request");
        screen.prose(
            Need::Always,
            &format!("Retried or cut short: {requests}{size}, not in the total."),
        );
    }
    for side in why.causes.iter().filter(|cause| cause.is_side_request()) {
        let (tokens, share) = (count(side.tokens, "token"), percent(side.tokens, total));
        screen.prose(Need::Low, &format!("{}, {tokens}, {share}.", side.text));
    }
    for agent in why.sub_agents.iter().take(MAX_LISTED) {
        let (tokens, share) = (count(agent.tokens, "token"), percent(agent.tokens, total));
        screen.prose(Need::Low, &format!("Sub-agent {}: {tokens}, {share}.", name(&agent.thread)));
    }
    if why.sub_agents.len() > MAX_LISTED {
        screen.prose(Need::Low, &format!("--json lists all {} sub-agents.", why.sub_agents.len()));
    }
    for tool in why.tools.iter().take(MAX_LISTED) {
        let (calls, bytes) = (count(tool.calls, "call"), brief(tool.result_bytes));
        let added = brief(tool.added_tokens);
        let figures = format!("{calls}, {bytes} bytes, +{added} of context.");
        let room =
            terminal.width.map(|width| width.saturating_sub("Tool : ".len() + figures.len()));
        let tool = shorten(&name(&tool.name), room.unwrap_or(usize::MAX));
        screen.prose(Need::Low, &format!("Tool {tool}: {figures}"));
    }
    screen.write(out, None)
}

fn bold(text: &str, terminal: Terminal) -> String {
    style(text).bold().force_styling(terminal.colour).to_string()
}

/// The lines that say which session this is, and what it used.
fn heading(why: &Why) -> String {
    let total = why.usage.tokens.total_tokens.unwrap_or(0);
    let project = why.project.as_deref().map(projects::short_name);
    let about =
        [why.local_start.as_deref(), Some(why.runtime.name()), project, why.model.as_deref()];
    let mut text = about.into_iter().flatten().map(name).collect::<Vec<_>>().join("  ");
    let least = if why.usage.coverage == Coverage::Partial { "At least " } else { "" };
    text += &format!("\n{least}{}", count(total, "token"));
    text.extend(why.request_count.map(|requests| format!(" in {}", count(requests, "request"))));
    if why.is_cut {
        text += ", which is only a part of the session";
    }
    if let Some(estimate) = &why.list_price_estimate {
        let own = match (estimate.from_recorded(), why.recorded_cost) {
            (Some(used), _) => {
                format!(" ({RECORDED_MARK} {} is the runtime's own figure)", dollars(used.usd))
            }
            (None, Some(own)) => {
                let least = if own.tokens < total { "≥" } else { "" };
                format!(" (the runtime's own: {least}{})", dollars(own.usd))
            }
            (None, None) => String::new(),
        };
        text += &format!("\nAt API list prices, not a bill: {}{own}", estimate.cell());
    }
    text
}

/// Adds each finding with its share of the `whole`, and its remedy below it.
pub(super) fn findings(
    screen: &mut Screen,
    findings: &[Finding],
    whole: Whole,
    terminal: Terminal,
) {
    screen.blank(Need::High);
    let heading = if whole.usd.is_some() { "Why, by cost" } else { "Why, by tokens" };
    screen.fixed(Need::Always, &bold(heading, terminal));
    let price = |one: &Finding| whole.usd.and(one.usd).map(|usd| format!("{}  ", dollars(usd)));
    let width = findings.iter().filter_map(price).map(|price| price.len()).max().unwrap_or(0);
    for one in findings {
        let share = percent((whole.share(one) * 1e9) as u64, 1_000_000_000);
        let price = price(one).unwrap_or_default();
        screen.prose(Need::Always, &format!("{share:>4}  {price:width$}{}", one.text));
        screen.prose(Need::Always, &format!("      {}", one.remedy));
    }
}

/// A table of at most `rows` requests.
fn context(why: &Why, rows: usize) -> BarTable {
    let mut shown: Vec<(usize, &RequestRow)> = (1..).zip(&why.requests).collect();
    let mut changes: Vec<_> = why.requests.iter().map(|it| it.growth.unsigned_abs()).collect();
    changes.sort_unstable();
    let usual = changes.get(changes.len() / 2).copied().unwrap_or(0);
    shown.sort_by_key(|&(number, request)| {
        let lost = request.cache_loss.map_or(0, |loss| loss.tokens);
        let is_end = number == 1 || number == why.requests.len();
        // If few requests are notable, the other rows are spaced evenly over the session.
        let size = request.growth.unsigned_abs().max(lost);
        let is_on_grid = number % why.requests.len().div_ceil(rows - 2) == 0;
        let is_notable = size > 2 * usual || request.after_compaction;
        Reverse((is_end, is_notable.then_some(size), is_on_grid))
    });
    shown.truncate(rows);
    shown.sort_by_key(|&(number, _)| number);
    let column = |role, heading, cell: fn(&RequestRow) -> String| {
        Column::new(role, heading, shown.iter().map(|(_, request)| cell(request)))
    };
    let columns = vec![
        Column::new(ColumnRole::Figure, "req", shown.iter().map(|(number, _)| number.to_string())),
        column(ColumnRole::Figure, "context", |request| number(request.input_tokens)),
        column(ColumnRole::Figure, "change", |request| {
            let sign = if request.growth < 0 { "-" } else { "+" };
            format!("{sign}{}", brief(request.growth.unsigned_abs()))
        }),
        column(ColumnRole::Figure, "cached", |request| {
            let cached = request.cached_input_tokens;
            cached.map_or("?".into(), |cached| percent(cached, request.input_tokens))
        }),
        column(ColumnRole::Name, "after", events),
    ];
    BarTable { columns, weights: shown.iter().map(|(_, request)| request.input_tokens).collect() }
}

/// What came between `request` and the one before it.
fn events(request: &RequestRow) -> String {
    let mut events: Vec<_> = request.tools.iter().map(|tool| name(tool)).collect();
    match request.cache_loss {
        _ if request.after_compaction => events.push("compaction".into()),
        Some(loss) if loss.after_model_change => events.push("cache lost: new model".into()),
        Some(loss) => events.push(match loss.idle_seconds.filter(|&idle| idle >= CACHE_SECONDS) {
            Some(idle) => format!("cache lost: idle {}", duration(idle * 1000)),
            None => "cache lost".into(),
        }),
        None => {}
    }
    events.join(", ")
}
