//! The report for a terminal. The verdict comes last, where a long table leaves it in view.

use std::io::{self, Write};

use comfy_table::ColumnConstraint::{ContentWidth, Hidden};
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use console::Style;

use super::suite::Report;
use super::task::State;
use super::words::FIGURES;
use crate::cli::text::plain;

/// Below this many columns, the two means would leave no room for the names.
const NARROW: u16 = 56;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut table = borderless();
    table.set_header(["Task", "State"].into_iter().chain(FIGURES));
    for task in &report.tasks {
        let cells = [plain(&task.name), task.state.to_string()].into_iter().chain(task.figures());
        table.add_row(cells);
    }
    let is_narrow = table.width().is_some_and(|width| width < NARROW);
    // Only the names wrap: a number on two lines reads as two numbers.
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        if index > 0 {
            let is_hidden = is_narrow && matches!(index, 2 | 3);
            column.set_constraint(if is_hidden { Hidden } else { ContentWidth });
        }
        if index > 1 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(out, "{}\n", table.trim_fmt())?;

    // A mere rise shows in the table.
    let unclear = report.tasks.iter().filter(|task| task.fails_suite || task.left_out);
    let reasons = unclear.filter_map(|task| Some((plain(&task.name), task.reason.as_ref()?)));
    let mut notes: Vec<_> = reasons.map(|(name, reason)| format!("{name}: {reason}.")).collect();
    notes.extend(report.skipped_note(plain));
    if !notes.is_empty() {
        writeln!(out, "{}\n", wrapped(notes, 0))?;
    }
    let colour = match report.state {
        State::Passed => Style::new().green(),
        State::Failed => Style::new().red(),
        State::Blocked | State::NotRun => Style::new().yellow(),
    };
    writeln!(out, "{}", colour.bold().apply_to(report.headline()))?;
    writeln!(out, "{}", wrapped(report.findings(), 2))
}

/// A table that fits the terminal, if there is one.
fn borderless() -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table
}

/// `lines`, broken between words to fit the terminal.
fn wrapped(lines: Vec<String>, indent: u16) -> String {
    let mut table = borderless();
    table.add_rows(lines.into_iter().map(|line| [line]));
    for column in table.column_iter_mut() {
        column.set_padding((indent, 0));
    }
    table.trim_fmt()
}
