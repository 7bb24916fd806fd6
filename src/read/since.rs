//! Leaves unread the files that were last written before `--since`.
//!
//! Such a file holds no usage of the window, but newer usage may depend on it. It may be the
//! sub-agent that a gap waits for, the rollout that dates a stream, or the reading from which a
//! counter went on. Those few files are read after all, as history.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rayon::prelude::*;

use super::driver::feed;
use super::find::{Input, Location};
use super::identity::Stamp;
use super::open::{self, Opened};
use super::{names, store};
use crate::runtimes::{Reports, SourceRole};
use crate::{Capture, Entry, EntryKind, Error, Format, Options, Origin, Runtime, State, Time};

/// How much earlier than its write a file may be dated. The coarsest file system, FAT, keeps times
/// to two seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// How much of an old file is read to learn its thread. That covers the first events, even after
/// some lines of stderr.
const HEAD_BYTES: u64 = 64 * 1024;

/// A file that was last written before the window.
pub struct OldFile {
    input: Input,
    age: Age,
    head: OnceCell<Option<FileHead>>,
}

/// Whether a file was last written before the window, and how certain that is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    /// The file may have been written within the window, so it must be read.
    Recent,
    /// The file's change time or its own events show that it is older than the window.
    Old,
    /// The file's events have no times, but its thread began before the window and before its
    /// modification time.
    LikelyOld,
    /// Only the modification time says that the file is old, and a program may have set that time.
    SaidToBeOld,
}

/// The start of the window, with the means to read a file whose times do not settle its age.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub since: Option<Time>,
    pub options: &'a Options,
    /// Reads a whole input, with the events before the window too.
    pub read_unfiltered: &'a (dyn Fn(&Input) -> Option<State> + Sync),
}

/// Splits `inputs` into those that must be read and those that are older than the window.
pub fn split(inputs: Vec<Input>, window: Window<'_>) -> (Vec<Input>, Vec<OldFile>) {
    let Some(limit) = window.since.and_then(system_time) else {
        return (inputs, Vec::new());
    };
    let ages: Vec<_> = inputs.par_iter().map(|input| age(input, limit, window)).collect();
    // If any file has a recent modification time, the times were not all reset, as a container
    // image resets them.
    let is_dated_recent = |input: &Input| {
        let (Location::File(path), false) = (&input.location, input.origin.earlier) else {
            return false;
        };
        Stamp::of(path).is_some_and(|stamp| stamp.modified >= limit)
    };
    let may_be_reset = ages.contains(&Age::SaidToBeOld) && !inputs.iter().any(is_dated_recent);
    let mut recent = Vec::new();
    let mut old = Vec::new();
    for (input, age) in inputs.into_iter().zip(ages) {
        if age == Age::Recent || age == Age::SaidToBeOld && may_be_reset {
            recent.push(input);
        } else {
            old.push(OldFile { input, age, head: OnceCell::new() });
        }
    }
    (recent, old)
}

