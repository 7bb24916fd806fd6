//! Parses a line where it lies, and reads values straight off simd-json's tape.

use std::fmt;

use memchr::memmem::Finder;
use simd_json::{Buffers, Node, StaticNode, Tape};

use crate::model::id::MAX_ID_UNITS;
use crate::model::{Id, MAX_TOKENS};

/// Stands in for a lone surrogate, which JavaScript writes for text cut inside an emoji and which
/// simd-json rejects. It is a noncharacter, so that it cannot pass for a part of a real id.
const SURROGATE_MARK: char = '\u{fdd0}';
const SURROGATE_MARK_HEX: &[u8; 4] = b"fdd0";

/// A JSON parser that keeps its tape and buffers from line to line.
pub struct Parser {
    buffers: Buffers,
    tape: Tape<'static>,
    unicode_escape: Finder<'static>,
    /// The text was itself decoded from JSON in which surrogates were marked.
    inherits_marks: bool,
}

impl Default for Parser {
    fn default() -> Self {
        Self {
            buffers: Buffers::default(),
            tape: Tape(Vec::new()),
            unicode_escape: Finder::new(br"\u"),
            inherits_marks: false,
        }
    }
}

impl fmt::Debug for Parser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parser").finish_non_exhaustive()
    }
}

impl Parser {
    /// Parses `padded[..len]` and gives `read` the value, or returns `None` if it is not JSON.
    ///
    /// At least 64 bytes must follow the text. Strings are unescaped in place, so the text is
    /// spent afterwards, even if it was not JSON.
    pub fn parse<T>(
        &mut self,
        padded: &mut [u8],
        len: usize,
        read: impl FnOnce(Value<'_>) -> T,
    ) -> Option<T> {
        let marked = self.mark_lone_surrogates(&mut padded[..len]) | self.inherits_marks;
        let mut tape = std::mem::replace(&mut self.tape, Tape(Vec::new())).reset();
        let parsed = simd_json::fill_tape_padded(padded, len, &mut self.buffers, &mut tape);
        let result = parsed.ok().map(|()| read(Value { nodes: &tape.0, marked }));
        self.tape = tape.reset();
        result
    }

    pub(crate) fn inherit_marks(&mut self, marked: bool) {
        self.inherits_marks = marked;
    }

    fn mark_lone_surrogates(&self, text: &mut [u8]) -> bool {
        let (mut from, mut marked) = (0, false);
        while let Some(offset) = self.unicode_escape.find(&text[from..]) {
            let at = from + offset;
            from = at + 2;
            let Some(unit @ 0xd800..=0xdfff) = escaped_unit(text, at) else { continue };
            if is_escaped(text, at) {
                continue;
            }
            if unit < 0xdc00 && matches!(escaped_unit(text, at + 6), Some(0xdc00..=0xdfff)) {
                from = at + 12;
            } else {
                text[at + 2..at + 6].copy_from_slice(SURROGATE_MARK_HEX);
                marked = true;
            }
        }
        marked
    }
}

/// The UTF-16 unit of the `\uXXXX` at `at`.
fn escaped_unit(text: &[u8], at: usize) -> Option<u32> {
    let digits = text.get(at..at + 6)?.strip_prefix(br"\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// Whether an odd number of backslashes comes before `at`.
pub(super) fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// A JSON value, or the absence of one, so that lookups chain without a check at each step.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    /// The value's own node and then its descendants; empty if it is absent.
    nodes: &'a [Node<'a>],
    marked: bool,
}

impl<'a> Value<'a> {
    /// The member named `key`. Of several, the last wins, as in JavaScript.
    #[inline(always)]
    pub fn get(self, key: &str) -> Self {
        let [value] = self.pick([key]);
        value
    }

    /// Several members, found in one pass. Inlining turns each comparison with a key into a few
    /// instructions instead of a call.
    #[inline(always)]
    pub(crate) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [Self { nodes: &[], ..self }; N];
        for (name, value) in self.members() {
            for index in 0..N {
                if keys[index] == name {
                    found[index] = value;
                    break;
                }
            }
        }
        found
    }

