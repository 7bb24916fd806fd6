//! Where the facts of all captures come together.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use super::own_run::OwnRun;
use super::recorder::Recorder;
use crate::read::names;
use crate::read::policy::HugeCaptures;
use crate::{Error, Filter, Format, Origin, Runtime, State};

/// The names of the files that were there before counting began, wherever and however they are kept.
#[derive(Default)]
pub struct History(HashSet<OsString>);

impl History {
    pub fn add(&mut self, path: &Path) {
        self.0.extend(path.file_prefix().map(Into::into));
    }

    pub fn has(&self, path: &Path) -> bool {
        path.file_prefix().is_some_and(|name| self.0.contains(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub struct Facts {
    pub state: State,
    filter: Filter,
    /// Present if only one run counts.
    own_run: Option<OwnRun>,
    pub history: History,
    /// Some thread has readings that a file of the history may show to be copies.
    has_possible_copies: bool,
    pub recorder: Option<Recorder>,
    huge: HugeCaptures,
    pub notices: Vec<super::Error>,
    /// The paths of the captures that have had a fault, each with it until it is reported.
    faults: HashMap<String, Option<Error>>,
}

impl Facts {
    pub fn new(filter: Filter, is_one_run: bool, recorder: Option<Recorder>) -> Self {
        let mut state = State::new();
        state.set_filter(filter.clone());
        let own_run = is_one_run.then(OwnRun::default);
        let (history, has_possible_copies, huge, notices, faults) = Default::default();
        Self {
            state,
            filter,
            own_run,
            history,
            has_possible_copies,
            recorder,
            huge,
            notices,
            faults,
        }
    }

    pub fn is_one_run(&self) -> bool {
        self.own_run.is_some()
    }

    /// The ledger, unless `capture` may yet be some other run's.
    pub fn recorder_for(&mut self, capture: &Origin) -> Option<&mut Recorder> {
        let counts = self.own_run.as_ref().is_none_or(|run| run.has_capture(&capture.path));
        self.recorder.as_mut().filter(|_| counts)
    }

    /// Says whether a commit waits while another process has the ledger locked, or is put off.
    pub fn wait_for_ledger(&mut self, waits: bool) {
        self.recorder.iter_mut().for_each(|recorder| recorder.wait_for_locks(waits));
    }

    /// Adds the facts of a capture, or holds them back while it may be some other run's.
    pub fn add(&mut self, capture: &Origin, mut batch: State) {
        self.has_possible_copies |= !self.history.is_empty() && batch.has_possible_copies();
        match &mut self.own_run {
            None => {
                self.huge
                    .screen(capture, batch)
                    .into_iter()
                    .for_each(|batch| self.state.merge(batch));
            }
            Some(run) if run.has_capture(&capture.path) => {
                run.learn(&mut batch);
                self.state.merge(batch);
            }
            Some(run) => run.hold(&capture.path, batch),
        }
        self.release();
    }

    /// The threads whose old files could show some readings to be copies.
    pub fn missing_ancestors(&self) -> Vec<String> {
        if self.has_possible_copies { self.state.missing_ancestors() } else { Vec::new() }
    }

    /// Notes an error that was set aside, to be reported if its capture counts.
    pub fn note_fault(&mut self, error: &Error) {
        self.faults.entry(error.path.clone()).or_insert_with(|| Some(error.clone()));
    }

    /// Reports an error that may hide anybody's usage, unless its path has had one before.
    pub fn report_fault(&mut self, error: &Error) {
        if self.faults.insert(error.path.clone(), None).is_none() {
            self.notices.push(error.clone().into());
        }
    }

    pub fn take_notices(&mut self) -> Vec<super::Error> {
        let counts = |path: &str| self.own_run.as_ref().is_none_or(|run| run.has_capture(path));
        let faults = self.faults.iter_mut().filter(|(path, fault)| fault.is_some() && counts(path));
        self.notices.extend(faults.filter_map(|(_, fault)| fault.take()).map(Into::into));
        let failure = self.recorder.as_mut().and_then(Recorder::take_failure);
        self.notices.extend(failure.map(super::Error::NotRecorded));
        std::mem::take(&mut self.notices)
    }

    /// Takes all that `capture` will show to be the run's own.
    pub fn claim_capture(&mut self, capture: &Origin) {
        self.own_run.iter_mut().for_each(|run| run.add_capture(&capture.path));
    }

    /// Takes `thread` to be the run's own.
    pub fn claim_thread(&mut self, runtime: Runtime, thread: &str) {
        if self.own_run.as_mut().is_some_and(|run| run.add_thread(runtime, thread)) {
            self.release();
        }
    }

    /// Returns what the run's `stream` showed as `format`, and holds the files that this brought in.
    pub fn withdraw(&mut self, stream: &Origin, format: Format) -> State {
        let mut taken = State::new();
        // Records do not carry a conflict over.
        let Some(run) = self.own_run.as_mut().filter(|_| self.state.conflict().is_none()) else {
            return taken;
        };
        let counted = std::mem::take(&mut self.state);
        let mut captures = HashMap::<String, State>::new();
        for source in counted.sources() {
            captures.entry(source.origin.path.clone()).or_default().add_source(source.clone());
        }
        for (origin, record) in counted.records() {
            let kept = captures.entry(origin.path.clone()).or_default();
            if origin.path == stream.path {
                record.divide(format, &origin, &mut taken, kept);
            } else {
                kept.restore(&origin, record);
            }
        }
        run.start_over(&stream.path);
        let own = captures.remove(&stream.path).unwrap_or_default();
        captures.into_iter().for_each(|(path, facts)| run.hold(&path, facts));
        self.add(stream, own);
        taken
    }

    pub fn has_own_threads(&self) -> bool {
        self.own_run.as_ref().is_some_and(OwnRun::has_threads)
    }

    /// The threads of a runtime that count, unless all do.
    pub fn own_threads(&self, runtime: impl FnOnce() -> Runtime) -> Option<&BTreeSet<String>> {
        self.own_run.as_ref().map(|run| run.threads(runtime()))
    }

    /// Counts the held files that have turned out to be the run's.
    fn release(&mut self) {
        while let Some(run) = &mut self.own_run
            && let Some((path, batch)) = run.release()
        {
            run.is_resumed |= self.history.has(path.as_ref());
            self.state.merge(batch);
        }
        self.apply_filter();
    }

    fn apply_filter(&mut self) {
        let mut filter = self.filter.clone();
        let began = self.own_run.as_ref().and_then(OwnRun::began);
        filter.since = filter.since.into_iter().chain(began).min();
        self.state.set_filter(filter);
    }

    /// When counting began by our clock, unless everything counts.
    pub fn since(&self) -> Option<crate::Time> {
        self.filter.since
    }

    /// The paths of the captures whose turns have no ids, and would count again under another path.
    pub fn captures_with_anonymous_turns(&self) -> HashSet<String> {
        let sources = self.state.sources();
        let anonymous =
            sources.filter(|source| source.format.is_some_and(names::has_anonymous_turns));
        anonymous.map(|source| source.origin.path.clone()).collect()
    }

    /// Makes each pair of captures one, under the name of the first.
    pub fn join_captures<'a>(&mut self, pairs: Vec<[&'a Origin; 2]>) {
        let mut joined = HashMap::<&str, &Origin>::new();
        let root = |joined: &HashMap<_, &'a Origin>, mut origin: &'a Origin| {
            while let Some(next) = joined.get(&*origin.path) {
                origin = next;
            }
            origin
        };
        for pair in pairs {
            let [old, new] = pair.map(|origin| root(&joined, origin));
            if old.path != new.path {
                joined.insert(&new.path, old);
            }
        }
        // Records do not carry a conflict over.
        if joined.is_empty() || self.state.conflict().is_some() {
            return;
        }
        let mut state = State::new();
        self.state.sources().for_each(|source| state.add_source(source.clone()));
        for (own, record) in self.state.records() {
            let first = joined.get(&*own.path).map(|origin| root(&joined, origin));
            state.restore(&first.map_or(own, |first| Arc::new(first.clone())), record);
        }
        self.state = state;
    }

    /// Counts the huge captures that fit.
    pub fn admit_huge(&mut self) {
        std::mem::take(&mut self.huge).merge_into(&mut self.state);
    }

    /// The state once nothing is running any more.
    pub fn finish(mut self) -> State {
        self.filter.live = false;
        self.apply_filter();
        self.state
    }
}
