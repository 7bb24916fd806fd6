//! The captures under the followed paths: finding new ones, and choosing which stay open.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::facts::Facts;
use super::settings::Settings;
use super::stores::Stores;
use super::tail::Tail;
use crate::read::driver::feed::unreadable;
use crate::read::identity::{Change, Edges, Proof, Stamp};
use crate::read::own_files::OwnFile;
use crate::read::policy::triage;
use crate::read::{self, Cache, Input, Location, Reader, names, store};
use crate::{Error, Options, Origin};

/// Each open file costs a descriptor, and a look ten times a second.
const MAX_OPEN: usize = 64;

/// A file that is closed to make room keeps its place, at the cost of a line buffer. Past this
/// many, the stalest is read from its start if it changes again.
const MAX_PAUSED: usize = 1024;

pub struct Files {
    roots: Vec<PathBuf>,
    /// The roots are the user's own folders, which count from now on and need not exist.
    is_local: bool,
    template: Origin,
    options: Options,
    cache: Option<Cache>,
    tails: BTreeMap<PathBuf, Followed>,
    open: BTreeSet<PathBuf>,
    paused: BTreeSet<PathBuf>,
    /// The threads whose files were looked for as history.
    sought: BTreeSet<String>,
    pub stores: Stores,
}

struct Followed {
    tail: Tail,
    /// The file's stamp at the last look.
    stamp: Option<Stamp>,
    /// It has changed since following began, so it is likely to change again.
    is_active: bool,
}

/// What a walk has found.
#[derive(Default)]
struct Found {
    captures: Vec<PathBuf>,
    /// What cannot be read or is not to be opened.
    others: Vec<Input>,
}

impl Files {
    pub fn new(roots: &[PathBuf], settings: &Settings, is_local: bool) -> Self {
        Self {
            roots: roots.to_vec(),
            is_local,
            template: settings.template.clone(),
            options: settings.options.clone(),
            cache: settings.cache.clone(),
            tails: BTreeMap::new(),
            open: BTreeSet::new(),
            paused: BTreeSet::new(),
            sought: BTreeSet::new(),
            stores: Stores::new(&settings.options),
        }
    }

    /// Reads what is there. In the user's own folders it is only noted, to be opened if it changes.
    pub fn first_look(&mut self, facts: &mut Facts) -> Result<(), Error> {
        let found = self.find_all();
        self.report(&found.others, facts)?;
        for path in found.captures {
            if !self.is_local {
                self.read(&path, facts, Look::First)?;
                continue;
            }
            facts.history.add(&path);
            if let Some(followed) = self.tails.get_mut(&path) {
                followed.stamp = Stamp::of(&path);
            } else if !facts.is_one_run() {
                // A run chooses its own rows by their thread.
                self.stores.skip_history(&path);
            }
        }
        self.cache.iter().for_each(Cache::flush);
        Ok(())
    }

    /// Reads what is new at or under the `changed` paths. Returns whether there was anything.
    pub fn look(&mut self, changed: &[PathBuf], facts: &mut Facts) -> Result<bool, Error> {
        let mut found = Found::default();
        changed.iter().for_each(|path| self.find(path, &mut found));
        self.read_each(found.captures, facts)
    }

    /// Does so for the stores and the open files.
    pub fn look_at_active(&mut self, facts: &mut Facts) -> Result<bool, Error> {
        let open = self.open.iter().cloned().collect();
        Ok(self.read_each(open, facts)? | self.stores.look_at_all(facts)?)
    }

    /// Does so for everything.
    pub fn look_everywhere(&mut self, facts: &mut Facts) -> Result<bool, Error> {
        let found = self.find_all();
        self.report(&found.others, facts)?;
        self.read_each(found.captures, facts)
    }

    fn read_each(&mut self, paths: Vec<PathBuf>, facts: &mut Facts) -> Result<bool, Error> {
        let read = |found, path: &PathBuf| Ok(found | self.read(path, facts, Look::Again)?);
        let found = paths.iter().try_fold(false, read)?;
        self.read_ancestors(facts);
        Ok(found)
    }

