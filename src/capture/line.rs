//! Decodes one line, and says whether it is an event, noise or damage.
//!
//! There are three ways to decode an object, from the cheapest on: skimming its first bytes (only
//! with `--skim`), validating it and reading a few members from an outline, and a full parse.

use super::markers;
use super::options::Options;
use crate::json::head::{self, HEAD_BYTES};
use crate::json::{PADDING, Parser, Shortener, Validator, Value, is_blank};
use crate::model::Remarks;
use crate::runtimes::{AnyEvent, Decoded, EarlierUsage, Format};

/// Before the format is known, a line of at least this length is tried without a full parse. Such a
/// line is mostly text, like the instructions that open a Codex rollout.
const LONG_FIRST_LINE: usize = 2048;

/// A decoded line that is not blank.
#[derive(Debug)]
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) kind: LineKind,
    /// Text came before the JSON, such as a timestamp or `data:`.
    pub(super) prefixed: bool,
    /// The line was over the bound, so only part of it was decoded.
    pub(super) oversized: bool,
}

// A `Line` is moved several times on its way to the translator. The compiler would move a larger
// one by calls to `memcpy`.
const _: () = assert!(size_of::<Line>() <= 128);

/// What a line holds.
#[derive(Debug)]
pub(super) enum LineKind {
    /// An event of the capture's format.
    Event(Decoded<AnyEvent>),
    /// The line is plain text, such as stderr.
    Text,
    /// The line is not UTF-8, or holds a NUL.
    Binary,
    /// JSON that is no event of any format.
    Foreign { carries_usage: bool },
    /// An event of another format than the capture's, and the event as that format decodes it.
    OtherFormat(Format, Option<Box<Decoded<AnyEvent>>>),
    /// An event that is cut or damaged.
    Malformed,
    /// A line over the bound whose kind cannot be read, or whose skipped bytes hold usage.
    Unread,
}

/// What is known about a line over the bound while the rest of it streams past.
#[derive(Debug)]
pub(super) struct LongLine {
    /// The kind that the line's first bytes show.
    head: LineKind,
    prefixed: bool,
    /// The bytes so far contain a marker of a usage event.
    holds_usage: bool,
    /// The bytes so far end with `}`. A line that ends otherwise was cut short.
    ends_in_brace: bool,
}

/// How firmly the decoder holds on to its format when a line looks like another format's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum FormatTrust {
    /// The format is certain. A line is tested against other formats only if this format does not
    /// know its type.
    Full,
    /// Every line is tested against the formats of other runtimes first. Claude Code and Gemini CLI
    /// both end with a `result` event, so a known type alone does not show who wrote the line.
    Contested,
}

/// Decodes lines. The result for a line depends only on the format, which the first recognised
/// event sets, so the parts of one file can be decoded on several threads.
#[derive(Debug)]
pub(super) struct Decoder {
    pub(super) parser: Parser,
    pub(super) format: Option<Format>,
    pub(super) trust: FormatTrust,
    shortener: Shortener,
    pub(super) validator: Validator,
    /// The usage that earlier lines reported. A line that only repeats it needs no full parse.
    earlier: EarlierUsage,
    /// The steps of the JSON Pointer that leads to the event within each line.
    pointer: Vec<String>,
    pub(super) bound: usize,
    skim: bool,
    remarks: Remarks,
    /// A reusable buffer for the first bytes of a line over the bound.
    head: Vec<u8>,
    /// A reusable buffer for an event that a recorder wrapped as a string.
    scratch: Vec<u8>,
    /// A reusable buffer for a copy of a line that starts with text.
    copy: Vec<u8>,
}

