//! Tells one supervised run's files from those of other agents that write to the same folders.
//!
//! The agent's stdout names the run's first thread, or else a search finds it. A file belongs to the run if it has one of the
//! run's threads or turns, or a sub-agent of one of those threads. Its own ids then link more
//! files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use crate::read::store;
use crate::runtimes::SourceRole;
use crate::{Entry, EntryKind, Runtime, State, Time};

/// What is known to belong to the run, and the files that are still undecided.
#[derive(Default)]
pub struct OwnRun {
    ids: RunIds,
    /// The run's threads by runtime. They select the run's rows in a store.
    threads: BTreeMap<Runtime, BTreeSet<String>>,
    /// The paths of the captures that count.
    captures: HashSet<String>,
    /// The facts and ids of every other file, by path. A sub-agent may write before its parent
    /// does, so no file is ever ruled out.
    undecided: HashMap<String, (State, RunIds)>,
    /// One of the run's files existed before the run began, so it also holds older usage.
    pub is_resumed: bool,
    /// The time of the first entry on the agent's stdout.
    first_in_stream: Option<Time>,
    /// The time of the first entry in the agent's own log files.
    first_in_files: Option<Time>,
    /// The requests on the agent's stdout, and the time of each request in its files.
    printed: HashSet<String>,
    logged: HashMap<String, Time>,
    /// The undecided files that have changed since candidates were last taken.
    changed: BTreeSet<String>,
    /// The threads that were found without stdout, and the files that they brought in.
    pub found: HashSet<String>,
    pub found_files: HashSet<String>,
}

/// A top-level session that has worked during the run, and is not known to belong to it.
pub struct Candidate {
    pub runtime: Runtime,
    pub thread: String,
    /// The file in which it was seen, unless that is a store which all sessions share.
    pub file: Option<PathBuf>,
    /// Its folder, or else its remote or the hash of its folder.
    pub folder: Option<String>,
}

impl Candidate {
    /// The session `thread`, as `facts` describe it.
    pub fn new(runtime: Runtime, thread: String, file: Option<PathBuf>, facts: &State) -> Self {
        let checkouts = facts.checkouts().map(|(id, (folder, _))| (id, &**folder));
        let folder = checkouts.chain(facts.projects()).find(|(id, _)| *id == thread);
        Self { runtime, folder: folder.map(|(_, folder)| folder.to_owned()), thread, file }
    }
}

/// The ids that tie the captures of one run to each other.
#[derive(Default)]
struct RunIds {
    threads: HashSet<String>,
    /// The top-level threads of the runs to which `threads` belong.
    parents: HashSet<String>,
    /// The ids of the turns. A Codex review has a thread of its own, and shares only the id of its
    /// turn with the thread that asked for it.
    turns: HashSet<String>,
}

impl RunIds {
    /// Notes the ids in `facts`, and shows each entry to `visit`.
    ///
    /// Facts with a conflict or an overflow give no ids. That error is reported when they are
    /// counted.
    fn learn(&mut self, facts: &mut State, mut visit: impl FnMut(&Entry<'_>)) {
        let threads = facts.thread_tallies().into_iter().flatten().map(|(id, _)| id);
        self.threads.extend(threads.filter(|id| !id.is_empty()).map(str::to_owned));
        let _ = facts.entries(|entry| {
            if let Some(parent) = entry.run.filter(|run| !self.parents.contains(*run)) {
                self.parents.insert(parent.to_owned());
            }
            if let EntryKind::Turn(_) = entry.kind {
                // An id that truetally made up is unique only within its thread, so it links
                // nothing.
                let turn = entry.turn.filter(|turn| !turn.starts_with("local-"));
                self.turns.extend(turn.map(str::to_owned));
            }
            visit(entry);
        });
    }

    fn belongs_to(&self, run: &Self) -> bool {
        !(self.threads.is_disjoint(&run.threads)
            && self.parents.is_disjoint(&run.threads)
            && self.turns.is_disjoint(&run.turns))
    }
}

impl OwnRun {
    /// Declares that every thread and turn in `facts` belongs to the run.
    pub fn learn(&mut self, facts: &mut State) {
        self.ids.learn(facts, |entry| {
            let threads = self.threads.entry(entry.runtime.base()).or_default();
            if let Some(thread) = entry.thread.filter(|thread| !threads.contains(*thread)) {
                threads.insert(thread.to_owned());
            }
            let Some(format) = entry.format else { return };
            // A stream may give no times, so a request on it is also dated by the agent's file.
            if let EntryKind::Usage(request) = entry.kind
                && !request.is_local()
            {
                if format.spec().role == SourceRole::Stream {
                    self.printed.insert(request.id.to_owned());
                } else if let Some(time) = entry.time {
                    self.logged.insert(request.id.to_owned(), time);
                }
                let time =
                    self.logged.get(request.id).filter(|_| self.printed.contains(request.id));
                self.first_in_stream = self.first_in_stream.into_iter().chain(time.copied()).min();
            }
            let first = match format.spec().role {
                SourceRole::Stream => &mut self.first_in_stream,
                SourceRole::Record if !store::is_store_format(format) => &mut self.first_in_files,
                _ => return,
            };
            *first = first.iter().copied().chain(entry.time).min();
        });
    }

