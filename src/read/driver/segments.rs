//! Reads one large file on several threads: runs of whole lines are decoded side by side, and
//! folded in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::ScopeFifo;

use super::feed::{self, Stop};
use crate::Capture;
use crate::capture::Segment;
use crate::read::progress::Progress;
use crate::read::slice::Slice;

/// Segments are this long, and shorter where the lines are so short that one would have too many.
const MAX_SEGMENT_BYTES: u64 = 1 << 20;
const MIN_SEGMENT_BYTES: u64 = MAX_SEGMENT_LINES as u64;

/// How far decoding may run ahead of folding.
const SEGMENTS_PER_THREAD: usize = 4;

/// A segment with more lines than this is read in line instead, so that memory stays bounded.
const MAX_SEGMENT_LINES: usize = 16 * 1024;

/// A run of whole lines in the file.
struct Part {
    range: Range<u64>,
    /// The segment that holds the decoded lines. Without one, the capture reads the range itself.
    segment: Option<Segment>,
    /// The checksum of the bytes that went into `segment`, if the caller wants one.
    checksum: Option<crc32fast::Hasher>,
}

/// How long the next segment should be. Each one that is decoded corrects it.
struct Stride(AtomicU64);

impl Stride {
    /// Aims at a quarter of the most lines, after `bytes` turned out to hold `lines`.
    fn learn(&self, bytes: u64, lines: usize) {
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
) -> Result<(), Stop> {
    let queue = Queue {
        file,
        stride: &Stride(MIN_SEGMENT_BYTES.into()),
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

/// Takes a part back, and starts on as many more as there is room for. No thread waits for a slow
/// part: whoever brings the next one in order folds all that are ready.
fn advance<'s>(
    scope: &ScopeFifo<'s>,
    shared: &'s Mutex<Result<Queue<'_>, Stop>>,
    part: Option<Part>,
) {
    let Ok(mut state) = shared.lock() else { return };
    let Ok(queue) = &mut *state else { return };
    let (file, stride) = (queue.file, queue.stride);
    let start = |mut part: Part| {
        scope.spawn_fifo(move |scope| {
            part.segment = decode(file, &mut part, stride);
            advance(scope, shared, Some(part));
        });
    };
    if let Err(stop) = queue.fold(part).and_then(|()| queue.hand_out(start)) {
        *state = Err(stop);
    }
}

struct Queue<'a> {
    file: &'a File,
    stride: &'a Stride,
    capture: &'a mut Capture,
    checksum: Option<&'a mut crc32fast::Hasher>,
    progress: &'a dyn Progress,
    len: u64,
    /// The bytes that were handed out and are not folded yet.
    open: Range<u64>,
    /// How many parts they make.
    count: usize,
    /// The parts that came back ahead of their turn, by their start.
    decoded: BTreeMap<u64, Part>,
    spares: Vec<Segment>,
}

impl Queue<'_> {
    fn fold(&mut self, part: Option<Part>) -> Result<(), Stop> {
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
            } else {
                let slice = Slice { file: self.file, range };
                feed::from_file(self.capture, slice, self.checksum.as_deref_mut(), self.progress)?;
            }
        }
        Ok(())
    }

    fn hand_out(&mut self, start: impl Fn(Part)) -> Result<(), Stop> {
        let most = SEGMENTS_PER_THREAD * rayon::current_num_threads();
        while self.open.end < self.len && self.count < most {
            let segment = self.spares.pop().or_else(|| self.capture.segment());
            // There are no segments until the first part has shown the format.
            if segment.is_none() && self.count > 0 {
                break;
            }
            let end = line_end(self.file, self.open.end + self.stride.get(), self.len)?;
            let checksum = self.checksum.is_some().then(crc32fast::Hasher::new);
            start(Part { range: self.open.end..end, segment, checksum });
            self.open.end = end;
            self.count += 1;
        }
        Ok(())
    }
}

/// `None` leaves the range to be read in line, which reports any error in its turn.
fn decode(file: &File, part: &mut Part, stride: &Stride) -> Option<Segment> {
    let mut segment = part.segment.take()?;
    let mut slice = Slice { file, range: part.range.clone() };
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
            stride.learn(slice.range.start - part.range.start, lines);
        }
        if lines > MAX_SEGMENT_LINES {
            return None;
        }
    }
}

/// The offset just past the first newline at or after `from`, or `len` if there is none.
fn line_end(file: &File, from: u64, len: u64) -> io::Result<u64> {
    let mut slice = Slice { file, range: from.min(len)..len };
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
