//! Tells one run's files from those of the other runs that share its folders.

use std::collections::{BTreeSet, HashMap, HashSet};

use truetally::{EntryKind, Origin, Runtime, State};

#[derive(Default)]
pub struct Own {
    kin: Kin,
    /// The run's OpenCode sessions.
    pub sessions: BTreeSet<String>,
    files: HashSet<String>,
    /// A sub-agent may write before its parent does, so a file is never ruled out for good.
    held: HashMap<String, Held>,
}

struct Held {
    capture: Origin,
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
    /// Notes the ids in `facts`, and returns those of OpenCode sessions.
    ///
    /// Facts that do not add up give no ids. That is reported when they are counted.
    fn learn(&mut self, facts: &mut State) -> BTreeSet<String> {
        let threads = facts.thread_tallies().into_iter().flatten().map(|(id, _)| id);
        self.threads.extend(threads.filter(|id| !id.is_empty()).map(str::to_owned));
        let mut sessions = BTreeSet::new();
        let _ = facts.entries(|entry| {
            if let EntryKind::Turn(_) = entry.kind {
                self.parents.extend(entry.run.map(str::to_owned));
                // Local ids are only unique within a thread.
                let turn = entry.turn.filter(|turn| !turn.starts_with("local-"));
                self.turns.extend(turn.map(str::to_owned));
            }
            if entry.runtime == Runtime::OpenCode {
                sessions.extend(entry.thread.map(str::to_owned));
            }
        });
        sessions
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
        self.sessions.extend(self.kin.learn(facts));
    }

    /// Returns whether that is news.
    pub fn add_thread(&mut self, thread: &str) -> bool {
        !thread.is_empty() && self.kin.threads.insert(thread.to_owned())
    }

    pub fn has_threads(&self) -> bool {
        !self.kin.threads.is_empty()
    }

    pub fn has_file(&self, capture: &Origin) -> bool {
        self.files.contains(&capture.path)
    }

    pub fn hold(&mut self, capture: &Origin, batch: State) {
        let held = self.held.entry(capture.path.clone()).or_insert_with(|| Held {
            capture: capture.clone(),
            facts: State::new(),
            kin: Kin::default(),
        });
        held.facts.merge(batch);
        held.kin.learn(&mut held.facts);
    }

    /// The facts of one held file that has turned out to be the run's.
    pub fn release(&mut self) -> Option<(Origin, State)> {
        let ours = &self.kin;
        let (path, mut held) = self.held.extract_if(|_, held| held.kin.belongs_to(ours)).next()?;
        self.files.insert(path);
        self.learn(&mut held.facts);
        Some((held.capture, held.facts))
    }
}
