//! Turns a capture's bytes into decoded lines.
//!
//! Nearly every line is one short object, which goes straight to the [`Decoder`]. A value that
//! spans lines goes through the [`MultilineValue`]. A line over the bound arrives in pieces, and is
//! read as [`LongLineMode`] describes.

use bytes::BytesMut;

use super::line::{Decoder, FormatTrust, Line, LineKind, LongLine, object_start};
use super::multiline::{BYTE_ORDER_MARK, DATA, MultilineValue, opens_array, unindented};
use super::options::Options;
use crate::json::{Frame, OVERLAP, Parser, Splitter, Validator};
use crate::runtimes::Format;

/// The fields with which a stream of server-sent events can start.
const SSE_FIELDS: [&[u8]; 5] = [DATA, b"event:", b"id:", b"retry:", b":"];

/// If none of [`SSE_FIELDS`] comes within this many bytes, the input is not server-sent events.
const SSE_DETECTION_BYTES: usize = 256;

/// The memory in which lines are split and parsed. A worker that reads many captures hands it from
/// one to the next.
#[derive(Debug, Default)]
pub(crate) struct Buffers {
    lines: BytesMut,
    parser: Parser,
    validator: Validator,
}

/// The unused end of the splitter's buffer, on loan to a thread that reads a pipe into it.
#[cfg(feature = "follow")]
#[derive(Debug)]
pub(crate) struct LentSpare {
    bytes: BytesMut,
    /// How many of `bytes` may be filled. The parser needs the rest as padding.
    room: usize,
}

#[cfg(feature = "follow")]
impl LentSpare {
    pub(crate) fn room(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.room]
    }
}

/// How a line that is over the bound is being read.
#[derive(Debug)]
enum LongLineMode {
    /// The line's first bytes give its kind, and the rest is only searched for usage markers.
    Head(LongLine),
    /// The whole line goes through the condenser, which drops its long strings. This suits a format
    /// whose usage comes after the payload. While the format is unknown, `head` is the fallback for
    /// a line that matches no format. `may_go_on` says that the value may continue in the next
    /// line.
    Condensed { head: Option<LongLine>, may_go_on: bool },
}

/// Splits bytes into lines and decodes them. Fill [`spare`](Self::spare), call
/// [`commit`](Self::commit), and then call [`next_line`](Self::next_line) until it returns `None`.
#[derive(Debug)]
pub(super) struct Scanner {
    splitter: Splitter,
    decoder: Decoder,
    multiline: MultilineValue,
    /// The line over the bound that is being read, if there is one.
    long_line: Option<LongLineMode>,
    /// The first bytes have shown whether the input is server-sent events, in which a lone carriage
    /// return ends a line. No line is handed out before that is known.
    pub(super) knows_line_ends: bool,
    is_closed: bool,
    /// At the start of a file, this many bytes may still prove to be a byte-order mark. They wait
    /// at the front of the splitter's spare room. This is `None` once the start has been checked.
    possible_mark: Option<usize>,
    /// The last byte that was committed was no newline.
    #[cfg(feature = "embed")]
    pub(super) is_in_line: bool,
    /// While the spare room is on loan, this is the front of the buffer, with the unfinished line.
    #[cfg(feature = "follow")]
    kept_front: Option<BytesMut>,
    /// A copy of the current `data:` line. Parsing overwrites the line, and the next line may
    /// continue its value.
    data: Vec<u8>,
    /// How many lines have ended.
    pub(super) lines: u64,
}

/// All that a scanner remembers from one line to the next. The cache stores this.
#[cfg(feature = "read")]
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct ScannerPosition {
    lines: u64,
    format: Option<Format>,
    trust: FormatTrust,
    possible_mark: Option<usize>,
    knows_line_ends: bool,
    splits_at_returns: bool,
    after_return: bool,
}

#[cfg(feature = "read")]
impl Scanner {
    /// The scanner's position, or `None` in the middle of a line or a value.
    pub(super) fn position(&mut self) -> Option<ScannerPosition> {
        (self.is_between_lines() && !self.is_in_value()).then_some(ScannerPosition {
            lines: self.lines,
            format: self.decoder.format,
            trust: self.decoder.trust,
            possible_mark: self.possible_mark,
            knows_line_ends: self.knows_line_ends,
            splits_at_returns: self.splitter.splits_at_returns,
            after_return: self.splitter.after_return,
        })
    }

