//! A table with a bar per row, which gives up its least useful parts to fit the terminal.

use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style};

const GUTTER: &str = "  ";
const MIN_BAR: usize = 6;
const MAX_BAR: usize = 30;
/// The names of most models and projects fit in this.
const MIN_NAME: usize = 16;

/// What a column is for, which decides what becomes of it when room is short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It may be shortened.
    Name,
    /// It stays whole, on the left.
    Label,
    /// It may be left out.
    Detail,
    /// It stays whole.
    Figure,
}

pub(super) struct Column {
    role: Role,
    /// The heading, one cell per row, and the footer if there is one.
    cells: Vec<String>,
    width: usize,
}

impl Column {
    pub fn new(role: Role, heading: &str, cells: impl Iterator<Item = String>) -> Self {
        let cells: Vec<_> = std::iter::once(heading.to_uppercase()).chain(cells).collect();
        let width = cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
        Self { role, cells, width }
    }

    fn cell(&self, line: usize) -> String {
        let alignment = if matches!(self.role, Role::Name | Role::Label) {
            Alignment::Left
        } else {
            Alignment::Right
        };
        pad_str(&shorten(&self.cells[line], self.width), self.width, alignment, None).into_owned()
    }
}

pub(super) struct Table {
    pub columns: Vec<Column>,
    /// What each row's bar stands for.
    pub weights: Vec<u64>,
}

/// Where text for people is going. The default is a pipe or a file.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Terminal {
    /// The columns to fit, or `None` if nothing need be cut.
    pub width: Option<usize>,
    /// Whether to write colour codes.
    pub colour: bool,
}

impl Table {
    pub fn write(mut self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let style = |text| style(text).force_styling(terminal.colour);
        let room = terminal.width.map_or(MAX_BAR, |width| self.fit(width));
        let heaviest = self.weights.iter().copied().max().unwrap_or(0);
        let text = |line| {
            let cells: Vec<_> = self.columns.iter().map(|column| column.cell(line)).collect();
            cells.join(GUTTER)
        };
        writeln!(out, "{}", style(text(0).trim_end().to_owned()).bold())?;
        for (line, &weight) in (1..).zip(&self.weights) {
            if weight == 0 || room == 0 {
                writeln!(out, "{}", text(line))?;
            } else {
                let bar = style(bar(weight, heaviest, room)).cyan();
                writeln!(out, "{}{GUTTER}{bar}", text(line))?;
            }
        }
        let footer = self.weights.len() + 1;
        if self.columns.iter().all(|column| column.cells.len() > footer) {
            writeln!(out, "{}", style(text(footer)).bold())?;
        }
        Ok(())
    }

    pub fn drop_footer_and_details(&mut self) {
        self.columns.retain(|column| column.role != Role::Detail);
        for column in &mut self.columns {
            column.cells.truncate(self.weights.len() + 1);
            column.width =
                column.cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
        }
    }

    /// Narrows the table to `width` as far as it can, and returns the room that is left for bars.
    fn fit(&mut self, width: usize) -> usize {
        let used = |columns: &[Column]| -> usize {
            columns.iter().map(|column| column.width + GUTTER.len()).sum()
        };
        if used(&self.columns) + MIN_BAR > width {
            self.columns.retain(|column| column.role != Role::Detail);
        }
        // Names give way to the bars down to a readable length, and beyond that only to figures.
        for (shortest, limit) in
            [(MIN_NAME, width.saturating_sub(MIN_BAR)), (1, width + GUTTER.len())]
        {
            for _ in limit..used(&self.columns) {
                let names = self.columns.iter_mut().filter(|column| column.role == Role::Name);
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

/// A bar in eighths of a cell. No row with any weight goes without one.
fn bar(weight: u64, heaviest: u64, room: usize) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (u128::from(weight) * room as u128 * 8 / u128::from(heaviest)).max(1) as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}
