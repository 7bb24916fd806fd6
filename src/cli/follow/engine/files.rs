//! The files and stores under the followed paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use truetally::{Error, Options, Origin};

use super::facts::Facts;
use super::journal::Journal;
use super::mark::Mark;
use super::tail::Tail;
use truetally::read::open::{self, Opened};
use truetally::read::store::{Choice, Cursor};
use truetally::read::{self as find, Input, Location, policy::triage, store};

/// Each open file costs a descriptor and a line buffer. The rest are parked.
const MAX_OPEN: usize = 64;

/// Two notifications come early: SQLite's commit becomes visible after its last write, and a new
/// folder is announced before it is watched. So these are looked at again, after each of these waits.
const SECOND_LOOKS: [Duration; 4] = [
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(250),
    Duration::from_secs(2),
];

/// The size and modification time of a file that exists.
type Stamp = Option<(u64, SystemTime)>;

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

struct Store {
    origin: Origin,
    walked: bool,
    cursor: Cursor,
}

pub struct Files {
    roots: Vec<PathBuf>,
    template: Origin,
    options: Options,
    tails: BTreeMap<PathBuf, (Stamp, Tail)>,
    /// The tails that are open.
    open: BTreeSet<PathBuf>,
    stores: BTreeMap<PathBuf, Store>,
    /// When to look at a path again, and how many second looks it has had.
    again: BTreeMap<PathBuf, (Instant, usize)>,
}

impl Files {
    pub fn new(roots: &[PathBuf], template: Origin, options: Options) -> Self {
        Self {
            roots: roots.to_vec(),
            template,
            options,
            tails: BTreeMap::new(),
            open: BTreeSet::new(),
            stores: BTreeMap::new(),
            again: BTreeMap::new(),
        }
    }

    /// Notes the files that are there, to be opened only if they change. The same goes for the
    /// sessions in a store, unless a run will choose its own.
    pub fn skip_history(&mut self, facts: &mut Facts) {
        let skip_rows = facts.own_sessions().is_none();
        for path in self.roots.clone().iter().flat_map(|root| self.find(root)).collect::<Vec<_>>() {
            facts.history.add(&path);
            if let Some((known, _)) = self.tails.get_mut(&path) {
                *known = stamp(&path);
            } else if let Some(store) = self.stores.get_mut(&path).filter(|_| skip_rows) {
                store.cursor = Cursor::at_end(&path);
            }
        }
    }

    /// When [`look`](Self::look) has work to do, even if nothing has changed.
    pub fn due(&self) -> Option<Instant> {
        self.again.values().map(|&(due, _)| due).min()
    }

    /// Reads what is new at or under the `changed` paths. Returns whether there was anything.
    pub fn look(&mut self, mut changed: Vec<PathBuf>, facts: &mut Facts) -> Result<bool, Error> {
        let now = Instant::now();
        let due: Vec<_> = self.again.extract_if(.., |_, (due, _)| *due <= now).collect();
        let notified = changed.len();
        for (path, (_, looks)) in due {
            if let Some(&wait) = SECOND_LOOKS.get(looks + 1) {
                self.again.insert(path.clone(), (now + wait, looks + 1));
            }
            changed.push(path);
        }
        let mut has_input = false;
        for (index, path) in changed.iter().enumerate() {
            for file in self.find(path) {
                has_input |= self.read(&file, facts, false)?;
            }
            let is_early = self.stores.contains_key(path) || path.is_dir();
            if index < notified && is_early && !(self.roots.contains(path) && path.is_dir()) {
                self.again.insert(path.clone(), (now + SECOND_LOOKS[0], 0));
            }
        }
        Ok(has_input)
    }

    pub fn look_everywhere(&mut self, facts: &mut Facts) -> Result<bool, Error> {
        self.look(self.roots.clone(), facts)
    }

    /// The captures at or under `path`, each of which gets a tail or a store if it has none.
    fn find(&mut self, path: &Path) -> Vec<PathBuf> {
        let is_named = self.roots.iter().any(|root| root == path);
        let mut inputs = Vec::new();
        if path.is_dir() || path.is_file() && (is_named || find::has_capture_name(path)) {
            inputs = find::find(path, &self.template, self.options.strict);
        }
        // An open file that was moved away may have lines that are not read yet.
        let moved = self.open.iter().filter(|open| open.starts_with(path) && !open.exists());
        let mut found: Vec<_> = moved.cloned().collect();
        for Input { location, mut origin, walked, .. } in inputs {
            let path = match location {
                Location::File(path) => path,
                // Reading it fails in turn, which leaves the gap.
                Location::Unreadable(_) => PathBuf::from(&origin.path),
                _ => continue,
            };
            if !self.tails.contains_key(&path) && !self.stores.contains_key(&path) {
                let walked = walked || !is_named;
                origin.keep_going |= walked && !self.options.strict;
                origin.order = u32::try_from(self.tails.len()).unwrap_or(u32::MAX);
                let name = path.file_name().unwrap_or_default();
                if name.eq_ignore_ascii_case("opencode.db")
                    || !walked && matches!(open::file(&path), Ok(Opened::Store(_)))
                {
                    let cursor = Cursor::default();
                    self.stores.insert(path.clone(), Store { origin, walked, cursor });
                } else {
                    self.tails.insert(path.clone(), (None, Tail::new(origin, walked)));
                }
            }
            found.push(path);
        }
        found
    }

