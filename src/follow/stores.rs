//! The stores among the followed captures.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::facts::Facts;
use super::journal::Journal;
use crate::read::Input;
use crate::read::identity::Stamp;
use crate::read::policy::triage;
use crate::read::store::{self, Choice, Cursor};
use crate::{Error, Filter, Options};

/// A commit becomes visible only after its last write, so a store that has changed is looked at
/// again after each of these waits.
const SECOND_LOOKS: [Duration; 4] = [
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(250),
    Duration::from_secs(2),
];

/// A store cannot be read while it is being created or migrated. Past this, that is reported.
const FAILURE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Stores {
    options: Options,
    stores: BTreeMap<PathBuf, Store>,
}

struct Store {
    input: Input,
    cursor: Cursor,
    /// The next reading is the first, and so is of every row.
    is_unread: bool,
    /// Its stamps and how many of its threads counted, at the last look.
    seen: Option<(Vec<Stamp>, Option<usize>)>,
    /// When to look again, and how many second looks it has had.
    again: Option<(Instant, usize)>,
    failing_since: Option<Instant>,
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
        let store =
            Store { input, cursor, is_unread: true, seen: None, again: None, failing_since: None };
        self.stores.insert(path, store);
    }

    /// Leaves out the rows that the store at `path` has now.
    pub fn skip_history(&mut self, path: &Path) {
        if let Some(store) = self.stores.get_mut(path) {
            (store.cursor, store.is_unread) = (Cursor::at_end(path), false);
        }
    }

    /// When [`look_again`](Self::look_again) has work to do.
    pub fn due(&self) -> Option<Instant> {
        self.stores.values().filter_map(|store| Some(store.again?.0)).min()
    }

    /// Reads the store at `path` if it has changed. Returns whether it had anything new.
    pub fn look(&mut self, path: &Path, facts: &mut Facts) -> Result<bool, Error> {
        self.stores.get_mut(path).map_or(Ok(false), |store| store.look(path, &self.options, facts))
    }

    pub fn look_at_all(&mut self, facts: &mut Facts) -> Result<bool, Error> {
        let mut stores = self.stores.iter_mut();
        stores.try_fold(false, |found, (path, store)| {
            Ok(found | store.look(path, &self.options, facts)?)
        })
    }

    /// Reads the stores whose second look is due, or in which the run has found a thread of its own.
    pub fn look_again(&mut self, facts: &mut Facts) -> Result<bool, Error> {
        let (now, mut has_input) = (Instant::now(), false);
        for (path, store) in &mut self.stores {
            if store.seen.as_ref().and_then(|(_, threads)| *threads) != own_threads(path, facts) {
                has_input |= store.look(path, &self.options, facts)?;
            } else if let Some((_, looks)) = store.again.filter(|(due, _)| *due <= now) {
                store.again = SECOND_LOOKS.get(looks + 1).map(|wait| (now + *wait, looks + 1));
                has_input |= store.read(path, &self.options, facts, false)?;
            }
        }
        Ok(has_input)
    }

    /// Reads all that is left in the stores that are still there.
    pub fn finish(&mut self, facts: &mut Facts) -> Result<(), Error> {
        let mut present = self.stores.iter_mut().filter(|(path, _)| path.exists());
        present.try_for_each(|(path, store)| store.read(path, &self.options, facts, true).map(drop))
    }

    /// Takes the one thread that was given a prompt which `matches` to be the run's own. Of several,
    /// none is taken.
    pub fn claim_by_prompt(
        &self,
        matches: impl Fn(&str) -> bool,
        facts: &mut Facts,
    ) -> Result<(), Error> {
        let since = facts.since().map_or(i64::MIN, crate::Time::millis);
        let mut threads = Vec::new();
        for (path, store) in &self.stores {
            let found = store::prompted(path, &store.input.origin, since, &matches)?;
            threads.extend(found.into_iter().map(|thread| (store::format(path).runtime(), thread)));
        }
        if let [(runtime, thread)] = threads.as_slice() {
            facts.claim_thread(*runtime, thread);
        }
        Ok(())
    }
}

/// How many threads of the store's runtime count, unless all do.
fn own_threads(path: &Path, facts: &Facts) -> Option<usize> {
    facts.own_threads(|| store::format(path).runtime()).map(|threads| threads.len())
}

impl Store {
    fn look(&mut self, path: &Path, options: &Options, facts: &mut Facts) -> Result<bool, Error> {
        let threads = own_threads(path, facts);
        let stamps = (threads != Some(0)).then(|| Stamp::of_capture(path)).flatten();
        let seen = Some((stamps.unwrap_or_default(), threads));
        if self.seen == seen {
            return Ok(false);
        }
        (self.seen, self.again) = (seen, Some((Instant::now() + SECOND_LOOKS[0], 0)));
        self.read(path, options, facts, false)
    }

    /// After the `last` reading nothing more will come.
    fn read(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut Facts,
        last: bool,
    ) -> Result<bool, Error> {
        let choice = match facts.own_threads(|| store::format(path).runtime()) {
            Some(threads) if threads.is_empty() => return Ok(false),
            Some(threads) => Choice::Families(threads),
            None if last => Choice::Known,
            None => Choice::Recent,
        };
        let Input { origin, walked, .. } = &self.input;
        let mut is_whole = self.is_unread && !matches!(choice, Choice::Families(_));
        let read = match self.cursor.advance(path, origin, options, choice).transpose() {
            None => {
                self.failing_since = None;
                return Ok(false);
            }
            Some(Err(error)) if !last => {
                let since = self.failing_since.get_or_insert_with(Instant::now);
                if since.elapsed() >= FAILURE_PATIENCE && path.exists() {
                    facts.report_fault(&error);
                }
                // It is tried until it works, since a lock ends without a write.
                self.again.get_or_insert((Instant::now() + FAILURE_PATIENCE, SECOND_LOOKS.len()));
                return Ok(false);
            }
            // A reading of the whole store keeps what comes before the damage.
            Some(Err(_)) if matches!(choice, Choice::Known) => {
                is_whole = true;
                store::read(path, origin, options, &Filter::default())
                    .and_then(crate::Capture::finish)
            }
            Some(read) => read,
        };
        (self.failing_since, self.is_unread) = (None, false);
        let mut batch = triage(read, origin, *walked)?;
        let mut journal = Journal::begin(Some(path), origin, options, facts);
        if journal.is_recording() {
            // Hashing the whole store at every change would cost too much. These rows' digest stands in.
            journal.saw(batch.summary()?.digest.as_bytes());
            journal.is_store_change = !is_whole;
        }
        facts.claim_capture(origin);
        journal.end(origin, batch, facts);
        Ok(true)
    }
}
