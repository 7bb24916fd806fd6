//! `truetally explain`.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use truetally::{Code, Entry, EntryKind, Format, State, Tokens, Usage, Verdict};

use super::args::Captures;
use super::text::{location, name, number};
use super::{output, sum};

/// List every usage observation with its file, line and verdict
///
/// The counted amounts add up to the total of `sum`, and the exit status is the same.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally explain run.jsonl ~/.codex/sessions --gaps")]
pub struct Args {
    /// List every open gap instead
    #[arg(long)]
    gaps: bool,
    /// Print JSON Lines
    #[arg(long, alias = "jsonl")]
    json: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    #[command(flatten)]
    captures: Captures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    source: &'a str,
    line: Option<u64>,
    format: Option<Format>,
    thread: Option<&'a str>,
    turn: Option<&'a str>,
    time: Option<String>,
    #[serde(flatten)]
    detail: Detail<'a>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "only one row exists at a time")]
enum Detail<'a> {
    Usage {
        model: Option<&'a str>,
        identity: &'a str,
        identity_kind: &'static str,
        epoch: Option<&'a str>,
        reading: Option<Tokens>,
        counted: Option<Tokens>,
        verdict: Verdict,
    },
    Gap {
        code: Code,
        count: u64,
        next: &'static str,
    },
}

pub fn run(args: &Args) -> Result<u8> {
    let mut state = args.captures.read(|reader| reader.options.audit = !args.gaps)?;
    let summary = state.summary()?;
    output::to_stdout(|out| {
        if !args.json {
            writeln!(
                out,
                "{}",
                if args.gaps { gap_line(["GAP", "TIMES", "WHERE"]) } else { usage_line(HEADINGS) }
            )?;
        }
        write_rows(args, &mut state, out)?;
        if args.json {
            Ok(())
        } else {
            writeln!(out, "\n{}", truetally::report::headline(&summary))
        }
    })?;
    Ok(sum::exit_status(&summary, args.allow_partial))
}

fn write_rows(args: &Args, state: &mut State, out: &mut dyn Write) -> io::Result<()> {
    output::by_thread(state, out, |entry| {
        let mut text = Vec::new();
        match row(entry, args.gaps) {
            Some(row) if args.json => output::json_line(&mut text, &row)?,
            Some(row) => writeln!(text, "{}", line(&row))?,
            None => {}
        }
        Ok(text)
    })
}

fn row<'a>(entry: &Entry<'a>, gaps: bool) -> Option<Row<'a>> {
    let detail = match entry.kind {
        EntryKind::Usage(seen) if !gaps => Detail::Usage {
            model: entry.model,
            identity: seen.id,
            identity_kind: if seen.is_local() { "local" } else { "source" },
            epoch: seen.epoch,
            reading: seen.reading.map(Usage::tokens),
            counted: seen.counted.map(Usage::tokens),
            verdict: seen.verdict,
        },
        EntryKind::Gap { code, count } if gaps => Detail::Gap { code, count, next: code.next() },
        _ => return None,
    };
    let Entry { path: source, line, format, thread, turn, .. } = *entry;
    Some(Row {
        source,
        line,
        format,
        thread,
        turn,
        time: entry.time.and_then(|time| time.to_rfc3339()),
        detail,
    })
}

const HEADINGS: [&str; 6] = ["VERDICT", "READING", "COUNTED", "EPOCH", "IDENTITY", "WHERE"];

// The columns have fixed widths, so that the table of an archive streams.
fn usage_line([verdict, reading, counted, epoch, identity, place]: [&str; 6]) -> String {
    format!("{verdict:<10} {reading:>11} {counted:>11}  {epoch:<5}  {identity:<32}  {place}")
}

fn gap_line([code, times, place]: [&str; 3]) -> String {
    format!("{code:<20} {times:>5}  {place}")
}

fn line(row: &Row<'_>) -> String {
    let place = location(row.source, row.line);
    let total = |tokens: Option<Tokens>| {
        tokens.and_then(|tokens| tokens.total_tokens).map_or("-".into(), number)
    };
    match row.detail {
        Detail::Usage { identity, epoch, reading, counted, verdict, .. } => {
            let epoch = name(epoch.unwrap_or("-"));
            usage_line([
                verdict.name(),
                &total(reading),
                &total(counted),
                &epoch,
                &name(identity),
                &place,
            ])
        }
        Detail::Gap { code, count, .. } => gap_line([code.name(), &number(count), &place]),
    }
}
