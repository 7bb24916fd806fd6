//! Says what one line is: an event, noise or damage.

use super::markers;
use super::options::Options;
use crate::json::head::{self, HEAD_BYTES};
use crate::json::{PADDING, Parser, Shortener, Validator, Value, is_blank};
use crate::model::Remarks;
use crate::runtimes::{AnyEvent, Decoded, EarlierUsage, Format};

/// A first line of this length is mostly text, such as the instructions that open a rollout.
const LONG_FIRST_LINE: usize = 2048;

/// A line that is not blank.
#[derive(Debug)]
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) kind: LineKind,
    /// Text came before the JSON.
    pub(super) prefixed: bool,
    /// The line was over the bound, so only its head was read.
    pub(super) oversized: bool,
}

// A line is moved several times, and a larger one would be moved by calls to `memcpy`.
const _: () = assert!(size_of::<Line>() <= 128);

#[derive(Debug)]
pub(super) enum LineKind {
    Event(Decoded<AnyEvent>),
    /// Plain text, such as stderr.
    Text,
    /// Bytes that are not text.
    Binary,
    /// JSON that is no event of any format.
    Foreign {
        carries_usage: bool,
    },
    /// An event of a format other than the capture's, and what that format makes of it.
    OtherFormat(Format, Option<Box<Decoded<AnyEvent>>>),
    /// An event that is cut or damaged.
    Malformed,
    /// A line over the bound that has no readable kind, or usage in the part that was not read.
    Unread,
}

/// What is known of a long line while the rest of it streams past.
#[derive(Debug)]
pub(super) struct LongLine {
    head: LineKind,
    prefixed: bool,
    holds_usage: bool,
    ends_in_brace: bool,
}

/// How far a line is trusted to be of the decoder's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Trust {
    /// It is of another only if this one knows no such event.
    Full,
    /// It is of another if it is evidence of that. Claude Code and Gemini CLI both end with `result`.
    Contested,
    /// The same, but evidence of another format of its own runtime changes the decoder's.
    Runtime,
    /// Evidence of another format changes the decoder's.
    None,
}

/// Decodes lines. What a line is depends only on the format, which the first recognised event sets.
#[derive(Debug)]
pub(super) struct Decoder {
    pub(super) parser: Parser,
    pub(super) format: Option<Format>,
    pub(super) trust: Trust,
    shortener: Shortener,
    pub(super) validator: Validator,
    earlier: EarlierUsage,
    pointer: Vec<String>,
    pub(super) bound: usize,
    skim: bool,
    remarks: Remarks,
    /// Holds the head of a long line.
    head: Vec<u8>,
    /// Holds an event that a recorder wrapped as a string.
    scratch: Vec<u8>,
    /// Holds a line that starts with text.
    copy: Vec<u8>,
}

impl Decoder {
    pub(super) fn new(options: &Options) -> Self {
        let steps = options.pointer.iter().flat_map(|pointer| pointer.split('/').skip(1));
        Self {
            parser: Parser::default(),
            format: options.format,
            trust: Trust::Full,
            shortener: Shortener::default(),
            validator: Validator::default(),
            earlier: EarlierUsage::default(),
            pointer: steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect(),
            bound: options.max_event_bytes,
            skim: options.skim && options.pointer.is_none(),
            remarks: options.remarks,
            head: Vec::new(),
            scratch: Vec::new(),
            copy: Vec::new(),
        }
    }

    /// The kind of `padded[..len]` and whether it has a prefix, or `None` if it is blank.
    pub(super) fn line(&mut self, padded: &mut [u8], len: usize) -> Option<(LineKind, bool)> {
        let text = padded[..len].trim_ascii_start();
        let indent = len - text.len();
        let text = text.trim_ascii_end();
        let size = text.len();
        if *text.first()? != b'{' {
            return self.prefixed(&mut padded[indent..], size);
        }
        Some((self.object(&mut padded[indent..], size), false))
    }

    /// The kind of a line that starts with a brace. Its way down to the format's decoder is all
    /// inlined, since each call would copy the event once more.
    #[inline(always)]
    pub(super) fn object(&mut self, padded: &mut [u8], len: usize) -> LineKind {
        let text = padded[..len].trim_ascii_end();
        if let Some(event) = self.skimmed(text) {
            return LineKind::Event(event);
        }
        let len = text.len();
        match self.outlined(padded, len) {
            Some(kind) => kind,
            None => self.parsed(padded, len).unwrap_or(LineKind::Malformed),
        }
    }

