//! A report's groups as a table.

use super::bar_table::{BarTable, Column, ColumnRole};
use super::group::Group;
use super::key::Key;
use super::prices::Estimate;
use super::projects::short_name;
use super::table::Terminal;
use super::text::{at_least, dollars, name, number};
use super::{RecordedCost, Report};
use crate::{Coverage, Tally, Tokens};

/// The figures of one line of the table: a group, the groups that `--top` left out, or the total.
struct Row<'a> {
    tally: &'a Tally,
    estimate: Option<&'a Estimate>,
    is_marked: bool,
}

impl<'a> From<&'a Group> for Row<'a> {
    fn from(group: &'a Group) -> Self {
        let Group { tally, estimate, .. } = group;
        Self { tally, estimate: estimate.as_ref(), is_marked: group.is_marked_partial() }
    }
}

/// The table of `report`, and whether some row has a star for missing usage.
pub(super) fn table(report: &Report, terminal: Terminal) -> (BarTable, bool) {
    let Report { summary, keys, total, rest, window, .. } = report;
    let mut groups: Vec<_> = report.groups.iter().collect();
    let is_by_session = Key::is_by_session(keys);
    if is_by_session && report.is_in_key_order {
        groups.sort_by_key(|group| (group.values[0].is_none(), group.first));
    }
    let mut rows: Vec<Row<'_>> = groups.iter().map(|&group| group.into()).collect();
    rows.extend(rest.as_ref().map(|rest| Row::from(&rest.sum)));
    // A summary may have a gap that is in no entry. The total is then marked, although no group is.
    let is_unplaced = summary.usage.coverage == Coverage::Partial && total.tally.gaps() == 0;
    rows.push(Row { is_marked: total.is_marked_partial() || is_unplaced, ..total.into() });

    let named = |role, heading, is_first: bool, cell: &dyn Fn(&Group) -> Option<String>| {
        let cells = groups.iter().map(|group| cell(group).unwrap_or("(unknown)".into()));
        let more = rest.iter().map(|rest| format!("({} more)", number(rest.count as u64)));
        let ends = more.chain(["Total".into()]).map(|end| if is_first { end } else { "".into() });
        Column::new(role, heading, cells.chain(ends))
    };
    let mut columns = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let is_short = is_by_session && (*key == Key::Session || terminal.width.is_some());
        let may_be_cut = key.pattern().is_some() && window.is_limited();
        let role = if is_short || may_be_cut { ColumnRole::Label } else { ColumnRole::Name };
        columns.push(named(role, key.name(), index == 0, &|group| {
            let value = group.values[index].as_deref()?;
            if key.pattern().is_some_and(|pattern| window.cuts(pattern, value)) {
                return Some(format!("{value} (part)"));
            }
            Some(name(if is_short { report.ids.short(value) } else { value }))
        }));
    }
    let column = |role, heading, cell: &dyn Fn(&Row<'_>) -> String| {
        Column::new(role, heading, rows.iter().map(cell))
    };
    if is_by_session {
        // A session may have started before the window did, so within a window the heading is not
        // "started".
        let first = if window.is_limited() { "from" } else { "started" };
        columns.extend([
            named(ColumnRole::Label, first, false, &|group| window.format(group.first?, "%F")),
            named(ColumnRole::Name, "project", false, &|group| {
                Some(name(short_name(group.project()?)))
            }),
            named(ColumnRole::Name, "model", false, &|group| group.main_model().map(name)),
            column(ColumnRole::Figure, "reqs", &|row| {
                row.tally.requests().map_or("-".into(), number)
            }),
        ]);
    }
    if !is_by_session {
        columns.push(column(ColumnRole::Detail, "reqs", &|row| {
            row.tally.requests().map_or("-".into(), number)
        }));
    }
    columns.push(column(ColumnRole::Detail, "turns", &|row| number(row.tally.turns().total())));
    let part = |heading, part: fn(&Tokens) -> Option<u64>| {
        column(ColumnRole::Detail, heading, &|row| {
            at_least(part(&row.tally.tokens()), part(&row.tally.tokens_at_least()), "≥")
        })
    };
    columns.push(part("input", |tokens| tokens.input_tokens));
    columns.push(part("cached", |tokens| tokens.cached_input_tokens));
    columns.push(part("output", |tokens| tokens.output_tokens));
    columns.push(column(ColumnRole::Figure, "tokens", &|row| {
        let total = row.tally.tokens().total_tokens.map_or("unknown".into(), number);
        format!("{}{total}", if row.is_marked { "*" } else { "" })
    }));
    if total.estimate.is_some() {
        let price = |row: &Row<'_>| row.estimate.map(Estimate::cell).unwrap_or_default();
        columns.push(column(ColumnRole::Figure, "list est.", &price));
    }
    if groups.iter().any(|group| group.recorded_cost().is_some()) {
        columns.push(column(ColumnRole::Detail, "recorded", &|row| {
            let recorded = row.estimate.and_then(Estimate::recorded_cost);
            let Some(RecordedCost { usd, tokens }) = recorded else { return "-".into() };
            let is_part = Some(tokens) < row.tally.tokens().total_tokens;
            format!("{}{}", if is_part { "≥" } else { "" }, dollars(usd))
        }));
    }
    // The row of the groups that `--top` left out gets no bar, since it is a sum and would dwarf
    // the others.
    let weights = groups.iter().map(|group| group.tally.tokens().total_tokens.unwrap_or(0));
    let weights = weights.chain(rest.iter().map(|_| 0)).collect();
    (BarTable { columns, weights }, rows.iter().any(|row| row.is_marked))
}
