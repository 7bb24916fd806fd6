//! Reads the events that are not one short line each. An event may be indented by `jq .`, stand in
//! an array or a document, span several `data:` lines, or have its usage after a long payload.
//!
//! A stray `{` must not hide the events that follow it. So a line that starts like an event of its
//! own ends whatever value was open, and that value is reported as damage.

use std::collections::VecDeque;

use super::line::{Decoder, Line, LineKind, object_start};
use super::markers;
use crate::json::PADDING;
use crate::json::condense::{Condenser, Guide, Stop};

/// The field in which server-sent events carry their JSON.
pub(super) const DATA: &[u8] = b"data:";

/// The character U+FEFF in UTF-8.
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Collects a value from several lines or pieces, and decodes it once it is complete.
#[derive(Debug)]
pub(super) struct MultilineValue {
    /// The condenser tracks the nesting, and drops long strings so that the value fits the bound.
    condenser: Condenser,
    /// A reusable buffer for the completed value.
    value: Vec<u8>,
    /// The lines that are decoded and not handed out yet.
    pub(super) ready: VecDeque<Line>,
    /// The number of the line on which the current value starts.
    first_line: u64,
    /// Text came before the current value. If such a value continues in the next line, that text
    /// was `data:`.
    prefixed: bool,
    /// The current value was abandoned, so the rest of its line is ignored.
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

impl MultilineValue {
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

    /// Whether a value, or an array or document of values, continues in the next line.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.condenser.is_open()
    }

    /// Whether the present event is known to be over the bound.
    pub(super) fn is_oversized(&self) -> bool {
        self.condenser.has_lost_bytes() || self.is_skipping_line
    }

    /// Returns the part of `line` that continues the open value or array. `None` means that the
    /// line is to be read on its own, and any open value is then reported as damage. For a line
    /// over the bound, `line` is its first piece.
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
            let is_member =
                text.len() < line.len() || matches!(text.first(), Some(b'"' | b',' | b']' | b'}'));
            (is_member || object_start(text).is_none()).then_some(text)
        };
        if rest.is_none() {
            self.abandon(LineKind::Malformed);
        }
        rest
    }

    /// Prepares for a value that starts on this line. `prefixed` says that other text comes before
    /// it.
    pub(super) fn begin(&mut self, prefixed: bool) {
        self.prefixed = prefixed;
    }

    /// Takes in the next `bytes` of line `number`, and queues each value that they complete.
    pub(super) fn feed(&mut self, mut bytes: &[u8], number: u64, decoder: &mut Decoder) {
        while !self.is_skipping_line {
            if self.condenser.is_between_values() {
                self.first_line = number;
            }
            let format = decoder.format;
            let guide = Guide {
                is_list: &|key, depth| markers::is_list_key(key, depth, format),
                matters: &|json| markers::contain_usage(json, format),
            };
            let damage = match self.condenser.feed(&mut bytes, guide) {
                Stop::NeedsInput => return,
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
            self.abandon(damage);
            self.is_skipping_line = true;
        }
    }

    /// Whether `bytes` would complete a value and leave nothing open. They are not taken in.
    #[cfg(feature = "follow")]
    pub(super) fn would_close(&self, mut bytes: &[u8], format: Option<crate::Format>) -> bool {
        let mut condenser = self.condenser.clone();
        let guide = Guide {
            is_list: &|key, depth| markers::is_list_key(key, depth, format),
            matters: &|_| false,
        };
        let mut value = Vec::new();
        let mut has_value = condenser.is_in_array();
        loop {
            match condenser.feed(&mut bytes, guide) {
                Stop::NeedsInput => return has_value && !condenser.is_open(),
                Stop::TooLarge | Stop::Broken => return false,
                Stop::Value => {
                    condenser.take(&mut value);
                    has_value = true;
                }
            }
        }
    }

    /// Ends line `number`. An open string is damage, and so is an open value unless it `may_go_on`
    /// in the next line.
    pub(super) fn end_line(&mut self, number: u64, may_go_on: bool, decoder: &mut Decoder) {
        if self.condenser.is_in_string() || self.condenser.is_in_value() && !may_go_on {
            self.abandon(LineKind::Malformed);
        }
        self.feed(b"\n", number, decoder);
        self.is_skipping_line = false;
    }

    /// Ends the input after line `number`. An open value or array was cut short, and is damage.
    pub(super) fn close(&mut self, number: u64) {
        if self.condenser.is_in_value() || self.condenser.is_in_array() {
            self.first_line = self.first_line.min(number);
            self.abandon(LineKind::Malformed);
        }
        self.condenser.abandon_all();
    }

    /// Abandons the current value, and queues `damage` in its place.
    fn abandon(&mut self, damage: LineKind) {
        let oversized = self.condenser.has_lost_bytes() || matches!(damage, LineKind::Unread);
        self.condenser.abandon_value();
        self.push(damage, oversized);
    }

    fn push(&mut self, kind: LineKind, oversized: bool) {
        let number = self.first_line;
        let prefixed = self.prefixed;
        self.ready.push_back(Line { number, kind, prefixed, oversized });
    }
}
