//! Splits bytes into lines in place. The splitter knows nothing about JSON.

use std::ops::Range;

use bytes::{Buf, BytesMut};

/// The most bytes of one event that are held or decoded, unless the caller says otherwise.
pub const MAX_EVENT_BYTES: usize = 262_144;

/// How many readable bytes follow every line, so that a SIMD parser may read past its end.
pub(crate) const PADDING: usize = simd_json::INPUT_PADDING;

/// The pieces of a long line overlap by this much, so a shorter word is whole in one of them.
pub(crate) const OVERLAP: usize = 64;

/// The buffer starts at this size, and doubles for a line that needs it.
const FIRST_BYTES: usize = 64 * 1024;

/// The most that is read at a time, so that the bytes are still in the processor's cache when they
/// are parsed. The buffer grows to this size once a read has filled it. Finding the newlines of 250
/// MB takes 23.6 ms with these reads, 27.3 ms with reads of 1 MiB, and 26.6 ms in a memory map.
const READ_BYTES: usize = 128 * 1024;

/// The buffer starts at a multiple of this. A large allocation starts 16 bytes into a page, and on
/// AMD's Zen 3 the kernel copies the start of a file there over four times more slowly.
const ALIGNMENT: usize = 64;

/// A line, or a piece of one that is over the bound.
#[derive(Debug)]
pub enum Frame<'a> {
    /// A whole line without its ending.
    Line {
        /// The line, followed by at least 64 bytes of later lines or of padding.
        padded: &'a mut [u8],
        /// The length of the line.
        len: usize,
    },
    /// The next piece of a line that is over the bound.
    Piece {
        /// The bytes of the piece. The first piece is longer than the bound, and each later one
        /// repeats up to 64 bytes of the one before.
        bytes: &'a [u8],
        /// The line ends here.
        last: bool,
    },
}

/// A line splitter over one reusable buffer.
///
/// A reader fills [`spare`](Self::spare) and calls [`commit`](Self::commit), so nothing is copied
/// on the way in. Each byte is searched once, and only the unfinished tail of a chunk ever moves.
#[derive(Debug)]
pub struct Splitter {
    buffer: BytesMut,
    /// The bytes that have not been handed out.
    pending: Range<usize>,
    /// There is no newline between the start of `pending` and this offset.
    searched: usize,
    bound: usize,
    /// The current line is over the bound, and a piece of it has been handed out.
    in_long_line: bool,
    closed: bool,
    /// A lone carriage return ends a line too, as it does in server-sent events.
    pub(crate) splits_at_returns: bool,
    /// The last line ended in a carriage return, so a newline that follows is part of that ending.
    pub(crate) after_return: bool,
}

impl Splitter {
    /// A splitter that holds lines of up to `bound` bytes, and streams longer ones past.
    pub fn new(bound: usize) -> Self {
        let buffer = BytesMut::new();
        Self {
            buffer,
            pending: 0..0,
            searched: 0,
            bound,
            in_long_line: false,
            closed: false,
            splits_at_returns: false,
            after_return: false,
        }
    }

    /// Splits `text`, which already lies in `buffer` with [`PADDING`] bytes after it.
    pub(crate) fn over(buffer: BytesMut, text: Range<usize>) -> Self {
        Self {
            buffer,
            searched: text.start,
            closed: true,
            pending: text.clone(),
            ..Self::new(text.len())
        }
    }

    /// Trades the buffer for one that another splitter has finished with. Nothing may be pending.
    pub(crate) fn swap_buffer(&mut self, buffer: &mut BytesMut) {
        std::mem::swap(&mut self.buffer, buffer);
        self.buffer.truncate(self.max_capacity().saturating_add(PADDING));
        self.pending = 0..0;
        self.searched = 0;
    }

    /// The largest capacity of the buffer. It leaves room for "\r\n" after a line at the bound.
    fn max_capacity(&self) -> usize {
        self.bound.saturating_add(2).max(FIRST_BYTES)
    }

