//! Leaves unread the files that were last written before `--since`.
//!
//! Such a file holds no usage of the window, but it may explain some: it is the sub-agent that a
//! gap waits for, the rollout that dates a stream, or the reading from which a counter went on.
//! Those few files are read after all, as history.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::{Capture, Entry, EntryKind, Error, Format, Options, Origin, Runtime, State};

use super::names::thread_in_name;
use super::open::{self, Opened};
use super::{Input, Location, Reader, pump, store};

/// The coarsest file system, FAT, keeps times to two seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// Enough for a capture's first events, which name its thread, even after some lines of stderr.
const HEAD_BYTES: u64 = 64 * 1024;

/// A file that was last written before the window.
pub struct Old {
    input: Input,
    head: OnceCell<Option<Head>>,
}

/// Returns the inputs that must be read, and the others.
pub fn split(inputs: Vec<Input>, reader: &Reader) -> (Vec<Input>, Vec<Old>) {
    let limit = reader.filter.since.and_then(|since| {
        let since = Duration::from_millis(since.millis().try_into().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(since.checked_sub(CLOCK_SLACK)?)
    });
    let Some(limit) = limit else { return (inputs, Vec::new()) };
    // What `--after` names is old by nature.
    let (old, recent): (Vec<_>, _) = inputs.into_iter().partition(|input| {
        matches!(&input.location, Location::File(path) if !input.origin.earlier && is_old(path, limit))
    });
    (recent, old.into_iter().map(|input| Old { input, head: OnceCell::new() }).collect())
}

fn is_old(path: &Path, limit: SystemTime) -> bool {
    let is_old = |file: fs::Metadata| file.is_file() && file.modified().is_ok_and(|at| at < limit);
    let is_old = |path: &Path| fs::metadata(path).is_ok_and(is_old);
    is_old(path)
        && (thread_in_name(path).is_some() || store::files(path).iter().all(|file| is_old(file)))
}

/// Merges into `state` those of the `old` files on which its entries depend.
pub fn read_needed(mut old: Vec<Old>, reader: &Reader, state: &mut State) -> Result<(), Error> {
    loop {
        let mut needs = Needs::default();
        state.entries(|entry| needs.add(entry))?;
        if needs.records.is_empty() && needs.counters.is_empty() {
            return Ok(());
        }
        let mut take = |is_needed: fn(&Needs, &Head) -> bool| -> Vec<Input> {
            let is_needed = |old: &mut Old| {
                old.head(&reader.options).is_some_and(|head| is_needed(&needs, head))
            };
            old.extract_if(.., is_needed).map(Old::into_history).collect()
        };
        // A rollout settles its thread, and the thread's earlier streams then add nothing.
        let mut needed = take(Needs::wants_record);
        if needed.is_empty() {
            needed = take(Needs::wants_readings);
        }
        if needed.is_empty() {
            return Ok(());
        }
        state.merge(reader.read_all(needed)?);
    }
}

/// The threads about which the files read so far leave a doubt.
#[derive(Default)]
struct Needs {
    /// Their rollout or store could date an entry, close a gap or name the top of a run.
    records: HashSet<String>,
    /// An earlier reading of their counter would lower what the window is charged.
    counters: HashSet<String>,
    /// One of `records` is OpenCode's.
    store: bool,
}

impl Needs {
    fn add(&mut self, entry: &Entry<'_>) {
        let note = |threads: &mut HashSet<String>, thread: &str| {
            if !threads.contains(thread) {
                threads.insert(thread.to_owned());
            }
        };
        let in_doubt = entry.time.is_none() || matches!(entry.kind, EntryKind::Gap { .. });
        let own = entry.thread.filter(|_| in_doubt);
        let top = entry.run.filter(|_| entry.run != entry.thread);
        for thread in [own, top, entry.awaited_thread()].into_iter().flatten() {
            note(&mut self.records, thread);
            self.store |= entry.runtime == Runtime::OpenCode;
        }
        if let EntryKind::Usage(seen) = entry.kind
            && (seen.may_include_earlier_usage
                || seen.epoch.is_some() && entry.format == Some(Format::Normalized))
        {
            note(&mut self.counters, entry.thread.unwrap_or_default());
        }
    }

    fn wants_record(&self, head: &Head) -> bool {
        match head.format {
            Format::OpenCodeStore => self.store,
            Format::CodexRollout | Format::OpenCodeServer => head.names_any(&self.records),
            _ => false,
        }
    }

    fn wants_readings(&self, head: &Head) -> bool {
        match head.format {
            // Its head does not show all its threads.
            Format::Normalized => !self.counters.is_empty(),
            Format::CodexExec => head.names_any(&self.counters),
            _ => false,
        }
    }
}

/// What a file's name or first lines say that it holds.
struct Head {
    format: Format,
    threads: Vec<String>,
}

impl Head {
    fn of(path: &Path, options: &Options) -> Option<Self> {
        if let Some(thread) = thread_in_name(path) {
            return Some(Self { format: Format::CodexRollout, threads: vec![thread.to_owned()] });
        }
        let text = match open::file(path).ok()? {
            Opened::Store(_) => {
                return Some(Self { format: Format::OpenCodeStore, threads: Vec::new() });
            }
            opened => opened.into_text().ok()?,
        };
        let mut capture = Capture::new(Origin::default(), options);
        // Whatever came before a fault still tells what the file is.
        let _ = pump(&mut capture, text.take(HEAD_BYTES), &|_| {});
        let mut threads = Vec::from_iter(capture.running().map(str::to_owned));
        threads.extend(capture.take().records().map(|(_, record)| record.thread().to_owned()));
        Some(Self { format: capture.format()?, threads })
    }

    fn names_any(&self, threads: &HashSet<String>) -> bool {
        self.threads.iter().any(|thread| threads.contains(thread))
    }
}

impl Old {
    fn head(&self, options: &Options) -> Option<&Head> {
        let Location::File(path) = &self.input.location else { return None };
        self.head.get_or_init(|| Head::of(path, options)).as_ref()
    }

    fn into_history(mut self) -> Input {
        // Its faults lie before the window too.
        (self.input.origin.earlier, self.input.origin.keep_going) = (true, true);
        self.input
    }
}
