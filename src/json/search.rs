//! Finds a short word or a byte in bytes that are not parsed.
//!
//! With `--skim`, nearly every byte is only searched and never parsed. `memmem` is slower for that:
//! it takes 32 bytes at a time and has a cost for each call, and most lines are short.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x64};
use memchr::arch::all::packedpair::Pair;

use super::escapes::BLOCK;

/// A word to search for, of at least two bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Word {
    bytes: &'static [u8],
    /// The offsets of the word's two rarest bytes. Comparing three bytes makes `--skim` 4% slower.
    rare: [usize; 2],
    level: Level,
}

impl Word {
    pub(crate) fn new(word: &'static str) -> Self {
        let pair = Pair::new(word.as_bytes()).expect("a word has two bytes");
        let rare = [pair.index1(), pair.index2()].map(usize::from);
        Self { bytes: word.as_bytes(), rare, level: Level::new() }
    }

    pub(crate) fn is_in(self, text: &[u8]) -> bool {
        self.occurs(text, |_| true)
    }

    /// Whether the word occurs in `text` at some place where `fits` accepts the bytes that follow
    /// it.
    #[inline]
    pub(crate) fn occurs(self, text: &[u8], fits: impl Fn(&[u8]) -> bool) -> bool {
        let is_at = |at: usize| text[at..].strip_prefix(self.bytes).is_some_and(&fits);
        let starts = (text.len() + 1).saturating_sub(self.bytes.len());
        if starts < BLOCK {
            return memchr::memchr_iter(self.bytes[0], text).any(is_at);
        }
        dispatch!(self.level, simd => self.candidates(simd, text, starts, is_at))
    }

    /// Tries each of the `starts` at which the word's two rarest bytes are in place.
    #[inline(always)]
    fn candidates<S: Simd>(
        self,
        simd: S,
        text: &[u8],
        starts: usize,
        is_at: impl Fn(usize) -> bool,
    ) -> bool {
        let [x, y] = self.rare.map(|place| self.bytes[place]);
        // The second pass takes the last 64 starts, and may overlap the whole blocks of the first.
        for from in [0, starts - BLOCK] {
            let [a, b] = self.rare.map(|place| text[place..][from..starts].as_chunks().0);
            for (nth, (a, b)) in a.iter().zip(b).enumerate() {
                let found = u8x64::load_array_ref(simd, a).simd_eq(x)
                    & u8x64::load_array_ref(simd, b).simd_eq(y);
                let at = from + nth * BLOCK;
                if found.any_true() && any_bit(found.to_bitmask(), |bit| is_at(at + bit)) {
                    return true;
                }
            }
        }
        false
    }
}

/// The offset of the first of the `stops` in `text`, for a stop that is only a few dozen bytes
/// away. `memchr` would spend longer on choosing its vectors than on the search.
#[inline]
pub(crate) fn nearby<const N: usize>(stops: [u8; N], text: &[u8]) -> Option<usize> {
    dispatch!(Level::baseline(), simd => first_of(simd, stops, text))
}

#[inline(always)]
fn first_of<S: Simd, const N: usize>(simd: S, stops: [u8; N], text: &[u8]) -> Option<usize> {
    let mut rest = text;
    while let Some((chunk, after)) = rest.split_first_chunk() {
        let bytes = u8x16::load_array_ref(simd, chunk);
        let mut found = bytes.simd_eq(stops[0]);
        for &stop in &stops[1..] {
            found |= bytes.simd_eq(stop);
        }
        if let bits @ 1.. = found.to_bitmask() {
            return Some(text.len() - rest.len() + bits.trailing_zeros() as usize);
        }
        rest = after;
    }
    Some(text.len() - rest.len() + rest.iter().position(|byte| stops.contains(byte))?)
}

#[cold]
fn any_bit(bits: u64, holds: impl Fn(usize) -> bool) -> bool {
    let rests = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
    rests.take_while(|&bits| bits != 0).any(|bits| holds(bits.trailing_zeros() as usize))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_nearby_stop_is_found_where_memchr_finds_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..70).cycle().take(2000) {
            let text: Vec<u8> = (0..len).map(|_| rng.u8(..64)).collect();
            assert_eq!(super::nearby([0, 63], &text), memchr::memchr2(0, 63, &text));
        }
    }

    #[test]
    fn a_word_is_found_where_a_plain_search_finds_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..200).cycle().take(4000) {
            let text: Vec<u8> = (0..len).map(|_| rng.u8(b'a'..=b'c')).collect();
            let expected = text.windows(5).any(|window| window == b"abacb");
            let found = super::Word::new("abac").occurs(&text, |rest| rest.starts_with(b"b"));
            assert_eq!(found, expected, "{}", text.escape_ascii());
            let at_end = super::Word::new("abc").occurs(&text, <[u8]>::is_empty);
            assert_eq!(at_end, text.ends_with(b"abc"));
        }
    }
}
