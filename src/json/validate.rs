//! Checks that a line is JSON, 64 bytes at a time, and builds no tape.
//!
//! Each kind of byte becomes a mask with one bit for each byte of a block, and the grammar becomes
//! equations between the masks: a value starts exactly where a separator has ended, and a colon
//! stands exactly where a key has. Only brackets, words and fractions are visited one by one.
//!
//! It knows the JSON that programs write. A line with white space between its tokens, an exponent,
//! a very long number or an escape in a key is left to the parser, just as a broken one is.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::escapes::{BLOCK, Escapes};
use super::outline::{Keys, Outline};
use super::{Value, long_text};

/// One bit of a word says whether each open container is an object.
const MAX_DEPTH: u32 = u64::BITS;

/// A line with this many runs of keys is left to the parser.
const MAX_KEYS: usize = 1024;

/// Validates lines with the widest vectors that the processor has.
#[derive(Clone, Debug)]
pub struct Validator {
    level: Level,
    /// It is made for the first line.
    keys: Option<Box<[Keys; MAX_KEYS]>>,
}

impl Default for Validator {
    fn default() -> Self {
        Self { level: Level::new(), keys: None }
    }
}

impl Validator {
    /// A validator for each set of vector instructions that this processor has.
    pub fn of_each_width() -> Vec<Self> {
        let mut levels = vec![Level::baseline()];
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        levels.extend(Level::new().as_avx2().map(Level::Avx2));
        levels.push(Level::new());
        levels.into_iter().map(|level| Self { level, keys: None }).collect()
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
        let Self { level, keys } = self;
        let keys = keys.get_or_insert_with(no_keys);
        u32::try_from(len).ok()?;
        let runs = dispatch!(*level, simd => validate(simd, padded, len, keys))?;
        let keys = keys[..MAX_KEYS - 1].get(..runs)?;
        Some(Outline::new(simdutf8::basic::from_utf8(&padded[..len]).ok()?, padded, keys))
    }
}

#[cold]
fn no_keys() -> Box<[Keys; MAX_KEYS]> {
    Box::new([Keys::default(); MAX_KEYS])
}

/// Returns how many runs of `keys` the line has, which may be more than there was room for.
#[inline(always)]
fn validate<S: Simd>(
    simd: S,
    padded: &[u8],
    len: usize,
    keys: &mut [Keys; MAX_KEYS],
) -> Option<usize> {
    let text = padded.get(..len).filter(|text| text.starts_with(b"{"))?;
    let (blocks, _) = padded.get(..len.next_multiple_of(BLOCK))?.as_chunks::<BLOCK>();
    let (mut escapes, mut grammar, mut nth) = (Escapes::default(), Grammar::new(), 0);
    let mut lowest = u8x64::splat(simd, b' ');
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
            lowest = lowest.min(bytes);
        }
        if quotes == 0 && grammar.is_in_text() {
            (nth, escapes) = long_text::pass(simd, text, nth + 1, escapes)?;
            continue;
        }
        grammar.block(text, nth * BLOCK, Block { bytes, live, quotes, backslashes }, keys)?;
        nth += 1;
    }
    lowest.simd_ge(b' ').all_true().then_some(())?;
    (grammar.depth == 0).then_some(grammar.runs)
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

/// A block, with a bit for each byte that is of the line, a quote without an escape, or a backslash.
#[derive(Clone, Copy)]
struct Block<S: Simd> {
    bytes: u8x64<S>,
    live: u64,
    quotes: u64,
    backslashes: u64,
}

/// One kind of byte in the previous block.
#[derive(Default)]
struct Previous(u64);

impl Previous {
    /// The bytes that come right after one of `mask`.
    #[inline(always)]
    fn after(&mut self, mask: u64) -> u64 {
        mask << 1 | std::mem::replace(&mut self.0, mask) >> 63
    }
}

/// What the blocks so far leave open.
#[derive(Default)]
struct Grammar {
    /// All ones if a string is open.
    string: u64,
    is_in_key: bool,
    depth: u32,
    /// A bit for each open container, the innermost lowest. It is set for an object.
    objects: u64,
    /// How many runs of keys were filed.
    runs: usize,
    /// The words and numbers before here have been checked.
    checked: usize,
    openers: Previous,
    colons: Previous,
    commas: Previous,
    scalars: Previous,
    key_ends: Previous,
}

impl Grammar {
    /// The line's own object starts like an element after a comma.
    #[inline(always)]
    fn new() -> Self {
        Self { commas: Previous(u64::MAX), ..Self::default() }
    }

    /// Whether a string is open that is no key.
    #[inline(always)]
    fn is_in_text(&self) -> bool {
        self.string != 0 && !self.is_in_key
    }

    #[inline(always)]
    fn block<S: Simd>(
        &mut self,
        text: &[u8],
        at: usize,
        Block { bytes, live, quotes, backslashes }: Block<S>,
        keys: &mut [Keys; MAX_KEYS],
    ) -> Option<()> {
        // From each opening quote up to its closing one.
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
        // Adding its first bit clears a string, and sets the bit of its closing quote.
        let cleared;
        (cleared, self.is_in_key) = strings.carrying_add(key_starts, self.is_in_key);
        let wrong = key_starts & !strings
            | (self.key_ends.after(cleared & !strings) ^ colons)
            | strings & !cleared & backslashes;
        (wrong & live == 0).then_some(())
    }

    /// Pairs the `brackets` and files the `colons` by depth. Returns the bytes that are directly
    /// within an object.
    #[inline(always)]
    fn brackets(
        &mut self,
        text: &[u8],
        at: usize,
        mut brackets: u64,
        mut colons: u64,
        keys: &mut [Keys; MAX_KEYS],
    ) -> Option<u64> {
        let mut in_objects = (self.objects & 1).wrapping_neg();
        loop {
            // Up to and including the next bracket, or all of the block.
            let before = brackets ^ brackets.wrapping_sub(1);
            // An empty run is written over by the next, which saves a branch.
            let run = Keys { block: at as u32, colons: colons & before, depth: self.depth };
            keys[self.runs % MAX_KEYS] = run;
            self.runs += usize::from(run.colons != 0);
            if brackets == 0 {
                return Some(in_objects);
            }
            let position = at + brackets.trailing_zeros() as usize;
            let bracket = *text.get(position)?;
            let is_brace = u64::from(bracket >> 5 & 1);
            if matches!(bracket, b'{' | b'[') {
                (self.depth, self.objects) = (self.depth + 1, self.objects << 1 | is_brace);
                (self.depth <= MAX_DEPTH).then_some(())?;
            } else {
                let is_early = self.depth == 1 && position + 1 < text.len();
                (self.objects & 1 == is_brace && !is_early).then_some(())?;
                (self.depth, self.objects) = (self.depth - 1, self.objects >> 1);
            }
            in_objects = in_objects & before | (self.objects & 1).wrapping_neg() & !before;
            (brackets, colons) = (brackets & !before, colons & !before);
        }
    }

    /// Checks the words and numbers with an `unusual` byte: no digit, or a zero at the start.
    #[inline(always)]
    fn scalars(&mut self, text: &[u8], at: usize, mut unusual: u64) -> Option<()> {
        while unusual != 0 {
            let first = at + unusual.trailing_zeros() as usize;
            if first >= self.checked {
                self.checked = scalar_end(text, first)?;
            }
            // Adding its first bit clears a run of them.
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
