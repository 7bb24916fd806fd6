//! Finds the captures under the followed paths, reads those that change, and limits how many stay
//! open.
//!
//! Each text file has a [`Tail`], which is open, paused (closed, but keeping its position) or
//! parked (keeping only its facts). Databases and trees of files are left to [`Stores`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::facts::LiveFacts;
use super::settings::Settings;
use super::stores::Stores;
use super::tail::Tail;
use crate::read::driver::feed::unreadable;
use crate::read::identity::{Change, Edges, Proof, Stamp};
use crate::read::own_files::OwnFile;
use crate::read::policy::skip_or_set_aside;
use crate::read::{self, Cache, Input, Location, Reader, names, store};
use crate::{Error, Options, Origin, Time};

/// The most files that stay open. Each one costs a descriptor, and is checked ten times a second.
const MAX_OPEN: usize = 64;

/// The most files that stay paused. Each one keeps a line buffer. Past this limit, the least
/// recently written file is parked, and is read from its start if it changes again.
const MAX_PAUSED: usize = 1024;

/// Every capture under the followed paths.
pub struct Files {
    /// The followed paths.
    roots: Vec<PathBuf>,
    /// The roots are the user's own agent folders. They need not exist, and only new usage in them
    /// counts.
    is_local: bool,
    /// The time from which usage counts, if that was chosen.
    since: Option<Time>,
    template: Origin,
    options: Options,
    cache: Option<Cache>,
    tails: BTreeMap<PathBuf, FollowedFile>,
    open: BTreeSet<PathBuf>,
    paused: BTreeSet<PathBuf>,
    /// The parent threads whose old files have been searched for already.
    searched_parents: BTreeSet<String>,
    /// The sessions whose sub-agents' old files have been searched for already.
    searched_families: BTreeSet<String>,
    pub stores: Stores,
}

/// One text file.
struct FollowedFile {
    tail: Tail,
    /// The file's stamp when it was last checked.
    stamp: Option<Stamp>,
    /// The file has changed since following began, so it is likely to change again.
    is_active: bool,
}

/// What a walk through the followed paths has found.
#[derive(Default)]
struct WalkResult {
    captures: Vec<PathBuf>,
    /// The entries that cannot be read or must not be opened, such as a closed folder or a pipe.
    others: Vec<Input>,
}

impl Files {
    pub fn new(roots: &[PathBuf], settings: &Settings, is_local: bool) -> Self {
        Self {
            roots: roots.to_vec(),
            is_local,
            since: settings.since,
            template: settings.template.clone(),
            options: settings.options.clone(),
            cache: settings.cache.clone(),
            tails: BTreeMap::new(),
            open: BTreeSet::new(),
            paused: BTreeSet::new(),
            searched_parents: BTreeSet::new(),
            searched_families: BTreeSet::new(),
            stores: Stores::new(&settings.options),
        }
    }

    /// Reads the captures that exist at the start. In the user's own folders they are only noted,
    /// and are opened if they change or have changed within the time that counts.
    pub fn read_initial(&mut self, facts: &mut LiveFacts) -> Result<(), Error> {
        let found = self.find_all();
        self.report(&found.others, facts)?;
        for path in found.captures {
            if !self.is_local {
                self.read(&path, facts, Pass::First)?;
                continue;
            }
            facts.preexisting.add(&path);
            // A store's own time says little, since its journal is written first.
            if self.since.is_some_and(|it| self.stores.has(&path) || has_changed_since(&path, it)) {
                self.read(&path, facts, Pass::Again)?;
            } else if let Some(followed) = self.tails.get_mut(&path) {
                followed.stamp = Stamp::of(&path);
            } else if !facts.is_one_run() {
                // A supervised run needs no starting point, since it selects its rows by thread.
                self.stores.skip_history(&path);
            }
        }
        if self.is_local && self.since.is_some() {
            self.read_each(Vec::new(), facts)?;
        }
        if let Some(cache) = &self.cache {
            cache.flush();
        }
        Ok(())
    }

    /// Reads what is new at or under the `changed` paths. Returns whether any capture had changed.
    pub fn read_changed(
        &mut self,
        changed: &[PathBuf],
        facts: &mut LiveFacts,
    ) -> Result<bool, Error> {
        let mut found = WalkResult::default();
        changed.iter().for_each(|path| self.find(path, &mut found));
        self.read_each(found.captures, facts)
    }

    /// Like [`read_changed`](Self::read_changed), for the stores and the open files.
    pub fn read_active(&mut self, facts: &mut LiveFacts) -> Result<bool, Error> {
        let open = self.open.iter().cloned().collect();
        Ok(self.read_each(open, facts)? | self.stores.read_all_changed(facts)?)
    }

