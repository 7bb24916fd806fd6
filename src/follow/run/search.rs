//! Finds the sessions of a run whose stdout does not name them, as with a terminal UI.
//!
//! Any session that works while the run lasts is a candidate. The system may show whose it is: a
//! process holds its file open, or has left a note with its id. Otherwise a session in the agent's
//! folder is presumed to be the run's, so that a budget errs towards stopping.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::command;
use super::process::Process;
use super::system::Agent;
use crate::follow::own_run::Candidate;
use crate::follow::{Error, Follower};
use crate::model::hashed_folder;
use crate::{Runtime, read};

/// The least time between two looks. A costly look is followed by a pause ten times as long.
const INTERVAL: Duration = Duration::from_millis(50);
const PAUSE_FACTOR: u32 = 10;

/// If no process is recognised as an agent, stdout has this long to name the run's thread before a
/// session is presumed.
const WAIT_FOR_STREAM: Duration = Duration::from_secs(1);

/// What has been learned about one run's sessions.
pub struct Search {
    /// The runtime that the command is named after.
    named: Option<Runtime>,
    /// Whether this process reads the agent's stdout.
    reads_stdout: bool,
    /// The runtimes that the run has started, each with whether its stdout names its threads.
    started: HashMap<Runtime, bool>,
    /// The runtimes whose sessions the system shows, so that none has to be presumed.
    shown: HashSet<Runtime>,
    /// The folders in which the run's processes were seen, and those that the command names.
    folders: BTreeSet<PathBuf>,
    arguments: Vec<OsString>,
    /// The sessions that another process was seen to have.
    strangers: HashSet<String>,
    /// The candidates that wait for stdout, with when each was first seen.
    waiting: HashMap<String, (Instant, Candidate)>,
    has_claimed: bool,
    /// The sessions that are counted, though another agent may have written them.
    pub doubtful: BTreeSet<String>,
    next_look: Instant,
}

enum Verdict {
    Own,
    /// Nothing shows whose the session is, and another agent may have written it.
    Doubtful,
    Other,
    Wait,
}

impl Search {
    pub fn new(named: Option<Runtime>, arguments: &[OsString], reads_stdout: bool) -> Self {
        let streams = |runtime| reads_stdout && command::streams(runtime, arguments);
        let words = arguments.iter().filter_map(|word| word.to_str());
        let paths = words.map(|word| word.split_once('=').map_or(word, |(_, value)| value));
        let folders = paths.chain(["."]).filter_map(|path| fs::canonicalize(path).ok());
        Self {
            named,
            reads_stdout,
            started: named.map(|runtime| (runtime.base(), streams(runtime))).into_iter().collect(),
            shown: HashSet::new(),
            folders: folders.chain(std::env::current_dir()).filter(|it| it.is_dir()).collect(),
            arguments: arguments.to_vec(),
            strangers: HashSet::new(),
            waiting: HashMap::new(),
            has_claimed: false,
            doubtful: BTreeSet::new(),
            next_look: Instant::now(),
        }
    }

    /// Whether stdout alone says which sessions are the run's.
    fn is_needless(&self) -> bool {
        self.named.is_some_and(|runtime| self.started[&runtime.base()])
    }

    /// How long the run may go without a call of [`look`](Self::look).
    pub fn timeout(&self) -> Option<Duration> {
        let wait = self.next_look.saturating_duration_since(Instant::now());
        (!self.is_needless()).then_some(wait.max(INTERVAL))
    }

    /// Claims the new candidates that belong to the run. After the `last` look none is left waiting.
    pub fn look(&mut self, agent: &Agent, follower: &mut Follower, last: bool) -> Vec<Error> {
        let start = Instant::now();
        if self.is_needless() || start < self.next_look && !last {
            return Vec::new();
        }
        let only = self.named.map(Runtime::base);
        let is_wanted = |runtime: Runtime| only.is_none_or(|only| only == runtime.base());
        let mut new = follower.facts.take_candidates();
        new.extend(follower.files.stores.candidates(is_wanted, &follower.facts));
        for candidate in new.into_iter().filter(|it| is_wanted(it.runtime)) {
            let since = self.waiting.get(&candidate.thread).map_or(start, |(since, _)| *since);
            self.waiting.insert(candidate.thread.clone(), (since, candidate));
        }
        let mut notices = Vec::new();
        if !self.waiting.is_empty() {
            let processes = agent.processes();
            self.learn(&processes);
            for (thread, (since, candidate)) in std::mem::take(&mut self.waiting) {
                if follower.facts.has_thread(&thread) {
                    continue;
                }
                let has_waited = last || since.elapsed() >= WAIT_FOR_STREAM;
                let is_named = follower.facts.has_own_threads() && !self.has_claimed;
                match self.judge(&candidate, &processes, is_named, has_waited) {
                    Verdict::Other => continue,
                    Verdict::Wait => {
                        self.waiting.insert(thread, (since, candidate));
                        continue;
                    }
                    Verdict::Doubtful => {
                        notices.push(Error::MayBeAnothers(thread.clone()));
                        self.doubtful.insert(thread.clone());
                    }
                    Verdict::Own => {}
                }
                self.has_claimed |= !is_named;
                follower.facts.claim_found_thread(candidate.runtime, &thread);
            }
        }
        self.next_look = Instant::now() + INTERVAL.max(start.elapsed() * PAUSE_FACTOR);
        notices
    }

