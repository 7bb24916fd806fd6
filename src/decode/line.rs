//! Says what one line is: an event, noise or damage.

use super::head::{self, HEAD_BYTES};
use super::json::{Parser, Value, is_blank};
use super::markers;
use super::shorten::Shortener;
use crate::capture::Options;
use crate::formats::{self, Event, Format};
use crate::frame::PADDING;

/// A line that is not blank.
#[derive(Debug)]
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) kind: Kind,
    /// Text came before the JSON.
    pub(crate) prefixed: bool,
    /// The line was over the bound, so only its head was read.
    pub(crate) oversized: bool,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Event(Event),
    /// Plain text, such as stderr.
    Text,
    /// Bytes that are not text.
    Binary,
    /// JSON that is no event of any format.
    Foreign {
        carries_usage: bool,
    },
    /// An event of a format other than the capture's.
    OtherFormat(Format),
    /// A lone `{`, with which pretty-printed JSON starts.
    Brace,
    /// Text that starts with a quote, as the second line of pretty-printed JSON does.
    Quoted,
    /// An event that is cut or damaged.
    Malformed,
    /// A line over the bound that has no readable kind, or usage in the part that was not read.
    Unread,
}

/// What is known of a long line while the rest of it streams past.
#[derive(Debug)]
pub(super) struct LongLine {
    head: Kind,
    prefixed: bool,
    holds_usage: bool,
    ends_in_brace: bool,
}

/// Decodes lines. Its only state is the format, which the first recognised event sets.
#[derive(Debug)]
pub(super) struct Decoder {
    pub(super) parser: Parser,
    pub(super) format: Option<Format>,
    shortener: Shortener,
    pointer: Vec<String>,
    bound: usize,
    skim: bool,
    /// Holds the head of a long line.
    head: Vec<u8>,
    /// Holds an event that a recorder wrapped as a string.
    scratch: Vec<u8>,
}

