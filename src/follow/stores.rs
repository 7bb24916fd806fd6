//! Follows the captures that are stores, such as OpenCode's database.
//!
//! A store has no end to read on from. So a [`Cursor`] finds the sessions that have changed, and
//! each batch of them is read as a small capture of its own.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::facts::LiveFacts;
use super::journal::Journal;
use super::own_run::Candidate;
use crate::read::Input;
use crate::read::identity::Stamp;
use crate::read::policy::skip_or_set_aside;
use crate::read::store::{self, Cursor, SessionChoice};
use crate::{Error, Filter, Options, Runtime};

/// SQLite makes a commit visible some time after its last write to the file. So a store whose files
/// have changed is read again after each of these delays.
const REREAD_DELAYS: [Duration; 4] = [
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(250),
    Duration::from_secs(2),
];

/// A store cannot be read while the agent creates or migrates it. A failure is reported only once
/// it has lasted this long.
const TOLERATED_FAILURE: Duration = Duration::from_secs(1);

/// Every followed store, by path.
pub struct Stores {
    options: Options,
    stores: BTreeMap<PathBuf, Store>,
}

struct Store {
    input: Input,
    /// It is looked up once, since that may open the store. An agent that is opening its database
    /// just then fails with "database is locked".
    runtime: Runtime,
    cursor: Cursor,
    /// The store has not been read yet, so the next reading covers every row.
    is_unread: bool,
    /// The store's stamps at the last check, and how many of its threads belonged to the supervised
    /// run then. A change in either causes a reading.
    seen: Option<(Vec<Stamp>, Option<usize>)>,
    /// When to read the store again, and the index of that delay in [`REREAD_DELAYS`].
    next_reread: Option<(Instant, usize)>,
    /// When the readings began to fail, if the last one failed.
    failing_since: Option<Instant>,
    /// The store's stamps when it was last searched for candidates, and since when it has had them.
    searched: Option<(Option<Vec<Stamp>>, Instant)>,
    /// The store's stamps before the agent started. Until they change, no search opens it.
    stamps_at_start: Option<Vec<Stamp>>,
    /// The sessions that were given as candidates.
    offered: HashSet<String>,
}

impl Stores {
    pub fn new(options: &Options) -> Self {
        Self { options: options.clone(), stores: BTreeMap::new() }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.stores.contains_key(path)
    }

    pub fn add(&mut self, path: PathBuf, input: Input) {
        let cursor = Cursor::default();
        let store = Store {
            input,
            runtime: store::format(&path).runtime(),
            stamps_at_start: None,
            cursor,
            is_unread: true,
            seen: None,
            next_reread: None,
            failing_since: None,
            searched: None,
            offered: HashSet::new(),
        };
        self.stores.insert(path, store);
    }

    /// Skips the rows that the store at `path` has now, so that only new usage counts.
    pub fn skip_history(&mut self, path: &Path) {
        if let Some(store) = self.stores.get_mut(path) {
            store.cursor = Cursor::at_end(path);
            store.is_unread = false;
            store.stamps_at_start = Stamp::of_capture(path);
        }
    }

    /// When [`reread_due`](Self::reread_due) has work to do.
    pub fn due(&self) -> Option<Instant> {
        self.stores.values().filter_map(|store| Some(store.next_reread?.0)).min()
    }

    /// Reads the store at `path` if it has changed. Returns whether it had anything new.
    pub fn read_changed(&mut self, path: &Path, facts: &mut LiveFacts) -> Result<bool, Error> {
        self.stores
            .get_mut(path)
            .map_or(Ok(false), |store| store.read_changed(path, &self.options, facts))
    }

    /// Like [`read_changed`](Self::read_changed), for every store.
    pub fn read_all_changed(&mut self, facts: &mut LiveFacts) -> Result<bool, Error> {
        let mut stores = self.stores.iter_mut();
        stores.try_fold(false, |found, (path, store)| {
            Ok(found | store.read_changed(path, &self.options, facts)?)
        })
    }

    /// Reads each store whose delay has passed, or in which the supervised run has gained a thread.
    pub fn reread_due(&mut self, facts: &mut LiveFacts) -> Result<bool, Error> {
        let now = Instant::now();
        let mut has_input = false;
        for (path, store) in &mut self.stores {
            if store.seen.as_ref().and_then(|(_, threads)| *threads) != store.own_threads(facts) {
                has_input |= store.read_changed(path, &self.options, facts)?;
            } else if let Some((_, nth)) = store.next_reread.filter(|(due, _)| *due <= now) {
                store.next_reread = REREAD_DELAYS.get(nth + 1).map(|wait| (now + *wait, nth + 1));
                has_input |= store.read(path, &self.options, facts, false)?;
            }
        }
        Ok(has_input)
    }

    /// Reads all that is left in the stores that are still there.
    pub fn finish(&mut self, facts: &mut LiveFacts) -> Result<(), Error> {
        let mut present = self.stores.iter_mut().filter(|(path, _)| path.exists());
        present.try_for_each(|(path, store)| store.read(path, &self.options, facts, true).map(drop))
    }

