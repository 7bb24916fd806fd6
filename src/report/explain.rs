//! Lists every observation or gap behind a total, with its file and line.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;

use super::text::{json_line, location, name, number};
use crate::{Code, Entry, EntryKind, Format, State, Time, Tokens, Usage, Verdict};

/// A listing of what is behind a total. The default is a table of its usage observations.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// List the open gaps instead.
    pub gaps: bool,
    /// Write JSON Lines instead of a table.
    pub json: bool,
}

impl Explanation {
    /// Writes one line for each observation or gap, thread by thread and in order of time.
    ///
    /// Observations that do not count are there only if the captures were read with
    /// [`audit`](crate::Options::audit).
    ///
    /// # Errors
    ///
    /// If `out` fails, or the state has no summary.
    pub fn write(&self, state: &mut State, out: &mut dyn Write) -> io::Result<()> {
        if !self.json {
            let headings =
                if self.gaps { gap_line(["GAP", "TIMES", "WHERE"]) } else { usage_line(HEADINGS) };
            writeln!(out, "{headings}")?;
        }
        let (mut thread, mut written) = (ThreadRows::default(), Ok(()));
        let visited = state.entries(|entry| {
            if written.is_ok() && thread.id.as_deref() != entry.thread {
                let next = ThreadRows { id: entry.thread.map(Into::into), ..ThreadRows::default() };
                written = self.write_thread(std::mem::replace(&mut thread, next), out);
            }
            if written.is_ok() {
                thread.add(entry, self.gaps);
            }
        });
        visited.map_err(io::Error::other).and(written)?;
        self.write_thread(thread, out)
    }

    fn write_thread(&self, mut thread: ThreadRows, out: &mut dyn Write) -> io::Result<()> {
        thread.rows.sort_unstable_by(|a, b| a.position().cmp(&b.position()));
        for equal in thread.rows.chunk_by(|a, b| a.position() == b.position()) {
            let render = |pending: &PendingRow| {
                let (row, mut text) = (pending.row(thread.id.as_deref()), Vec::new());
                if self.json {
                    json_line(&mut text, &row)
                } else {
                    writeln!(text, "{}", line(&row))
                }?;
                Ok(text)
            };
            let mut lines = equal.iter().map(render).collect::<io::Result<Vec<_>>>()?;
            lines.sort();
            lines.iter().try_for_each(|text| out.write_all(text))?;
        }
        Ok(())
    }
}

/// The rows of one thread, which are held until they can be sorted, since a thread's entries come
/// in no fixed order. They are held as data, because their text would take several times the
/// memory.
#[derive(Default)]
struct ThreadRows {
    id: Option<Box<str>>,
    shared_fields: HashSet<Arc<SharedFields>>,
    rows: Vec<PendingRow>,
}

/// The fields that many rows have in common, which are stored once.
#[derive(PartialEq, Eq, Hash)]
struct SharedFields {
    source: Box<str>,
    format: Option<Format>,
    turn: Option<Box<str>>,
    model: Option<Box<str>>,
    epoch: Option<Box<str>>,
}

/// One observation or gap that waits to be sorted.
struct PendingRow {
    shared: Arc<SharedFields>,
    time: Option<Time>,
    line: Option<u64>,
    detail: PendingDetail,
}

enum PendingDetail {
    Usage {
        id: Box<str>,
        is_local: bool,
        reading: Option<Usage>,
        counted: Option<Usage>,
        verdict: Verdict,
    },
    Gap {
        code: Code,
        count: u64,
    },
}

impl ThreadRows {
    fn add(&mut self, entry: &Entry<'_>, gaps: bool) {
        let (detail, epoch) = match entry.kind {
            EntryKind::Usage(seen) if !gaps => {
                let (reading, counted, verdict) = (seen.reading, seen.counted, seen.verdict);
                let (id, is_local) = (seen.id.into(), seen.is_local());
                (PendingDetail::Usage { id, is_local, reading, counted, verdict }, seen.epoch)
            }
            EntryKind::Gap { code, count } if gaps => (PendingDetail::Gap { code, count }, None),
            _ => return,
        };
        let [turn, model, epoch] =
            [entry.turn, entry.model, epoch].map(|text| text.map(Into::into));
        let shared =
            SharedFields { source: entry.path.into(), format: entry.format, turn, model, epoch };
        let shared = self.shared_fields.get(&shared).cloned().unwrap_or_else(|| Arc::new(shared));
        self.shared_fields.insert(shared.clone());
        self.rows.push(PendingRow { shared, time: entry.time, line: entry.line, detail });
    }
}

impl PendingRow {
    fn position(&self) -> (Option<Time>, &str, Option<u64>) {
        (self.time, &self.shared.source, self.line)
    }

    fn row<'a>(&'a self, thread: Option<&'a str>) -> Row<'a> {
        let SharedFields { source, format, turn, model, epoch } = &*self.shared;
        let detail = match self.detail {
            PendingDetail::Usage { ref id, is_local, reading, counted, verdict } => Detail::Usage {
                model: model.as_deref(),
                identity: id,
                identity_kind: if is_local { "local" } else { "source" },
                epoch: epoch.as_deref(),
                reading: reading.map(Usage::tokens),
                counted: counted.map(Usage::tokens),
                verdict,
            },
            PendingDetail::Gap { code, count } => Detail::Gap { code, count, next: code.next() },
        };
        let time = self.time.and_then(|time| time.to_rfc3339());
        Row {
            source,
            line: self.line,
            format: *format,
            thread,
            turn: turn.as_deref(),
            time,
            detail,
        }
    }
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

const HEADINGS: [&str; 6] = ["VERDICT", "READING", "COUNTED", "EPOCH", "IDENTITY", "WHERE"];

// The columns have fixed widths, so that an archive's rows can be written without measuring all of
// them first.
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
