//! Reads one capture with the help of the cache.
//!
//! An untouched file is not opened. A large plain file that has grown is resumed at the end of its
//! last whole line. Any other file is read from its start.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use super::Cache;
use super::database::Key;
use super::entry::CacheEntry;
use crate::read::driver::{self, Driver};
use crate::read::file_range::FileRange;
#[cfg(feature = "ledger")]
use crate::read::identity::Hasher;
use crate::read::identity::{Checksum, Snapshot, Stamp};
use crate::read::open;
use crate::{Capture, OnReset, Origin, State};

/// The least size of a file that is resumed. A smaller file that has changed is read again from its
/// start, which takes about a millisecond.
pub const RESUMED_BYTES: u64 = 1_000_000;

/// How far back from the end of a file the last newline is searched for.
const MAX_TORN_BYTES: u64 = 1 << 20;

/// One file, with the key of its entry in the cache.
pub struct CachedFile<'a> {
    cache: &'a Cache,
    driver: Driver<'a>,
    origin: &'a Origin,
    path: &'a Path,
    key: Key,
}

/// A capture that is being read, with the entry that is to be stored for it.
struct PartialRead {
    capture: Capture,
    entry: CacheEntry,
    /// The cache already has exactly this entry.
    is_stored: bool,
}

impl<'a> CachedFile<'a> {
    /// Returns `None` if there is no `cache`, or if the options ask for details that it never
    /// holds.
    pub fn new(
        cache: Option<&'a Cache>,
        driver: Driver<'a>,
        path: &'a Path,
        origin: &'a Origin,
    ) -> Option<Self> {
        let cache = cache.filter(|_| driver.options.allow_pausing())?;
        // A new file in a folder shifts the order of all later files. Only `--on-reset new-epoch`
        // depends on the order, so otherwise it is left out of the key.
        let order = if origin.on_reset == OnReset::NewEpoch { origin.order } else { 0 };
        let key = Key::new(path, (driver.options, Origin { order, ..origin.clone() }))?;
        Some(Self { cache, driver, origin, path, key })
    }

    /// Returns the state of the whole capture. After any error this returns `None`, and the caller
    /// reads the file again to report it.
    pub fn read(self) -> Option<State> {
        // A pipe can be read only once, and a tree of files has no stamp of its own.
        let stamps = Stamp::of_one_capture(self.path)?;
        let mut known = self.cache.get(&self.key);
        let is_whole = |entry: &mut CacheEntry| {
            entry.snapshot.is_current(&stamps)
                && entry.offset.is_none_or(|offset| offset == stamps[0].len)
        };
        if let Some(entry) = known.take_if(is_whole) {
            let origin = self.origin.clone();
            let filter = self.driver.filter;
            let state = Capture::facts_of_paused(&entry.paused, origin, filter)?;
            return self.settle_and_store(state, entry, true);
        }
        self.cache.release();
        if known.is_none() && !self.cache.lock().is_writable() {
            return None;
        }
        let file = File::open(self.path).ok()?;
        if is_plain(&file) {
            return self.read_plain(&file, known).and_then(|partial| self.finish(partial));
        }
        let opened = open::file(self.path);
        let is_settled = Stamp::are_settled(&stamps, self.path);
        let capture = self.driver.feed(opened, self.origin).ok()?;
        let snapshot = Snapshot { stamps, is_settled, checksum: None };
        let entry = CacheEntry { snapshot, ..CacheEntry::default() };
        self.finish(PartialRead { capture, entry, is_stored: false })
    }

    /// Like [`read`](Self::read), and also returns the file's SHA-256 for a ledger. The hash is
    /// noted at each of the `marks` that lie among the new bytes. Returns `None` for a file that is
    /// not worth resuming.
    #[cfg(feature = "ledger")]
    pub fn read_and_hash(self, marks: &[u64]) -> Option<(State, Hasher)> {
        Stamp::of(self.path).filter(|stamp| stamp.len >= RESUMED_BYTES)?;
        let file = File::open(self.path).ok().filter(is_plain)?;
        let mut partial = self.read_plain(&file, self.cache.get(&self.key))?;
        let CacheEntry { snapshot, hash, .. } = &mut partial.entry;
        let checksum = snapshot.checksum?;
        let stamp = snapshot.stamps[0];
        // The next import trusts the saved hash only as far as it can verify the checksum.
        let (hasher, state) =
            Hasher::resume(hash.as_ref(), marks, &file, checksum.len, stamp.len).ok()?;
        // The facts and the hash come from two passes, which must have seen the same bytes.
        if Stamp::of_file(&file)? != stamp && !checksum.matches(&file) {
            return None;
        }
        partial.is_stored &= hash.replace(state).is_some();
        Some((self.finish(partial)?, hasher))
    }