impl Decoder {
    pub(super) fn new(options: &Options) -> Self {
        let steps = options.pointer.iter().flat_map(|pointer| pointer.split('/').skip(1));
        Self {
            parser: Parser::default(),
            format: options.format,
            trust: FormatTrust::Full,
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

    /// Decodes the line `padded[..len]`. Returns its kind and whether text came before its JSON, or
    /// `None` if it is blank. The parser may read the bytes after `len`, and overwrites the line.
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

    /// Decodes a line that starts with a brace. Every call from here down to the format's decoder
    /// is inlined, since each real call would copy the event once more.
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

    /// With `--skim`, returns the event that the line's first bytes show. A line whose other bytes
    /// hold a usage marker is not skimmed, since it may be a torn line with the next one appended.
    #[inline(always)]
    fn skimmed(&self, text: &[u8]) -> Option<Decoded<AnyEvent>> {
        let format = self.format.filter(|_| self.skim && text.ends_with(b"}"))?;
        let (event, unread) = format.skim(text)?;
        (!markers::contain_usage(unread, Some(format))).then_some(event)
    }

    /// Decodes a line that starts with text. It is either an event after a log prefix, or noise.
    fn prefixed(&mut self, padded: &mut [u8], len: usize) -> Option<(LineKind, bool)> {
        let text = &padded[..len];
        if is_blank(text) {
            return None;
        }
        let Some(start) = object_start(text) else { return Some((self.plain(text, None), true)) };
        // Parsing overwrites the text, which is needed again if it proves not to be JSON.
        let mut copy = std::mem::take(&mut self.copy);
        text.clone_into(&mut copy);
        let parsed = self.json(&mut padded[start..], len - start);
        let kind = parsed.unwrap_or_else(|| self.plain(&copy, Some(start)));
        self.copy = copy;
        Some((kind, true))
    }

    /// Classifies a line that holds no valid JSON. `start` is where something like an object
    /// begins. The line is damage if it has the remains of an event, and noise otherwise.
    fn plain(&self, text: &[u8], start: Option<usize>) -> LineKind {
        match str::from_utf8(text) {
            _ if markers::contain_usage(text, self.format)
                || markers::contain_thread_start(text) =>
            {
                LineKind::Malformed
            }
            _ if start.is_some_and(|start| markers::starts_like_event(&text[start..])) => {
                LineKind::Malformed
            }
            Ok(text) if !text.contains('\0') => LineKind::Text,
            _ => LineKind::Binary,
        }
    }

    /// Decodes a line without a full parse, if it seems to have no new usage. The validator checks
    /// the JSON and gives an outline of its members. Returns `None` if the line must be parsed
    /// after all.
    #[inline(always)]
    fn outlined(&mut self, padded: &[u8], len: usize) -> Option<LineKind> {
        let Self { trust, validator, earlier, remarks, .. } = self;
        let may_skip_tape = self.pointer.is_empty() && !remarks.activity;
        match self.format {
            Some(format) if may_skip_tape && format.is_bulk(&padded[..len], earlier) => {}
            None if may_skip_tape && len >= LONG_FIRST_LINE => {}
            _ => return None,
        }
        // If the outline proves insufficient, a format that was guessed from it must be discarded.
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

    /// Decodes `padded[..len]` as one JSON value, or returns `None` if it is not JSON.
    pub(super) fn json(&mut self, padded: &mut [u8], len: usize) -> Option<LineKind> {
        self.outlined(padded, len).or_else(|| self.parsed(padded, len))
    }

    /// Decodes a line by a full parse. Long strings are shortened first, unless something reads
    /// them.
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
        let mut text = std::mem::take(&mut self.scratch);
        let pointer = std::mem::take(&mut self.pointer);
        let len = text.len();
        text.resize(len + PADDING, 0);
        let line = self.line(&mut text, len);
        self.scratch = text;
        self.pointer = pointer;
        line.map_or(LineKind::Text, |(kind, _)| kind)
    }

    /// Reads the kind of a line over the bound from its first piece.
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

    /// Searches one `piece` of a line over the bound for usage markers, and notes how it ends.
    pub(super) fn continue_long(&self, line: &mut LongLine, piece: &[u8]) {
        line.holds_usage = line.holds_usage || markers::contain_usage(piece, self.format);
        if let Some(&last) = piece.trim_ascii_end().last() {
            line.ends_in_brace = last == b'}';
        }
    }
}

impl LongLine {
    pub(super) fn is_prefixed(&self) -> bool {
        self.prefixed
    }

    /// Decides what the whole line was. The event in its head counts only if the line was complete
    /// and no usage was skipped.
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

/// Decodes `value` as an event of `format`. If the format is unknown or not trusted, `value` may
/// set it.
#[inline(always)]
fn translate(
    value: Value<'_>,
    format: &mut Option<Format>,
    trust: FormatTrust,
    remarks: Remarks,
) -> LineKind {
    if (trust != FormatTrust::Full || format.is_none())
        && let Some(kind) = identify(value, format)
    {
        return kind;
    }
    let Some(own) = *format else { return foreign(value) };
    let event = own.decode(value);
    if matches!(event, None | Some(Decoded::Unknown { .. }))
        && let Some(other) = shown_format(value, Some(own)).filter(|&other| other != own)
    {
        return of_other_format(value, format, other, remarks);
    }
    match event {
        None => foreign(value),
        Some(event) if remarks == Remarks::default() => LineKind::Event(event),
        Some(event) => LineKind::Event(own.with_remarks(event, value, remarks)),
    }
}

/// Lets `value` set a `format` that is unknown, or show another. Returns the line's kind if that already
/// settles it, or `None` if `value` is to be decoded as `format`.
#[inline(never)]
fn identify(value: Value<'_>, format: &mut Option<Format>) -> Option<LineKind> {
    match (shown_format(value, *format), *format) {
        (Some(shown), Some(own)) if own.runtime() != shown.runtime() => {
            return Some(other_format(shown, value));
        }
        (shown, own) => *format = own.or(shown),
    }
    // Any agent may start with an `error` event, so such a line is noise and not foreign JSON.
    let is_complaint = || value.get("type").str() == Some("error") && !value.carries_token_counts();
    (format.is_none() && is_complaint()).then_some(LineKind::Text)
}

/// The format of which `value` is evidence, within a capture of the format `own`.
fn shown_format(value: Value<'_>, own: Option<Format>) -> Option<Format> {
    let shown = Format::recognise(value);
    own.filter(|own| shown.is_some() && own.spec().resembles == shown).or(shown)
}

/// Decodes an event that only `other` has. If the capture's `format` came from a header that
/// `other` shares, the capture is one of `other` after all.
#[cold]
fn of_other_format(
    value: Value<'_>,
    format: &mut Option<Format>,
    other: Format,
    remarks: Remarks,
) -> LineKind {
    match other.decode(value).filter(|_| format.is_some_and(|own| other.shares_header_with(own))) {
        Some(event) => {
            *format = Some(other);
            LineKind::Event(other.with_remarks(event, value, remarks))
        }
        None => other_format(other, value),
    }
}

#[cold]
fn foreign(value: Value<'_>) -> LineKind {
    LineKind::Foreign { carries_usage: value.carries_token_counts() }
}

#[cold]
fn other_format(format: Format, value: Value<'_>) -> LineKind {
    LineKind::OtherFormat(format, format.decode(value).map(Box::new))
}

/// Takes one `step` of a JSON Pointer, which is an index into an array or the name of a member.
fn descend<'a>(value: Value<'a>, step: &str) -> Value<'a> {
    let element = step.parse().ok().and_then(|index| value.elements().nth(index));
    element.unwrap_or_else(|| value.get(step))
}

/// The offset of the first brace that is followed by a quote, as in `12:00:01 {"type":`.
pub(super) fn object_start(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'{', text).find(|&at| text[at + 1..].trim_ascii_start().starts_with(b"\""))
}
