//! Tells one run's files from those of the other runs that share its folders.

use std::collections::{BTreeSet, HashMap, HashSet};

use truetally::{Entry, EntryKind, Error, Format, Origin, Runtime, State, Time};

use super::facts::History;

#[derive(Default)]
pub struct Own {
    kin: Kin,
    /// The run's OpenCode sessions.
    pub sessions: BTreeSet<String>,
    files: HashSet<String>,
    /// A sub-agent may write before its parent does, so a file is never ruled out for good.
    held: HashMap<String, Held>,
    has_old_file: bool,
    /// The first error of each capture, until it is reported.
    faults: HashMap<String, Option<Error>>,
    first_in_stream: Option<Time>,
    first_in_rollouts: Option<Time>,
}

#[derive(Default)]
struct Held {
    facts: State,
    kin: Kin,
}

/// The ids that tie captures to each other.
#[derive(Default)]
struct Kin {
    threads: HashSet<String>,
    /// The threads that those work for.
    parents: HashSet<String>,
    /// A review shares the id of its turn with the thread that asked for it.
    turns: HashSet<String>,
}

impl Kin {
    /// Notes the ids in `facts`, and shows each entry to `visit`.
    ///
    /// Facts that do not add up give no ids. That is reported when they are counted.
    fn learn(&mut self, facts: &mut State, mut visit: impl FnMut(&Entry<'_>)) {
        let threads = facts.thread_tallies().into_iter().flatten().map(|(id, _)| id);
        self.threads.extend(threads.filter(|id| !id.is_empty()).map(str::to_owned));
        let _ = facts.entries(|entry| {
            if let EntryKind::Turn(_) = entry.kind {
                self.parents.extend(entry.run.map(str::to_owned));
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

impl Own {
    /// Takes every thread in `facts` to be the run's.
    pub fn learn(&mut self, facts: &mut State) {
        self.kin.learn(facts, |entry| {
            if entry.runtime == Runtime::OpenCode {
                self.sessions.extend(entry.thread.map(str::to_owned));
            }
            let first = match entry.format {
                Some(Format::OpenCodeRun) => &mut self.first_in_stream,
                Some(Format::CodexRollout) => &mut self.first_in_rollouts,
                _ => return,
            };
            *first = first.iter().copied().chain(entry.time).min();
        });
    }

    pub fn note_fault(&mut self, error: &Error) {
        self.faults.entry(error.path.clone()).or_insert_with(|| Some(error.clone()));
    }

    pub fn take_faults(&mut self) -> Vec<Error> {
        let own = self.faults.iter_mut().filter(|(path, _)| self.files.contains(*path));
        own.filter_map(|(_, fault)| fault.take()).collect()
    }

    /// When the run began by the agent's clock, which may be behind ours, as far as that shows.
    ///
    /// All that is on its stdout is this invocation's, and so is all of a thread that it created.
    pub fn began(&self) -> Option<Time> {
        let in_rollouts = self.first_in_rollouts.filter(|_| !self.has_old_file);
        self.first_in_stream.into_iter().chain(in_rollouts).min()
    }

    /// Returns whether that is news.
    pub fn add_thread(&mut self, thread: &str) -> bool {
        !thread.is_empty() && self.kin.threads.insert(thread.to_owned())
    }

    pub fn has_threads(&self) -> bool {
        !self.kin.threads.is_empty()
    }

    pub fn add_file(&mut self, capture: &Origin) {
        if !self.has_file(capture) {
            self.files.insert(capture.path.clone());
        }
    }

    pub fn has_file(&self, capture: &Origin) -> bool {
        self.files.contains(&capture.path)
    }

    pub fn hold(&mut self, capture: &Origin, batch: State) {
        let held = self.held.entry(capture.path.clone()).or_default();
        held.facts.merge(batch);
        held.kin.learn(&mut held.facts, |_| {});
    }

    /// The facts of one held file that has turned out to be the run's.
    pub fn release(&mut self, history: &History) -> Option<State> {
        let ours = &self.kin;
        let (path, mut held) = self.held.extract_if(|_, held| held.kin.belongs_to(ours)).next()?;
        self.has_old_file |= history.has(path.as_ref());
        self.files.insert(path);
        self.learn(&mut held.facts);
        Some(held.facts)
    }
}