    /// The free part of the buffer, for a reader to fill. It is never empty once
    /// [`next_frame`](Self::next_frame) has returned `None`.
    pub fn spare(&mut self) -> &mut [u8] {
        let capacity = self.buffer.len().saturating_sub(PADDING);
        let most = self.max_capacity();
        let was_filled = self.pending.end == capacity && capacity < READ_BYTES;
        if (was_filled || self.pending.len() >= capacity / 2) && capacity < most {
            let grown = capacity.saturating_mul(2).max(FIRST_BYTES);
            let grown = if grown >= self.bound { most } else { grown };
            self.grow(grown + PADDING);
        }
        if self.pending.start > 0 {
            self.buffer.copy_within(self.pending.clone(), 0);
            self.searched -= self.pending.start;
            self.pending = 0..self.pending.len();
        }
        let end = (self.buffer.len() - PADDING).min(self.pending.end + READ_BYTES);
        &mut self.buffer[self.pending.end..end]
    }

    fn grow(&mut self, size: usize) {
        let mut buffer = BytesMut::zeroed(size + ALIGNMENT);
        buffer.advance(buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT);
        buffer.truncate(size);
        buffer[self.pending.clone()].copy_from_slice(self.pending());
        self.buffer = buffer;
    }

    /// Takes in the first `count` bytes of [`spare`](Self::spare).
    ///
    /// # Panics
    ///
    /// If `count` is more than there was room for.
    pub fn commit(&mut self, count: usize) {
        let room = self.buffer.len().saturating_sub(PADDING) - self.pending.end;
        assert!(count <= room, "committed {count} bytes with room for {room}");
        self.pending.end += count;
    }

    /// Ends the input, so that a last line without a newline is handed out too.
    pub fn close(&mut self) {
        self.closed = true;
    }

    /// The bytes that were committed and not yet handed out.
    pub(crate) fn pending(&mut self) -> &mut [u8] {
        &mut self.buffer[self.pending.clone()]
    }

    /// The next line or piece, or `None` if more input is needed.
    #[inline(always)]
    pub fn next_frame(&mut self) -> Option<Frame<'_>> {
        let found = if self.splits_at_returns {
            self.find_return_or_newline()
        } else {
            memchr::memchr(b'\n', &self.buffer[self.searched..self.pending.end])
        };
        let Range { start, end } = self.pending;
        let (line_end, next) = match found {
            Some(offset) => (self.searched + offset, self.searched + offset + 1),
            None if self.closed && start < end => (end, end),
            None => return self.unfinished(),
        };
        self.pending.start = next;
        self.searched = next;
        let len = line_end - start - usize::from(self.buffer[start..line_end].ends_with(b"\r"));
        let first = !std::mem::take(&mut self.in_long_line);
        Some(if first && len <= self.bound {
            Frame::Line { padded: &mut self.buffer[start..], len }
        } else {
            Frame::Piece { bytes: &self.buffer[start..start + len], last: true }
        })
    }

    #[inline(never)]
    fn find_return_or_newline(&mut self) -> Option<usize> {
        let first = *self.buffer[self.pending.clone()].first()?;
        if std::mem::take(&mut self.after_return) && first == b'\n' {
            self.pending.start += 1;
            self.searched = self.pending.start;
        }
        let rest = &self.buffer[self.searched..self.pending.end];
        memchr::memchr2(b'\n', b'\r', rest).inspect(|&at| self.after_return = rest[at] == b'\r')
    }

    /// Hands out the unfinished line as a piece, if it cannot be within the bound any more.
    fn unfinished(&mut self) -> Option<Frame<'_>> {
        let Range { start, end } = self.pending;
        self.searched = end;
        if end - start <= self.bound.saturating_add(1).max(2 * OVERLAP) {
            return None;
        }
        self.pending.start = end - OVERLAP;
        self.in_long_line = true;
        Some(Frame::Piece { bytes: &self.buffer[start..end], last: false })
    }
}