impl Decoder {
    pub(super) fn new(options: &Options) -> Self {
        let steps = options.pointer.iter().flat_map(|pointer| pointer.split('/').skip(1));
        Self {
            parser: Parser::default(),
            format: options.format,
            shortener: Shortener::default(),
            pointer: steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect(),
            bound: options.max_event_bytes,
            skim: options.skim && options.pointer.is_none(),
            head: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// The kind of `padded[..len]` and whether it has a prefix, or `None` if it is blank.
    pub(super) fn line(&mut self, padded: &mut [u8], len: usize) -> Option<(Kind, bool)> {
        let text = padded[..len].trim_ascii_start();
        let indent = len - text.len();
        let text = text.trim_ascii_end();
        let size = text.len();
        if *text.first()? != b'{' {
            return self.prefixed(&mut padded[indent..], size);
        }
        if let Some(event) = self.skimmed(text) {
            return Some((Kind::Event(event), false));
        }
        let kind = self.json(&mut padded[indent..], size, false);
        let fallback = if size == 1 { Kind::Brace } else { Kind::Malformed };
        Some((kind.unwrap_or(fallback), false))
    }

    /// The event of a line that can be told from its first bytes, and hides nothing after them.
    fn skimmed(&self, text: &[u8]) -> Option<Event> {
        let format = self.format.filter(|_| self.skim && text.ends_with(b"}"))?;
        let (event, unread) = formats::skim(format, text)?;
        (!markers::hold_usage(unread, Some(format))).then_some(event)
    }

    /// A line that starts with text: a log prefix before an event, or noise.
    fn prefixed(&mut self, padded: &mut [u8], len: usize) -> Option<(Kind, bool)> {
        let text = &padded[..len];
        let start = object_start(text);
        let plain = match str::from_utf8(text) {
            _ if is_blank(text) => return None,
            _ if markers::hold_usage(text, self.format) || markers::start_a_thread(text) => {
                Kind::Malformed
            }
            _ if start.is_some_and(|start| starts_like_an_event(&text[start..])) => Kind::Malformed,
            _ if text.starts_with(b"\"") => Kind::Quoted,
            Ok(text) if !text.contains('\0') => Kind::Text,
            _ => Kind::Binary,
        };
        let parsed = start.and_then(|start| self.json(&mut padded[start..], len - start, true));
        Some((parsed.unwrap_or(plain), true))
    }

    /// `None` if the text is not JSON.
    fn json(&mut self, padded: &mut [u8], len: usize, prefixed: bool) -> Option<Kind> {
        let Self { parser, format, shortener, pointer, scratch, .. } = self;
        let shortens = pointer.is_empty() && format.is_some_and(formats::reads_no_long_text);
        let len = if shortens { shortener.shorten(&mut padded[..len]) } else { len };
        let kind = parser.parse(padded, len, |root| {
            let value = pointer.iter().fold(root, |value, step| descend(value, step));
            let Some(wrapped) = value.str() else {
                return Some(translate(value, format, prefixed));
            };
            scratch.clear();
            scratch.extend_from_slice(wrapped.as_bytes());
            None
        })?;
        Some(kind.unwrap_or_else(|| self.wrapped_line()))
    }

    /// Decodes the line that a recorder stored as a string, as Docker's `json-file` driver does.
    fn wrapped_line(&mut self) -> Kind {
        let (mut text, pointer) =
            (std::mem::take(&mut self.scratch), std::mem::take(&mut self.pointer));
        let len = text.len();
        text.resize(len + PADDING, 0);
        let line = self.line(&mut text, len);
        (self.scratch, self.pointer) = (text, pointer);
        line.map_or(Kind::Text, |(kind, _)| kind)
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
        let kind = self.json(&mut head, len, prefixed).unwrap_or(Kind::Unread);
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
    pub(super) fn finish(self, number: u64) -> Line {
        let kind = match self.head {
            Kind::OtherFormat(format) => Kind::OtherFormat(format),
            Kind::Event(Event::Unknown { .. } | Event::Invalid(_)) => Kind::Unread,
            Kind::Event(_) if self.holds_usage => Kind::Unread,
            Kind::Event(_) if !self.ends_in_brace => Kind::Malformed,
            Kind::Event(event) => Kind::Event(event),
            _ => Kind::Unread,
        };
        Line { number, kind, prefixed: self.prefixed, oversized: true }
    }
}

fn translate(value: Value<'_>, format: &mut Option<Format>, prefixed: bool) -> Kind {
    let foreign = || Kind::Foreign { carries_usage: value.carries_token_counts() };
    let Some(own) = format.or_else(|| formats::detect(value, !prefixed)) else { return foreign() };
    *format = Some(own);
    let event = formats::translate(own, value);
    if matches!(event, None | Some(Event::Unknown { .. }))
        && let Some(other) = formats::detect(value, false).filter(|&other| other != own)
    {
        return Kind::OtherFormat(other);
    }
    event.map_or_else(foreign, Kind::Event)
}

/// One step of a JSON Pointer.
fn descend<'a>(value: Value<'a>, step: &str) -> Value<'a> {
    let element = step.parse().ok().and_then(|index| value.elements().nth(index));
    element.unwrap_or_else(|| value.get(step))
}

/// The first brace that opens a JSON object with a member.
fn object_start(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'{', text).find(|&at| text[at + 1..].trim_ascii_start().starts_with(b"\""))
}

/// Whether `object` opens with a key that the runtimes write first.
fn starts_like_an_event(object: &[u8]) -> bool {
    const FIRST_KEYS: [&str; 7] = [
        "\"type\"",
        "\"timestamp\"",
        "\"method\"",
        "\"id\":\"evt_",
        "\"directory\"",
        "\"payload\"",
        "\"schemaVersion\"",
    ];
    let members = object[1..].trim_ascii_start();
    FIRST_KEYS.iter().any(|key| members.starts_with(key.as_bytes()))
}