    /// Reads, as history, the old files that say which of a fork's readings are copies.
    fn read_ancestors(&mut self, facts: &mut Facts) {
        let is_new = |thread: &String| !self.sought.contains(thread);
        let Some(thread) = facts.missing_ancestors().into_iter().find(is_new) else { return };
        let reader = Reader::new(self.options.clone()).with_cache(self.cache.clone());
        for (path, Followed { tail, stamp, is_active }) in &self.tails {
            if *is_active || names::thread_in_name(path) != Some(&thread) {
                continue;
            }
            let origin = Origin { earlier: true, ..tail.origin().clone() };
            let input = Input { location: Location::File(path.clone()), origin, walked: true };
            // History is left out of the total, so it must have nothing from after the start.
            let history = reader.read_one(&input).ok().filter(|_| Stamp::of(path) == *stamp);
            history.into_iter().for_each(|history| facts.state.merge(history));
        }
        self.sought.insert(thread);
        self.read_ancestors(facts);
    }

    /// Tells of what cannot be read. It becomes a gap only if it is still so at the end.
    fn report(&self, others: &[Input], facts: &mut Facts) -> Result<(), Error> {
        for Input { location, origin, .. } in others {
            if let Location::Unreadable(reason) = location {
                let error = unreadable(origin, reason);
                if !origin.keep_going && Path::new(&origin.path).symlink_metadata().is_ok() {
                    return Err(error);
                }
                facts.report_fault(&error);
            }
        }
        Ok(())
    }

    fn find_all(&mut self) -> Found {
        let mut found = Found::default();
        if self.is_local {
            // Some are found by a pattern, which a new file may match.
            self.roots = read::local_paths();
            found.others = read::find::local_faults(&self.template);
        }
        for root in self.roots.clone() {
            self.find(&root, &mut found);
            if !(self.is_local || root.exists() || self.has_seen(&root)) {
                found.others.extend(read::find(&root, &self.template, self.options.strict));
            }
        }
        found
    }

    /// Whether `root` was there once. It may then go away without leaving a gap.
    fn has_seen(&self, root: &Path) -> bool {
        // A missing root is accepted only if it may be set aside.
        !self.template.keep_going
            || self.stores.has(root)
            || self.tails.keys().any(|path| path.starts_with(root))
    }

    /// Adds what is at or under `path`. Each capture gets a tail or a store if it has none.
    fn find(&mut self, path: &Path, found: &mut Found) {
        // An open file that was moved away may have lines that are not read yet.
        let moved = self.open.iter().filter(|open| open.starts_with(path) && !open.exists());
        found.captures.extend(moved.cloned());
        let is_named = self.roots.iter().any(|root| root == path);
        if !(path.is_dir() || path.is_file() && (is_named || names::is_worth_opening(path))) {
            return;
        }
        for mut input in read::find(path, &self.template, self.options.strict) {
            input.walked |= !is_named;
            input.origin.keep_going |= input.walked && !self.options.strict;
            let Location::File(path) = input.location.clone() else {
                found.others.push(input);
                continue;
            };
            if !self.tails.contains_key(&path) && !self.stores.has(&path) {
                input.origin.order = u32::try_from(self.tails.len()).unwrap_or(u32::MAX);
                let may_be_store = !input.walked || path.is_dir() || store::looks_like_store(&path);
                if store::has_store_name(&path) || may_be_store && store::is_store(&path) {
                    self.stores.add(path.clone(), input);
                } else {
                    let tail = Tail::new(input.origin, input.walked, self.cache.clone());
                    self.tails
                        .insert(path.clone(), Followed { tail, stamp: None, is_active: false });
                }
            }
            found.captures.push(path);
        }
    }

