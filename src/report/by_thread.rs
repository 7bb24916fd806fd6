//! Writes a state's entries in a fixed order, holding one thread's rows at a time.

use std::io::{self, Write};

use crate::{Entry, State};

/// Writes what `render` makes of each entry of a state that has a summary.
///
/// A thread's entries come in no fixed order, so they are sorted by time, path and line. The same
/// inputs then always give the same output.
pub fn by_thread(
    state: &mut State,
    out: &mut dyn Write,
    mut render: impl FnMut(&Entry<'_>) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let mut rows: Vec<(_, Vec<u8>)> = Vec::new();
    let mut flush = |rows: &mut Vec<(_, Vec<u8>)>| {
        rows.sort();
        rows.drain(..).try_for_each(|(_, text)| out.write_all(&text))
    };
    let (mut thread, mut written) = (None, Ok(()));
    let mut add = |entry: &Entry<'_>| {
        if thread.as_deref() != entry.thread {
            flush(&mut rows)?;
            thread = entry.thread.map(str::to_owned);
        }
        rows.push(((entry.time, entry.path.to_owned(), entry.line), render(entry)?));
        Ok(())
    };
    let visited = state.entries(|entry| {
        if written.is_ok() {
            written = add(entry);
        }
    });
    visited.map_err(io::Error::other).and(written)?;
    flush(&mut rows)
}
