//! A checkpoint that is checked in constant time: the first and last bytes of the text.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::Checkpoint;
use crate::read::open::{self, Opened};
use crate::read::segments::Slice;

/// Enough to take in a time or an id at either end.
const EDGE_BYTES: usize = 256;

/// The length of some text, with its first and last bytes. It never leaves memory.
#[derive(Clone, Default)]
pub struct Edges {
    len: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Edges {
    /// The edges of the first `len` bytes of `file`.
    pub fn of(file: &File, len: u64) -> io::Result<Self> {
        let edge = |range| {
            let mut bytes = Vec::new();
            Slice { file, range }.read_to_end(&mut bytes).map(|_| bytes)
        };
        let size = len.min(EDGE_BYTES as u64);
        Ok(Self { len, head: edge(0..size)?, tail: edge(len - size..len)? })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn ends_between_lines(&self) -> bool {
        self.tail.last().is_none_or(|&last| last == b'\n')
    }

    /// Whether `text` and this text agree for as long as both are known.
    pub fn starts_like(&self, text: &[u8]) -> bool {
        self.head.iter().zip(text).all(|(ours, theirs)| ours == theirs)
    }

    pub fn may_include(&self, other: &Self) -> bool {
        self.len >= other.len && self.starts_like(&other.head)
    }

    /// Whether `file` has this text from `start` on. If so, it is left at the end of that.
    pub fn is_at(&self, mut file: &File, start: u64) -> bool {
        let mut has = |offset, bytes| {
            file.seek(SeekFrom::Start(start + offset)).is_ok() && comes_next(&mut file, bytes)
        };
        has(0, &self.head) && has(self.tail_offset(), &self.tail)
    }

    /// A reader that moves the last edge past whatever is read from `text`.
    pub fn extend_from<R: Read>(&mut self, text: R) -> impl Read {
        Extending { edges: self, text }
    }

    fn tail_offset(&self) -> u64 {
        self.len - self.tail.len() as u64
    }
}

/// The file may have been compressed or encoded in any way.
impl Checkpoint for Edges {
    fn is_followed_in(&self, path: &Path) -> io::Result<Option<bool>> {
        let has_more = |text: &mut dyn Read| text.read(&mut [0]).is_ok_and(|count| count > 0);
        let mut text = match open::file(path)? {
            Opened::Large(mut file, _) => {
                return Ok(self.is_at(&file, 0).then(|| has_more(&mut file)));
            }
            opened => opened.into_text()?,
        };
        // UTF-16 that was cut within a character ended in a stand-in for it.
        let tail = self.tail.strip_suffix("\u{fffd}".as_bytes()).unwrap_or(&self.tail);
        io::copy(&mut (&mut text).take(self.tail_offset()), &mut io::sink())?;
        Ok(comes_next(&mut text, tail).then(|| has_more(&mut text)))
    }
}

fn comes_next(text: &mut impl Read, expected: &[u8]) -> bool {
    let found = &mut [0; EDGE_BYTES][..expected.len()];
    text.read_exact(found).is_ok() && found == expected
}

struct Extending<'a, R> {
    edges: &'a mut Edges,
    text: R,
}

impl<R: Read> Read for Extending<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        let (Edges { len, head, tail }, bytes) = (&mut *self.edges, &buffer[..count]);
        *len += count as u64;
        head.extend(bytes.iter().take(EDGE_BYTES - head.len()));
        tail.extend(&bytes[count.saturating_sub(EDGE_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(EDGE_BYTES));
        Ok(count)
    }
}
