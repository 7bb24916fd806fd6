//! Where the facts of all captures come together.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use truetally::{Error, Filter, Format, Origin, State, Time};

use super::journal::Book;
use super::own::Own;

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
    own: Option<Own>,
    pub history: History,
    pub book: Option<Book>,
}

impl Facts {
    pub fn new(filter: Filter, one_run: bool, book: Option<Book>) -> Self {
        let mut state = State::new();
        state.set_filter(filter.clone());
        Self { state, filter, own: one_run.then(Own::default), history: History::default(), book }
    }

    pub fn is_one_run(&self) -> bool {
        self.own.is_some()
    }

    /// The ledger, unless `capture` may yet be some other run's.
    pub fn book_for(&mut self, capture: &Origin) -> Option<&mut Book> {
        self.book.as_mut().filter(|_| self.own.as_ref().is_none_or(|own| own.has_file(capture)))
    }

    /// Adds facts that count whatever run they are of.
    pub fn add_own(&mut self, capture: &Origin, mut batch: State) {
        if let Some(own) = &mut self.own {
            own.add_file(capture);
            own.learn(&mut batch);
        }
        self.state.merge(batch);
        self.release();
    }

    /// Adds the facts of a file, or holds them back while it may be some other run's.
    pub fn add(&mut self, capture: &Origin, batch: State) {
        match &mut self.own {
            Some(own) if !own.has_file(capture) => {
                own.hold(capture, batch);
                self.release();
            }
            _ => self.add_own(capture, batch),
        }
    }

    /// Notes an error that was set aside, to be reported if its capture is the run's.
    pub fn note_fault(&mut self, error: &Error) {
        if let Some(own) = &mut self.own {
            own.note_fault(error);
        }
    }

    pub fn take_faults(&mut self) -> Vec<Error> {
        self.own.as_mut().map(Own::take_faults).unwrap_or_default()
    }

    /// Takes `thread` to be the run's own.
    pub fn claim_thread(&mut self, thread: &str) {
        if self.own.as_mut().is_some_and(|own| own.add_thread(thread)) {
            self.release();
        }
    }

    /// Takes an OpenCode session to be the run's own.
    pub fn claim_session(&mut self, session: &str) {
        self.claim_thread(session);
        if let Some(own) = &mut self.own {
            own.sessions.insert(session.to_owned());
        }
    }

    pub fn has_own_threads(&self) -> bool {
        self.own.as_ref().is_some_and(Own::has_threads)
    }

    /// The OpenCode sessions that count, unless all do.
    pub fn own_sessions(&self) -> Option<&BTreeSet<String>> {
        self.own.as_ref().map(|own| &own.sessions)
    }

    fn release(&mut self) {
        while let Some(batch) = self.own.as_mut().and_then(|own| own.release(&self.history)) {
            self.state.merge(batch);
        }
        self.apply_filter();
    }

    fn apply_filter(&mut self) {
        let mut filter = self.filter.clone();
        filter.since = filter.since.into_iter().chain(self.own.as_ref().and_then(Own::began)).min();
        self.state.set_filter(filter);
    }

    /// When counting began by our clock, unless everything counts.
    pub fn since(&self) -> Option<Time> {
        self.filter.since
    }

    /// The paths of the exec streams, whose turns have no ids and are told apart by capture.
    pub fn exec_paths(&self) -> HashSet<String> {
        let exec = self.state.sources().filter(|source| source.format == Some(Format::CodexExec));
        exec.map(|source| source.origin.path.clone()).collect()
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

    /// The state once nothing is running any more.
    pub fn finish(mut self) -> State {
        self.filter.live = false;
        self.apply_filter();
        self.state
    }
}

/// The gap that `error` leaves in `capture`, or the error itself if that may not be set aside.
pub fn set_aside(capture: &Origin, error: Error) -> Result<State, Error> {
    if capture.keep_going { Ok(State::set_aside(capture.clone(), &error)) } else { Err(error) }
}
