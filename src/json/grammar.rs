//! Checks the order of JSON's tokens, a block at a time, and notes where the keys are.
//!
//! Each kind of byte becomes a mask with one bit for each byte of a block, and the grammar becomes
//! equations between the masks: a value starts exactly where a separator has ended, and a colon
//! stands exactly where a key has. Only brackets, words and fractions are visited one by one.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

use super::outline::KeyRun;

/// A line with this many runs of keys is left to the parser.
pub(super) const MAX_KEYS: usize = 1024;

/// The bytes of one block, and three masks over them.
#[derive(Clone, Copy)]
pub(super) struct Block<S: Simd> {
    pub(super) bytes: u8x64<S>,
    /// The bytes that belong to the line. The last block also has padding.
    pub(super) live: u64,
    /// The quotes that are not escaped.
    pub(super) quotes: u64,
    pub(super) backslashes: u64,
}

/// The mask of one kind of byte, such as commas, in the previous block.
#[derive(Clone, Debug, Default)]
struct Previous(u64);

impl Previous {
    /// The bytes that come right after one of `mask`.
    #[inline(always)]
    fn after(&mut self, mask: u64) -> u64 {
        mask << 1 | std::mem::replace(&mut self.0, mask) >> 63
    }
}

/// The state that one block of a line hands to the next.
#[derive(Clone, Debug, Default)]
pub(super) struct Grammar {
    /// All bits are set if a string is open, and none otherwise.
    string: u64,
    is_in_key: bool,
    /// The open containers, encoded as in [`KeyRun::nesting`].
    nesting: u32,
    /// How many runs of keys have been recorded.
    runs: usize,
    /// The words and numbers before this offset have been checked.
    checked: usize,
    openers: Previous,
    colons: Previous,
    commas: Previous,
    scalars: Previous,
    key_ends: Previous,
}