    pub(super) fn restore_position(&mut self, position: ScannerPosition) {
        self.lines = position.lines;
        self.decoder.format = position.format;
        self.decoder.trust = position.trust;
        self.possible_mark = position.possible_mark;
        self.knows_line_ends = position.knows_line_ends;
        self.splitter.splits_at_returns = position.splits_at_returns;
        self.splitter.after_return = position.after_return;
    }

    /// Checks the next bytes for a byte-order mark, unless they continue a line.
    pub(super) fn expect_byte_order_mark(&mut self) {
        if self.is_between_lines() {
            self.possible_mark = Some(0);
        }
    }
}

#[cfg(feature = "follow")]
impl Scanner {
    /// Splits the spare room off the splitter's buffer. No byte is copied.
    pub(super) fn lend_spare(&mut self) -> LentSpare {
        // Asking for the room also moves the unfinished line to the front of the buffer.
        let room = self.spare().len();
        let front_len = self.splitter.pending().len() + self.possible_mark.unwrap_or(0);
        let mut front = BytesMut::new();
        self.splitter.swap_buffer(&mut front);
        let bytes = front.split_off(front_len);
        self.kept_front = Some(front);
        LentSpare { bytes, room }
    }

    /// Whether the unfinished line ends with the end of a value, and of any array around it.
    pub(super) fn has_whole_value(&mut self) -> bool {
        let format = self.decoder.format;
        let pending = &*self.splitter.pending();
        let fresh = match self.long_line {
            _ if !matches!(pending.last(), Some(b'}' | b']')) => return false,
            None => pending,
            Some(LongLineMode::Condensed { .. }) => pending.get(OVERLAP..).unwrap_or_default(),
            Some(LongLineMode::Head(_)) => return false,
        };
        self.multiline.would_close(fresh, format)
    }

    /// Joins the buffer again after a loan. `spare` is `None` if the capture ends while its reader
    /// still waits for the pipe, as after Ctrl-C.
    pub(super) fn take_back_spare(&mut self, spare: Option<LentSpare>) {
        let Some(mut buffer) = self.kept_front.take() else { return };
        let unfinished = buffer.len() - self.possible_mark.unwrap_or(0);
        buffer.unsplit(spare.map_or_else(|| BytesMut::zeroed(crate::json::PADDING), |it| it.bytes));
        self.splitter.swap_buffer(&mut buffer);
        self.splitter.commit(unfinished);
    }
}

