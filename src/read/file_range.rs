//! Reads part of a file by offset.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

/// Reads a range of a file without a cursor that threads would share.
pub struct FileRange<'a> {
    pub file: &'a File,
    pub range: Range<u64>,
}

impl Read for FileRange<'_> {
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
