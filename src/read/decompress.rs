//! Unpacks gzip and zstd.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

/// The largest zstd window that is allowed, as a power of two: 128 MiB, which is zstd's own
/// default. A decoder keeps that much of its output in memory.
const MAX_WINDOW_LOG: u32 = 27;

/// The window of `zstd --long=31`, which is the largest that the format has.
const LONGEST_WINDOW_LOG: u32 = 31;

/// The error for compressed data that breaks off or is corrupt. The bytes that were unpacked before
/// it are valid.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(io::Error);

impl Damaged {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }

    fn wrap(error: io::Error) -> io::Error {
        io::Error::new(error.kind(), Self(error))
    }
}

/// A zstd file that needs more memory than we allow. The message includes its own remedy.
#[derive(Debug, thiserror::Error)]
#[error("Its zstd window is over 128 MiB. Unpack it with `zstd -d --long=31`")]
pub struct WindowTooLong;

impl WindowTooLong {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

/// Whether bytes that start with `magic` are compressed.
pub fn is_compressed(magic: &[u8]) -> bool {
    is_zstd(magic) || magic.starts_with(&[0x1f, 0x8b])
}

/// Whether `magic` starts a zstd frame, or the skippable frame that parallel compressors put first.
fn is_zstd(magic: &[u8]) -> bool {
    matches!(magic, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// Unpacks `bytes`, which start with `magic` and [are compressed](is_compressed).
pub fn reader(magic: &[u8], bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    if !is_zstd(magic) {
        let bytes = BufReader::with_capacity(32 << 10, bytes);
        return Ok(Box::new(Gzip(Some(GzDecoder::new(bytes)))));
    }
    let mut decoder = zstd::Decoder::new(bytes)?;
    // A window takes memory only as it fills, so a long window is allowed until the output passes
    // the limit.
    let is_long = window_log(magic).is_some_and(|log| log > MAX_WINDOW_LOG);
    if is_long {
        decoder.window_log_max(LONGEST_WINDOW_LOG)?;
    }
    let room = if is_long { 1 << MAX_WINDOW_LOG } else { u64::MAX };
    Ok(Box::new(Zstd { decoder, room }))
}

/// The window that the first frame declares (RFC 8878, section 3.1.1.1.2), if it declares one.
fn window_log(magic: &[u8]) -> Option<u32> {
    const SINGLE_SEGMENT: u8 = 1 << 5;
    let [0x28, _, _, _, flags, window, ..] = *magic else { return None };
    (flags & SINGLE_SEGMENT == 0).then_some(10 + u32::from(window >> 3))
}

struct Zstd<R> {
    decoder: zstd::Decoder<'static, BufReader<R>>,
    /// How many more bytes may be unpacked before the window passes the limit.
    room: u64,
}

impl<R: Read> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let too_long = || io::Error::other(WindowTooLong);
        // zstd reports its errors only as text, and those about the window contain the word
        // "memory".
        let count = self.decoder.read(buffer).map_err(|error| {
            if error.to_string().contains("memory") { too_long() } else { Damaged::wrap(error) }
        })?;
        self.room = self.room.checked_sub(count as u64).ok_or_else(too_long)?;
        Ok(count)
    }
}

/// Reads any number of gzip members in a row. Zeros may follow a member, as tapes and block copies
/// leave them.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Gzip<R> {
    fn unpack(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let has_more = skip_zeros(member.get_mut())?;
            let ended = self.0.take().filter(|_| has_more);
            self.0 = ended.map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.unpack(buffer).map_err(Damaged::wrap)
    }
}

/// Skips zero bytes, and returns whether any other byte follows.
fn skip_zeros(bytes: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let ahead = bytes.fill_buf()?;
        let zeros = ahead.iter().take_while(|&&byte| byte == 0).count();
        let len = ahead.len();
        bytes.consume(zeros);
        if zeros < len || len == 0 {
            return Ok(len > 0);
        }
    }
}