    /// Like [`read_changed`](Self::read_changed), for everything under the followed paths.
    pub fn read_everything(&mut self, facts: &mut LiveFacts) -> Result<bool, Error> {
        let found = self.find_all();
        self.report(&found.others, facts)?;
        self.read_each(found.captures, facts)
    }

    fn read_each(&mut self, paths: Vec<PathBuf>, facts: &mut LiveFacts) -> Result<bool, Error> {
        let read = |found, path: &PathBuf| Ok(found | self.read(path, facts, Pass::Again)?);
        let found = paths.iter().try_fold(false, read)?;
        self.read_ancestors(facts);
        self.read_sub_agents(facts)?;
        Ok(found)
    }

    /// Reads the unopened files of the sub-agents of each session that has a total. Without them,
    /// what those agents spent before following began would seem to be new in that total.
    fn read_sub_agents(&mut self, facts: &mut LiveFacts) -> Result<(), Error> {
        if !self.is_local {
            return Ok(());
        }
        let sessions = facts.state.sessions_with_family_totals();
        let new: BTreeSet<_> = sessions
            .filter(|it| !self.searched_families.contains(*it))
            .map(str::to_owned)
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        let mut unread = Vec::new();
        for (path, followed) in &mut self.tails {
            if !followed.is_active && names::folders_above(path).any(|name| new.contains(&name)) {
                followed.stamp = None;
                unread.push(path.clone());
            }
        }
        self.searched_families.extend(new);
        unread.iter().try_for_each(|path| self.read(path, facts, Pass::First).map(drop))
    }

    /// Reads the old file of each fork's parent as history. That shows which of the fork's readings
    /// are copies. A parent may be a fork itself, so this repeats until no parent is missing.
    fn read_ancestors(&mut self, facts: &mut LiveFacts) {
        let is_new = |thread: &String| !self.searched_parents.contains(thread);
        let Some(thread) = facts.missing_ancestors().into_iter().find(is_new) else { return };
        let reader = Reader::new(self.options.clone()).with_cache(self.cache.clone());
        for (path, FollowedFile { tail, stamp, is_active }) in &self.tails {
            if *is_active || names::thread_in_name(path) != Some(&thread) {
                continue;
            }
            let origin = Origin { earlier: true, ..tail.origin().clone() };
            let input =
                Input { location: Location::File(path.clone()), origin, walked: true, trial: None };
            // History is left out of the total, so a file that has changed since the start cannot
            // be used as history.
            let history = reader.read_one(&input).ok().filter(|_| Stamp::of(path) == *stamp);
            if let Some(history) = history {
                facts.state.merge(history);
            }
        }
        self.searched_parents.insert(thread);
        self.read_ancestors(facts);
    }

    /// Reports the entries that cannot be read. Such an entry becomes a gap only if it is still
    /// unreadable at the end.
    fn report(&self, others: &[Input], facts: &mut LiveFacts) -> Result<(), Error> {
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

    /// Walks all the followed paths.
    fn find_all(&mut self) -> WalkResult {
        let mut found = WalkResult::default();
        if self.is_local {
            // Some of the user's own paths are patterns, which a new file may match.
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

    /// Whether `root` existed at some time. Such a root may be deleted without leaving a gap.
    fn has_seen(&self, root: &Path) -> bool {
        // Without `keep_going`, a missing root was refused at the start, so this one existed then.
        !self.template.keep_going
            || self.stores.has(root)
            || self.tails.keys().any(|path| path.starts_with(root))
    }

    /// Adds the captures at or under `path` to `found`, and starts to track those that are new.
    fn find(&mut self, path: &Path, found: &mut WalkResult) {
        // An open file that was moved away may still have unread lines.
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
                        .insert(path.clone(), FollowedFile { tail, stamp: None, is_active: false });
                }
            }
            found.captures.push(path);
        }
    }

    /// Reads what is new in the capture at `path`. Returns whether it had changed.
    fn read(&mut self, path: &Path, facts: &mut LiveFacts, pass: Pass) -> Result<bool, Error> {
        let Some(FollowedFile { tail, stamp, is_active }) = self.tails.get_mut(path) else {
            return self.stores.read_changed(path, facts).map_err(OwnFile::advise);
        };
        let present = Stamp::of(path);
        let has_changed = std::mem::replace(stamp, present) != present;
        // File times are coarse, and a network mount caches them, so an open file is always checked
        // by its text. A file without a stamp is gone or unreadable, and opening it shows which.
        if !(has_changed || present.is_none() || tail.is_open() || tail.is_short()) {
            return Ok(false);
        }
        *is_active |= has_changed && pass != Pass::First;
        tail.read(path, &self.options, facts, pass == Pass::Last).map_err(OwnFile::advise)?;
        if tail.is_open() {
            self.paused.remove(path);
            self.open.insert(path.to_owned());
            self.make_room();
        } else {
            self.open.remove(path);
        }
        Ok(has_changed)
    }

