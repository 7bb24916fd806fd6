//! Merges the facts of all followed captures into one live state.
//!
//! `follow` counts every capture. `run` counts only its own agent, although other agents may write
//! to the same folders, so it holds back each file's facts until an id links the file to its run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use super::own_run::{Candidate, OwnRun};
use super::recorder::Recorder;
use crate::read::names;
use crate::read::policy::HugeCaptures;
use crate::{Error, Filter, Origin, Runtime, State};

/// The names of the files that existed before counting began. Folders and extensions are ignored,
/// so a rollout is still recognised after Codex archives or compresses it.
#[derive(Default)]
pub struct PreexistingFiles(HashSet<OsString>);

impl PreexistingFiles {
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

/// The live state, with the ledger and the notices that go with it.
pub struct LiveFacts {
    /// The facts that count.
    pub state: State,
    filter: Filter,
    /// Decides which files belong to the supervised run. This is `None` if every capture counts.
    own_run: Option<OwnRun>,
    pub preexisting: PreexistingFiles,
    /// Some fork has readings that may be copies from its parent, whose file may be among the old
    /// ones.
    has_possible_copies: bool,
    pub recorder: Option<Recorder>,
    /// The captures with absurd totals, which are kept out until the end in case they overflow the
    /// sum.
    huge: HugeCaptures,
    /// The faults that the caller has not been told of yet.
    pub notices: Vec<super::Error>,
    /// The path of each capture that has had a fault. The value is the fault until it is reported,
    /// and `None` afterwards, so that a path is reported only once.
    faults: HashMap<String, Option<Error>>,
}

impl LiveFacts {
    pub fn new(filter: Filter, is_one_run: bool, recorder: Option<Recorder>) -> Self {
        let mut state = State::new();
        state.set_filter(filter.clone());
        let own_run = is_one_run.then(OwnRun::default);
        Self {
            state,
            filter,
            own_run,
            preexisting: PreexistingFiles::default(),
            has_possible_copies: false,
            recorder,
            huge: HugeCaptures::default(),
            notices: Vec::new(),
            faults: HashMap::new(),
        }
    }

    /// Whether only one supervised run counts.
    pub fn is_one_run(&self) -> bool {
        self.own_run.is_some()
    }

    /// The ledger in which to record `capture`. Returns `None` while the capture may belong to
    /// another run.
    pub fn recorder_for(&mut self, capture: &Origin) -> Option<&mut Recorder> {
        let counts = self.own_run.as_ref().is_none_or(|run| run.has_capture(&capture.path));
        self.recorder.as_mut().filter(|_| counts)
    }

    /// Chooses what a commit does when another process has locked the ledger: wait, or try again
    /// later.
    pub fn wait_for_ledger(&mut self, waits: bool) {
        if let Some(recorder) = &mut self.recorder {
            recorder.wait_for_locks(waits);
        }
    }

    /// Adds a `batch` of facts from `capture`, or holds it back while the capture may belong to
    /// another run.
    pub fn add(&mut self, capture: &Origin, mut batch: State) {
        self.has_possible_copies |= !self.preexisting.is_empty() && batch.has_possible_copies();
        match &mut self.own_run {
            None => {
                if let Some(batch) = self.huge.hold_if_huge(capture, batch) {
                    self.state.merge(batch);
                }
            }
            Some(run) if run.has_capture(&capture.path) => {
                run.learn(&mut batch);
                self.state.merge(batch);
            }
            Some(run) => run.hold(&capture.path, batch),
        }
        self.release();
    }

    /// The parents of forks whose files have not been read. Those files would show which of a
    /// fork's readings are copies.
    pub fn missing_ancestors(&self) -> Vec<String> {
        if self.has_possible_copies { self.state.missing_ancestors() } else { Vec::new() }
    }

    /// Notes an `error` that became a gap. It is reported only if its capture turns out to count.
    pub fn note_fault(&mut self, error: &Error) {
        self.faults.entry(error.path.clone()).or_insert_with(|| Some(error.clone()));
    }

    /// Reports an `error` that may hide any run's usage, such as an unreadable folder. Each path is
    /// reported once.
    pub fn report_fault(&mut self, error: &Error) {
        if self.faults.insert(error.path.clone(), None).is_none() {
            self.notices.push(error.clone().into());
        }
    }

