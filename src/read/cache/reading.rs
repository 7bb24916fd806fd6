//! Reads one capture by way of its entry in the cache.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::Cache;
use super::database::Key;
use super::entry::Entry;
use crate::read::driver::{self, Driver};
#[cfg(feature = "ledger")]
use crate::read::identity::Hasher;
use crate::read::identity::{Checksum, Snapshot, Stamp};
use crate::read::open::{self, Opened};
use crate::read::slice::Slice;
use crate::reconcile::Sums;
use crate::{Capture, OnReset, Origin, State};

/// A smaller file that has changed is read again from its start. Parsing it takes
/// about a millisecond, so a checksum would save little.
const RESUMED_BYTES: u64 = 1_000_000;

/// How far from the end of a file its last whole line is looked for.
const MAX_TORN_BYTES: u64 = 1 << 20;

/// A database's writer waits for the disk between its last write and the moment when readers see it.
const LONGEST_COMMIT: Duration = Duration::from_secs(2);

/// One file, with what the cache has of it.
pub struct Cached<'a> {
    cache: &'a Cache,
    driver: Driver<'a>,
    origin: &'a Origin,
    path: &'a Path,
    key: Key,
}

/// A capture, with the entry that is to be kept for it.
struct Progress {
    capture: Capture,
    entry: Entry,
    /// The cache has this very entry.
    is_stored: bool,
}

impl<'a> Cached<'a> {
    /// Returns `None` if there is no `cache`, or if the options ask for details that it never holds.
    pub fn new(
        cache: Option<&'a Cache>,
        driver: Driver<'a>,
        path: &'a Path,
        origin: &'a Origin,
    ) -> Option<Self> {
        let cache = cache.filter(|_| driver.options.allow_pausing())?;
        // A new file in a folder moves the place of all that follow it, which seldom matters.
        let order = if origin.on_reset == OnReset::NewEpoch { origin.order } else { 0 };
        let key = Key::new(path, (driver.options, Origin { order, ..origin.clone() }))?;
        Some(Self { cache, driver, origin, path, key })
    }

    /// The state of the whole capture. One that has an error is left to be read once more.
    pub fn read(self) -> Option<State> {
        // A pipe can be read only once, and a tree of files has no stamp of its own.
        let stamps = Stamp::of_one_capture(self.path)?;
        let mut known = self.cache.get(&self.key);
        let is_whole = |entry: &mut Entry| {
            entry.snapshot.is_current(&stamps)
                && entry.offset.is_none_or(|offset| offset == stamps[0].len)
        };
        if let Some(entry) = known.take_if(is_whole) {
            let (origin, filter) = (self.origin.clone(), self.driver.filter);
            let state = Capture::facts_of_paused(&entry.paused, origin, filter)?;
            return self.keep(state, entry, true);
        }
        self.cache.release();
        if known.is_none() && !self.cache.lock().is_writable() {
            return None;
        }
        let file = File::open(self.path).ok()?;
        if is_plain(&file) {
            return self.read_plain(&file, known).and_then(|progress| self.finish(progress));
        }
        let opened = open::file(self.path);
        let is_store = matches!(opened, Ok(Opened::Store(_)));
        let is_settled = stamps
            .iter()
            .all(|stamp| stamp.is_settled() && (!is_store || stamp.is_older_than(LONGEST_COMMIT)));
        let capture = self.driver.feed(opened, self.origin).ok()?;
        let snapshot = Snapshot { stamps, is_settled, checksum: None };
        let entry = Entry { snapshot, ..Entry::default() };
        self.finish(Progress { capture, entry, is_stored: false })
    }

    /// Like [`read`](Self::read) for a file that is worth resuming, with the hash of the bytes that
    /// were read. Of the `marks`, those that lie among the new bytes are noted.
    #[cfg(feature = "ledger")]
    pub fn read_and_hash(self, marks: &[u64]) -> Option<(State, Hasher)> {
        Stamp::of(self.path).filter(|stamp| stamp.len >= RESUMED_BYTES)?;
        let file = File::open(self.path).ok().filter(is_plain)?;
        let mut progress = self.read_plain(&file, self.cache.get(&self.key))?;
        let Entry { snapshot, hash, .. } = &mut progress.entry;
        let (checksum, stamp) = (snapshot.checksum?, snapshot.stamps[0]);
        // The next import trusts the saved hash only as far as it can verify the checksum.
        let (hasher, state) =
            Hasher::go_on(hash.as_ref(), marks, &file, checksum.len, stamp.len).ok()?;
        // The facts and the hash come from two passes, which must have seen the same bytes.
        if Stamp::of_file(&file)? != stamp && !checksum.matches(&file) {
            return None;
        }
        progress.is_stored &= hash.replace(state).is_some();
        Some((self.finish(progress)?, hasher))
    }

