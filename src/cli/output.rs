//! Writing results to stdout.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use truetally::{Entry, State};

/// Runs `write` on stdout. A reader that has gone away, as `head` does, is no error.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// Writes `value` as one line of JSON.
pub fn json_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    // JSON lets some characters through that a terminal would act on.
    for piece in json.split_inclusive(super::text::is_unsafe) {
        match piece.chars().next_back().filter(|&last| super::text::is_unsafe(last)) {
            Some(last) => write!(
                out,
                "{}\\u{:04x}",
                &piece[..piece.len() - last.len_utf8()],
                u32::from(last)
            )?,
            None => out.write_all(piece.as_bytes())?,
        }
    }
    writeln!(out)
}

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
