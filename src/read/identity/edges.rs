//! A follower's proof: the first and last bytes of the text, which are checked in constant time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::change::{Change, Proof};
use crate::read::encoding;
use crate::read::file_range::FileRange;
use crate::read::open::{self, Opened};

/// How many bytes are kept at each end. That is enough to include a timestamp or an id.
const EDGE_BYTES: usize = 256;

/// A UTF-8 byte-order mark. An editor may add or drop one, which leaves the text what it was.
const MARK: &[u8] = "\u{feff}".as_bytes();

fn unmarked(text: &[u8]) -> &[u8] {
    text.strip_prefix(MARK).unwrap_or(text)
}

/// The length of some text, with its first and last bytes. These may be content, so they are never
/// stored on disk.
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
            FileRange { file, range }.read_to_end(&mut bytes).map(|_| bytes)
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

    /// Whether `text` starts like this text, as far as the shorter of the two beginnings goes.
    pub fn starts_like(&self, text: &[u8]) -> bool {
        unmarked(&self.head).iter().zip(unmarked(text)).all(|(ours, theirs)| ours == theirs)
    }

    /// Whether this text may start with the text of `other`, going by their lengths and first
    /// bytes.
    pub fn may_include(&self, other: &Self) -> bool {
        self.len - self.mark_len() >= other.len - other.mark_len() && self.starts_like(&other.head)
    }

    /// Says what has become of this text in the plain `file`. If the text is still there, the
    /// file's cursor is left at its end, ready for reading on.
    pub fn change_in(&self, mut file: &File) -> Change<'static> {
        let len = file.metadata().map_or(0, |found| found.len());
        let mut has = |offset, bytes| {
            file.seek(SeekFrom::Start(offset)).is_ok() && comes_next(&mut file, bytes)
        };
        // A network mount may cache an old length, so only the bytes can show that the text is
        // gone.
        let len = len.max(self.len);
        Change::between(self.len, len, || has(0, &self.head) && has(self.tail_offset(), &self.tail))
    }

    /// Adds the next `bytes` of the text.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        self.head.extend(bytes.iter().take(EDGE_BYTES - self.head.len()));
        self.tail.extend(&bytes[bytes.len().saturating_sub(EDGE_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(EDGE_BYTES));
    }

    fn mark_len(&self) -> u64 {
        (self.head.len() - unmarked(&self.head).len()) as u64
    }

    fn tail_offset(&self) -> u64 {
        self.len - self.tail.len() as u64
    }
}

/// The file at the path is decoded first, so a log is still recognised after it was compressed, or
/// has gained or lost its byte-order mark.
impl Proof for Edges {
    fn compare(&self, path: &Path) -> io::Result<Change<'static>> {
        let text = match open::file(path)? {
            Opened::Large(file, len) => {
                let has_mark = comes_next(&mut FileRange { file: &file, range: 0..len }, MARK);
                if has_mark == (self.mark_len() > 0) {
                    return Ok(self.change_in(&file));
                }
                Opened::Large(file, len).into_text()?
            }
            opened => opened.into_text()?,
        };
        let mut text = encoding::text(text);
        // UTF-16 that was cut within a character was decoded with U+FFFD at its end, which the
        // longer file lacks.
        let tail = self.tail.strip_suffix("\u{fffd}".as_bytes()).unwrap_or(&self.tail);
        let mark_in_tail = self.mark_len().saturating_sub(self.tail_offset());
        let tail = tail.get(mark_in_tail as usize..).unwrap_or_default();
        let before_tail = self.tail_offset().saturating_sub(self.mark_len());
        io::copy(&mut (&mut text).take(before_tail), &mut io::sink())?;
        if !comes_next(&mut text, tail) {
            return Ok(Change::Replaced);
        }
        let has_more = text.read(&mut [0]).is_ok_and(|count| count > 0);
        Ok(if has_more { Change::Grown } else { Change::Same })
    }
}

fn comes_next(text: &mut impl Read, expected: &[u8]) -> bool {
    let found = &mut [0; EDGE_BYTES][..expected.len()];
    text.read_exact(found).is_ok() && found == expected
}
