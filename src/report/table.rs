//! The table that every command lays its columns out with, and the terminal that it must fit.

use comfy_table::{ContentArrangement, Table, presets};

/// Where text for people is going. The default is a pipe or a file.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Terminal {
    /// The width in columns, or `None` if nothing need be cut.
    pub width: Option<usize>,
    /// The height in lines, or `None` if nothing need be left out.
    pub height: Option<usize>,
    /// Whether to write colour codes.
    pub colour: bool,
}

/// The spaces between two columns.
pub(crate) const GUTTER: u16 = 2;

/// An empty table with no borders. If there is a `width`, cells wrap between words to fit it.
pub(crate) fn borderless(width: Option<usize>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).force_no_tty();
    if let Some(width) = width {
        table.set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(width.try_into().unwrap_or(u16::MAX));
    }
    table
}
