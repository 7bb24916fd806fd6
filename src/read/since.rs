//! Leaves unread the files that were last written before `--since`.
//!
//! Such a file holds no usage of the window, but newer usage may depend on it. It may be the
//! sub-agent that a gap waits for, the rollout that dates a stream, or the reading from which a
//! counter went on. Those few files are read after all, as history.
//!
//! A stream with no times that only its modification time puts before the window is a gap, since a
//! program may have set that time.

use std::cell::{LazyCell, OnceCell};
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
use crate::model::Id;
use crate::report::Projects;
use crate::runtimes::{Reports, SourceRole};
use crate::{
    Capture, Code, Entry, EntryKind, Error, Format, Options, Origin, Runtime, State, Time,
};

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
    /// Only the modification time says that the file is old, and a program may have set that time.
    SaidToBeOld,
    /// The same, but the file's thread began before that time, so the time may well be true.
    LikelyOld,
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
    let is_recent = |age| age == Age::Recent || age == Age::SaidToBeOld && may_be_reset;
    // A trial is read whole. Its result is written last, and would count in full without its logs.
    let of_recent = inputs.iter().zip(&ages).filter(|&(_, &age)| is_recent(age));
    let trials: HashSet<_> = of_recent.filter_map(|(it, _)| it.origin.trial.clone()).collect();
    let mut recent = Vec::new();
    let mut old = Vec::new();
    for (input, age) in inputs.into_iter().zip(ages) {
        if is_recent(age) || input.origin.trial.as_ref().is_some_and(|it| trials.contains(it)) {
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
    let mut latest = latest_time_at_end(path, window.options);
    if latest.is_none()
        && let Some(mut whole) = (window.read_unfiltered)(input)
    {
        let mut is_idle = true;
        // A file with no usage, turn or gap, such as an empty transcript, adds nothing to any window.
        if whole.entries(|_| is_idle = false).is_ok() && is_idle {
            return Age::Old;
        }
        latest = latest_time(whole);
    }
    match latest {
        Some(time) if Some(time) >= window.since => Age::Recent,
        Some(_) => Age::Old,
        None => age_by_thread(path, stamps[0].modified, window),
    }
}

/// Dates a file by the id of its thread, which for Codex is a UUID with a time. A stream is never
/// older than its thread, but a resumed one may be much newer. A modification time that cannot be
/// true says nothing, so such a file is read like any other whose usage has no known time.
fn age_by_thread(path: &Path, modified: SystemTime, window: Window<'_>) -> Age {
    let threads = FileHead::of(path, window.options).map(|head| head.threads).unwrap_or_default();
    let began = threads.iter().filter_map(|thread| Time::in_uuid(thread)).max();
    let is_after_file = |began| system_time(began).is_some_and(|began| began > modified);
    match began {
        _ if !is_possible(modified) => Age::Recent,
        Some(time) if began >= window.since || is_after_file(time) => Age::Recent,
        Some(_) => Age::LikelyOld,
        None => Age::SaidToBeOld,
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

/// Merges into `state` what it needs of the `old` files: those on which its entries depend, a gap
/// for each whose age is in doubt, and the projects of the others.
pub fn complete(
    mut old: Vec<OldFile>,
    window: Window<'_>,
    state: &mut State,
    read_all: impl Fn(Vec<Input>) -> Result<State, Error>,
) -> Result<(), Error> {
    let undated = undated(&old, window.options, state);
    read_needed(&mut old, window.options, state, read_all)?;
    for origin in undated {
        let error = Error::new(Code::UndatedCapture, &origin.path, None);
        state.merge(State::set_aside(origin, &error));
    }
    if window.options.projects && Projects::may_be_renamed(state) {
        let inputs: Vec<_> = old.into_iter().map(|old| old.input).collect();
        let projects = inputs.par_iter().flat_map_iter(|input| projects_of(input, window));
        state.unread_projects.par_extend(projects);
    }
    Ok(())
}

/// The captures that only their modification times put before the window. A stream is not among
/// them if its thread's own record settles the matter, by being old or by counting in its place.
fn undated(old: &[OldFile], options: &Options, state: &State) -> Vec<Origin> {
    let old_records = LazyCell::new(|| {
        let heads = old.iter().filter(|old| old.age == Age::Old).filter_map(|it| it.head(options));
        let records = heads.filter(|head| head.format.spec().role == SourceRole::Record);
        records.flat_map(|head| &head.threads).collect::<HashSet<_>>()
    });
    let is_settled = |head: &FileHead| {
        let runtime = head.format.runtime();
        let is_replaced =
            |thread| runtime.rules().record_replaces_streams && state.has_record(runtime, thread);
        let mut threads = head.threads.iter();
        !head.threads.is_empty() && threads.all(|it| is_replaced(it) || old_records.contains(it))
    };
    let is_undated = |old: &&OldFile| match old.head(options) {
        Some(head) => !is_settled(head),
        None => names::is_document(old.input.origin.path.as_ref()),
    };
    let in_doubt = old.iter().filter(|old| old.age != Age::Old);
    in_doubt.filter(is_undated).map(|old| old.input.origin.clone()).collect()
}

/// The projects that an unread file names at its start, each with the folder of its checkout.
fn projects_of(input: &Input, window: Window<'_>) -> Vec<(Id, Option<Id>)> {
    /// A file is read in steps of this size, until it has named its project.
    const STEP_BYTES: u64 = 8 * 1024;
    let read = || {
        let Location::File(path) = &input.location else { return None };
        let mut text = match open::file(path).ok()? {
            Opened::Store(_) => return (window.read_unfiltered)(input),
            opened => opened.into_text().ok()?.take(window.options.max_event_bytes as u64),
        };
        let mut capture = Capture::new(Origin::default(), window.options);
        loop {
            let mut step = (&mut text).take(STEP_BYTES);
            feed::from_reader(&mut capture, &mut step, |_| {}).ok()?;
            let facts = capture.take();
            if step.limit() > 0 || facts.projects().next().is_some() {
                return Some(facts);
            }
        }
    };
    let Some(facts) = read() else { return Vec::new() };
    let checkouts =
        facts.checkouts().map(|(_, (folder, remote))| (remote.clone(), Some(folder.clone())));
    facts.projects().map(|(_, project)| (project.into(), None)).chain(checkouts).collect()
}

/// Merges into `state` those of the `old` files on which its entries depend, and takes them out of
/// the list.
fn read_needed(
    old: &mut Vec<OldFile>,
    options: &Options,
    state: &mut State,
    read_all: impl Fn(Vec<Input>) -> Result<State, Error>,
) -> Result<(), Error> {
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
    /// The runtimes of the threads in `families`.
    totalled: HashSet<Runtime>,
    /// The runtimes that have a remainder with no time. Claude Code 2.0 keeps the sub-agents that such
    /// a total covers beside their session, and files some under another session's id.
    totalled_without_time: HashSet<Runtime>,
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
            if entry.runtime.rules().totals_cover_children {
                self.totalled.insert(entry.runtime);
                self.totalled_without_time.extend(entry.time.is_none().then_some(entry.runtime));
            }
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
                let runtime = head.format.runtime();
                head.names_any(&self.records)
                    || head.parents.iter().any(|name| self.families.contains(name))
                    || self.totalled_without_time.contains(&runtime)
                    || self.totalled.contains(&runtime) && !head.is_in_place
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
    /// The sessions for which the file's thread may work: the one that it names, and the names of the
    /// folders above it. A runtime keeps a sub-agent's file under a folder named after its session.
    parents: Vec<String>,
    /// The file lies where its runtime put it. A copy elsewhere may be any session's sub-agent.
    is_in_place: bool,
}

impl FileHead {
    fn of(path: &Path, options: &Options) -> Option<Self> {
        let mut parents: Vec<_> = names::folders_above(path).collect();
        let named = Format::by_name(path);
        let is_in_place = named.is_some();
        if let Some((format, thread)) = named.zip(names::thread_in_name(path)) {
            return Some(Self { format, threads: vec![thread.to_owned()], parents, is_in_place });
        }
        let text = match open::file(path).ok()? {
            Opened::Store(_) => {
                let format = store::format(path);
                return Some(Self { format, threads: Vec::new(), parents, is_in_place });
            }
            opened => opened.into_text().ok()?,
        };
        let mut capture = Capture::new(Origin::default(), options);
        // After an error, the lines before it still show the format and the thread.
        let _ = feed::from_reader(&mut capture, text.take(HEAD_BYTES), |_| {});
        // A document may end without a newline. A line that the limit has cut names nothing.
        let _ = capture.feed(b"\n");
        let mut threads = Vec::from_iter(capture.running().map(str::to_owned));
        let facts = capture.take();
        threads.extend(facts.thread_keys().iter().map(|key| key.id.to_string()));
        parents.extend(facts.parents().map(|(_, parent)| parent.to_owned()));
        Some(Self { format: capture.format()?, threads, parents, is_in_place })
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
