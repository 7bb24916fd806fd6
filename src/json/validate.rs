//! Checks that a line is JSON, 64 bytes at a time, and builds no tape.
//!
//! The validator accepts only compact JSON, as programs write it. A line with white space between
//! its tokens, an exponent, a very long number or an escape in a key is left to the parser, just as
//! a broken line is.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::escapes::{BLOCK, Escapes};
use super::grammar::{Block, Grammar, MAX_KEYS};
use super::outline::{KeyRun, Outline};
use super::{Value, long_text};

/// Validates lines with the widest vectors that the processor has.
#[derive(Clone, Debug)]
pub struct Validator {
    level: Level,
    /// The working memory, which is allocated when the first line is validated.
    scratch: Option<Box<Scratch>>,
}

/// The working memory for one line. The grammar is kept here because it is too large for the
/// registers: as a local, it would be moved between them and the stack at every block.
#[derive(Clone, Debug)]
struct Scratch {
    grammar: Grammar,
    keys: [KeyRun; MAX_KEYS],
}

impl Default for Validator {
    fn default() -> Self {
        Self { level: Level::new(), scratch: None }
    }
}

impl Validator {
    /// A validator for each set of vector instructions that this processor has.
    pub fn of_each_width() -> Vec<Self> {
        let mut levels = vec![Level::baseline()];
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        levels.extend(Level::new().as_avx2().map(Level::Avx2));
        levels.push(Level::new());
        levels.into_iter().map(|level| Self { level, scratch: None }).collect()
    }

    /// Returns what [`Parser::parse`](super::Parser::parse) would, or `None` if the parser is
    /// needed: the text is not a compact object, or `read` made a lookup that an outline cannot
    /// answer.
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
        (!outline.is_insufficient()).then_some(result)
    }

    #[inline(always)]
    fn outline<'a>(&'a mut self, padded: &'a [u8], len: usize) -> Option<Outline<'a>> {
        let scratch = self.scratch.get_or_insert_with(new_scratch);
        u32::try_from(len).ok()?;
        let runs = dispatch!(self.level, simd => validate(simd, padded, len, scratch))?;
        let keys = &scratch.keys[..runs];
        Some(Outline::new(simdutf8::basic::from_utf8(&padded[..len]).ok()?, padded, keys))
    }
}

#[cold]
fn new_scratch() -> Box<Scratch> {
    Box::new(Scratch { grammar: Grammar::new(), keys: [KeyRun::default(); MAX_KEYS] })
}

/// Returns how many runs of keys the line has.
#[inline(always)]
fn validate<S: Simd>(simd: S, padded: &[u8], len: usize, scratch: &mut Scratch) -> Option<usize> {
    let Scratch { grammar, keys } = scratch;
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
            let (next, next_escapes) = long_text::skip_blocks(simd, text, nth + 1, escapes)?;
            nth = next;
            escapes = next_escapes;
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
