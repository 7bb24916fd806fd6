//! A table with a bar for each row. To fit a terminal, it drops its details and shortens its names.

use std::io::{self, Write};

use comfy_table::{CellAlignment, ColumnConstraint, Width};
use console::{measure_text_width, style};

use super::table::{self, GUTTER, Terminal};

const MIN_BAR: usize = 6;
const MAX_BAR: usize = 30;
/// The width down to which names are shortened to make room for bars. Most models and projects fit
/// in it.
const MIN_NAME: usize = 16;

/// What a column holds, which decides what happens to it in a narrow terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnRole {
    /// The column has names, which are left-aligned and may be shortened.
    Name,
    /// The column is left-aligned and never shortened, as dates and short ids are.
    Label,
    /// The column has figures of lesser interest, and may be dropped.
    Detail,
    /// The column has figures that are always shown in full.
    Figure,
}

pub(super) struct Column {
    role: ColumnRole,
    /// The heading, one cell per row, and the footer if there is one.
    cells: Vec<String>,
    width: usize,
}

impl Column {
    pub fn new(role: ColumnRole, heading: &str, cells: impl Iterator<Item = String>) -> Self {
        let cells: Vec<_> = std::iter::once(heading.to_uppercase()).chain(cells).collect();
        let width = cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
        Self { role, cells, width }
    }
}

pub(super) struct BarTable {
    pub columns: Vec<Column>,
    /// The amount that each row's bar shows, such as its tokens.
    pub weights: Vec<u64>,
}

impl BarTable {
    pub fn write(mut self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let style = |text| style(text).force_styling(terminal.colour);
        let room = terminal.width.map_or(MAX_BAR, |width| self.fit(width));
        let heaviest = self.weights.iter().copied().max().unwrap_or(0);
        for (number, line) in self.lay_out().lines().enumerate() {
            let Some(row) = number.checked_sub(1) else {
                writeln!(out, "{}", style(line.trim_end().to_owned()).bold())?;
                continue;
            };
            match self.weights.get(row) {
                Some(&weight) if weight > 0 && room > 0 => {
                    writeln!(out, "{line}  {}", style(bar(weight, heaviest, room)).cyan())?;
                }
                Some(_) => writeln!(out, "{line}")?,
                // The line after the last row is the footer.
                None => writeln!(out, "{}", style(line).bold())?,
            }
        }
        Ok(())
    }

    /// The headings, rows and footer without bars, each on one line.
    fn lay_out(&self) -> comfy_table::Table {
        let mut table = table::borderless(None);
        let lines = self.columns.iter().map(|column| column.cells.len()).min().unwrap_or(0);
        for line in 0..lines {
            table.add_row(self.columns.iter().map(|column| match column.role {
                ColumnRole::Name => shorten(&column.cells[line], column.width),
                _ => column.cells[line].clone(),
            }));
        }
        for (laid_out, column) in table.column_iter_mut().zip(&self.columns) {
            let gutter = if laid_out.index == 0 { 0 } else { GUTTER };
            let width = u16::try_from(column.width).unwrap_or(u16::MAX).saturating_add(gutter);
            laid_out.set_padding((gutter, 0));
            laid_out.set_constraint(ColumnConstraint::Absolute(Width::Fixed(width)));
            if matches!(column.role, ColumnRole::Detail | ColumnRole::Figure) {
                laid_out.set_cell_alignment(CellAlignment::Right);
            }
        }
        table
    }

    pub fn drop_footer_and_details(&mut self) {
        self.columns.retain(|column| column.role != ColumnRole::Detail);
        for column in &mut self.columns {
            column.cells.truncate(self.weights.len() + 1);
            column.width =
                column.cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
        }
    }

    /// Narrows the table to `width` as far as it can, and returns the room that is left for bars.
    fn fit(&mut self, width: usize) -> usize {
        let used = |columns: &[Column]| -> usize {
            columns.iter().map(|column| column.width + usize::from(GUTTER)).sum()
        };
        if used(&self.columns) + MIN_BAR > width {
            self.columns.retain(|column| column.role != ColumnRole::Detail);
        }
        // Names are first shortened to a readable length, to make room for bars. They get shorter
        // than that only if the figures would not fit.
        for (shortest, limit) in
            [(MIN_NAME, width.saturating_sub(MIN_BAR)), (1, width + usize::from(GUTTER))]
        {
            for _ in limit..used(&self.columns) {
                let names =
                    self.columns.iter_mut().filter(|column| column.role == ColumnRole::Name);
                match names.max_by_key(|column| column.width) {
                    Some(widest) if widest.width > shortest => widest.width -= 1,
                    _ => break,
                }
            }
        }
        width.saturating_sub(used(&self.columns)).min(MAX_BAR)
    }
}

/// Cuts the middle out of `text`, since ids and paths tend to differ at their ends.
pub(super) fn shorten(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        return text.to_owned();
    }
    let head = console::truncate_str(text, width.saturating_sub(1) / 3, "");
    let room = width.saturating_sub(measure_text_width(&head) + 1);
    let mut tails = text.char_indices().map(|(at, _)| &text[at..]);
    format!("{head}…{}", tails.find(|tail| measure_text_width(tail) <= room).unwrap_or_default())
}

/// A bar of up to `room` cells, drawn in eighths of a cell. Even the smallest weight gets one
/// eighth.
fn bar(weight: u64, heaviest: u64, room: usize) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (u128::from(weight) * room as u128 * 8 / u128::from(heaviest)).max(1) as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}
