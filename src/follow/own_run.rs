//! Tells one run's files from those of the other runs that share its folders.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::read::store;
use crate::runtimes::SourceRole;
use crate::{Entry, EntryKind, Runtime, State, Time};

#[derive(Default)]
pub struct OwnRun {
    ids: RunIds,
    /// The run's threads, for choosing rows in their runtime's store.
    threads: BTreeMap<Runtime, BTreeSet<String>>,
    /// The paths of the captures that count.
    captures: HashSet<String>,
    /// The other files. A sub-agent may write before its parent does, so none is ruled out for good.
    undecided: HashMap<String, (State, RunIds)>,
    /// One of the run's files was there before it began.
    pub is_resumed: bool,
    first_in_stream: Option<Time>,
    first_in_files: Option<Time>,
}

/// The ids that tie the captures of one run to each other.
#[derive(Default)]
struct RunIds {
    threads: HashSet<String>,
    /// The threads that those work for.
    parents: HashSet<String>,
    /// A review shares the id of its turn with the thread that asked for it.
    turns: HashSet<String>,
}

impl RunIds {
    /// Notes the ids in `facts`, and shows each entry to `visit`.
    ///
    /// Facts that do not add up give no ids. That is reported when they are counted.
    fn learn(&mut self, facts: &mut State, mut visit: impl FnMut(&Entry<'_>)) {
        let threads = facts.thread_tallies().into_iter().flatten().map(|(id, _)| id);
        self.threads.extend(threads.filter(|id| !id.is_empty()).map(str::to_owned));
        let _ = facts.entries(|entry| {
            if let Some(parent) = entry.run.filter(|run| !self.parents.contains(*run)) {
                self.parents.insert(parent.to_owned());
            }
            if let EntryKind::Turn(_) = entry.kind {
                // Local ids are only unique within a thread.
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
    /// Takes every thread in `facts` to be the run's.
    pub fn learn(&mut self, facts: &mut State) {
        self.ids.learn(facts, |entry| {
            let threads = self.threads.entry(entry.runtime).or_default();
            if let Some(thread) = entry.thread.filter(|thread| !threads.contains(*thread)) {
                threads.insert(thread.to_owned());
            }
            let Some(format) = entry.format else { return };
            let first = match format.spec().role {
                SourceRole::Stream => &mut self.first_in_stream,
                SourceRole::Record if !store::is_store_format(format) => &mut self.first_in_files,
                _ => return,
            };
            *first = first.iter().copied().chain(entry.time).min();
        });
    }

    /// When the run began by the agent's clock, which may be behind ours, as far as that shows.
    ///
    /// All that is on its stdout is this invocation's, and so is all in the files that it created.
    pub fn began(&self) -> Option<Time> {
        let in_files = self.first_in_files.filter(|_| !self.is_resumed);
        self.first_in_stream.into_iter().chain(in_files).min()
    }

    /// Returns whether that is news.
    pub fn add_thread(&mut self, runtime: Runtime, thread: &str) -> bool {
        !thread.is_empty()
            && self.threads.entry(runtime).or_default().insert(thread.to_owned())
                | self.ids.threads.insert(thread.to_owned())
    }

    pub fn has_threads(&self) -> bool {
        !self.ids.threads.is_empty()
    }

    pub fn threads(&self, runtime: Runtime) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.threads.get(&runtime).unwrap_or(&NONE)
    }

    pub fn add_capture(&mut self, path: &str) {
        self.captures.insert(path.to_owned());
    }

    /// Forgets which threads and files are the run's, but for its stream.
    pub fn start_over(&mut self, stream: &str) {
        *self = Self { undecided: std::mem::take(&mut self.undecided), ..Self::default() };
        self.add_capture(stream);
    }

    pub fn has_capture(&self, path: &str) -> bool {
        self.captures.contains(path)
    }

    /// Keeps the facts of a file that may be another run's.
    pub fn hold(&mut self, path: &str, batch: State) {
        let (facts, ids) = self.undecided.entry(path.to_owned()).or_default();
        facts.merge(batch);
        ids.learn(facts, |_| {});
    }

    /// The path and the facts of one held file that has turned out to be the run's.
    pub fn release(&mut self) -> Option<(String, State)> {
        let ours = &self.ids;
        let (path, (mut facts, _)) =
            self.undecided.extract_if(|_, (_, ids)| ids.belongs_to(ours)).next()?;
        self.add_capture(&path);
        self.learn(&mut facts);
        Some((path, facts))
    }
}
