//! Checks that a line is JSON, 64 bytes at a time, and builds no tape.
//!
//! It knows the JSON that programs write. A line with white space between its tokens, an exponent,
//! a very long number or an escape in a key is left to the parser, just as a broken one is.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::escapes::{BLOCK, Escapes};
use super::grammar::{Block, Grammar, MAX_KEYS};
use super::outline::{Keys, Outline};
use super::{Value, long_text};

/// Validates lines with the widest vectors that the processor has.
#[derive(Clone, Debug)]
pub struct Validator {
    level: Level,
    /// It is made for the first line.
    notes: Option<Box<Notes>>,
}

/// What is noted of a line. The grammar lies here, since it is too large for the registers and a
/// local would be shuffled between them and the stack at every block.
#[derive(Clone, Debug)]
struct Notes {
    grammar: Grammar,
    keys: [Keys; MAX_KEYS],
}

impl Default for Validator {
    fn default() -> Self {
        Self { level: Level::new(), notes: None }
    }
}

impl Validator {
    /// A validator for each set of vector instructions that this processor has.
    pub fn of_each_width() -> Vec<Self> {
        let mut levels = vec![Level::baseline()];
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        levels.extend(Level::new().as_avx2().map(Level::Avx2));
        levels.push(Level::new());
        levels.into_iter().map(|level| Self { level, notes: None }).collect()
    }

    /// Returns just what [`Parser::parse`](super::Parser::parse) would, or `None` if it takes the
    /// parser to tell: the text is no plainly written object, or `read` asked too much of it.
    ///
    /// At least 64 bytes must follow the text.
    #[inline(always)]
    pub fn read<T>(
        &mut self,
        padded: &[u8],
        len: usize,
        read: impl FnOnce(Value<'_>) -> T,
    ) -> Option<T> {
        let outline = self.outline(padded, len)?;
        let result = read(Value::in_outline(outline.root()));
        (!outline.is_spoiled()).then_some(result)
    }

    #[inline(always)]
    fn outline<'a>(&'a mut self, padded: &'a [u8], len: usize) -> Option<Outline<'a>> {
        let notes = self.notes.get_or_insert_with(no_notes);
        u32::try_from(len).ok()?;
        let runs = dispatch!(self.level, simd => validate(simd, padded, len, notes))?;
        let keys = &notes.keys[..runs];
        Some(Outline::new(simdutf8::basic::from_utf8(&padded[..len]).ok()?, padded, keys))
    }
}

#[cold]
fn no_notes() -> Box<Notes> {
    Box::new(Notes { grammar: Grammar::new(), keys: [Keys::default(); MAX_KEYS] })
}

/// Returns how many runs of keys the line has.
#[inline(always)]
fn validate<S: Simd>(simd: S, padded: &[u8], len: usize, notes: &mut Notes) -> Option<usize> {
    let Notes { grammar, keys } = notes;
    *grammar = Grammar::new();
    let text = padded.get(..len).filter(|text| text.starts_with(b"{"))?;
    let (blocks, _) = padded.get(..len.next_multiple_of(BLOCK))?.as_chunks::<BLOCK>();
    let (mut escapes, mut nth) = (Escapes::default(), 0);
    while let Some(block) = blocks.get(nth) {
        let bytes = u8x64::load_array_ref(simd, block);
        let backslashes = bytes.simd_eq(b'\\').to_bitmask();
        let mut quotes = bytes.simd_eq(b'"').to_bitmask();
        if backslashes != 0 || escapes.is_pending() {
            let escaped = escapes.next(backslashes);
            check_escapes(text, nth * BLOCK, escaped & !(quotes | long_text::letters(bytes)))?;
            quotes &= !escaped;
        }
        let mut live = u64::MAX;
        if let rest @ ..BLOCK = len - nth * BLOCK {
            live = (1 << rest) - 1;
            (bytes.simd_lt(b' ').to_bitmask() & live == 0).then_some(())?;
        } else {
            bytes.simd_ge(b' ').all_true().then_some(())?;
        }
        if quotes == 0 && grammar.is_in_text() {
            (nth, escapes) = long_text::pass(simd, text, nth + 1, escapes)?;
            continue;
        }
        grammar.block(text, nth * BLOCK, Block { bytes, live, quotes, backslashes }, keys)?;
        nth += 1;
    }
    grammar.end()
}

/// Checks the bytes of the block at `at` that follow a backslash, as far as they are in `text`.
#[inline(always)]
fn check_escapes(text: &[u8], at: usize, mut escaped: u64) -> Option<()> {
    while escaped != 0 {
        match text.get(at + escaped.trailing_zeros() as usize..).unwrap_or_default() {
            [] | [b'/' | b'b' | b'f', ..] => {}
            [b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {}
            _ => return None,
        }
        escaped &= escaped - 1;
    }
    Some(())
}
