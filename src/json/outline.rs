//! Looks up members in a line that was validated and not parsed.
//!
//! An outline records only where the line's colons are, and how deep each is. That is enough to
//! find a member and to read a plain string, a word or a whole number. Any other lookup, such as
//! the elements of an array, gets an empty answer and marks the outline as insufficient. The caller
//! then parses the line after all.

use std::cell::Cell;

use super::escapes::SURROGATE_MARK;
use super::search::nearby;

/// Runs `$body` for each `$index` below `$count`. In a loop, the names of a pick would not be
/// constants, and each comparison with a key would cost several times as much.
macro_rules! unrolled {
    ($index:ident in $count:ident, $body:block) => {
        const { assert!($count <= 12) };
        unrolled!($index in $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($index:ident in $count:ident, $body:block, $($nth:literal)*) => {
        $(if let Some($index) = Some($nth).filter(|&index: &usize| index < $count) $body)*
    };
}
pub(super) use unrolled;

/// A run of keys: the colons between two brackets in one block, which all belong to one object.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KeyRun {
    /// The offset of the block in the line.
    pub(super) block: u32,
    pub(super) colons: u64,
    /// A leading one, and then a bit for each open container, which is set for an object. So
    /// `{"a":[{` is `0b1101`, and the keys of an inner container have a larger number.
    pub(super) nesting: u32,
}

/// A valid object, with no white space between its tokens and no escape in its keys.
#[derive(Debug)]
pub(super) struct Outline<'a> {
    text: &'a str,
    /// The same text, followed by at least 64 bytes of padding.
    padded: &'a [u8],
    keys: &'a [KeyRun],
    is_insufficient: Cell<bool>,
}

impl<'a> Outline<'a> {
    pub(super) fn new(text: &'a str, padded: &'a [u8], keys: &'a [KeyRun]) -> Self {
        Self { text, padded, keys, is_insufficient: Cell::new(false) }
    }

    pub(super) fn root(&'a self) -> Cursor<'a> {
        Cursor::new(self, 0, 0, 1)
    }

    /// Whether some lookup needed the parser, so that no answer from this outline can be trusted.
    pub(super) fn is_insufficient(&self) -> bool {
        self.is_insufficient.get()
    }
}

/// Where a value starts in an [`Outline`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor<'a> {
    outline: &'a Outline<'a>,
    /// Three fields in one word: the offset in bits 0 to 31, the index of the next [`KeyRun`] from
    /// bit 32, and the depth of the value's members from bit 56. A cursor is copied right after it
    /// is made, which is slow with separate small fields.
    place: u64,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn new(outline: &'a Outline<'a>, at: u32, keys: usize, depth: u32) -> Self {
        Self { outline, place: u64::from(at) | (keys as u64) << 32 | u64::from(depth) << 56 }
    }

    #[inline(always)]
    fn at(self) -> usize {
        self.place as u32 as usize
    }

