//! The report for a terminal. The verdict comes last, where a long table leaves it in view.

use std::io::{self, Write};

use comfy_table::ColumnConstraint::{ContentWidth, Hidden};
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use console::Style;

use super::suite::{GateReport, MetricReport};
use super::task::Outcome;
use super::words::FIGURES;
use crate::report::Terminal;
use crate::report::text::plain;

const GUTTER: u16 = 2;

/// The columns that give way to the names in a narrow terminal, in that order: the two means, then
/// the attempts, then the interval.
const DISPENSABLE: [&[usize]; 3] = [&[3, 4], &[2], &[6]];

/// A name wraps at this width before any column gives way.
const MIN_NAME: u16 = 14;

pub fn write(out: &mut dyn Write, report: &GateReport, terminal: Terminal) -> io::Result<()> {
    for part in report.metrics() {
        report.heading(part).iter().try_for_each(|heading| writeln!(out, "{heading}"))?;
        writeln!(out, "{}\n", table(part, terminal))?;
        let mut has_notes = false;
        for task in &part.tasks {
            let notes = report.notes(task, part.metric, plain);
            if task.reason.is_some() || !notes.is_empty() {
                let reason =
                    task.reason.as_ref().map(|reason| format!(" {reason}.")).unwrap_or_default();
                write_wrapped(out, &[format!("{}:{reason}", plain(&task.name))], 0, terminal)?;
                write_wrapped(out, &notes, GUTTER, terminal)?;
                has_notes = true;
            }
        }
        if has_notes {
            writeln!(out)?;
        }
    }
    let colour = match report.outcome() {
        Outcome::Passed => Style::new().green(),
        Outcome::Failed => Style::new().red(),
        Outcome::Blocked | Outcome::NotRun => Style::new().yellow(),
    };
    writeln!(out, "{}", colour.bold().force_styling(terminal.colour).apply_to(report.headline()))?;
    write_wrapped(out, &report.findings(plain), GUTTER, terminal)
}

fn table(report: &MetricReport, terminal: Terminal) -> String {
    let mut table = borderless(terminal);
    table.set_header(["Task", "State"].into_iter().chain(FIGURES));
    for task in &report.tasks {
        let cells = [plain(&task.name), task.outcome.to_string()];
        table.add_row(cells.into_iter().chain(task.figures(report.metric)));
    }
    let mut widths = table.column_max_content_widths();
    widths[0] = widths[0].min(MIN_NAME);
    for columns in DISPENSABLE {
        let shown = widths.iter().filter(|&&width| width > 0);
        let needed: usize = shown.map(|width| usize::from(width + GUTTER)).sum();
        if terminal.width.is_some_and(|width| needed > width.saturating_add(GUTTER.into())) {
            columns.iter().for_each(|&column| widths[column] = 0);
        }
    }
    // Only the names wrap: a number on two lines reads as two numbers.
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { GUTTER }, 0));
        if index > 0 {
            column.set_constraint(if widths[index] == 0 { Hidden } else { ContentWidth });
        }
        if index > 1 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn borderless(terminal: Terminal) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).force_no_tty();
    if let Some(width) = terminal.width {
        table.set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(width.try_into().unwrap_or(u16::MAX));
    }
    table
}

/// Writes `lines`, broken between words to fit the terminal.
fn write_wrapped(
    out: &mut dyn Write,
    lines: &[String],
    indent: u16,
    terminal: Terminal,
) -> io::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    let mut table = borderless(terminal);
    table.add_rows(lines.iter().map(|line| [line]));
    for column in table.column_iter_mut() {
        column.set_padding((indent, 0));
    }
    writeln!(out, "{}", table.trim_fmt())
}