    /// The members of an object, in order and with any repeats.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut rest = if self.is_object() { &self.nodes[1..] } else { &[] };
        std::iter::from_fn(move || {
            let (Node::String(key), after_key) = rest.split_first()? else { return None };
            rest = after_key;
            Some((*key, Self { nodes: split_value(&mut rest)?, ..self }))
        })
    }

    /// The elements of an array.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let mut rest = if self.is_array() { &self.nodes[1..] } else { &[] };
        std::iter::from_fn(move || Some(Self { nodes: split_value(&mut rest)?, ..self }))
    }

    /// Whether there is a value, even `null`.
    pub fn exists(self) -> bool {
        !self.nodes.is_empty()
    }

    /// Whether the value is absent or `null`.
    pub fn is_nothing(self) -> bool {
        matches!(self.nodes.first(), None | Some(Node::Static(StaticNode::Null)))
    }

    /// Whether the value is an object.
    pub fn is_object(self) -> bool {
        matches!(self.nodes.first(), Some(Node::Object { .. }))
    }

    /// Whether the value is an array.
    pub fn is_array(self) -> bool {
        matches!(self.nodes.first(), Some(Node::Array { .. }))
    }

    /// The text of a string.
    pub fn str(self) -> Option<&'a str> {
        match self.nodes.first()? {
            Node::String(text) => Some(text),
            _ => None,
        }
    }

    /// The value of a Boolean.
    pub fn bool(self) -> Option<bool> {
        match self.nodes.first()? {
            Node::Static(StaticNode::Bool(value)) => Some(*value),
            _ => None,
        }
    }

    /// The value of a number, as JavaScript holds it.
    pub fn number(self) -> Option<f64> {
        match *self.nodes.first()? {
            Node::Static(StaticNode::U64(number)) => Some(number as f64),
            Node::Static(StaticNode::I64(number)) => Some(number as f64),
            Node::Static(StaticNode::F64(number)) => Some(number),
            _ => None,
        }
    }

    /// A whole number that JavaScript keeps exact, however it is spelled: `12`, `12.0`, `1.2e1`.
    pub(crate) fn integer(self) -> Option<i64> {
        let number = self.number()?;
        let whole = number as i64;
        (whole as f64 == number && whole.unsigned_abs() <= MAX_TOKENS).then_some(whole)
    }

    pub(crate) fn count(self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    /// `Some(None)` for a count that was left out, and `None` for one that is invalid.
    pub(crate) fn optional_count(self) -> Option<Option<u64>> {
        if self.is_nothing() { Some(None) } else { self.count().map(Some) }
    }

    pub(crate) fn is_true(self) -> bool {
        self.bool() == Some(true)
    }

    /// A string that is fit to be an id: not empty, within the bound, with no lone surrogate.
    pub(crate) fn id_str(self) -> Option<&'a str> {
        self.str().filter(|text| {
            !text.is_empty()
                && (text.len() <= MAX_ID_UNITS || text.encode_utf16().count() <= MAX_ID_UNITS)
                && !(self.marked && text.contains(SURROGATE_MARK))
        })
    }

    pub(crate) fn id(self) -> Option<Id> {
        self.id_str().map(Id::from)
    }

    pub(crate) fn has_marked_surrogates(self) -> bool {
        self.marked
    }

    /// Whether the value is, or has at any depth, a number other than zero.
    pub(crate) fn holds_nonzero_number(self) -> bool {
        let numbers = self.nodes.chunks(1).filter_map(|nodes| Self { nodes, ..self }.number());
        numbers.into_iter().any(|number| number != 0.0)
    }

    /// The length of all the strings in the value.
    pub(crate) fn text_bytes(self) -> u64 {
        let texts = self.nodes.chunks(1).filter_map(|nodes| Self { nodes, ..self }.str());
        texts.map(|text| text.len() as u64).sum()
    }

    /// Whether some member at any depth looks like a count of tokens.
    pub(crate) fn carries_token_counts(self) -> bool {
        self.nodes.windows(2).any(|pair| match pair {
            [Node::String("tokens"), Node::Object { len: 1.., .. }] => true,
            [
                Node::String(key),
                Node::Static(StaticNode::U64(_) | StaticNode::I64(_) | StaticNode::F64(_)),
            ] => key.strip_suffix("_tokens").or(key.strip_suffix("Tokens")).is_some_and(|kind| {
                matches!(kind, "input" | "output" | "total" | "prompt" | "completion")
            }),
            _ => false,
        })
    }
}

/// Takes the first value, with all its descendants, off the front of `nodes`.
#[inline]
fn split_value<'a>(nodes: &mut &'a [Node<'a>]) -> Option<&'a [Node<'a>]> {
    let descendants = match nodes.first()? {
        Node::Object { count, .. } | Node::Array { count, .. } => *count,
        _ => 0,
    };
    nodes.split_off(..=descendants)
}

/// Whether JavaScript's `trim` would leave nothing.
pub(crate) fn is_blank(text: &[u8]) -> bool {
    let is_space =
        |letter: char| letter == '\u{feff}' || letter.is_whitespace() && letter != '\u{85}';
    !text.first().is_some_and(u8::is_ascii_graphic)
        && str::from_utf8(text).is_ok_and(|text| text.chars().all(is_space))
}