impl Scanner {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            splitter: Splitter::new(options.max_event_bytes),
            decoder: Decoder::new(options),
            multiline: MultilineValue::new(options.max_event_bytes),
            long_line: None,
            knows_line_ends: false,
            is_closed: false,
            possible_mark: Some(0),
            #[cfg(feature = "embed")]
            is_in_line: false,
            #[cfg(feature = "follow")]
            kept_front: None,
            data: Vec::new(),
            lines: 0,
        }
    }

    /// Makes a scanner for later lines of the same capture. Returns `None` while those lines depend
    /// on earlier ones: before the format is known, and within a value.
    #[cfg(feature = "read")]
    pub(super) fn fork(&self, options: &Options) -> Option<Self> {
        let format =
            self.format().filter(|_| self.possible_mark.is_none() && !self.multiline.is_open())?;
        let mut scanner = Self { possible_mark: None, knows_line_ends: true, ..Self::new(options) };
        scanner.decoder.format = Some(format);
        scanner.splitter.splits_at_returns = self.splitter.splits_at_returns;
        Some(scanner)
    }

    pub(super) fn swap_buffers(&mut self, buffers: &mut Buffers) {
        self.splitter.swap_buffer(&mut buffers.lines);
        std::mem::swap(&mut self.decoder.parser, &mut buffers.parser);
        std::mem::swap(&mut self.decoder.validator, &mut buffers.validator);
    }

    pub(super) fn format(&self) -> Option<Format> {
        self.decoder.format
    }

    /// Tells the decoder the `format` of the latest event, and that the next may have another.
    pub(super) fn expect_any_format(&mut self, format: Option<Format>) {
        self.decoder.format = format;
        self.decoder.trust = FormatTrust::Contested;
    }

    /// Whether the unfinished line is known to hold an event that is over the bound.
    pub(super) fn is_in_long_event(&self) -> bool {
        matches!(self.long_line, Some(LongLineMode::Head(_))) || self.multiline.is_oversized()
    }

    #[cfg(feature = "read")]
    pub(super) fn is_between_lines(&mut self) -> bool {
        self.splitter.pending().is_empty() && self.possible_mark.unwrap_or(0) == 0
    }

    /// Whether a value or an array goes on in the next line.
    #[cfg(feature = "read")]
    pub(super) fn is_in_value(&self) -> bool {
        self.multiline.is_open()
    }

    pub(super) fn spare(&mut self) -> &mut [u8] {
        &mut self.splitter.spare()[self.possible_mark.unwrap_or(0)..]
    }

    /// Takes in the first `count` bytes of the spare room. The first bytes of the input also decide
    /// whether it is server-sent events.
    pub(super) fn commit(&mut self, count: usize) {
        let count = self.strip_byte_order_mark(count);
        self.splitter.commit(count);
        #[cfg(feature = "embed")]
        if let Some(&last) = self.splitter.pending().last() {
            self.is_in_line = last != b'\n';
        }
        if !self.knows_line_ends {
            let pending = self.splitter.pending();
            let start = unindented(&pending[..pending.len().min(SSE_DETECTION_BYTES)]);
            let is_sse = SSE_FIELDS.iter().any(|field| start.starts_with(field));
            self.knows_line_ends = is_sse
                || start.len() >= "event:".len()
                || start.contains(&b'\n')
                || pending.len() >= SSE_DETECTION_BYTES;
            self.splitter.splits_at_returns = is_sse;
        }
    }

    /// Removes a byte-order mark from the start of a file, even if it comes a byte at a time. No
    /// reader of a capture does this itself. `count` bytes were just written to the spare room, and
    /// the result is how many bytes are ready for the splitter.
    fn strip_byte_order_mark(&mut self, count: usize) -> usize {
        let Some(waiting) = self.possible_mark.take() else { return count };
        let start = &mut self.splitter.spare()[..waiting + count];
        if start.starts_with(BYTE_ORDER_MARK) {
            start.copy_within(BYTE_ORDER_MARK.len().., 0);
            return start.len() - BYTE_ORDER_MARK.len();
        }
        if BYTE_ORDER_MARK.starts_with(start) {
            self.possible_mark = Some(start.len());
            return 0;
        }
        start.len()
    }

    /// Reports any open value as damage, because the file that held it has ended.
    #[cfg(feature = "read")]
    pub(super) fn end_value(&mut self) {
        self.multiline.close(self.lines);
    }

    /// Ends the input, so that a last line without a newline is handed out too.
    pub(super) fn close(&mut self) {
        #[cfg(feature = "follow")]
        self.take_back_spare(None);
        // Half of a byte-order mark is ordinary input.
        self.splitter.commit(self.possible_mark.take().unwrap_or(0));
        self.splitter.close();
        self.is_closed = true;
    }

    /// Whether the input has ended, and nothing follows what was last handed out. One last line may
    /// give two results: the damage of the value that it ends, and then its own.
    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.is_closed && self.multiline.ready.is_empty()
    }

    /// The next line that is not blank, or `None` if more input is needed.
    #[inline]
    pub(super) fn next_line(&mut self) -> Option<Line> {
        if !(self.knows_line_ends || self.is_closed) {
            return None;
        }
        loop {
            if !self.multiline.ready.is_empty() {
                return self.multiline.ready.pop_front();
            }
            let Self { splitter, decoder, multiline, long_line, data, lines, .. } = self;
            match splitter.next_frame() {
                Some(Frame::Line { padded, len }) => {
                    *lines += 1;
                    // Nearly every line is one whole object.
                    if len > 1 && matches!(padded, [b'{', b'"' | b'}', ..]) && !multiline.is_open()
                    {
                        let kind = decoder.object(padded, len);
                        return Some(Line {
                            number: *lines,
                            kind,
                            prefixed: false,
                            oversized: false,
                        });
                    }
                    if len > 0 || multiline.is_open() {
                        read_other_line(padded, len, *lines, decoder, multiline, data);
                    }
                }
                Some(Frame::Piece { bytes, last }) => {
                    read_piece(bytes, *lines + 1, long_line, decoder, multiline);
                    if last {
                        *lines += 1;
                        end_long_line(long_line.take(), *lines, decoder, multiline);
                    }
                }
                None if self.is_closed && multiline.is_open() => multiline.close(*lines),
                None => return None,
            }
        }
    }
}

