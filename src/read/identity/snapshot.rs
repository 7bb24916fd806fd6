//! The cache's proof: the stamps of a capture's files, and a checksum of every byte that was read.

use std::fs::File;
use std::io::{BufRead, BufReader};

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::stamp::Stamp;
use crate::read::file_range::FileRange;

/// What a capture's files were like when they were read.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The stamps from before the reading. A store may have several files, and a log has one.
    pub stamps: Vec<Stamp>,
    /// The stamps were [settled](Stamp::is_settled), so any later write has changed them.
    pub is_settled: bool,
    /// The bytes that were read. Without a checksum, a file with a new stamp counts as replaced.
    pub checksum: Option<Checksum>,
}

impl Snapshot {
    /// Whether files that now have these `stamps` are untouched. No byte is read to say so.
    pub fn is_current(&self, stamps: &[Stamp]) -> bool {
        self.is_settled && self.stamps == stamps
    }

    /// Says what has become of the bytes in `file`, whose stamp is now `stamp`. Unless the file is
    /// untouched, all the old bytes are read again: an edit may keep every length.
    pub fn change_in(&self, file: &File, stamp: &Stamp) -> Change<'static> {
        match self.checksum {
            _ if self.is_current(&[*stamp]) => Change::Same,
            Some(old) => Change::between(old.len, stamp.len, || old.matches(file)),
            None => Change::Replaced,
        }
    }

    /// Whether a later process could ever find the files unchanged or grown.
    pub fn can_be_checked(&self) -> bool {
        self.is_settled || self.checksum.is_some()
    }
}

/// The CRC-32 of the first `len` bytes of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub len: u64,
    pub crc32: u32,
}

impl Checksum {
    /// Whether `file` still starts with the bytes of this checksum.
    pub fn matches(self, file: &File) -> bool {
        let mut bytes = BufReader::with_capacity(128 << 10, FileRange { file, range: 0..self.len });
        let mut hasher = crc32fast::Hasher::new();
        loop {
            let count = match bytes.fill_buf() {
                Ok([]) => return hasher.finalize() == self.crc32,
                Ok(chunk) => {
                    hasher.update(chunk);
                    chunk.len()
                }
                Err(_) => return false,
            };
            bytes.consume(count);
        }
    }
}
