//! `truetally export`.

use std::io::{self, Write};

use anyhow::Result;

use super::args::Captures;
use super::sending::Sending;
use super::{output, status};
use crate::report::text::json_line;
use crate::{Entry, State};

/// Write content-free normalized records, which add up to the same usage and coverage
///
/// The exit status is that of `sum`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally export ~/.codex/sessions > usage.jsonl")]
pub struct Args {
    /// Add a record for each item, with its kind, status and exit code
    #[arg(long, conflicts_with_all = ["since", "until", "only", "no_paths"])]
    items: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    captures: Captures,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut request = args.captures.request(args.sending.spec())?;
    request.options.audit = args.items;
    let mut state = args.sending.state(&request, |reader| Ok(reader.read(&request.search)?))?;
    let summary = state.summary()?;
    output::to_stdout(|out| write_records(&mut state, out))?;
    Ok(status::of_summary(&summary, args.allow_partial))
}

/// Writes the records of every entry, and holds those of only one thread at a time.
///
/// A thread's entries come in no fixed order, so they are sorted by time, path and line. The same
/// inputs then always give the same output.
fn write_records(state: &mut State, out: &mut dyn Write) -> io::Result<()> {
    let mut rows: Vec<(_, Vec<u8>)> = Vec::new();
    let mut flush = |rows: &mut Vec<(_, Vec<u8>)>| {
        rows.sort();
        rows.drain(..).try_for_each(|(_, lines)| out.write_all(&lines))
    };
    let mut thread = None;
    let mut add = |entry: &Entry<'_>| {
        if thread.as_deref() != entry.thread {
            flush(&mut rows)?;
            thread = entry.thread.map(str::to_owned);
        }
        let mut lines = Vec::new();
        entry.export().try_for_each(|record| json_line(&mut lines, &record))?;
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
    flush(&mut rows)
}
