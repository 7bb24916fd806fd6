//! Reads one large file on several threads: runs of whole lines are decoded side by side, and
//! folded in order.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use rayon::prelude::*;
use truetally::{Capture, Segment};

use super::{Stop, pump};

const SEGMENT_BYTES: u64 = 1 << 20;

/// Segments in a batch for each thread. Two batches exist at a time.
const SEGMENTS_PER_THREAD: usize = 4;

/// A segment with more lines than this is read in line instead, so that memory stays bounded.
const MAX_SEGMENT_LINES: usize = 16 * 1024;

/// A range of the file, and its lines if they have been decoded.
type Part = (Range<u64>, Option<Segment>);

pub fn read(
    file: &File,
    len: u64,
    capture: &mut Capture,
    on_bytes: &(dyn Fn(usize) + Sync),
) -> Result<(), Stop> {
    let mut position = 0;
    let mut spares = Vec::new();
    let mut decoded: Vec<Part> = Vec::new();
    while position < len || !decoded.is_empty() {
        let mut batch = Vec::new();
        while position < len && batch.len() < SEGMENTS_PER_THREAD * rayon::current_num_threads() {
            let end = line_end(file, position + SEGMENT_BYTES, len)?;
            batch.push((position..end, spares.pop().or_else(|| capture.segment())));
            position = end;
        }
        let fold = || {
            decoded.drain(..).try_for_each(|(range, segment)| {
                let Some(mut segment) = segment else {
                    return pump(capture, Slice { file, range }, on_bytes);
                };
                capture.append(&mut segment)?;
                on_bytes((range.end - range.start) as usize);
                spares.push(segment);
                Ok(())
            })
        };
        let decode_all =
            || batch.par_iter_mut().with_max_len(1).try_for_each(|part| decode(file, part));
        let (folded, read) = rayon::join(fold, decode_all);
        folded?;
        read?;
        decoded = batch;
    }
    Ok(())
}

fn decode(file: &File, (range, slot): &mut Part) -> io::Result<()> {
    let Some(mut segment) = slot.take() else { return Ok(()) };
    let mut slice = Slice { file, range: range.clone() };
    loop {
        let count = slice.read(segment.spare())?;
        if count == 0 {
            *slot = segment.ends_between_lines().then_some(segment);
            return Ok(());
        }
        if segment.commit(count) > MAX_SEGMENT_LINES {
            return Ok(());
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
struct Slice<'a> {
    file: &'a File,
    range: Range<u64>,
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
