//! Reads one capture by way of its entry in the cache.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::{Cache, Entry, Key};
#[cfg(feature = "ledger")]
use crate::read::checkpoint::Hasher;
use crate::read::checkpoint::{Sample, Stamp};
use crate::read::open::{self, Opened, UTF8_MARK};
use crate::read::segments::Slice;
use crate::read::{Reader, reader};
use crate::reconcile::Sums;
use crate::{Capture, OnReset, Origin, State};

/// A smaller file that has changed is read again from its start. That costs little more than
/// checking a sample would, and can miss nothing.
const RESUMED_BYTES: u64 = 1_000_000;

/// How far from the end of a file its last whole line is looked for.
const MAX_TORN_BYTES: u64 = 1 << 20;

/// A database's writer waits for the disk between its last write and the moment when readers see it.
const LONGEST_COMMIT: Duration = Duration::from_secs(2);

/// One file, with what the cache has of it.
pub struct Cached<'a> {
    cache: &'a Cache,
    reader: &'a Reader,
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
    /// `None` if `reader` has no cache, or asks for what is not cached.
    pub fn new(reader: &'a Reader, path: &'a Path, origin: &'a Origin) -> Option<Self> {
        let cache = reader.cache.as_ref().filter(|_| reader.options.allow_pausing())?;
        // A new file in a folder moves the place of all that follow it, which seldom matters.
        let order = if origin.on_reset == OnReset::NewEpoch { origin.order } else { 0 };
        let key = Key::new(path, (&reader.options, Origin { order, ..origin.clone() }))?;
        Some(Self { cache, reader, origin, path, key })
    }

    /// The state of the whole capture. One that has an error is left to be read once more.
    pub fn read(self) -> Option<State> {
        // A pipe can be read only once, and a tree of files has no stamp of its own.
        let stamps = Stamp::of_one_capture(self.path)?;
        let mut known = self.cache.get(&self.key);
        let is_whole = |entry: &mut Entry| {
            entry.is_current(&stamps) && entry.offset.is_none_or(|offset| offset == stamps[0].len)
        };
        if let Some(entry) = known.take_if(is_whole) {
            let (origin, filter) = (self.origin.clone(), &self.reader.filter);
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
        let capture = self.reader.feed(opened, self.origin).ok()?;
        let entry = Entry { stamps, is_settled, ..Entry::default() };
        self.finish(Progress { capture, entry, is_stored: false })
    }

    /// Like [`read`](Self::read) for a file that is worth resuming, with the hash of the bytes that
    /// were read. Of the `marks`, those that lie among the new bytes are noted.
    #[cfg(feature = "ledger")]
    pub fn read_and_hash(self, marks: &[u64]) -> Option<(State, Hasher)> {
        Stamp::of(self.path).filter(|stamp| stamp.len >= RESUMED_BYTES)?;
        let file = File::open(self.path).ok().filter(is_plain)?;
        let mut progress = self.read_plain(&file, self.cache.get(&self.key))?;
        let (sample, Entry { stamps, hash, .. }) = (progress.entry.sample?, &mut progress.entry);
        let (hasher, state) = Hasher::go_on(hash.as_ref(), marks, &file, sample.len).ok()?;
        // The facts and the hash come from two passes, which must have seen the same bytes.
        if Stamp::of_file(&file)? != stamps[0] && !sample.is_in(&file) {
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
        let capture = self.reader.start(self.origin, &self.reader.options);
        let (mut progress, rest) = self.read_lines(file, known, capture)?;
        self.reader.feed_range(file, rest, &mut progress.capture).ok()?;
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
                && entry.goes_on_in(file, &stamp)
                && capture.resume(&entry.paused).is_some()
        });
        let known = known.unwrap_or_default();
        let start = known.offset.unwrap_or(0);
        if known.is_current(&[stamp]) {
            return Some((Progress { capture, entry: known, is_stored: true }, start..len));
        }
        // It is taken first, so that an edit during the reading shows the next time.
        let sample = (len >= RESUMED_BYTES).then(|| Sample::of(file, len)).transpose().ok()?;
        let end = sample.and_then(|_| last_line_end(file, start..len)).unwrap_or(len);
        self.reader.feed_range(file, start..end, &mut capture).ok()?;
        let paused = capture.pause();
        let entry = Entry {
            stamps: vec![stamp],
            is_settled,
            offset: paused.is_some().then_some(end),
            sample,
            hash: known.hash,
            paused: paused.unwrap_or_default(),
            ..Entry::default()
        };
        Some((Progress { capture, entry, is_stored: false }, end..len))
    }

    /// Ends a capture that has been fed all its input, and keeps its entry.
    fn finish(self, Progress { mut capture, mut entry, is_stored }: Progress) -> Option<State> {
        if entry.paused.is_empty() {
            capture.end_input().ok()?;
            entry.paused = capture.pause().unwrap_or_default();
        }
        let state = reader::with_buffers(|buffers| capture.into_facts(buffers)).ok()?;
        self.keep(state, entry, is_stored)
    }

    /// Adds up the `state` of a whole capture, and keeps its entry unless that `is_stored` as it is.
    fn keep(self, mut state: State, mut entry: Entry, is_stored: bool) -> Option<State> {
        let had_sums = std::mem::take(&mut entry.sums).restore(&mut state);
        state.settle(true).ok()?;
        if !(is_stored && had_sums) {
            entry.sums = Sums::of(&state);
            let is_news = !is_stored || !entry.sums.is_empty();
            let can_be_known_again = entry.is_settled || entry.sample.is_some();
            if is_news && can_be_known_again && !entry.paused.is_empty() {
                self.cache.put(self.key, &entry);
            }
        }
        Some(state)
    }
}

/// Whether the bytes of `file` are its text, one for one.
fn is_plain(mut file: &File) -> bool {
    let is_plain = |magic: Vec<u8>| open::is_plain(&magic) && !magic.starts_with(UTF8_MARK);
    // An empty file may be a store that is being made, or a file of /proc that only says so.
    file.metadata().is_ok_and(|found| found.len() > 0) && open::magic(&mut file).is_ok_and(is_plain)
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
