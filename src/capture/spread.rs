//! Reads the events that are not one short line each: indented, in an array, in a document, over
//! several `data:` lines, or with their usage after a long payload.
//!
//! No line can make this swallow the events that follow it. A line that starts like an event of its
//! own ends whatever value was open, and that value is damage.

use std::collections::VecDeque;

use super::line::{Decoder, Line, LineKind, object_start};
use super::markers;
use crate::json::PADDING;
use crate::json::condense::{Condenser, Guide, Stop};

/// The field in which server-sent events have their JSON.
pub(super) const DATA: &[u8] = b"data:";

/// The character U+FEFF in UTF-8.
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug)]
pub(super) struct Spread {
    condenser: Condenser,
    value: Vec<u8>,
    /// The lines that are decoded and not handed out yet.
    pub(super) ready: VecDeque<Line>,
    /// Where the present value starts.
    first_line: u64,
    /// Text came before the present value. If it goes on, that text was `data:`.
    prefixed: bool,
    /// The value was given up, so the rest of this line means nothing.
    is_skipping_line: bool,
}

/// Whether `text`, a line with no white space before it, starts an array of events.
///
/// A log prefix may start with a bracket too, but not with a bracket and then a brace.
pub(super) fn opens_array(text: &[u8]) -> bool {
    let mut bytes = text.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
    let start: [_; 3] = std::array::from_fn(|_| bytes.next().unwrap_or(0));
    matches!(&start, b"[\0\0" | b"[]\0" | b"[{\0" | b"[{\"" | b"[[{")
}

/// Returns `line` without its indentation. The character U+FEFF counts as indentation, since `cat`
/// leaves one in the middle when it joins two files that Windows wrote.
pub(super) fn unindented(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_start()
}

impl Spread {
    pub(super) fn new(bound: usize) -> Self {
        Self {
            condenser: Condenser::new(bound),
            value: Vec::new(),
            ready: VecDeque::new(),
            first_line: 0,
            prefixed: false,
            is_skipping_line: false,
        }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.condenser.is_open()
    }

    /// Whether the present event is known to be over the bound.
    pub(super) fn is_oversized(&self) -> bool {
        self.condenser.has_lost_bytes() || self.is_skipping_line
    }

    /// The part of a line, or of its first piece, that continues what is open. If there is none, the
    /// line is to be read on its own.
    pub(super) fn continuation<'a>(&mut self, line: &'a [u8]) -> Option<&'a [u8]> {
        let text = line.trim_ascii_start();
        if !self.condenser.is_in_value() {
            self.prefixed = false;
            let goes_on = matches!(text.first(), Some(b'{' | b',' | b']')) || opens_array(text);
            return goes_on.then_some(text);
        }
        let rest = if self.prefixed {
            // A comment may stand between two `data:` lines.
            text.strip_prefix(DATA).or(line.starts_with(b":").then_some(b""))
        } else {
            let is_member = text.len() < line.len() || text.starts_with(b"\"");
            (is_member || object_start(text).is_none()).then_some(text)
        };
        if rest.is_none() {
            self.give_up(LineKind::Malformed);
        }
        rest
    }

    /// Prepares for a value that starts on this line, after some other text if it is `prefixed`.
    pub(super) fn begin(&mut self, prefixed: bool) {
        self.prefixed = prefixed;
    }

    /// Takes in the next bytes of line `number`.
    pub(super) fn feed(&mut self, mut bytes: &[u8], number: u64, decoder: &mut Decoder) {
        while !self.is_skipping_line {
            if self.condenser.is_between_values() {
                self.first_line = number;
            }
            let format = decoder.format;
            let guide = Guide {
                is_list: &|key| markers::is_list_key(key, format),
                matters: &|json| markers::hold_usage(json, format),
            };
            let damage = match self.condenser.feed(&mut bytes, guide) {
                Stop::Hungry => return,
                Stop::Value => {
                    let oversized = self.condenser.take(&mut self.value);
                    let len = self.value.len();
                    self.value.resize(len + PADDING, 0);
                    let kind = decoder.json(&mut self.value, len).unwrap_or(LineKind::Malformed);
                    self.push(kind, oversized);
                    continue;
                }
                Stop::TooLarge => LineKind::Unread,
                Stop::Broken => LineKind::Malformed,
            };
            self.give_up(damage);
            self.is_skipping_line = true;
        }
    }

    /// Ends line `number`. Unless its value `may_go_on` in the next line, it must be whole by now.
    pub(super) fn end_line(&mut self, number: u64, may_go_on: bool, decoder: &mut Decoder) {
        if self.condenser.is_in_string() || self.condenser.is_in_value() && !may_go_on {
            self.give_up(LineKind::Malformed);
        }
        self.feed(b"\n", number, decoder);
        self.is_skipping_line = false;
    }

    /// Ends the input after line `number`. Whatever is open was cut short.
    pub(super) fn close(&mut self, number: u64) {
        if self.condenser.is_in_value() || self.condenser.is_in_array() {
            self.first_line = self.first_line.min(number);
            self.give_up(LineKind::Malformed);
        }
        self.condenser.abandon_all();
    }

    fn give_up(&mut self, damage: LineKind) {
        let oversized = self.condenser.has_lost_bytes() || matches!(damage, LineKind::Unread);
        self.condenser.abandon_value();
        self.push(damage, oversized);
    }

    fn push(&mut self, kind: LineKind, oversized: bool) {
        let (number, prefixed) = (self.first_line, self.prefixed);
        self.ready.push_back(Line { number, kind, prefixed, oversized });
    }
}