    /// Brings a new `capture` up to the last whole line of the plain `file`, for a follower.
    /// Returns the capture, and the offset from which to read on.
    #[cfg(feature = "follow")]
    pub fn catch_up(self, file: &File, capture: Capture) -> Option<(Capture, u64)> {
        let (partial, rest) = self.read_lines(file, self.cache.get(&self.key), capture)?;
        if !partial.is_stored && partial.entry.offset.is_some() {
            self.cache.put(self.key, &partial.entry);
        }
        Some((partial.capture, rest.start))
    }

    /// Feeds a capture all of a plain file, starting from the `known` entry if that still applies.
    fn read_plain(&self, file: &File, known: Option<CacheEntry>) -> Option<PartialRead> {
        let capture = self.driver.start(self.origin);
        let (mut partial, rest) = self.read_lines(file, known, capture)?;
        self.driver.feed_range(file, rest, &mut partial.capture, None).ok()?;
        Some(partial)
    }

    /// Resumes `capture` from the `known` entry if that still applies, feeds it up to the file's
    /// last whole line, and pauses it there. Also returns the range of the bytes that are left.
    fn read_lines(
        &self,
        file: &File,
        known: Option<CacheEntry>,
        mut capture: Capture,
    ) -> Option<(PartialRead, Range<u64>)> {
        self.cache.release();
        let stamp = Stamp::of_file(file)?;
        let len = stamp.len;
        let is_settled = stamp.is_settled();
        let known = known.filter(|entry| {
            entry.offset.is_some()
                && entry.snapshot.change_in(file, &stamp).is_in_place()
                && capture.resume(&entry.paused).is_some()
        });
        let known = known.unwrap_or_default();
        let start = known.offset.unwrap_or(0);
        if known.snapshot.is_current(&[stamp]) {
            return Some((PartialRead { capture, entry: known, is_stored: true }, start..len));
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
        let entry = CacheEntry {
            snapshot: Snapshot { stamps: vec![stamp], is_settled, checksum },
            offset: paused.is_some().then_some(end),
            hash: known.hash,
            paused: paused.unwrap_or_default(),
            ..CacheEntry::default()
        };
        Some((PartialRead { capture, entry, is_stored: false }, end..len))
    }

    /// Ends a capture that has been fed all its input, and stores its entry.
    fn finish(
        self,
        PartialRead { mut capture, mut entry, is_stored }: PartialRead,
    ) -> Option<State> {
        driver::end_input(&mut capture).ok()?;
        if entry.paused.is_empty() {
            entry.paused = capture.pause().unwrap_or_default();
        }
        let state = capture.into_facts().ok()?;
        self.settle_and_store(state, entry, is_stored)
    }

    /// Adds up the `state` of a whole capture, with the entry's stored sums if they apply. Then
    /// stores the entry, unless it `is_stored` already and has gained nothing.
    fn settle_and_store(
        self,
        mut state: State,
        mut entry: CacheEntry,
        is_stored: bool,
    ) -> Option<State> {
        let had_sums = state.restore_sums(std::mem::take(&mut entry.sums));
        state.settle(true).ok()?;
        if !(is_stored && had_sums) {
            entry.sums = state.save_sums();
            let has_changed = !is_stored || !entry.sums.is_empty();
            if has_changed && entry.snapshot.can_be_checked() && !entry.paused.is_empty() {
                self.cache.put(self.key, &entry);
            }
        }
        Some(state)
    }
}

/// Whether `file` is uncompressed UTF-8, so that an offset in the file is an offset in the text.
fn is_plain(mut file: &File) -> bool {
    // An empty file may be a store that is being created, or a file in /proc that reports no
    // length.
    file.metadata().is_ok_and(|found| found.len() > 0)
        && open::magic(&mut file).is_ok_and(|magic| open::is_plain(&magic))
}

/// The offset just past the last newline in the range. A short range with no newline gives its own
/// start, if an earlier line ended there. Otherwise the result is `None`.
fn last_line_end(file: &File, Range { start, mut end }: Range<u64>) -> Option<u64> {
    let (mut window, limit) = ([0; 8 * 1024], end.saturating_sub(MAX_TORN_BYTES));
    while end > start {
        let from = end.saturating_sub(window.len() as u64).max(start);
        let bytes = &mut window[..(end - from) as usize];
        FileRange { file, range: from..end }.read_exact(bytes).ok()?;
        if let Some(at) = memchr::memrchr(b'\n', bytes) {
            return Some(from + at as u64 + 1);
        }
        end = (from > limit).then_some(from)?;
    }
    (start > 0).then_some(start)
}