    /// Enforces [`MAX_OPEN`] and [`MAX_PAUSED`], starting with the least recently written file.
    fn make_room(&mut self) {
        let tails = &mut self.tails;
        if let Some(path) = take_oldest(&mut self.open, tails, MAX_OPEN)
            && let Some(followed) = tails.get_mut(&path)
        {
            if followed.is_active {
                followed.tail.pause();
                self.paused.insert(path);
            } else {
                followed.tail.park();
            }
        }
        if let Some(path) = take_oldest(&mut self.paused, tails, MAX_PAUSED)
            && let Some(followed) = tails.get_mut(&path)
        {
            followed.tail.park();
        }
    }

    /// Commits the facts of the open and paused files that the ledger lacks.
    pub fn commit(&mut self, facts: &mut LiveFacts) {
        for path in self.open.iter().chain(&self.paused) {
            if let Some(followed) = self.tails.get_mut(path) {
                followed.tail.commit(facts);
            }
        }
    }

    /// The threads of the turns that have started in these files and are in no state yet.
    pub fn running(&self) -> impl Iterator<Item = &str> {
        let reading = self.open.iter().chain(&self.paused);
        reading.filter_map(|path| self.tails.get(path)?.tail.running())
    }

    /// Reads what is left, and ends every capture.
    pub fn finish(mut self, facts: &mut LiveFacts) -> Result<(), Error> {
        let WalkResult { captures, others } = self.find_all();
        captures.iter().try_for_each(|path| self.read(path, facts, Pass::Last).map(drop))?;
        self.read_ancestors(facts);
        self.read_sub_agents(facts)?;
        self.stores.finish(facts).map_err(OwnFile::advise)?;
        let reader = Reader::new(self.options.clone());
        for input in &others {
            facts.add(
                &input.origin,
                skip_or_set_aside(reader.read_one(input), &input.origin, input.walked)?,
            );
        }
        // A text that has left its path needs its ending only if no other file continues it.
        let mut lost = Vec::new();
        for (path, FollowedFile { tail, .. }) in &mut self.tails {
            let endings = tail.finish(path, facts).map_err(OwnFile::advise)?;
            lost.extend(endings.into_iter().map(|ending| (path.clone(), ending)));
        }
        for (path, ending) in lost {
            if self.continuation(&path, &ending.edges).is_none() {
                self.tails[&path].tail.end(ending, facts)?;
            }
        }
        // Turns without ids would count under both the old and the new path of a moved file. Only
        // now can a move be told from a copy, since a compressor removes its source last.
        let anonymous = facts.captures_with_anonymous_turns();
        let mut moves = Vec::new();
        for (path, FollowedFile { tail, .. }) in &self.tails {
            if anonymous.contains(&tail.origin().path) {
                let next =
                    tail.earlier_texts().iter().filter_map(|edges| self.continuation(path, edges));
                moves.extend(next.map(|next| [tail.origin(), next.origin()]));
            }
        }
        facts.join_captures(moves);
        Ok(())
    }

    /// Finds the file that continues the text which was once at `path`, after a move, compression
    /// or a rewrite.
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

/// Whether the file at `path` may have been written at `time` or later.
fn has_changed_since(path: &Path, time: Time) -> bool {
    let modified = path.metadata().and_then(|found| found.modified()).ok();
    let modified = modified.and_then(|it| jiff::Timestamp::try_from(it).ok());
    modified.is_none_or(|modified| modified.as_millisecond() >= time.millis())
}

/// If there are more than `limit` `paths`, removes and returns the least recently written one.
fn take_oldest(
    paths: &mut BTreeSet<PathBuf>,
    tails: &BTreeMap<PathBuf, FollowedFile>,
    limit: usize,
) -> Option<PathBuf> {
    if paths.len() <= limit {
        return None;
    }
    let modified = |path: &&PathBuf| Some(tails.get(*path)?.stamp?.modified);
    let oldest = paths.iter().min_by_key(modified)?.clone();
    paths.take(&oldest)
}

/// Which pass over the files a reading belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    First,
    Again,
    /// The follower is finishing, so no more bytes will come.
    Last,
}
