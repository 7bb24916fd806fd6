//! Parses a line in place, onto simd-json's tape.

use std::fmt;

use memchr::memmem::Finder;
use simd_json::{Buffers, Tape};

use super::Value;
use super::escapes::{SURROGATE_MARK_HEX, is_escaped};

/// A JSON parser that keeps its tape and buffers from line to line.
pub struct Parser {
    buffers: Buffers,
    tape: Tape<'static>,
    unicode_escape: Finder<'static>,
    /// The lines come from a JSON string in which lone surrogates were replaced, as in the envelope
    /// of `steps`.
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
    /// At least 64 bytes must follow the text. Strings are unescaped in place, so the text cannot
    /// be used again, even if it was not JSON.
    pub fn parse<T>(
        &mut self,
        padded: &mut [u8],
        len: usize,
        read: impl FnOnce(Value<'_>) -> T,
    ) -> Option<T> {
        let marked = self.mark_lone_surrogates(&mut padded[..len]) | self.inherits_marks;
        let mut tape = std::mem::replace(&mut self.tape, Tape(Vec::new())).reset();
        let parsed = simd_json::fill_tape_padded(padded, len, &mut self.buffers, &mut tape);
        let result = parsed.ok().map(|()| read(Value::on_tape(&tape.0, marked)));
        self.tape = tape.reset();
        result
    }

    pub(crate) fn inherit_marks(&mut self, marked: bool) {
        self.inherits_marks = marked;
    }

    /// Replaces the escape of each lone surrogate with that of the mark, and returns whether there
    /// was any.
    fn mark_lone_surrogates(&self, text: &mut [u8]) -> bool {
        if text.len() < r#""\ud800""#.len() {
            return false;
        }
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

/// Whether JavaScript's `trim` would leave nothing of `text`.
pub(crate) fn is_blank(text: &[u8]) -> bool {
    let is_space =
        |letter: char| letter == '\u{feff}' || letter.is_whitespace() && letter != '\u{85}';
    !text.first().is_some_and(u8::is_ascii_graphic)
        && str::from_utf8(text).is_ok_and(|text| text.chars().all(is_space))
}
