//! Leaves unread the files that were last written before `--since`.
//!
//! Such a file holds no usage of the window, but it may explain some: it is the sub-agent that a
//! gap waits for, the rollout that dates a stream, or the reading from which a counter went on.
//! Those few files are read after all, as history.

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

/// The coarsest file system, FAT, keeps times to two seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// Enough for a capture's first events, which name its thread, even after some lines of stderr.
const HEAD_BYTES: u64 = 64 * 1024;

/// A file that was last written before the window.
pub struct Old {
    input: Input,
    age: Age,
    head: OnceCell<Option<Head>>,
}

/// When a file was last written, as far as that can be told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    Recent,
    Old,
    /// Its events have no times, but its thread is old, and began before its modification time.
    LikelyOld,
    /// Nothing but its modification time says so, and that may have been set.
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

/// Returns the inputs that must be read, and the others.
pub fn split(inputs: Vec<Input>, window: Window<'_>) -> (Vec<Input>, Vec<Old>) {
    let Some(limit) = window.since.and_then(system_time) else {
        return (inputs, Vec::new());
    };
    let ages: Vec<_> = inputs.par_iter().map(|input| age(input, limit, window)).collect();
    // One file that is new by its modification time shows that the times were not all set back.
    let is_dated_recent = |input: &Input| {
        let (Location::File(path), false) = (&input.location, input.origin.earlier) else {
            return false;
        };
        Stamp::of(path).is_some_and(|stamp| stamp.modified >= limit)
    };
    let may_be_reset = ages.contains(&Age::SaidToBeOld) && !inputs.iter().any(is_dated_recent);
    let (mut recent, mut old) = (Vec::new(), Vec::new());
    for (input, age) in inputs.into_iter().zip(ages) {
        if age == Age::Recent || age == Age::SaidToBeOld && may_be_reset {
            recent.push(input);
        } else {
            old.push(Old { input, age, head: OnceCell::new() });
        }
    }
    (recent, old)
}

/// The earliest that a file system may date something that was written at `time`.
fn system_time(time: Time) -> Option<SystemTime> {
    let time = Duration::from_millis(time.millis().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(time.checked_sub(CLOCK_SLACK)?)
}

/// Whether an agent can have written then. Images and caches set times to 1970 or 1980.
fn is_possible(time: SystemTime) -> bool {
    const START_OF_2024: Duration = Duration::from_secs(1_704_067_200);
    time > SystemTime::UNIX_EPOCH + START_OF_2024
}

fn age(input: &Input, limit: SystemTime, window: Window<'_>) -> Age {
    // What `--after` names is old by nature, and is always needed.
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

/// The id of a Codex thread says when it began. A stream of it is no older, but may be newer.
fn age_by_thread(path: &Path, modified: SystemTime, window: Window<'_>) -> Age {
    let threads = Head::of(path, window.options).map(|head| head.threads).unwrap_or_default();
    let began = threads.iter().filter_map(|thread| Time::in_uuid(thread)).max();
    let is_before_file = |began| system_time(began).is_some_and(|began| began <= modified);
    match began {
        Some(_) if began >= window.since => Age::Recent,
        Some(began) if is_before_file(began) => Age::LikelyOld,
        _ => Age::SaidToBeOld,
    }
}

/// A runtime appends to its own records in order of time, so their end is enough.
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
    mut old: Vec<Old>,
    options: &Options,
    state: &mut State,
    read_all: impl Fn(Vec<Input>) -> Result<State, Error>,
) -> Result<(), Error> {
    let is_capture = |old: &Old| {
        old.head(options).is_some() || names::is_document(old.input.origin.path.as_ref())
    };
    let is_in_doubt = |old: &Old| old.age != Age::Old && is_capture(old);
    state.trusts_file_times = old.iter().any(is_in_doubt);
    loop {
        let mut needs = Needs::default();
        state.entries(|entry| needs.add(entry))?;
        if needs.records.is_empty() && needs.families.is_empty() && needs.counters.is_empty() {
            return Ok(());
        }
        let mut take = |is_needed: fn(&Needs, &Head) -> bool| -> Vec<Input> {
            let is_needed =
                |old: &mut Old| old.head(options).is_some_and(|head| is_needed(&needs, head));
            old.extract_if(.., is_needed).map(Old::into_history).collect()
        };
        // A record settles its thread, and the thread's earlier streams then add nothing.
        let mut needed = take(Needs::wants_record);
        if needed.is_empty() {
            needed = take(Needs::wants_readings);
        }
        if needed.is_empty() {
            return Ok(());
        }
        state.merge(read_all(needed)?);
    }
}

/// The threads about which the files read so far leave a doubt.
#[derive(Default)]
struct Needs {
    /// Their record could date an entry, close a gap or name the top of a run.
    records: HashSet<String>,
    /// An earlier reading of their counter would lower what the window is charged.
    counters: HashSet<String>,
    /// Their total would be charged with whatever their unread sub-agents spent.
    families: HashSet<String>,
    /// The runtimes of `records`, whose stores hold all their threads.
    runtimes: HashSet<Runtime>,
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

    fn wants_record(&self, head: &Head) -> bool {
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

    fn wants_readings(&self, head: &Head) -> bool {
        let spec = head.format.spec();
        match spec.role {
            // Its head does not show all its threads.
            SourceRole::Export => !self.counters.is_empty(),
            SourceRole::Stream => {
                spec.reports != Reports::Requests && head.names_any(&self.counters)
            }
            SourceRole::Record | SourceRole::Feed => false,
        }
    }
}

/// What a file's name or first lines say that it holds.
struct Head {
    format: Format,
    threads: Vec<String>,
    /// The nearest folders above it. A sub-agent's file is in one that is named after its parent.
    folders: Vec<String>,
}

impl Head {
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
        // Whatever came before a fault still tells what the file is.
        let _ = feed::from_reader(&mut capture, text.take(HEAD_BYTES), |_| {});
        let mut threads = Vec::from_iter(capture.running().map(str::to_owned));
        threads.extend(capture.take().records().map(|(_, record)| record.thread().to_owned()));
        Some(Self { format: capture.format()?, threads, folders })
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
