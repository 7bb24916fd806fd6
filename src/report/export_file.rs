//! Writes a whole state as normalized records.

use std::io::{self, Write};

use super::text::json_line;
use crate::{Entry, State};

/// The one record of an export that has no entries. A file with no bytes could not be told from one
/// that was cut, and is the gap `empty-capture`.
const NOTHING: &str =
    r#"{"schemaVersion":1,"eventId":"nothing","attemptId":"unknown","type":"nothing"}"#;

/// Writes the records of every entry, and holds those of only one thread at a time.
///
/// A thread's entries come in no fixed order, so they are sorted by time, path and line. The same
/// inputs then always give the same output.
///
/// # Errors
///
/// If `out` fails, or the state cannot be added up.
pub fn write_export(state: &mut State, out: &mut dyn Write) -> io::Result<()> {
    let mut rows: Vec<(_, Vec<u8>)> = Vec::new();
    let mut flush = |rows: &mut Vec<(_, Vec<u8>)>| {
        rows.sort();
        rows.drain(..).try_for_each(|(_, lines)| out.write_all(&lines))
    };
    let mut thread = None;
    let mut is_empty = true;
    let mut add = |entry: &Entry<'_>| {
        if thread.as_deref() != entry.thread {
            flush(&mut rows)?;
            thread = entry.thread.map(str::to_owned);
        }
        let mut lines = Vec::new();
        entry.export().try_for_each(|record| json_line(&mut lines, &record))?;
        is_empty &= lines.is_empty();
        rows.push(((entry.time, entry.path.to_owned(), entry.line), lines));
        Ok(())
    };
    let mut written = Ok(());
    let visited = state.entries(|entry| {
        if written.is_ok() {
            written = add(entry);
        }
    });
    visited.map_err(io::Error::other).and(written)?;
    flush(&mut rows)?;
    if is_empty { writeln!(out, "{NOTHING}") } else { Ok(()) }
}