    /// The bytes from the start of the value to the end of the line.
    #[inline]
    pub(super) fn bytes(self) -> &'a [u8] {
        &self.outline.text.as_bytes()[self.at()..]
    }

    /// Marks the outline as insufficient, and returns an empty answer.
    pub(super) fn give_up<T: Default>(self) -> T {
        self.outline.is_insufficient.set(true);
        T::default()
    }

    /// The last member under each of the `names`.
    #[inline(always)]
    pub(super) fn pick<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        // No member is at the start of the line, so zero stands for none.
        let mut places = [0; N];
        let Outline { padded, keys, .. } = *self.outline;
        let (first, depth) = (usize::from((self.place >> 32) as u16), (self.place >> 56) as u32);
        // A lookup never enters an array, so every open container is an object and every bit is
        // set.
        let nesting = u32::MAX >> 31_u32.saturating_sub(depth);
        let is_object = padded.get(self.at()) == Some(&b'{');
        let mut rest = if is_object { keys[first..].iter() } else { [].iter() };
        while let Some(own) = rest.find(|run| run.nesting <= nesting)
            && own.nesting == nesting
        {
            let (mut colons, next) = (own.colons, keys.len() - rest.len());
            while colons != 0 {
                let colon = own.block + colons.trailing_zeros();
                colons &= colons - 1;
                let end = colon as usize - 1;
                let last = word_before(padded, end);
                unrolled!(index in N, {
                    let (name, (word, mask)) = (names[index], last_word(names[index]));
                    if last & mask == word && (name.len() < 8 || ends_in_key(&padded[..end], name)) {
                        places[index] = Self::new(self.outline, colon + 1, next, depth + 1).place;
                        continue;
                    }
                });
            }
        }
        let mut found = [None; N];
        unrolled!(index in N, {
            found[index] = (places[index] != 0).then_some(Self { place: places[index], ..self });
        });
        found
    }

    /// The text of a string. A string with an escape, or with a byte that may start
    /// [`SURROGATE_MARK`], needs the parser.
    pub(super) fn str(self) -> Option<&'a str> {
        let (Outline { text, padded, .. }, start) = (self.outline, self.at() + 1);
        let rest = padded.get(self.at()..)?.strip_prefix(b"\"")?;
        let mark = SURROGATE_MARK.encode_utf8(&mut [0; 4]).as_bytes()[0];
        let len = nearby([b'"', b'\\', mark], rest)?;
        if rest[len] == b'"' { text.get(start..start + len) } else { self.give_up() }
    }

    /// Whether the value is the string `plain`, which has no quote and no backslash.
    #[inline]
    pub(super) fn is(self, plain: &str) -> bool {
        match self.outline.padded.get(self.at()..self.at() + plain.len() + 2) {
            Some([b'"', text @ .., b'"']) => text == plain.as_bytes(),
            _ => false,
        }
    }

    /// Whether the value is a string that starts with `opening`, which has only printable ASCII.
    pub(super) fn starts_with(self, opening: &str) -> bool {
        let Some(mut rest) = self.bytes().strip_prefix(b"\"") else { return false };
        opening.bytes().all(|wanted| match rest {
            [b'\\', b'u', ..] => self.give_up(),
            [b'\\', byte @ (b'"' | b'\\' | b'/'), more @ ..] => {
                rest = more;
                *byte == wanted
            }
            [] | [b'"' | b'\\', ..] => false,
            [byte, more @ ..] => {
                rest = more;
                *byte == wanted
            }
        })
    }

    /// The value of a whole number that is not negative and has at most 15 digits.
    pub(super) fn number(self) -> Option<f64> {
        let mut number = 0;
        for (len, &byte) in self.outline.padded[self.at()..].first_chunk::<16>()?.iter().enumerate()
        {
            match byte {
                b'0'..=b'9' => number = number * 10 + i64::from(byte - b'0'),
                b'-' | b'.' => break,
                _ => return (len > 0).then_some(number as f64),
            }
        }
        self.give_up()
    }
}

/// The eight bytes before `end`, with zeros for those before the start of the line.
#[inline(always)]
fn word_before(padded: &[u8], end: usize) -> u64 {
    let word = |bytes: Option<&[u8; 8]>| bytes.map_or(0, |&bytes| u64::from_le_bytes(bytes));
    match padded[..end].last_chunk() {
        None => word(padded.first_chunk()) << (64 - 8 * end),
        last => word(last),
    }
}

/// The last eight bytes of `"name`, and a mask that covers fewer if the name is short. Both are
/// constants once this is inlined, so most keys are told apart by one comparison.
#[inline(always)]
fn last_word(name: &str) -> (u64, u64) {
    let (mut word, len) = ([b'"'; 8], name.len().min(8));
    word[8 - len..].copy_from_slice(&name.as_bytes()[name.len() - len..]);
    let mask = u64::MAX << (8 * 7_usize.saturating_sub(len));
    (u64::from_le_bytes(word) & mask, mask)
}

#[inline(always)]
fn ends_in_key(text: &[u8], name: &str) -> bool {
    text.strip_suffix(name.as_bytes()).is_some_and(|rest| rest.ends_with(b"\""))
}
