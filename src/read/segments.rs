//! Reads one large file on several threads: runs of whole lines are decoded side by side, and
//! folded in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::{Capture, Segment};
use rayon::ScopeFifo;

use super::policy::Stop;
use super::pump;

/// Segments are this long, and shorter where the lines are so short that one would have too many.
const MAX_SEGMENT_BYTES: u64 = 1 << 20;
const MIN_SEGMENT_BYTES: u64 = MAX_SEGMENT_LINES as u64;

/// How far decoding may run ahead of folding.
const SEGMENTS_PER_THREAD: usize = 4;

/// A segment with more lines than this is read in line instead, so that memory stays bounded.
const MAX_SEGMENT_LINES: usize = 16 * 1024;

/// A range of the file, and its lines if they have been decoded.
type Part = (Range<u64>, Option<Segment>);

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

/// Reads `range` into `capture`, which must be between lines.
pub fn read(
    file: &File,
    Range { start, end: len }: Range<u64>,
    capture: &mut Capture,
    on_bytes: &(dyn Fn(usize) + Sync),
) -> Result<(), Stop> {
    let (decoded, spares) = Default::default();
    let stride = &Stride(MIN_SEGMENT_BYTES.into());
    let queue = Queue {
        file,
        stride,
        capture,
        on_bytes,
        len,
        open: start..start,
        count: 0,
        decoded,
        spares,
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
    let start = |(range, segment): Part| {
        scope.spawn_fifo(move |scope| {
            let segment = segment.and_then(|segment| decode(file, range.clone(), segment, stride));
            advance(scope, shared, Some((range, segment)));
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
    on_bytes: &'a (dyn Fn(usize) + Sync),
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
        self.decoded.extend(part.map(|part| (part.0.start, part)));
        while let Some((range, segment)) = self.decoded.remove(&self.open.start) {
            (self.open.start, self.count) = (range.end, self.count - 1);
            if let Some(mut segment) = segment.filter(|_| !self.capture.is_in_value()) {
                self.capture.append(&mut segment)?;
                (self.on_bytes)((range.end - range.start) as usize);
                self.spares.push(segment);
            } else {
                pump(self.capture, Slice { file: self.file, range }, self.on_bytes)?;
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
            start((self.open.end..end, segment));
            (self.open.end, self.count) = (end, self.count + 1);
        }
        Ok(())
    }
}

/// `None` leaves the range to be read in line, which reports any error in its turn.
fn decode(
    file: &File,
    range: Range<u64>,
    mut segment: Segment,
    stride: &Stride,
) -> Option<Segment> {
    let (start, mut slice) = (range.start, Slice { file, range });
    loop {
        let count = slice.read(segment.spare()).ok()?;
        if count == 0 {
            return segment.ends_between_lines().then_some(segment);
        }
        let lines = segment.commit(count);
        if lines > MAX_SEGMENT_LINES || slice.range.is_empty() {
            stride.learn(slice.range.start - start, lines);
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

/// Reads a range of a file without a cursor that threads would share.
pub struct Slice<'a> {
    pub file: &'a File,
    pub range: Range<u64>,
}

impl Read for Slice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.range.end - self.range.start).unwrap_or(usize::MAX);
        let wanted = left.min(buffer.len());
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(
            self.file,
            &mut buffer[..wanted],
            self.range.start,
        )?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(
            self.file,
            &mut buffer[..wanted],
            self.range.start,
        )?;
        if count == 0 && wanted > 0 {
            return Err(io::Error::other("the file shrank while it was read"));
        }
        self.range.start += count as u64;
        Ok(count)
    }
}