    /// The sessions that were given a prompt during the supervised run, in the stores of the
    /// runtimes that are `wanted`. Each is given once.
    pub fn candidates(
        &mut self,
        wanted: impl Fn(Runtime) -> bool,
        facts: &LiveFacts,
    ) -> Vec<Candidate> {
        let since = facts.since().map_or(i64::MIN, crate::Time::millis);
        let mut candidates = Vec::new();
        for (path, store) in &mut self.stores {
            let runtime = store.runtime;
            if !wanted(runtime) || !store.is_worth_searching(path) {
                continue;
            }
            // A store that cannot be read now is searched again at the next call.
            let origin = &store.input.origin;
            for thread in store::prompted(path, origin, since, |_| true).unwrap_or_default() {
                if facts.has_thread(&thread) || !store.offered.insert(thread.clone()) {
                    continue;
                }
                let family = BTreeSet::from([thread.clone()]);
                let choice = SessionChoice::Families(&family);
                let read = Cursor::default().advance(path, origin, &self.options, choice);
                let described = read.ok().flatten().unwrap_or_default();
                candidates.push(Candidate::new(runtime, thread, None, &described));
            }
        }
        candidates
    }

    /// Finds the run's thread by its prompt, for an `opencode run --attach` that printed nothing.
    /// If the prompts of several threads satisfy `matches`, none is claimed.
    pub fn claim_by_prompt(
        &self,
        matches: impl Fn(&str) -> bool,
        facts: &mut LiveFacts,
    ) -> Result<(), Error> {
        let since = facts.since().map_or(i64::MIN, crate::Time::millis);
        let mut threads = Vec::new();
        for (path, store) in &self.stores {
            let found = store::prompted(path, &store.input.origin, since, &matches)?;
            threads.extend(found.into_iter().map(|thread| (store.runtime, thread)));
        }
        if let [(runtime, thread)] = threads.as_slice() {
            facts.claim_thread(*runtime, thread);
        }
        Ok(())
    }
}

impl Store {
    /// How many threads of the store's runtime belong to the supervised run, or `None` if every
    /// thread counts.
    fn own_threads(&self, facts: &LiveFacts) -> Option<usize> {
        facts.own_threads(self.runtime).map(|threads| threads.len())
    }

    /// Whether the store has changed so lately that a commit may not have been seen yet.
    fn is_worth_searching(&mut self, path: &Path) -> bool {
        let stamps = Stamp::of_capture(path);
        if stamps == self.stamps_at_start {
            return false;
        }
        self.searched.take_if(|(known, _)| *known != stamps);
        let (_, changed) = self.searched.get_or_insert_with(|| (stamps, Instant::now()));
        changed.elapsed() <= REREAD_DELAYS[REREAD_DELAYS.len() - 1]
    }

    /// Reads the store if its files or the run's threads have changed.
    fn read_changed(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut LiveFacts,
    ) -> Result<bool, Error> {
        let threads = self.own_threads(facts);
        let stamps = (threads != Some(0)).then(|| Stamp::of_capture(path)).flatten();
        let seen = Some((stamps.unwrap_or_default(), threads));
        if self.seen == seen {
            return Ok(false);
        }
        self.seen = seen;
        self.next_reread = Some((Instant::now() + REREAD_DELAYS[0], 0));
        self.read(path, options, facts, false)
    }

    /// Reads and counts the sessions that have changed, and returns whether there were any. Only in
    /// the `last` reading does a failure become a gap or an error.
    fn read(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut LiveFacts,
        last: bool,
    ) -> Result<bool, Error> {
        let choice = match facts.own_threads(self.runtime) {
            Some(threads) if threads.is_empty() => return Ok(false),
            Some(threads) => SessionChoice::Families(threads),
            None if last => SessionChoice::Known,
            None => SessionChoice::Recent,
        };
        let Input { origin, walked, .. } = &self.input;
        let mut is_whole = self.is_unread && !matches!(choice, SessionChoice::Families(_));
        let read = match self.cursor.advance(path, origin, options, choice).transpose() {
            None => {
                self.failing_since = None;
                return Ok(false);
            }
            Some(Err(error)) if !last => {
                let since = self.failing_since.get_or_insert_with(Instant::now);
                if since.elapsed() >= TOLERATED_FAILURE && path.exists() {
                    facts.report_fault(&error);
                }
                // The reading is retried on a timer, since a lock ends without any write that would
                // wake us.
                self.next_reread
                    .get_or_insert((Instant::now() + TOLERATED_FAILURE, REREAD_DELAYS.len()));
                return Ok(false);
            }
            // The last reading has failed. A reading of the whole store at least keeps the rows
            // before the damage.
            Some(Err(_)) if matches!(choice, SessionChoice::Known) => {
                is_whole = true;
                store::read(path, origin, options, &Filter::default())
                    .and_then(crate::Capture::finish)
            }
            Some(read) => read,
        };
        self.failing_since = None;
        self.is_unread = false;
        let mut batch = skip_or_set_aside(read, origin, *walked)?;
        let mut journal = Journal::begin(Some(path), origin, options, facts);
        if journal.is_recording() {
            // Hashing the whole store at every change would cost too much, so the ledger gets a
            // hash of these rows' digest instead.
            journal.saw(batch.summary()?.digest.as_bytes());
            journal.is_store_change = !is_whole;
        }
        facts.claim_capture(origin);
        journal.end(origin, batch, facts);
        Ok(true)
    }
}
