//! Takes one capture from its opened input to its facts.
//!
//! A [`Driver`] starts the capture, feeds it in the way that suits the input, and ends it. [`feed`]
//! moves the bytes, and `segments` spreads a large file over several threads.

pub mod feed;
mod segments;

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;

use self::feed::{FeedError, unreadable};
use super::file_range::FileRange;
use super::open::{self, Opened};
use super::own_files::OwnFile;
use super::progress::Progress;
use super::store;
use crate::capture::Buffers;
use crate::{Capture, Error, Filter, Options, Origin, State};

thread_local! {
    /// The memory of this thread's last capture, which its next capture reuses.
    static BUFFERS: RefCell<Buffers> = RefCell::default();
}

/// The settings with which captures are read.
#[derive(Clone, Copy)]
pub struct Driver<'a> {
    pub options: &'a Options,
    pub filter: &'a Filter,
    pub progress: &'a dyn Progress,
}

impl Driver<'_> {
    /// Reads the input that was `opened` to its end, and returns its state.
    pub fn read(self, opened: io::Result<Opened>, origin: &Origin) -> Result<State, Error> {
        let read = || {
            let mut capture = self.feed(opened, origin)?;
            end_input(&mut capture)?;
            capture.finish()
        };
        read().map_err(OwnFile::advise)
    }

    /// Starts a capture, and feeds it all of the input that was `opened`.
    pub fn feed(self, opened: io::Result<Opened>, origin: &Origin) -> Result<Capture, Error> {
        let mut capture;
        let result = match opened.map_err(|error| unreadable(origin, &error))? {
            Opened::Store(path) => return store::read(&path, origin, self.options, self.filter),
            Opened::Large(file, len) if rayon::current_num_threads() > 1 => {
                capture = self.start(origin);
                self.feed_range(&file, 0..len, &mut capture, None)
            }
            opened => {
                let text = opened.into_text().map_err(|error| unreadable(origin, &error))?;
                capture = self.start(origin);
                if text.is_compressed {
                    capture.guard_against_bombs();
                }
                feed::from_file(&mut capture, text, None, self.progress)
            }
        };
        feed::check_end(&mut capture, result)?;
        Ok(capture)
    }

    /// Starts a capture of a text file. The file's last line may be half written, so the capture
    /// records how far it was read.
    pub fn start(self, origin: &Origin) -> Capture {
        let options = Options { states_reach: true, ..self.options.clone() };
        let mut capture = Capture::new(origin.clone(), &options).with_filter(self.filter.clone());
        capture.swap_buffers(&mut BUFFERS.take());
        capture
    }

    /// Feeds `capture` a `range` of a plain file, and adds those bytes to `checksum`. A large range
    /// is decoded on all threads, so it must begin at the start of a line.
    pub fn feed_range(
        self,
        file: &File,
        range: Range<u64>,
        capture: &mut Capture,
        checksum: Option<&mut crc32fast::Hasher>,
    ) -> Result<(), FeedError> {
        if range.end - range.start >= open::LARGE_BYTES && rayon::current_num_threads() > 1 {
            segments::read(file, range, capture, checksum, self.progress)
        } else {
            feed::from_file(capture, FileRange { file, range }, checksum, self.progress)
        }
    }
}

/// Ends the input of `capture`, and keeps its memory for this thread's next capture.
pub fn end_input(capture: &mut Capture) -> Result<(), Error> {
    capture.end_input()?;
    BUFFERS.with_borrow_mut(|buffers| capture.swap_buffers(buffers));
    Ok(())
}
