//! An explanation for people.

use std::cmp::Reverse;
use std::io::{self, Write};

use console::style;

use super::{RequestRow, Why};
use crate::Coverage;
use crate::report::bar_table::{BarTable, Column, ColumnRole, shorten};
use crate::report::prices::RECORDED_MARK;
use crate::report::text::{brief, count, dollars, duration, name, number, percent};
use crate::report::{Terminal, projects};

/// The most requests in the table. A longer session shows its first and last, and those at which
/// the context changed most.
const MAX_REQUESTS: usize = 12;
const MAX_LISTED: usize = 5;
/// Providers keep a cache for at least this long.
const CACHE_SECONDS: i64 = 300;

pub(super) fn write(out: &mut dyn Write, why: &Why, terminal: Terminal) -> io::Result<()> {
    let bold = |text| style(text).bold().force_styling(terminal.colour);
    let tokens = why.usage.tokens;
    let total = tokens.total_tokens.unwrap_or(0);
    writeln!(out, "{}", bold(format!("Session {}", name(&why.session))))?;
    let project = why.project.as_deref().map(projects::short_name);
    let about =
        [why.local_start.as_deref(), Some(why.runtime.name()), project, why.model.as_deref()];
    writeln!(out, "{}", about.into_iter().flatten().map(name).collect::<Vec<_>>().join("  "))?;
    let least = if why.usage.coverage == Coverage::Partial { "At least " } else { "" };
    let requests = why.request_count.map(|requests| format!(" in {}", count(requests, "request")));
    writeln!(out, "{least}{}{}", count(total, "token"), requests.unwrap_or_default())?;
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
        writeln!(out, "At API list prices, not a bill: {}{own}", estimate.cell())?;
    }
    writeln!(out)?;
    if why.requests.is_empty() {
        writeln!(out, "These captures show no single requests. Add the runtime's own records.")?;
    } else {
        context(why).write(out, terminal)?;
        if why.requests.len() > MAX_REQUESTS {
            writeln!(out, "--json lists all {} requests.", number(why.requests.len() as u64))?;
        }
        writeln!(out)?;
    }
    if let Some((cached, input)) = tokens.cached_input_tokens.zip(tokens.input_tokens) {
        let losses = why.requests.iter().filter(|request| request.cache_loss.is_some()).count();
        let times = count(losses as u64, "time");
        writeln!(
            out,
            "Cache: {} of input was read from it; lost {times}.",
            percent(cached, input)
        )?;
    }
    if why.compactions > 0 {
        writeln!(out, "Compactions: {}.", number(why.compactions))?;
    }
    if why.lost_requests > 0 {
        let size = match why.likely_lost_tokens {
            0 => String::new(),
            tokens => format!(", est. {} tokens", brief(tokens)),
        };
        let requests = count(why.lost_requests, "request");
        writeln!(out, "Retried or cut short: {requests}{size}, not in the total.")?;
    }
    for agent in why.sub_agents.iter().take(MAX_LISTED) {
        let (tokens, share) = (count(agent.tokens, "token"), percent(agent.tokens, total));
        writeln!(out, "Sub-agent {}: {tokens}, {share}.", name(&agent.thread))?;
    }
    if why.sub_agents.len() > MAX_LISTED {
        writeln!(out, "--json lists all {} sub-agents.", why.sub_agents.len())?;
    }
    for tool in why.tools.iter().take(MAX_LISTED) {
        let (calls, bytes) = (count(tool.calls, "call"), brief(tool.result_bytes));
        let added = brief(tool.added_tokens);
        let figures = format!("{calls}, {bytes} bytes, +{added} of context.");
        let room =
            terminal.width.map(|width| width.saturating_sub("Tool : ".len() + figures.len()));
        writeln!(
            out,
            "Tool {}: {figures}",
            shorten(&name(&tool.name), room.unwrap_or(usize::MAX))
        )?;
    }
    writeln!(out, "\n{}", bold("Why".into()))?;
    let mut findings = why.findings.iter();
    findings.try_for_each(|one| writeln!(out, "{:>5}  {}", percent(one.tokens, total), one.text))
}

fn context(why: &Why) -> BarTable {
    let mut shown: Vec<(usize, &RequestRow)> = (1..).zip(&why.requests).collect();
    let mut changes: Vec<_> = why.requests.iter().map(|it| it.growth.unsigned_abs()).collect();
    changes.sort_unstable();
    let usual = changes.get(changes.len() / 2).copied().unwrap_or(0);
    shown.sort_by_key(|&(number, request)| {
        let lost = request.cache_loss.map_or(0, |loss| loss.tokens);
        let is_end = number == 1 || number == why.requests.len();
        // If few requests are notable, the other rows are spaced evenly over the session.
        let size = request.growth.unsigned_abs().max(lost);
        let is_on_grid = number % why.requests.len().div_ceil(MAX_REQUESTS - 2) == 0;
        let is_notable = size > 2 * usual || request.after_compaction;
        Reverse((is_end, is_notable.then_some(size), is_on_grid))
    });
    shown.truncate(MAX_REQUESTS);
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
