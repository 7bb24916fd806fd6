//! A checkpoint that can be stored and is checked in bounded time: a checksum of parts of the bytes.

use std::fs::File;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use crate::read::segments::Slice;

const BLOCK_BYTES: u64 = 8 * 1024;

/// One block in eight is looked at, up to 384 KiB.
const BYTES_PER_BLOCK: u64 = 8 * BLOCK_BYTES;
const MAX_BLOCKS: u64 = 48;

/// The first `len` bytes of a file, known by blocks that are spread from their start to their end.
///
/// An edit that changes the length of anything moves the last block, and so it shows. One that
/// keeps every length and falls between the blocks does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub len: u64,
    checksum: u32,
}

impl Sample {
    pub fn of(file: &File, len: u64) -> io::Result<Self> {
        let (size, steps) =
            (BLOCK_BYTES.min(len), (len / BYTES_PER_BLOCK).clamp(1, MAX_BLOCKS - 1));
        let (mut hasher, block) = (crc32fast::Hasher::new(), &mut vec![0; size as usize]);
        for step in 0..=steps {
            let start = (len - size) * step / steps;
            Slice { file, range: start..start + size }.read_exact(block)?;
            hasher.update(block);
        }
        Ok(Self { len, checksum: hasher.finalize() })
    }

    /// Whether `file` starts with these bytes.
    pub fn is_in(self, file: &File) -> bool {
        Self::of(file, self.len).is_ok_and(|found| found == self)
    }
}