impl Grammar {
    /// The state at the start of a line. It acts as if a comma came before, so that a value is
    /// expected.
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { commas: Previous(u64::MAX), nesting: 1, ..Self::default() }
    }

    /// How many runs of keys there are, if the line has closed all that it opened.
    #[inline(always)]
    pub(super) fn end(&self) -> Option<usize> {
        (self.nesting == 1 && self.runs < MAX_KEYS).then_some(self.runs)
    }

    /// Whether a string is open that is a value and not a key.
    #[inline(always)]
    pub(super) fn is_in_text(&self) -> bool {
        self.string != 0 && !self.is_in_key
    }

    /// Checks the block at offset `at` of `text`, and records its keys. Returns `None` if the line
    /// must be left to the parser.
    #[inline(always)]
    pub(super) fn block<S: Simd>(
        &mut self,
        text: &[u8],
        at: usize,
        Block { bytes, live, quotes, backslashes }: Block<S>,
        keys: &mut [KeyRun; MAX_KEYS],
    ) -> Option<()> {
        // `strings` covers each string from its opening quote up to, but not including, its closing
        // one.
        let strings = running_parity(quotes) ^ self.string;
        self.string = (strings.cast_signed() >> 63).cast_unsigned();
        let outside = !(strings | quotes) & live;
        let openers = (bytes | 0x20).simd_eq(b'{').to_bitmask() & outside;
        let closers = (bytes | 0x20).simd_eq(b'}').to_bitmask() & outside;
        let colons = bytes.simd_eq(b':').to_bitmask() & outside;
        let commas = bytes.simd_eq(b',').to_bitmask() & outside;
        let scalars = outside & !(openers | closers | colons | commas);
        let scalar_starts = scalars & !self.scalars.after(scalars);
        let starts = strings & quotes | openers | scalar_starts;
        let after_colons = self.colons.after(colons);
        let expected =
            after_colons | self.commas.after(commas) | self.openers.after(openers) & !closers;
        ((expected ^ starts) & live == 0).then_some(())?;
        if scalars != 0 {
            // A number that fills a block may be too large for the parser.
            (scalars != u64::MAX).then_some(())?;
            let digits = (bytes - b'0').simd_le(9).to_bitmask();
            let zeros = bytes.simd_eq(b'0').to_bitmask();
            self.scalars(text, at, scalars & !digits | scalar_starts & zeros)?;
        }

        let in_objects = self.brackets(text, at, openers | closers, colons, keys)?;
        let key_starts = starts & !after_colons & in_objects;
        // Adding the lowest bit of a key clears its bits in `strings`, and sets the bit of its
        // closing quote.
        let (cleared, is_in_key) = strings.carrying_add(key_starts, self.is_in_key);
        self.is_in_key = is_in_key;
        let wrong = key_starts & !strings
            | (self.key_ends.after(cleared & !strings) ^ colons)
            | strings & !cleared & backslashes;
        (wrong & live == 0).then_some(())
    }

    /// Pairs the `brackets` and records the `colons` by depth. Returns the bytes that are directly
    /// within an object.
    #[inline(always)]
    fn brackets(
        &mut self,
        text: &[u8],
        at: usize,
        mut brackets: u64,
        mut colons: u64,
        keys: &mut [KeyRun; MAX_KEYS],
    ) -> Option<u64> {
        let (mut nesting, mut runs) = (self.nesting, self.runs);
        // In the first block, the lowest bit of `nesting` is its leading one, which stands for no
        // object.
        let mut in_objects = u64::from(nesting & 1 & u32::from(at > 0)).wrapping_neg();
        loop {
            // `before` covers the bytes up to and including the next bracket, or the whole block if
            // none is left.
            let before = brackets ^ brackets.wrapping_sub(1);
            // A run with no colons is written too and then overwritten by the next, which saves a
            // branch.
            keys[runs % MAX_KEYS] = KeyRun { block: at as u32, colons: colons & before, nesting };
            runs += usize::from(colons & before != 0);
            if brackets == 0 {
                self.nesting = nesting;
                self.runs = runs;
                return Some(in_objects);
            }
            let position = at + brackets.trailing_zeros() as usize;
            nesting = match *text.get(position)? {
                b'{' => nesting.checked_mul(2)? | 1,
                b'[' => nesting.checked_mul(2)?,
                closer if u32::from(closer == b'}') != nesting & 1 => return None,
                _ if nesting <= 0b11 && position + 1 < text.len() => return None,
                _ => nesting >> 1,
            };
            in_objects = in_objects & before | u64::from(nesting & 1).wrapping_neg() & !before;
            brackets &= !before;
            colons &= !before;
        }
    }

    /// Checks each word or number that has an `unusual` byte, which is one that is not a digit or
    /// is a leading zero. Plain digits need no check.
    #[inline(always)]
    fn scalars(&mut self, text: &[u8], at: usize, mut unusual: u64) -> Option<()> {
        while unusual != 0 {
            let first = at + unusual.trailing_zeros() as usize;
            if first >= self.checked {
                self.checked = scalar_end(text, first)?;
            }
            // Adding the lowest set bit clears the run of unusual bytes that it starts.
            unusual &= unusual.wrapping_add(unusual & unusual.wrapping_neg());
        }
        Some(())
    }
}

/// Each bit is the parity of the bits up to it.
#[inline(always)]
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, by| bits ^ bits << by)
}

/// The end of the word or number whose first unusual byte is at `at`, if it is valid.
#[inline(always)]
fn scalar_end(text: &[u8], at: usize) -> Option<usize> {
    let (before, rest) = text.split_at_checked(at)?;
    let end = match rest {
        _ if before.last()?.is_ascii_digit() => fraction_end(text, at)?,
        _ if rest.starts_with(b"null") || rest.starts_with(b"true") => at + 4,
        _ if rest.starts_with(b"false") => at + 5,
        _ => {
            let whole = at + usize::from(rest.starts_with(b"-"));
            let end = if *text.get(whole)? == b'0' { whole + 1 } else { digits_end(text, whole)? };
            fraction_end(text, end).unwrap_or(end)
        }
    };
    matches!(text.get(end)?, b',' | b'}' | b']').then_some(end)
}

#[inline(always)]
fn fraction_end(text: &[u8], at: usize) -> Option<usize> {
    (*text.get(at)? == b'.').then(|| digits_end(text, at + 1))?
}

#[inline(always)]
fn digits_end(text: &[u8], at: usize) -> Option<usize> {
    let count = text.get(at..)?.iter().position(|byte| !byte.is_ascii_digit())?;
    (count > 0).then_some(at + count)
}