/// The earliest that a file system may date something that was written at `time`.
fn system_time(time: Time) -> Option<SystemTime> {
    let time = Duration::from_millis(time.millis().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(time.checked_sub(CLOCK_SLACK)?)
}

/// Whether an agent can have written a file at `time`. Container images and build caches set times
/// to 1970 or 1980.
fn is_possible(time: SystemTime) -> bool {
    const START_OF_2024: Duration = Duration::from_secs(1_704_067_200);
    time > SystemTime::UNIX_EPOCH + START_OF_2024
}

fn age(input: &Input, limit: SystemTime, window: Window<'_>) -> Age {
    // The files that `--after` names are expected to be old, and are always needed.
    let (Location::File(path), false) = (&input.location, input.origin.earlier) else {
        return Age::Recent;
    };
    let Some(stamps) = Stamp::of_capture(path) else { return Age::Recent };
    if stamps.iter().any(|stamp| stamp.modified >= limit) {
        return Age::Recent;
    }
    if stamps.iter().all(|stamp| stamp.changed < limit && is_possible(stamp.changed)) {
        return Age::Old;
    }
    // The file was put here or touched within the window, as a restored backup is. Its modification
    // time may be anything, so its events decide.
    let whole = || latest_time((window.read_unfiltered)(input)?);
    match latest_time_at_end(path, window.options).or_else(whole) {
        Some(time) if Some(time) >= window.since => Age::Recent,
        Some(_) => Age::Old,
        None => age_by_thread(path, stamps[0].modified, window),
    }
}

/// Dates a file by the id of its thread, which for Codex is a UUID with a time. A stream is never
/// older than its thread, but a resumed one may be much newer.
fn age_by_thread(path: &Path, modified: SystemTime, window: Window<'_>) -> Age {
    let threads = FileHead::of(path, window.options).map(|head| head.threads).unwrap_or_default();
    let began = threads.iter().filter_map(|thread| Time::in_uuid(thread)).max();
    let is_before_file = |began| system_time(began).is_some_and(|began| began <= modified);
    match began {
        Some(_) if began >= window.since => Age::Recent,
        Some(began) if is_before_file(began) => Age::LikelyOld,
        _ => Age::SaidToBeOld,
    }
}

/// The latest time among the last lines of a runtime's own record. A runtime appends in order of
/// time, so the rest need not be read.
fn latest_time_at_end(path: &Path, options: &Options) -> Option<Time> {
    const END_BYTES: u64 = 16 * 1024;
    let format = store::text_format_by_name(path)?;
    let mut file = File::open(path).ok()?;
    let start = file.metadata().ok()?.len().checked_sub(END_BYTES)?;
    open::is_plain(&open::magic(&mut file).ok()?).then_some(())?;
    file.seek(SeekFrom::Start(start)).ok()?;
    let mut text = BufReader::new(file);
    text.skip_until(b'\n').ok()?;
    let mut capture =
        Capture::new(Origin::default(), &Options { format: Some(format), ..options.clone() });
    feed::from_reader(&mut capture, text, |_| {}).ok()?;
    latest_time(capture.finish().ok()?)
}

fn latest_time(mut state: State) -> Option<Time> {
    let mut latest = None;
    state.entries(|entry| latest = latest.max(entry.time)).ok()?;
    latest
}

/// Merges into `state` those of the `old` files on which its entries depend.
pub fn read_needed(
    mut old: Vec<OldFile>,
    options: &Options,
    state: &mut State,
    read_all: impl Fn(Vec<Input>) -> Result<State, Error>,
) -> Result<(), Error> {
    let is_capture = |old: &OldFile| {
        old.head(options).is_some() || names::is_document(old.input.origin.path.as_ref())
    };
    let is_in_doubt = |old: &OldFile| old.age != Age::Old && is_capture(old);
    state.trusts_file_times = old.iter().any(is_in_doubt);
    loop {
        let mut missing = MissingHistory::default();
        state.entries(|entry| missing.add(entry))?;
        if missing.records.is_empty() && missing.families.is_empty() && missing.counters.is_empty()
        {
            return Ok(());
        }
        let mut take = |is_needed: fn(&MissingHistory, &FileHead) -> bool| -> Vec<Input> {
            let is_needed =
                |old: &mut OldFile| old.head(options).is_some_and(|head| is_needed(&missing, head));
            old.extract_if(.., is_needed).map(OldFile::into_history).collect()
        };
        // A record settles its thread, and the thread's earlier streams then add nothing.
        let mut needed = take(MissingHistory::wants_record);
        if needed.is_empty() {
            needed = take(MissingHistory::wants_readings);
        }
        if needed.is_empty() {
            return Ok(());
        }
        state.merge(read_all(needed)?);
    }
}

/// The threads whose old files could change what the window is charged.
#[derive(Default)]
struct MissingHistory {
    /// The threads whose record could date an entry, close a gap or name the top of a run.
    records: HashSet<String>,
    /// The threads for which an earlier reading of the counter would lower what the window is
    /// charged.
    counters: HashSet<String>,
    /// The threads whose session total would otherwise be charged with what their unread sub-agents
    /// spent.
    families: HashSet<String>,
    /// The runtimes of the threads in `records`. A store of such a runtime may hold any of them.
    runtimes: HashSet<Runtime>,
}

impl MissingHistory {
    fn add(&mut self, entry: &Entry<'_>) {
        let note = |threads: &mut HashSet<String>, thread: &str| {
            if !threads.contains(thread) {
                threads.insert(thread.to_owned());
            }
        };
        let in_doubt = entry.time.is_none() || matches!(entry.kind, EntryKind::Gap { .. });
        let own = entry.thread.filter(|_| in_doubt);
        let top = entry.run.filter(|_| entry.run != entry.thread);
        for thread in [own, top, entry.awaited_thread(), entry.ancestor].into_iter().flatten() {
            note(&mut self.records, thread);
            self.runtimes.insert(entry.runtime);
        }
        if entry.is_remainder() {
            note(&mut self.families, entry.thread.unwrap_or_default());
        }
        if let EntryKind::Usage(seen) = entry.kind
            && (seen.may_include_earlier_usage
                || seen.epoch.is_some()
                    && entry.format.is_some_and(|format| format.spec().role == SourceRole::Export))
        {
            note(&mut self.counters, entry.thread.unwrap_or_default());
        }
    }

    fn wants_record(&self, head: &FileHead) -> bool {
        let spec = head.format.spec();
        match spec.role {
            _ if store::is_store_format(head.format) => {
                self.runtimes.contains(&head.format.runtime())
            }
            SourceRole::Record => {
                head.names_any(&self.records)
                    || head.folders.iter().any(|name| self.families.contains(name))
            }
            SourceRole::Feed => spec.reports == Reports::Requests && head.names_any(&self.records),
            SourceRole::Stream | SourceRole::Export => false,
        }
    }

    fn wants_readings(&self, head: &FileHead) -> bool {
        let spec = head.format.spec();
        match spec.role {
            // An export's first lines do not show all its threads, so any export may have the
            // reading.
            SourceRole::Export => !self.counters.is_empty(),
            SourceRole::Stream => {
                spec.reports != Reports::Requests && head.names_any(&self.counters)
            }
            SourceRole::Record | SourceRole::Feed => false,
        }
    }
}

/// What a file's name or first lines say that it holds.
struct FileHead {
    format: Format,
    threads: Vec<String>,
    /// The names of the two nearest folders above the file. Claude Code keeps a sub-agent's file
    /// under a folder that is named after its parent.
    folders: Vec<String>,
}

impl FileHead {
    fn of(path: &Path, options: &Options) -> Option<Self> {
        let above = path.iter().rev().skip(1).take(2);
        let folders = above.map(|name| name.to_string_lossy().into_owned()).collect();
        if let Some((format, thread)) = Format::by_name(path).zip(names::thread_in_name(path)) {
            return Some(Self { format, threads: vec![thread.to_owned()], folders });
        }
        let text = match open::file(path).ok()? {
            Opened::Store(_) => {
                return Some(Self { format: store::format(path), threads: Vec::new(), folders });
            }
            opened => opened.into_text().ok()?,
        };
        let mut capture = Capture::new(Origin::default(), options);
        // After an error, the lines before it still show the format and the thread.
        let _ = feed::from_reader(&mut capture, text.take(HEAD_BYTES), |_| {});
        let mut threads = Vec::from_iter(capture.running().map(str::to_owned));
        threads.extend(capture.take().records().map(|(_, record)| record.thread().to_owned()));
        Some(Self { format: capture.format()?, threads, folders })
    }

    fn names_any(&self, threads: &HashSet<String>) -> bool {
        self.threads.iter().any(|thread| threads.contains(thread))
    }
}

impl OldFile {
    fn head(&self, options: &Options) -> Option<&FileHead> {
        let Location::File(path) = &self.input.location else { return None };
        self.head.get_or_init(|| FileHead::of(path, options)).as_ref()
    }

    fn into_history(mut self) -> Input {
        // A fault in an old file lies before the window too, so it must not stop the reading.
        self.input.origin.earlier = true;
        self.input.origin.keep_going = true;
        self.input
    }
}
