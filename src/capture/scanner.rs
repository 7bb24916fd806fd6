//! Bytes to decoded lines.

use bytes::BytesMut;

use super::Options;
use super::line::{Decoder, Line, LongLine};
use crate::json::array::{self, MAX_ARRAY_BYTES, Unwrapper};
use crate::json::{Frame, Parser, Splitter};
use crate::runtimes::Format;

/// How the events of a capture are separated.
#[derive(Debug)]
enum Layout {
    Undecided,
    Lines,
    Array(Unwrapper),
}

/// The memory in which lines are split and parsed. A worker that reads many captures can hand it
/// from one to the next, with [`Capture::reusing`](crate::Capture::reusing).
#[derive(Debug, Default)]
pub struct Buffers {
    lines: BytesMut,
    parser: Parser,
}

/// A splitter and a decoder, joined.
#[derive(Debug)]
pub(super) struct Scanner {
    splitter: Splitter,
    decoder: Decoder,
    layout: Layout,
    long_line: Option<LongLine>,
    /// How many lines have ended.
    pub(super) lines: u64,
}

impl Scanner {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            splitter: Splitter::new(options.max_event_bytes),
            decoder: Decoder::new(options),
            layout: Layout::Undecided,
            long_line: None,
            lines: 0,
        }
    }

    /// A scanner for later lines of the same capture, once those can be decoded on their own.
    pub(super) fn fork(&self, options: &Options) -> Option<Self> {
        let (Layout::Lines, Some(format)) = (&self.layout, self.format()) else { return None };
        let mut scanner = Self { layout: Layout::Lines, ..Self::new(options) };
        scanner.decoder.format = Some(format);
        Some(scanner)
    }

    pub(super) fn swap_buffers(&mut self, buffers: &mut Buffers) {
        self.splitter.swap_buffer(&mut buffers.lines);
        std::mem::swap(&mut self.decoder.parser, &mut buffers.parser);
    }

    pub(super) fn format(&self) -> Option<Format> {
        self.decoder.format
    }

    /// If so, the next line may change the format by being evidence of another.
    pub(super) fn doubt_format(&mut self, is_in_doubt: bool) {
        self.decoder.is_format_in_doubt = is_in_doubt;
    }

    pub(super) fn is_array(&self) -> bool {
        matches!(self.layout, Layout::Array(_))
    }

    pub(super) fn is_in_long_line(&self) -> bool {
        self.long_line.is_some()
    }

    pub(super) fn is_between_lines(&mut self) -> bool {
        self.splitter.pending().is_empty()
    }

    pub(super) fn spare(&mut self) -> &mut [u8] {
        self.splitter.spare()
    }

    /// Takes in `count` bytes of the spare room, or says why an array is refused.
    pub(super) fn commit(&mut self, count: usize) -> Result<(), String> {
        self.splitter.commit(count);
        let pending = self.splitter.pending();
        let mut fresh = pending.len() - count;
        if let Layout::Undecided = self.layout {
            self.layout = match array::is_array(pending) {
                None => Layout::Undecided,
                Some(false) => Layout::Lines,
                Some(true) => Layout::Array(Unwrapper::default()),
            };
            fresh = 0;
        }
        if let Layout::Array(array) = &mut self.layout
            && !array.rewrite(&mut pending[fresh..])
        {
            return Err(format!("An array may be at most {} MiB.", MAX_ARRAY_BYTES >> 20));
        }
        Ok(())
    }

    /// Ends the input. Returns `false` if it ends inside an array.
    pub(super) fn close(&mut self) -> bool {
        self.splitter.close();
        if let Layout::Array(array) = &self.layout {
            return array.is_closed();
        }
        self.layout = Layout::Lines;
        true
    }

    /// The next line that is not blank, or `None` if more input is needed.
    #[inline]
    pub(super) fn next_line(&mut self) -> Option<Line> {
        if let Layout::Undecided = self.layout {
            return None;
        }
        loop {
            match self.splitter.next_frame()? {
                Frame::Line { padded, len } => {
                    self.lines += 1;
                    if let Some((kind, prefixed)) = self.decoder.line(padded, len) {
                        return Some(Line { number: self.lines, kind, prefixed, oversized: false });
                    }
                }
                Frame::Piece { bytes, last } => {
                    let line = self.long_line.get_or_insert_with(|| self.decoder.begin_long(bytes));
                    self.decoder.continue_long(line, bytes);
                    if last {
                        self.lines += 1;
                        return self.long_line.take().map(|line| line.finish(self.lines));
                    }
                }
            }
        }
    }
}
