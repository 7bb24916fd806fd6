//! The report for a terminal. The verdict comes last, so that a long table does not scroll it out
//! of view.

use std::io::{self, Write};

use comfy_table::CellAlignment;
use comfy_table::ColumnConstraint::{ContentWidth, Hidden};
use console::Style;

use super::outcome::GateOutcome;
use super::suite::{GateReport, MetricReport};
use super::words::FIGURES;
use crate::report::Terminal;
use crate::report::table::{GUTTER, borderless};
use crate::report::text::plain;

/// The columns that are hidden in a narrow terminal, in this order: the two means, the attempts,
/// and the interval.
const OPTIONAL_COLUMNS: [&[usize]; 3] = [&[3, 4], &[2], &[6]];

/// Task names wrap down to this width before any column is hidden.
const MIN_NAME: u16 = 14;

impl GateReport {
    /// Writes the report for a terminal.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        for part in self.metrics() {
            if let Some(heading) = self.heading(part) {
                writeln!(out, "{heading}")?;
            }
            writeln!(out, "{}\n", table(part, terminal))?;
            let mut has_notes = false;
            for task in &part.tasks {
                let notes = self.notes(task, part.metric, plain);
                if task.reason.is_some() || !notes.is_empty() {
                    let reason = task
                        .reason
                        .as_ref()
                        .map(|reason| format!(" {reason}."))
                        .unwrap_or_default();
                    write_wrapped(out, &[format!("{}:{reason}", plain(&task.name))], 0, terminal)?;
                    write_wrapped(out, &notes, GUTTER, terminal)?;
                    has_notes = true;
                }
            }
            if has_notes {
                writeln!(out)?;
            }
        }
        let colour = match self.outcome() {
            GateOutcome::Passed => Style::new().green(),
            GateOutcome::Failed => Style::new().red(),
            GateOutcome::Blocked | GateOutcome::NotRun => Style::new().yellow(),
        };
        writeln!(
            out,
            "{}",
            colour.bold().force_styling(terminal.colour).apply_to(self.headline())
        )?;
        write_wrapped(out, &self.findings(plain), GUTTER, terminal)
    }
}

fn table(report: &MetricReport, terminal: Terminal) -> String {
    let mut table = borderless(terminal.width);
    table.set_header(["Task", "State"].into_iter().chain(FIGURES));
    for task in &report.tasks {
        let cells = [plain(&task.name), task.outcome.to_string()];
        table.add_row(cells.into_iter().chain(task.figures(report.metric)));
    }
    let mut widths = table.column_max_content_widths();
    widths[0] = widths[0].min(MIN_NAME);
    for columns in OPTIONAL_COLUMNS {
        let shown = widths.iter().filter(|&&width| width > 0);
        let needed: usize = shown.map(|width| usize::from(width + GUTTER)).sum();
        if terminal.width.is_some_and(|width| needed > width.saturating_add(GUTTER.into())) {
            columns.iter().for_each(|&column| widths[column] = 0);
        }
    }
    // Only the names wrap, because a number on two lines reads as two numbers.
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
    let mut table = borderless(terminal.width);
    table.add_rows(lines.iter().map(|line| [line]));
    for column in table.column_iter_mut() {
        column.set_padding((indent, 0));
    }
    writeln!(out, "{}", table.trim_fmt())
}