    /// Returns the faults that have not been reported yet.
    pub fn take_notices(&mut self) -> Vec<super::Error> {
        let counts = |path: &str| self.own_run.as_ref().is_none_or(|run| run.has_capture(path));
        let faults = self.faults.iter_mut().filter(|(path, fault)| fault.is_some() && counts(path));
        self.notices.extend(faults.filter_map(|(_, fault)| fault.take()).map(Into::into));
        let failure = self.recorder.as_mut().and_then(Recorder::take_failure);
        self.notices.extend(failure.map(super::Error::NotRecorded));
        std::mem::take(&mut self.notices)
    }

    /// Declares that everything in `capture` belongs to the supervised run, as its stdout does.
    pub fn claim_capture(&mut self, capture: &Origin) {
        if let Some(run) = &mut self.own_run {
            run.add_capture(&capture.path);
        }
    }

    /// Declares that `thread` belongs to the supervised run, and counts the held files that name
    /// it.
    pub fn claim_thread(&mut self, runtime: Runtime, thread: &str) {
        if self.own_run.as_mut().is_some_and(|run| run.add_thread(runtime, thread)) {
            self.release();
        }
    }

    /// Like [`claim_thread`](Self::claim_thread), for a thread that stdout has not named.
    pub fn claim_found_thread(&mut self, runtime: Runtime, thread: &str) {
        if let Some(run) = &mut self.own_run {
            run.found.insert(thread.to_owned());
        }
        self.claim_thread(runtime, thread);
    }

    /// Whether `capture` is a file that the supervised run made, and that was found without stdout.
    pub fn is_found_file(&self, capture: &Origin) -> bool {
        self.own_run.as_ref().is_some_and(|run| run.found_files.contains(&capture.path))
            && !self.preexisting.has(capture.path.as_ref())
    }

    /// The sessions in undecided files that have worked since the last call.
    pub fn take_candidates(&mut self) -> Vec<Candidate> {
        let since = |path: &str| self.filter.since.filter(|_| self.preexisting.has(path.as_ref()));
        self.own_run.as_mut().map_or(Vec::new(), |run| run.take_candidates(since))
    }

    /// Whether `thread` is known to belong to the supervised run.
    pub fn has_thread(&self, thread: &str) -> bool {
        self.own_run.as_ref().is_some_and(|run| run.has_thread(thread))
    }

    /// Whether any thread is known to belong to the supervised run.
    pub fn has_own_threads(&self) -> bool {
        self.own_run.as_ref().is_some_and(OwnRun::has_threads)
    }

    /// The supervised run's threads in a runtime, or `None` if every thread counts.
    pub fn own_threads(&self, runtime: Runtime) -> Option<&BTreeSet<String>> {
        self.own_run.as_ref().map(|run| run.threads(runtime))
    }

    /// Counts the held files that have turned out to belong to the run. One may link another, as a
    /// sub-agent links its own sub-agents.
    fn release(&mut self) {
        while let Some(run) = &mut self.own_run
            && let Some((path, batch)) = run.release()
        {
            run.is_resumed |= self.preexisting.has(path.as_ref());
            self.state.merge(batch);
        }
        self.apply_filter();
    }

    /// Sets the state's filter. If the agent's clock is behind ours, the window starts at the run's
    /// first event instead of our own start.
    fn apply_filter(&mut self) {
        let mut filter = self.filter.clone();
        let began = self.own_run.as_ref().and_then(OwnRun::began);
        filter.since = filter.since.into_iter().chain(began).min();
        self.state.set_filter(filter);
    }

    /// When counting began by this process's clock, or `None` if usage of any age counts.
    pub fn since(&self) -> Option<crate::Time> {
        self.filter.since
    }

    /// The paths of the captures whose turns have no ids, such as `codex exec` streams. After a
    /// rename, such turns would count again under the new path.
    pub fn captures_with_anonymous_turns(&self) -> HashSet<String> {
        let sources = self.state.sources();
        let anonymous =
            sources.filter(|source| source.format.is_some_and(names::has_anonymous_turns));
        anonymous.map(|source| source.origin.path.clone()).collect()
    }

    /// Treats each pair of captures as one, under the name of the first. A pair is a file's old and
    /// new path. Pairs may form a chain, as when a log is rotated twice.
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
        // The state is rebuilt from its records, which would lose a conflict.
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

    /// Counts each capture with an absurd total that does not overflow the sum. The others become
    /// gaps.
    pub fn admit_huge(&mut self) {
        std::mem::take(&mut self.huge).merge_into(&mut self.state);
    }

    /// Returns the final state, in which a turn that has not ended is a gap.
    pub fn finish(mut self) -> State {
        self.filter.live = false;
        self.apply_filter();
        self.state
    }
}