    /// Notes the folders and the agents of the run's processes.
    fn learn(&mut self, processes: &[Process]) {
        for process in processes.iter().filter(|it| it.is_own) {
            self.folders.extend(process.folder().filter(|it| it.parent().is_some()));
            if let Some(runtime) = process.runtime.filter(|_| self.named.is_none()) {
                *self.started.entry(runtime.base()).or_default() |=
                    self.reads_stdout && command::streams(runtime, &process.arguments);
            }
        }
    }

    /// `is_named` says that stdout has named some thread.
    fn judge(
        &mut self,
        candidate: &Candidate,
        processes: &[Process],
        is_named: bool,
        has_waited: bool,
    ) -> Verdict {
        let runtime = candidate.runtime.base();
        let is_agent = |it: &Process| it.runtime.is_some_and(|its| its.base() == runtime);
        let mut is_held_by_another = false;
        for process in processes.iter().filter(|it| it.is_own || is_agent(it)) {
            let noted = noted_session(candidate.runtime, process.id);
            let has_it = noted.as_ref() == Some(&candidate.thread)
                || candidate.file.as_ref().is_some_and(|file| process.writes(file));
            if process.is_own && is_agent(process) && (has_it || noted.is_some()) {
                self.shown.insert(runtime);
            }
            if has_it && process.is_own {
                return Verdict::Own;
            }
            // A daemon works for any client, so it shows nothing.
            is_held_by_another |= has_it && !process.is_daemon();
        }
        if is_held_by_another {
            self.strangers.insert(candidate.thread.clone());
        }
        let is_asked_for = self.arguments.iter().any(|word| *word == *candidate.thread);
        if self.strangers.contains(&candidate.thread)
            || self.shown.contains(&runtime)
            || !is_asked_for && candidate.folder.as_ref().is_some_and(|it| !self.works_in(it))
        {
            return Verdict::Other;
        }
        let is_near = |it: &&Process| {
            let folder = it.folder().filter(|_| !it.is_daemon());
            folder.is_none_or(|folder| self.works_in(&folder.to_string_lossy()))
        };
        let has_neighbour =
            processes.iter().filter(|it| !it.is_own && is_agent(it)).any(|it| is_near(&it));
        // Where the system lists no processes, only a second session hints at a second agent.
        let is_doubtful = has_neighbour || processes.is_empty() && self.has_claimed;
        match self.started.get(&runtime) {
            Some(true) => Verdict::Other,
            None if is_named => Verdict::Other,
            None if !has_waited => Verdict::Wait,
            _ if is_doubtful => Verdict::Doubtful,
            _ => Verdict::Own,
        }
    }

    /// Whether a session in `folder` may be the run's. Some agents record the root of the
    /// repository, or only a hash of the folder.
    fn works_in(&self, folder: &str) -> bool {
        let path = fs::canonicalize(folder).unwrap_or_else(|_| folder.into());
        let hashed = |own: &Path| {
            hashed_folder(&hex::encode(Sha256::digest(own.as_os_str().as_encoded_bytes())))
        };
        if !path.is_absolute() {
            // A remote says nothing about where the session ran.
            return !folder.starts_with("folder-")
                || self.folders.iter().any(|own| hashed(own).as_deref() == Some(folder));
        }
        let is_root = path.join(".git").exists();
        self.folders.iter().any(|own| path.starts_with(own) || is_root && own.starts_with(&path))
    }
}

/// The session that the process `id` has now, if its runtime keeps a note of that.
fn noted_session(runtime: Runtime, id: u32) -> Option<String> {
    let spec = runtime.spec();
    let (notes, key) = spec.launch.process_notes?;
    read::local::folders(&spec.files).into_iter().find_map(|home| {
        let text = fs::read(home.join(notes).join(format!("{id}.json"))).ok()?;
        let note: serde_json::Value = serde_json::from_slice(&text).ok()?;
        Some(note.get(key)?.as_str()?.to_owned())
    })
}