    /// Feeds a new `capture` the plain `file` from its start, as far as the cache helps with that.
    /// Returns it with the number of bytes that it has had.
    #[cfg(feature = "follow")]
    pub fn catch_up(self, file: &File, capture: Capture) -> Option<(Capture, u64)> {
        let (progress, rest) = self.read_lines(file, self.cache.get(&self.key), capture)?;
        if !progress.is_stored && progress.entry.offset.is_some() {
            self.cache.put(self.key, &progress.entry);
        }
        Some((progress.capture, rest.start))
    }

    fn read_plain(&self, file: &File, known: Option<Entry>) -> Option<Progress> {
        let capture = self.driver.start(self.origin);
        let (mut progress, rest) = self.read_lines(file, known, capture)?;
        self.driver.feed_range(file, rest, &mut progress.capture, None).ok()?;
        Some(progress)
    }

    /// Takes `capture` to the point at which it is paused, and returns the bytes after that.
    fn read_lines(
        &self,
        file: &File,
        known: Option<Entry>,
        mut capture: Capture,
    ) -> Option<(Progress, Range<u64>)> {
        self.cache.release();
        let stamp = Stamp::of_file(file)?;
        let (len, is_settled) = (stamp.len, stamp.is_settled());
        let known = known.filter(|entry| {
            entry.offset.is_some()
                && entry.snapshot.change_in(file, &stamp).is_in_place()
                && capture.resume(&entry.paused).is_some()
        });
        let known = known.unwrap_or_default();
        let start = known.offset.unwrap_or(0);
        if known.snapshot.is_current(&[stamp]) {
            return Some((Progress { capture, entry: known, is_stored: true }, start..len));
        }
        let is_worth_resuming = len >= RESUMED_BYTES;
        let line_end = is_worth_resuming.then(|| last_line_end(file, start..len)).flatten();
        let end = line_end.unwrap_or(len);
        // The checksum is taken as the bytes are parsed, so it costs no pass of its own.
        let before = known.snapshot.checksum.unwrap_or_default();
        let mut hasher =
            is_worth_resuming.then(|| crc32fast::Hasher::new_with_initial(before.crc32));
        self.driver.feed_range(file, start..end, &mut capture, hasher.as_mut()).ok()?;
        let checksum = hasher.map(|hasher| Checksum { len: end, crc32: hasher.finalize() });
        let paused = capture.pause();
        let entry = Entry {
            snapshot: Snapshot { stamps: vec![stamp], is_settled, checksum },
            offset: paused.is_some().then_some(end),
            hash: known.hash,
            paused: paused.unwrap_or_default(),
            ..Entry::default()
        };
        Some((Progress { capture, entry, is_stored: false }, end..len))
    }

    /// Ends a capture that has been fed all its input, and keeps its entry.
    fn finish(self, Progress { mut capture, mut entry, is_stored }: Progress) -> Option<State> {
        driver::end_input(&mut capture).ok()?;
        if entry.paused.is_empty() {
            entry.paused = capture.pause().unwrap_or_default();
        }
        let state = capture.into_facts().ok()?;
        self.keep(state, entry, is_stored)
    }

    /// Adds up the `state` of a whole capture, and keeps its entry unless that `is_stored` as it is.
    fn keep(self, mut state: State, mut entry: Entry, is_stored: bool) -> Option<State> {
        let had_sums = std::mem::take(&mut entry.sums).restore(&mut state);
        state.settle(true).ok()?;
        if !(is_stored && had_sums) {
            entry.sums = Sums::of(&state);
            let is_news = !is_stored || !entry.sums.is_empty();
            if is_news && entry.snapshot.can_be_checked() && !entry.paused.is_empty() {
                self.cache.put(self.key, &entry);
            }
        }
        Some(state)
    }
}

/// Whether the bytes of `file` are its text, one for one.
fn is_plain(mut file: &File) -> bool {
    // An empty file may be a store that is being made, or a file of /proc that only says so.
    file.metadata().is_ok_and(|found| found.len() > 0)
        && open::magic(&mut file).is_ok_and(|magic| open::is_plain(&magic))
}

/// The offset just past the last newline in `range`, or its start if it is short and has none.
fn last_line_end(file: &File, Range { start, mut end }: Range<u64>) -> Option<u64> {
    let (mut window, limit) = ([0; 8 * 1024], end.saturating_sub(MAX_TORN_BYTES));
    while end > start {
        let from = end.saturating_sub(window.len() as u64).max(start);
        let bytes = &mut window[..(end - from) as usize];
        Slice { file, range: from..end }.read_exact(bytes).ok()?;
        if let Some(at) = memchr::memrchr(b'\n', bytes) {
            return Some(from + at as u64 + 1);
        }
        end = (from > limit).then_some(from)?;
    }
    (start > 0).then_some(start)
}
