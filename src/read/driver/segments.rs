//! Reads one large file on several threads. Runs of whole lines, called segments, are decoded in
//! parallel and then folded into the capture in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::ScopeFifo;

use super::feed::{self, FeedError};
use crate::Capture;
use crate::capture::Segment;
use crate::read::file_range::FileRange;
use crate::read::progress::Progress;

/// The usual length of a segment. Segments are shorter if the lines are so short that one would
/// have too many.
const MAX_SEGMENT_BYTES: u64 = 1 << 20;
const MIN_SEGMENT_BYTES: u64 = MAX_SEGMENT_LINES as u64;

/// How many segments each thread may decode ahead of the folding.
const SEGMENTS_PER_THREAD: usize = 4;

/// A segment with more lines than this is dropped, and the capture reads its bytes directly, so
/// that memory stays bounded.
const MAX_SEGMENT_LINES: usize = 16 * 1024;

/// A run of whole lines in the file.
struct Part {
    range: Range<u64>,
    /// The segment that holds the decoded lines. Without one, the capture reads the range itself.
    segment: Option<Segment>,
    /// The checksum of the bytes that went into `segment`, if the caller wants one.
    checksum: Option<crc32fast::Hasher>,
}

/// The length in bytes of the next segment. Each decoded segment adjusts it.
struct SegmentLength(AtomicU64);

impl SegmentLength {
    /// Adjusts the length after `bytes` turned out to hold `lines`, aiming at a quarter of
    /// [`MAX_SEGMENT_LINES`].
    fn adjust(&self, bytes: u64, lines: usize) {
        let fitting = bytes / lines.max(1) as u64 * (MAX_SEGMENT_LINES / 4) as u64;
        self.0.store(fitting.clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES), Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Reads `range` into `capture`, which must be between lines, and adds its bytes to `checksum`.
pub fn read(
    file: &File,
    range: Range<u64>,
    capture: &mut Capture,
    checksum: Option<&mut crc32fast::Hasher>,
    progress: &dyn Progress,
) -> Result<(), FeedError> {
    let queue = Queue {
        file,
        segment_length: &SegmentLength(MIN_SEGMENT_BYTES.into()),
        capture,
        checksum,
        progress,
        len: range.end,
        open: range.start..range.start,
        count: 0,
        decoded: BTreeMap::new(),
        spares: Vec::new(),
    };
    let shared = Mutex::new(Ok(queue));
    rayon::scope_fifo(|scope| advance(scope, &shared, None));
    shared.into_inner().unwrap_or_else(PoisonError::into_inner).map(drop)
}

/// Accepts a decoded `part`, and starts as many more as the limit allows. No thread waits for a
/// slow part: the thread that delivers the next part in order folds all that are ready.
fn advance<'s>(
    scope: &ScopeFifo<'s>,
    shared: &'s Mutex<Result<Queue<'_>, FeedError>>,
    part: Option<Part>,
) {
    let Ok(mut state) = shared.lock() else { return };
    let Ok(queue) = &mut *state else { return };
    let file = queue.file;
    let segment_length = queue.segment_length;
    let start = |mut part: Part| {
        scope.spawn_fifo(move |scope| {
            part.segment = decode(file, &mut part, segment_length);
            advance(scope, shared, Some(part));
        });
    };
    if let Err(failure) = queue.fold(part).and_then(|()| queue.hand_out(start)) {
        *state = Err(failure);
    }
}

/// The state that the threads share under one lock.
struct Queue<'a> {
    file: &'a File,
    segment_length: &'a SegmentLength,
    capture: &'a mut Capture,
    checksum: Option<&'a mut crc32fast::Hasher>,
    progress: &'a dyn Progress,
    /// The offset at which the reading ends.
    len: u64,
    /// The bytes that were handed out and are not folded yet.
    open: Range<u64>,
    /// How many parts the range `open` consists of.
    count: usize,
    /// The parts that were decoded before their turn, by their start.
    decoded: BTreeMap<u64, Part>,
    /// Emptied segments, whose memory the next parts reuse.
    spares: Vec<Segment>,
}

impl Queue<'_> {
    /// Stores `part`, and folds every part whose turn has come into the capture.
    fn fold(&mut self, part: Option<Part>) -> Result<(), FeedError> {
        self.decoded.extend(part.map(|part| (part.range.start, part)));
        while let Some(Part { range, segment, checksum }) = self.decoded.remove(&self.open.start) {
            self.open.start = range.end;
            self.count -= 1;
            if let Some(mut segment) = segment.filter(|_| !self.capture.is_in_value()) {
                self.capture.append(&mut segment)?;
                if let (Some(whole), Some(part)) = (&mut self.checksum, checksum) {
                    whole.combine(&part);
                }
                self.progress.add_bytes((range.end - range.start) as usize);
                self.spares.push(segment);
                feed::check_cancelled(self.progress)?;
            } else {
                let slice = FileRange { file: self.file, range };
                feed::from_file(self.capture, slice, self.checksum.as_deref_mut(), self.progress)?;
            }
        }
        Ok(())
    }

    /// Cuts the next parts at line ends, and calls `start` for each.
    fn hand_out(&mut self, start: impl Fn(Part)) -> Result<(), FeedError> {
        let most = SEGMENTS_PER_THREAD * rayon::current_num_threads();
        while self.open.end < self.len && self.count < most {
            let segment = self.spares.pop().or_else(|| self.capture.segment());
            // There are no segments until the first part has shown the format.
            if segment.is_none() && self.count > 0 {
                break;
            }
            let end = line_end(self.file, self.open.end + self.segment_length.get(), self.len)?;
            let checksum = self.checksum.is_some().then(crc32fast::Hasher::new);
            start(Part { range: self.open.end..end, segment, checksum });
            self.open.end = end;
            self.count += 1;
        }
        Ok(())
    }
}

/// Decodes the lines of `part`. If this returns `None`, the capture reads the range itself, and so
/// reports any error in the right order.
fn decode(file: &File, part: &mut Part, segment_length: &SegmentLength) -> Option<Segment> {
    let mut segment = part.segment.take()?;
    let mut slice = FileRange { file, range: part.range.clone() };
    loop {
        let spare = segment.spare();
        let count = slice.read(spare).ok()?;
        if count == 0 {
            return segment.ends_between_lines().then_some(segment);
        }
        if let Some(checksum) = &mut part.checksum {
            checksum.update(&spare[..count]);
        }
        let lines = segment.commit(count);
        if lines > MAX_SEGMENT_LINES || slice.range.is_empty() {
            segment_length.adjust(slice.range.start - part.range.start, lines);
        }
        if lines > MAX_SEGMENT_LINES {
            return None;
        }
    }
}

/// The offset just past the first newline at or after `from`, or `len` if there is none.
fn line_end(file: &File, from: u64, len: u64) -> io::Result<u64> {
    let mut slice = FileRange { file, range: from.min(len)..len };
    let mut window = [0; 16 * 1024];
    while !slice.range.is_empty() {
        let start = slice.range.start;
        let count = slice.read(&mut window)?;
        if let Some(offset) = memchr::memchr(b'\n', &window[..count]) {
            return Ok(start + offset as u64 + 1);
        }
    }
    Ok(len)
}