    /// When the run began by the agent's clock, which may be behind ours.
    ///
    /// Everything on the agent's stdout belongs to this invocation. So does everything in its
    /// files, unless it resumed an old one.
    pub fn began(&self) -> Option<Time> {
        let in_files = self.first_in_files.filter(|_| !self.is_resumed);
        self.first_in_stream.into_iter().chain(in_files).min()
    }

    /// Declares that `thread` belongs to the run. Returns whether that was not known before.
    pub fn add_thread(&mut self, runtime: Runtime, thread: &str) -> bool {
        if thread.is_empty() {
            return false;
        }
        let is_new_in_runtime =
            self.threads.entry(runtime.base()).or_default().insert(thread.to_owned());
        let is_new_id = self.ids.threads.insert(thread.to_owned());
        is_new_in_runtime || is_new_id
    }

    pub fn has_threads(&self) -> bool {
        !self.ids.threads.is_empty()
    }

    pub fn threads(&self, runtime: Runtime) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.threads.get(&runtime.base()).unwrap_or(&NONE)
    }

    pub fn add_capture(&mut self, path: &str) {
        self.captures.insert(path.to_owned());
    }

    pub fn has_thread(&self, thread: &str) -> bool {
        self.ids.threads.contains(thread)
    }

    /// The sessions of the undecided files that have changed. `since` gives the time before which a
    /// file's work is old, if the file is.
    pub fn take_candidates(&mut self, since: impl Fn(&str) -> Option<Time>) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for path in std::mem::take(&mut self.changed) {
            let Some((facts, _)) = self.undecided.get_mut(&path) else { continue };
            let (since, mut sessions) = (since(&path), BTreeSet::new());
            // A file with a conflict has no entries, and so no candidate.
            let _ = facts.entries(|entry| {
                let is_work = matches!(entry.kind, EntryKind::Usage(_) | EntryKind::Turn(_));
                // A sub-agent's file is linked by its parent's, which also names the folder.
                if is_work && entry.time >= since && entry.run == entry.thread {
                    sessions.extend(entry.thread.map(|id| (entry.runtime, id.to_owned())));
                }
            });
            candidates.extend(sessions.into_iter().map(|(runtime, thread)| {
                Candidate::new(runtime, thread, Some(path.clone().into()), facts)
            }));
        }
        candidates
    }

    pub fn has_capture(&self, path: &str) -> bool {
        self.captures.contains(path)
    }

    /// Holds back a `batch` of facts from a file that may belong to another run.
    pub fn hold(&mut self, path: &str, batch: State) {
        let (facts, ids) = self.undecided.entry(path.to_owned()).or_default();
        facts.merge(batch);
        ids.learn(facts, |_| {});
        self.changed.insert(path.to_owned());
    }

    /// Finds one held file that is now linked to the run, and returns its path and its facts.
    pub fn release(&mut self) -> Option<(String, State)> {
        let ours = &self.ids;
        let (path, (mut facts, ids)) =
            self.undecided.extract_if(|_, (_, ids)| ids.belongs_to(ours)).next()?;
        if !(ids.threads.is_disjoint(&self.found) && ids.parents.is_disjoint(&self.found)) {
            self.found.extend(ids.threads);
            self.found_files.insert(path.clone());
        }
        self.add_capture(&path);
        self.learn(&mut facts);
        Some((path, facts))
    }
}
