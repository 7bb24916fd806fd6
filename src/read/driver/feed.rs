//! Moves bytes from a reader into a capture's own buffer, and says why that stopped.
//!
//! Files, pipes, followed logs and the files of a store all reach a [`Capture`] through here.

use std::io::{self, Read};
#[cfg(feature = "follow")]
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::read::decompress::{Damaged, WindowTooLong};
use crate::read::progress::Progress;
use crate::{Capture, Code, Error, Origin};

/// Why reading stopped before the end of the input.
#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    /// The input could not be read or decompressed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The capture refused the bytes, as it does when one id has two different counts.
    #[error(transparent)]
    Capture(#[from] Error),
}

impl FeedError {
    /// The error to report for the capture `origin`.
    pub fn into_error(self, origin: &Origin) -> Error {
        match self {
            Self::Capture(error) => error,
            Self::Io(error) => Error {
                has_remedy: WindowTooLong::is_cause_of(&error),
                ..unreadable(origin, &error)
            },
        }
    }
}

/// The error `unreadable-input` for the capture `origin`. `reason` has no full stop of its own.
pub fn unreadable(origin: &Origin, reason: &dyn std::fmt::Display) -> Error {
    Error::new(Code::UnreadableInput, &origin.path, None).because(format!("{reason}."))
}

/// Fails if the caller has cancelled the read.
pub fn check_cancelled(progress: &dyn Progress) -> io::Result<()> {
    if progress.is_cancelled() { Err(io::Error::other("The read was cancelled")) } else { Ok(()) }
}

/// Feeds `capture` all of `text`. `inspect` sees each chunk first, since parsing overwrites it.
pub fn from_reader(
    capture: &mut Capture,
    mut text: impl Read,
    mut inspect: impl FnMut(&[u8]),
) -> Result<(), FeedError> {
    while feed_chunk(capture, &mut text, &mut inspect)? {}
    Ok(())
}

/// Like [`from_reader`], and adds each chunk to `checksum`. Each chunk is also reported to
/// `progress`, which may cancel the read.
pub fn from_file(
    capture: &mut Capture,
    mut text: impl Read,
    mut checksum: Option<&mut crc32fast::Hasher>,
    progress: &dyn Progress,
) -> Result<(), FeedError> {
    let mut inspect = |bytes: &[u8]| {
        if let Some(checksum) = &mut checksum {
            checksum.update(bytes);
        }
        progress.add_bytes(bytes.len());
    };
    while feed_chunk(capture, &mut text, &mut inspect)? {
        check_cancelled(progress)?;
    }
    Ok(())
}

/// Reads from `text` once, straight into the capture's buffer. Returns `false` at the end of `text`.
fn feed_chunk(
    capture: &mut Capture,
    text: &mut impl Read,
    inspect: impl FnOnce(&[u8]),
) -> Result<bool, FeedError> {
    let spare = capture.spare();
    let count = read_chunk(text, spare)?;
    if count > 0 {
        inspect(&spare[..count]);
        capture.commit(count)?;
    }
    Ok(count > 0)
}

/// Starts a capture of input that cannot be read a second time, such as a pipe. If its errors may
/// be set aside, each one costs only its own line.
#[cfg(feature = "follow")]
pub fn start_stream(origin: Origin, options: &crate::Options) -> Capture {
    let options = crate::Options { pass_over_bad_lines: origin.keep_going, ..options.clone() };
    Capture::new(origin, &options)
}

/// A capture that one thread feeds from a pipe while another thread takes its facts.
#[cfg(feature = "follow")]
pub struct SharedCapture<T>(Mutex<(Option<Capture>, T)>);

#[cfg(feature = "follow")]
impl<T> SharedCapture<T> {
    /// `companion` is whatever must stay in step with the capture, such as a hash of its bytes.
    pub fn new(capture: Capture, companion: T) -> Self {
        Self(Mutex::new((Some(capture), companion)))
    }

    /// Locks the capture and its companion. To stop the feeding, take the capture out.
    pub fn lock(&self) -> MutexGuard<'_, (Option<Capture>, T)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for one chunk of `pipe`, and feeds it as [`from_reader`] does. The lock is free during
    /// the wait. Returns `false` once the pipe has ended or the capture was taken out.
    pub fn feed_chunk(
        &self,
        pipe: &mut impl Read,
        inspect: impl FnOnce(&mut T, &[u8]),
    ) -> Result<bool, FeedError> {
        let Some(mut spare) = self.lock().0.as_mut().map(Capture::lend_spare) else {
            return Ok(false);
        };
        let read = read_chunk(pipe, spare.room());
        let (Some(capture), companion) = &mut *self.lock() else { return Ok(false) };
        let count = read.as_ref().copied().unwrap_or(0);
        inspect(companion, &spare.room()[..count]);
        capture.commit_lent(spare, count)?;
        capture.end_line_if_whole()?;
        Ok(read? > 0)
    }
}

/// Reads into `buffer` once, and tries again if a signal interrupts the read.
pub fn read_chunk(text: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match text.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Decides whether `capture` can be finished after its feeding ended with `result`.
///
/// A compressed file that breaks off keeps the lines before the break and gets a `source-gap`,
/// unless the reading is strict. Every other early stop is an error.
pub fn check_end(capture: &mut Capture, result: Result<(), FeedError>) -> Result<(), Error> {
    match result {
        Err(FeedError::Io(error)) if Damaged::is_cause_of(&error) && !capture.options().strict => {
            capture.mark_incomplete();
            Ok(())
        }
        result => result.map_err(|failure| failure.into_error(&capture.source().origin)),
    }
}