/// Reads a line that is not simply one object: part of an indented value or an array, a `data:`
/// field, an event after a log prefix, or noise. The results are queued in `multiline`.
fn read_other_line(
    padded: &mut [u8],
    len: usize,
    number: u64,
    decoder: &mut Decoder,
    multiline: &mut MultilineValue,
    data: &mut Vec<u8>,
) {
    let line = &padded[..len];
    let text = unindented(line).trim_ascii_end();
    let mut part = multiline.is_open().then(|| multiline.continuation(line)).flatten();
    if part.is_none() && (text == b"{" || opens_array(text)) {
        multiline.begin(false);
        part = Some(text);
    }
    if let Some(part) = part {
        multiline.feed(part, number, decoder);
        return multiline.end_line(number, true, decoder);
    }
    data.clear();
    // A real `data:` field starts its line. Bun prints errors with an indented `data: {`, which
    // must not open a value.
    let json = text.strip_prefix(DATA).filter(|_| !line.starts_with(b" "));
    let json = json.map(<[u8]>::trim_ascii_start);
    data.extend_from_slice(json.filter(|json| json.starts_with(b"{")).unwrap_or_default());
    match decoder.line(padded, len) {
        Some((LineKind::Malformed | LineKind::Text, _)) if is_unfinished(data) => {
            multiline.begin(true);
            multiline.feed(data, number, decoder);
            multiline.end_line(number, true, decoder);
        }
        Some((kind, prefixed)) => {
            multiline.ready.push_back(Line { number, kind, prefixed, oversized: false })
        }
        None => {}
    }
}

/// Whether `json` may be the start of an object. The condenser will find out for certain.
fn is_unfinished(json: &[u8]) -> bool {
    json == b"{" || object_start(json) == Some(0)
}

/// Reads the next piece of a line over the bound. Each piece after the first repeats the last
/// [`OVERLAP`] bytes, so that no marker is cut in two.
fn read_piece(
    bytes: &[u8],
    number: u64,
    long_line: &mut Option<LongLineMode>,
    decoder: &mut Decoder,
    multiline: &mut MultilineValue,
) {
    let (long, fresh) = match long_line {
        Some(long) => (long, bytes.get(OVERLAP..).unwrap_or_default()),
        None => {
            // The first piece is longer than the bound by an amount that depends on the chunks, so
            // only the bytes within the bound may decide anything.
            let start = &bytes[..decoder.bound];
            let (long, json) = begin_long_line(start, decoder, multiline);
            (long_line.insert(long), &bytes[start.len() - json.len()..])
        }
    };
    if let LongLineMode::Head(head) | LongLineMode::Condensed { head: Some(head), .. } = long {
        decoder.continue_long(head, bytes);
    }
    if let LongLineMode::Condensed { head, .. } = long {
        multiline.feed(fresh, number, decoder);
        if head.is_some() && decoder.format.is_none() {
            multiline.ready.retain(|line| line.number != number);
        }
    }
}

/// Chooses how to read a line over the bound from its first `piece`. Also returns the end of the
/// piece that is JSON for the condenser, which is empty if only the head is read.
fn begin_long_line<'a>(
    piece: &'a [u8],
    decoder: &mut Decoder,
    multiline: &mut MultilineValue,
) -> (LongLineMode, &'a [u8]) {
    let text = unindented(piece);
    let mut json = multiline.is_open().then(|| multiline.continuation(piece)).flatten();
    if json.is_none() && opens_array(text) {
        multiline.begin(false);
        json = Some(text);
    }
    if let Some(json) = json {
        return (LongLineMode::Condensed { head: None, may_go_on: true }, json);
    }
    let head = decoder.begin_long(piece);
    let needs_tail = decoder.format.is_none_or(|format| format.spec().has_usage_after_payload);
    match object_start(text).filter(|_| needs_tail) {
        Some(start) => {
            multiline.begin(head.is_prefixed());
            let head = decoder.format.is_none().then_some(head);
            (LongLineMode::Condensed { head, may_go_on: false }, &text[start..])
        }
        None => (LongLineMode::Head(head), &[]),
    }
}

/// Queues the result for a line over the bound. If condensing it showed no format, its head decides
/// its kind instead.
fn end_long_line(
    long_line: Option<LongLineMode>,
    number: u64,
    decoder: &mut Decoder,
    multiline: &mut MultilineValue,
) {
    let head = match long_line {
        Some(LongLineMode::Head(head)) => Some(head),
        Some(LongLineMode::Condensed { head, may_go_on }) => {
            multiline.end_line(number, may_go_on, decoder);
            let head = head.filter(|_| decoder.format.is_none());
            if head.is_some() {
                multiline.ready.retain(|line| line.number != number);
            }
            head
        }
        None => None,
    };
    multiline.ready.extend(head.map(|head| head.finish(number)));
}
