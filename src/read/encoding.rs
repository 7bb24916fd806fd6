//! Turns UTF-16 into UTF-8. PowerShell writes UTF-16 when it redirects a command's output.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Whether a file that starts with `magic` has a byte-order mark of UTF-16.
pub fn is_utf16(magic: &[u8]) -> bool {
    matches!(magic, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// Reads a capture as UTF-8. Input that is UTF-8 already passes through unchanged and without a
/// copy, since a [`Capture`](crate::Capture) strips its own byte-order mark.
pub fn to_utf8<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes)
}

/// Reads a file that is no capture, such as a price list, as UTF-8 without a byte-order mark.
pub fn text<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a file of settings as [`text`] does, and fails after `max_bytes`, so that an endless file
/// is refused.
pub fn settings<R: Read>(bytes: R, max_bytes: u64) -> impl Read + use<R> {
    text(Bounded { bytes, max_bytes, read_bytes: 0 })
}

struct Bounded<R> {
    bytes: R,
    max_bytes: u64,
    read_bytes: u64,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.read_bytes += count as u64;
        if self.read_bytes > self.max_bytes {
            let reason = format!("the file is larger than {} MiB", self.max_bytes >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
        }
        Ok(count)
    }
}