    /// The event of a line that can be told from its first bytes, and hides nothing after them.
    #[inline(always)]
    fn skimmed(&self, text: &[u8]) -> Option<Decoded<AnyEvent>> {
        let format = self.format.filter(|_| self.skim && text.ends_with(b"}"))?;
        let (event, unread) = format.skim(text)?;
        (!markers::hold_usage(unread, Some(format))).then_some(event)
    }

    /// A line that starts with text: a log prefix before an event, or noise.
    fn prefixed(&mut self, padded: &mut [u8], len: usize) -> Option<(LineKind, bool)> {
        let text = &padded[..len];
        if is_blank(text) {
            return None;
        }
        let Some(start) = object_start(text) else { return Some((self.plain(text, None), true)) };
        // Parsing spends the text, which is needed again if it is not JSON.
        let mut copy = std::mem::take(&mut self.copy);
        text.clone_into(&mut copy);
        let parsed = self.json(&mut padded[start..], len - start);
        let kind = parsed.unwrap_or_else(|| self.plain(&copy, Some(start)));
        self.copy = copy;
        Some((kind, true))
    }

    /// The kind of a line with no JSON, though something like an object may `start` in it.
    fn plain(&self, text: &[u8], start: Option<usize>) -> LineKind {
        match str::from_utf8(text) {
            _ if markers::hold_usage(text, self.format) || markers::start_a_thread(text) => {
                LineKind::Malformed
            }
            _ if start.is_some_and(|start| markers::open_an_event(&text[start..])) => {
                LineKind::Malformed
            }
            Ok(text) if !text.contains('\0') => LineKind::Text,
            _ => LineKind::Binary,
        }
    }

    /// The kind of a line that needs no tape.
    #[inline(always)]
    fn outlined(&mut self, padded: &[u8], len: usize) -> Option<LineKind> {
        let Self { trust, validator, earlier, remarks, .. } = self;
        let may_skip_tape = self.pointer.is_empty() && !remarks.activity;
        match self.format {
            Some(format) if may_skip_tape && format.is_bulk(&padded[..len], earlier) => {}
            None if may_skip_tape && len >= LONG_FIRST_LINE => {}
            _ => return None,
        }
        // What a spoiled outline makes of the format is not to be trusted.
        let mut format = self.format;
        let kind = validator.read(
            padded,
            len,
            #[inline(always)]
            |event| translate(event, &mut format, *trust, *remarks),
        )?;
        self.format = format;
        Some(kind)
    }

    /// `None` if the text is not JSON.
    pub(super) fn json(&mut self, padded: &mut [u8], len: usize) -> Option<LineKind> {
        self.outlined(padded, len).or_else(|| self.parsed(padded, len))
    }

    #[inline(never)]
    fn parsed(&mut self, padded: &mut [u8], len: usize) -> Option<LineKind> {
        let Self { parser, format, trust, shortener, pointer, scratch, .. } = self;
        let remarks = self.remarks;
        let shortens = pointer.is_empty()
            && !remarks.activity
            && format.is_some_and(|format| !format.spec().reads_long_text);
        let len = if shortens { shortener.shorten(&mut padded[..len]) } else { len };
        let kind = parser.parse(padded, len, |root| {
            let value = pointer.iter().fold(root, |value, step| descend(value, step));
            let Some(wrapped) = value.str() else {
                return Some(translate(value, format, *trust, remarks));
            };
            scratch.clear();
            scratch.extend_from_slice(wrapped.as_bytes());
            None
        })?;
        Some(kind.unwrap_or_else(|| self.wrapped_line()))
    }

    /// Decodes the line that a recorder stored as a string, as Docker's `json-file` driver does.
    fn wrapped_line(&mut self) -> LineKind {
        let (mut text, pointer) =
            (std::mem::take(&mut self.scratch), std::mem::take(&mut self.pointer));
        let len = text.len();
        text.resize(len + PADDING, 0);
        let line = self.line(&mut text, len);
        (self.scratch, self.pointer) = (text, pointer);
        line.map_or(LineKind::Text, |(kind, _)| kind)
    }