    fn read(&mut self, path: &Path, facts: &mut Facts, look: Look) -> Result<bool, Error> {
        let Some(Followed { tail, stamp, is_active }) = self.tails.get_mut(path) else {
            return self.stores.look(path, facts).map_err(OwnFile::advise);
        };
        let present = Stamp::of(path);
        let has_changed = std::mem::replace(stamp, present) != present;
        // Times are coarse, and a network mount caches them, so an open file is checked by its text.
        // One without a stamp is gone or out of reach, and opening it shows which.
        if !(has_changed || present.is_none() || tail.is_open() || tail.is_short()) {
            return Ok(false);
        }
        *is_active |= has_changed && look != Look::First;
        tail.read(path, &self.options, facts, look == Look::Last).map_err(OwnFile::advise)?;
        if tail.is_open() {
            self.paused.remove(path);
            self.open.insert(path.to_owned());
            self.make_room();
        } else {
            self.open.remove(path);
        }
        Ok(has_changed)
    }

    fn make_room(&mut self) {
        let tails = &mut self.tails;
        let take_stalest = |paths: &mut BTreeSet<PathBuf>, tails: &BTreeMap<_, Followed>, most| {
            let modified = |path: &&PathBuf| Some(tails.get(*path)?.stamp?.modified);
            let stalest = (paths.len() > most).then(|| paths.iter().min_by_key(modified))??.clone();
            paths.take(&stalest)
        };
        if let Some(path) = take_stalest(&mut self.open, tails, MAX_OPEN)
            && let Some(followed) = tails.get_mut(&path)
        {
            if followed.is_active {
                followed.tail.pause();
                self.paused.insert(path);
            } else {
                followed.tail.park();
            }
        }
        if let Some(path) = take_stalest(&mut self.paused, tails, MAX_PAUSED) {
            tails.entry(path).and_modify(|followed| followed.tail.park());
        }
    }

    /// Commits what the ledger lacks of the files that are being read.
    pub fn commit(&mut self, facts: &mut Facts) {
        for path in self.open.iter().chain(&self.paused) {
            self.tails.get_mut(path).into_iter().for_each(|followed| followed.tail.commit(facts));
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &str> {
        let reading = self.open.iter().chain(&self.paused);
        reading.filter_map(|path| self.tails.get(path)?.tail.running())
    }

    /// Reads what is left, and ends every capture.
    pub fn finish(mut self, facts: &mut Facts) -> Result<(), Error> {
        let Found { captures, others } = self.find_all();
        captures.iter().try_for_each(|path| self.read(path, facts, Look::Last).map(drop))?;
        self.read_ancestors(facts);
        self.stores.finish(facts).map_err(OwnFile::advise)?;
        let reader = Reader::new(self.options.clone());
        for input in &others {
            facts.add(&input.origin, triage(reader.read_one(input), &input.origin, input.walked)?);
        }
        let mut lost = Vec::new();
        for (path, Followed { tail, .. }) in &mut self.tails {
            let endings = tail.finish(path, facts).map_err(OwnFile::advise)?;
            lost.extend(endings.into_iter().map(|ending| (path.clone(), ending)));
        }
        for (path, ending) in lost {
            if self.continuation(&path, &ending.edges).is_none() {
                self.tails[&path].tail.end(ending, facts)?;
            }
        }
        // Only now can a move be told from a copy: a compressor removes its source last.
        let (anonymous, mut moves) = (facts.captures_with_anonymous_turns(), Vec::new());
        for (path, Followed { tail, .. }) in &self.tails {
            if anonymous.contains(&tail.origin().path) {
                let next = tail.former().iter().filter_map(|edges| self.continuation(path, edges));
                moves.extend(next.map(|next| [tail.origin(), next.origin()]));
            }
        }
        facts.join_captures(moves);
        Ok(())
    }

    /// Where the text that was once at `path` goes on, after a move, compression or a rewrite.
    fn continuation(&self, path: &Path, edges: &Edges) -> Option<&Tail> {
        let candidates = self.tails.iter().filter(|(_, other)| other.tail.may_continue(edges));
        let next = match edges.change(path, candidates.map(|(other, _)| other.as_path())) {
            Change::Same | Change::Grown => path,
            Change::Moved(other) => other,
            Change::Replaced => return None,
        };
        Some(&self.tails.get(next)?.tail)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    First,
    Again,
    /// Nothing more will come.
    Last,
}