    fn read(&mut self, path: &Path, facts: &mut Facts, last: bool) -> Result<bool, Error> {
        if let Some(store) = self.stores.get_mut(path) {
            return store.read(path, &self.options, facts, last);
        }
        let Some((known, tail)) = self.tails.get_mut(path) else { return Ok(false) };
        let present = stamp(path);
        let has_changed = std::mem::replace(known, present) != present;
        // Times are coarse, so an open file is checked by its text.
        if has_changed || tail.is_open() || tail.is_short() {
            tail.read(path, &self.options, facts, last)?;
            if tail.is_open() {
                self.open.insert(path.to_owned());
            } else {
                self.open.remove(path);
            }
        }
        if self.open.len() > MAX_OPEN {
            self.park_stalest();
        }
        Ok(has_changed)
    }

    fn park_stalest(&mut self) {
        let modified = |path: &&PathBuf| Some(self.tails.get(*path)?.0?.1);
        let Some(path) = self.open.iter().min_by_key(modified).cloned() else { return };
        self.open.remove(&path);
        if let Some((_, tail)) = self.tails.get_mut(&path) {
            tail.park();
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &str> {
        self.open.iter().filter_map(|path| self.tails.get(path)?.1.running())
    }

    pub fn stores(&self) -> impl Iterator<Item = (&Path, &Origin)> {
        self.stores.iter().map(|(path, store)| (path.as_path(), &store.origin))
    }

    /// Reads what is left, and ends every capture.
    pub fn finish(mut self, facts: &mut Facts) -> Result<(), Error> {
        for root in self.roots.clone() {
            self.find(&root).iter().try_for_each(|path| self.read(path, facts, true).map(drop))?;
        }
        let mut lost = Vec::new();
        for (path, (_, tail)) in &mut self.tails {
            lost.extend(tail.finish(path, facts)?.into_iter().map(|ending| (path.clone(), ending)));
        }
        for (path, ending) in lost {
            if self.heir(&ending.mark).is_none() {
                self.tails[&path].1.end(ending, facts)?;
            }
        }
        // Only now can a move be told from a copy: a compressor removes its source last.
        let exec_paths = facts.exec_paths();
        let mut moves = Vec::new();
        for (_, tail) in self.tails.values() {
            if exec_paths.contains(&tail.origin().path) {
                let heirs = tail.former().iter().filter_map(|mark| self.heir(mark));
                moves.extend(heirs.map(|heir| [tail.origin(), heir.origin()]));
            }
        }
        facts.join_captures(moves);
        Ok(())
    }

    /// Where a text that was moved, compressed or rewritten goes on.
    fn heir(&self, mark: &Mark) -> Option<&Tail> {
        let mut tails = self.tails.iter();
        tails.find_map(|(path, (_, tail))| tail.continues(path, mark).then_some(tail))
    }
}

impl Store {
    fn read(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut Facts,
        last: bool,
    ) -> Result<bool, Error> {
        let choice = match facts.own_sessions() {
            Some(sessions) if sessions.is_empty() => return Ok(false),
            Some(sessions) => Choice::Families(sessions),
            None if last => Choice::Known,
            None => Choice::Recent,
        };
        let capture = match self.cursor.advance(path, &self.origin, options, choice) {
            Ok(None) => return Ok(false),
            Ok(Some(capture)) => Ok(capture),
            // A store that is being created or migrated is tried again at its next change.
            Err(_) if !last => return Ok(false),
            Err(_) if matches!(choice, Choice::Known) => {
                store::read(path, &self.origin, options, &Default::default())
            }
            Err(error) => Err(error),
        };
        let mut batch = triage(capture, &self.origin, self.walked)?;
        let mut journal = Journal::begin(Some(path), &self.origin, options, facts);
        // Hashing the whole store at every change would cost too much. These rows' digest stands in.
        journal.saw(batch.summary()?.digest.as_bytes());
        journal.end(&self.origin, batch, facts, Facts::add_own);
        Ok(true)
    }
}