    /// Reads the kind of a long line from its first piece.
    pub(super) fn begin_long(&mut self, piece: &[u8]) -> LongLine {
        let text = piece[..self.bound.min(HEAD_BYTES)].trim_ascii_start();
        let start = object_start(text);
        let prefixed = start != Some(0);
        let mut head = std::mem::take(&mut self.head);
        head.clear();
        head.extend_from_slice(&text[start.unwrap_or(text.len())..]);
        head::close(&mut head);
        let len = head.len();
        head.resize(len + PADDING, 0);
        let kind = self.json(&mut head, len).unwrap_or(LineKind::Unread);
        self.head = head;
        LongLine { head: kind, prefixed, holds_usage: false, ends_in_brace: false }
    }

    pub(super) fn continue_long(&self, line: &mut LongLine, piece: &[u8]) {
        line.holds_usage = line.holds_usage || markers::hold_usage(piece, self.format);
        if let Some(&last) = piece.trim_ascii_end().last() {
            line.ends_in_brace = last == b'}';
        }
    }
}

impl LongLine {
    pub(super) fn is_prefixed(&self) -> bool {
        self.prefixed
    }

    pub(super) fn finish(self, number: u64) -> Line {
        let kind = match self.head {
            LineKind::OtherFormat(format, _) => LineKind::OtherFormat(format, None),
            LineKind::Event(
                Decoded::Unknown { .. } | Decoded::Invalid(_) | Decoded::Drifted(_),
            ) => LineKind::Unread,
            LineKind::Event(_) if self.holds_usage => LineKind::Unread,
            LineKind::Event(_) if !self.ends_in_brace => LineKind::Malformed,
            LineKind::Event(event) => LineKind::Event(event),
            _ => LineKind::Unread,
        };
        Line { number, kind, prefixed: self.prefixed, oversized: true }
    }
}

#[inline(always)]
fn translate(
    value: Value<'_>,
    format: &mut Option<Format>,
    trust: Trust,
    remarks: Remarks,
) -> LineKind {
    if (trust != Trust::Full || format.is_none())
        && let Some(kind) = identify(value, format, trust)
    {
        return kind;
    }
    let Some(own) = *format else { return foreign(value) };
    let event = own.decode(value);
    if matches!(event, None | Some(Decoded::Unknown { .. }))
        && let Some(other) = Format::recognise(value).filter(|&other| other != own)
    {
        return other_format(other, value);
    }
    match event {
        None => foreign(value),
        Some(event) if remarks == Remarks::default() => LineKind::Event(event),
        Some(event) => LineKind::Event(own.with_remarks(event, value, remarks)),
    }
}

/// Lets `value` set a `format` that is in doubt. Returns its kind if it is no event of that one.
#[inline(never)]
fn identify(value: Value<'_>, format: &mut Option<Format>, trust: Trust) -> Option<LineKind> {
    match (Format::recognise(value), *format) {
        (Some(shown), Some(own)) if trust != Trust::None && own.runtime() != shown.runtime() => {
            return Some(other_format(shown, value));
        }
        (_, Some(_)) if trust == Trust::Contested => {}
        (shown, own) => *format = shown.or(own),
    }
    // Any agent may start with a complaint, so that does not show the file to be no capture.
    let is_complaint = || value.get("type").str() == Some("error") && !value.carries_token_counts();
    (format.is_none() && is_complaint()).then_some(LineKind::Text)
}

#[cold]
fn foreign(value: Value<'_>) -> LineKind {
    LineKind::Foreign { carries_usage: value.carries_token_counts() }
}

#[cold]
fn other_format(format: Format, value: Value<'_>) -> LineKind {
    LineKind::OtherFormat(format, format.decode(value).map(Box::new))
}

/// One step of a JSON Pointer.
fn descend<'a>(value: Value<'a>, step: &str) -> Value<'a> {
    let element = step.parse().ok().and_then(|index| value.elements().nth(index));
    element.unwrap_or_else(|| value.get(step))
}

/// The first brace that opens a JSON object with a member.
pub(super) fn object_start(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'{', text).find(|&at| text[at + 1..].trim_ascii_start().starts_with(b"\""))
}
