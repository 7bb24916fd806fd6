//! Cuts the middle out of a line's long strings, after checking that the part to be cut is valid.
//!
//! Most bytes of a capture are prompts, patches and command output. Checking them takes a fraction
//! of the time that the parser would spend on unescaping them, for a text that nobody reads.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::escapes::{BLOCK, Escapes, is_escaped};
use crate::model::id::MAX_ID_UNITS;

/// Without `\u` escapes a UTF-16 unit takes at most three bytes, so no id is this long.
const MIN_CUT_BYTES: usize = 3 * MAX_ID_UNITS + BLOCK;

/// A string keeps at least this many of its first bytes.
const KEPT_BYTES: usize = 2 * BLOCK;

/// The bytes that replace what is cut, so that the string is still too long for an id.
const FILLER: [u8; MAX_ID_UNITS + 1] = [b'-'; MAX_ID_UNITS + 1];

/// Shortens lines with the widest vectors that the processor has.
#[derive(Clone, Copy, Debug)]
pub struct Shortener(Level);

impl Default for Shortener {
    fn default() -> Self {
        Self(Level::new())
    }
}

impl Shortener {
    /// Shortens `text` in place, and returns its new length. Valid JSON stays valid, and invalid
    /// JSON stays invalid.
    #[inline]
    pub fn shorten(self, text: &mut [u8]) -> usize {
        if text.len() <= MIN_CUT_BYTES {
            return text.len();
        }
        dispatch!(self.0, simd => shorten(simd, text))
    }
}

#[inline(always)]
fn shorten<S: Simd>(simd: S, text: &mut [u8]) -> usize {
    let mut strings = Strings::default();
    // The bytes before `read` have been moved, less the cuts, to before `written`.
    let (mut read, mut written) = (0, 0);
    let (mut start, mut at) = (0, 0);
    while at < text.len() {
        let block = text[at..].first_chunk().filter(|_| at + BLOCK < text.len());
        if !block.is_some_and(|block| strings.is_plain(simd, block)) {
            if let Some(cut) = middle(text, start..at) {
                written += shift(text, read..cut.start, written);
                text[written..written + FILLER.len()].copy_from_slice(&FILLER);
                read = cut.end;
                written += FILLER.len();
            }
            start = at + BLOCK;
        }
        at += BLOCK;
    }
    written + shift(text, read..text.len(), written)
}

fn shift(text: &mut [u8], from: Range<usize>, to: usize) -> usize {
    if from.start != to {
        text.copy_within(from.clone(), to);
    }
    from.len()
}

/// The part of a run of plain blocks that can be cut. It is valid UTF-8, and splits no character or
/// escape.
#[inline(always)]
fn middle(text: &[u8], run: Range<usize>) -> Option<Range<usize>> {
    if run.len() < MIN_CUT_BYTES {
        return None;
    }
    let starts_a_character = |&at: &usize| text[at] & 0xc0 != 0x80 && !is_escaped(text, at);
    let start = (run.start + KEPT_BYTES..).take(4).find(starts_a_character)?;
    let end = (0..=run.end).rev().take(4).find(starts_a_character)?;
    simdutf8::basic::from_utf8(&text[start..end]).is_ok().then_some(start..end)
}

/// Tracks from block to block whether a string is open.
#[derive(Default)]
struct Strings {
    is_open: bool,
    escapes: Escapes,
}

impl Strings {
    /// Whether `block` lies within one string, with no control character and only short escapes.
    #[inline(always)]
    fn is_plain<S: Simd>(&mut self, simd: S, block: &[u8; BLOCK]) -> bool {
        let bytes = u8x64::load_array_ref(simd, block);
        let (quotes, backslashes) = (bytes.simd_eq(b'"'), bytes.simd_eq(b'\\'));
        let letters = bytes.simd_eq(b'n') | bytes.simd_eq(b't') | bytes.simd_eq(b'r');
        let escapable = (quotes | backslashes | letters | bytes.simd_eq(b'/')).to_bitmask();
        let escaped = self.escapes.next(backslashes.to_bitmask());
        let delimiters = quotes.to_bitmask() & !escaped;
        self.is_open ^= delimiters.count_ones() % 2 == 1;
        self.is_open && delimiters | escaped & !escapable | bytes.simd_lt(b' ').to_bitmask() == 0
    }
}
