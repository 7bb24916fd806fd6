//! Recognises text that was read before, wherever it is now.
//!
//! Inodes cannot: a rewrite keeps the inode and changes the text, and compression does the reverse.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use truetally::read::open::{self, Opened};

/// Enough to take in a time or an id at either end.
const EDGE_BYTES: usize = 256;

/// The length of some text, with its first and last bytes. It never leaves memory.
#[derive(Clone, Default)]
pub struct Mark {
    len: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Mark {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn ends_between_lines(&self) -> bool {
        self.tail.last().is_none_or(|&last| last == b'\n')
    }

    /// Whether `text` and the marked text agree for as long as both are known.
    pub fn starts_like(&self, text: &[u8]) -> bool {
        self.head.iter().zip(text).all(|(ours, theirs)| ours == theirs)
    }

    pub fn may_include(&self, other: &Self) -> bool {
        self.len >= other.len && self.starts_like(&other.head)
    }

    /// Whether `file` has the marked text from `start` on. If so, it is left at the end of that.
    pub fn is_at(&self, mut file: &File, start: u64) -> bool {
        let mut has = |offset, bytes| {
            file.seek(SeekFrom::Start(start + offset)).is_ok() && comes_next(&mut file, bytes)
        };
        has(0, &self.head) && has(self.tail_offset(), &self.tail)
    }

    /// Whether the capture at `path` has the marked end in its place, however it is encoded.
    pub fn is_in(&self, path: &Path) -> bool {
        let mut text: Box<dyn Read> = match open::file(path) {
            Ok(Opened::Text(text)) => Box::new(text),
            Ok(Opened::Large(file, _)) => return self.is_at(&file, 0),
            Ok(Opened::Store(_)) | Err(_) => return false,
        };
        // UTF-16 that was cut within a character ended in a stand-in for it.
        let tail = self.tail.strip_suffix("\u{fffd}".as_bytes()).unwrap_or(&self.tail);
        io::copy(&mut (&mut text).take(self.tail_offset()), &mut io::sink()).is_ok()
            && comes_next(&mut text, tail)
    }

    /// A reader that extends the mark by whatever is read from `text`.
    pub fn extend_from<R: Read>(&mut self, text: R) -> impl Read {
        Marking { mark: self, text }
    }

    fn tail_offset(&self) -> u64 {
        self.len - self.tail.len() as u64
    }
}

fn comes_next(text: &mut impl Read, expected: &[u8]) -> bool {
    let found = &mut [0; EDGE_BYTES][..expected.len()];
    text.read_exact(found).is_ok() && found == expected
}

struct Marking<'a, R> {
    mark: &'a mut Mark,
    text: R,
}

impl<R: Read> Read for Marking<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        let (Mark { len, head, tail }, bytes) = (&mut *self.mark, &buffer[..count]);
        *len += count as u64;
        head.extend(bytes.iter().take(EDGE_BYTES - head.len()));
        tail.extend(&bytes[count.saturating_sub(EDGE_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(EDGE_BYTES));
        Ok(count)
    }
}
