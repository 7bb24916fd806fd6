//! Numbers and ids in as few bytes as they need, for a [shelf](super::shelf) and for the cache.
//! Only the build that wrote them reads them.

use crate::model::Usage;

/// Most ids end in a long run of these. Each takes half a byte, but `f` and the dash a whole one.
const DIGITS: &[u8; 17] = b"0123456789abcdef-";
const RARE: u8 = 15;

const VALUES: [u8; 256] = {
    let (mut values, mut value) = ([u8::MAX; 256], 0);
    while value < DIGITS.len() {
        values[DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};

pub(super) struct Writer(Vec<u8>);

impl Default for Writer {
    fn default() -> Self {
        Self(Vec::with_capacity(1000))
    }
}

impl Writer {
    pub(super) fn finish(self) -> Box<[u8]> {
        self.0.as_slice().into()
    }

    /// Seven bits to a byte, the lowest first.
    pub(super) fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    pub(super) fn difference(&mut self, difference: i64) {
        self.number((difference << 1 ^ difference >> 63).cast_unsigned());
    }

    pub(super) fn flags<const N: usize>(&mut self, flags: [bool; N]) {
        self.number(flags.into_iter().rfold(0, |bits, flag| bits << 1 | u64::from(flag)));
    }

    /// `None` if `chosen` is not among `all`.
    pub(super) fn choice<T: PartialEq>(&mut self, all: &[T], chosen: &T) -> Option<()> {
        all.iter().position(|one| one == chosen).map(|index| self.number(index as u64))
    }

    pub(super) fn usage(&mut self, usage: Usage) {
        usage.to_words().into_iter().for_each(|word| self.number(word));
    }

    pub(super) fn text(&mut self, text: &str) {
        let value = |byte: &u8| VALUES[usize::from(*byte)];
        let start = text.bytes().rposition(|byte| value(&byte) == u8::MAX).map_or(0, |at| at + 1);
        let (plain, digits) = text.as_bytes().split_at(start);
        self.number(plain.len() as u64);
        self.number(digits.len() as u64);
        self.0.extend_from_slice(plain);
        let mut half = None;
        let mut put = |nibble: u8| match half.take() {
            None => half = Some(nibble),
            Some(first) => self.0.push(first << 4 | nibble),
        };
        for value in digits.iter().map(value) {
            put(value.min(RARE));
            value.checked_sub(RARE).into_iter().for_each(&mut put);
        }
        self.0.extend(half.map(|first| first << 4));
    }
}

pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub(super) fn number(&mut self) -> Option<u64> {
        // Numbers differ in length at random, so a loop over their bytes would be mispredicted.
        let word = self.0.first_chunk().map_or(u64::MAX, |&bytes| u64::from_le_bytes(bytes));
        let ends = !word & 0x8080_8080_8080_8080;
        if ends == 0 {
            return self.number_by_bytes();
        }
        self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
        let bits = word & (ends ^ (ends - 1));
        let bits = bits & 0x007f_007f_007f_007f | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
        let bits = bits & 0x0000_3fff_0000_3fff | (bits & 0x3fff_0000_3fff_0000) >> 2;
        Some(bits & 0x0fff_ffff | bits >> 32 << 28)
    }

    fn number_by_bytes(&mut self) -> Option<u64> {
        let bytes = self.0.split_off(..=self.0.iter().position(|&byte| byte < 0x80)?)?;
        Some(bytes.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }

    #[inline]
    pub(super) fn numbers<const N: usize>(&mut self) -> Option<[u64; N]> {
        let mut numbers = [0; N];
        numbers.iter_mut().try_for_each(|number| self.number().map(|read| *number = read))?;
        Some(numbers)
    }

    pub(super) fn difference(&mut self) -> Option<i64> {
        self.number().map(|bits| (bits >> 1 ^ (bits & 1).wrapping_neg()).cast_signed())
    }

    pub(super) fn flags<const N: usize>(&mut self) -> Option<[bool; N]> {
        self.number().map(|bits| std::array::from_fn(|nth| bits >> nth & 1 == 1))
    }

    pub(super) fn choice<T: Copy>(&mut self, all: &[T]) -> Option<T> {
        all.get(self.number()? as usize).copied()
    }

    #[inline]
    pub(super) fn usage(&mut self) -> Option<Usage> {
        self.numbers().map(Usage::from_words)
    }

    pub(super) fn text(&mut self) -> Option<String> {
        let [plain, digits] = self.numbers()?.map(|len| len as usize);
        let mut text = Vec::with_capacity(plain + digits);
        text.extend_from_slice(self.0.split_off(..plain)?);
        let mut half = None;
        let mut take = || {
            half.take().or_else(|| {
                let byte = self.0.split_off_first()?;
                half = Some(byte & 15);
                Some(byte >> 4)
            })
        };
        for _ in 0..digits {
            let first = take()?;
            let value = if first == RARE { RARE + take()? } else { first };
            text.push(*DIGITS.get(usize::from(value))?);
        }
        String::from_utf8(text).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::{Reader, Writer};

    #[test]
    fn what_is_written_is_read_back() {
        let texts = ["", "f", "é-", "resp_0aff", "01a2adc6-6cd3-7bf2-9c0d-c87f59dbfc8b", "gpt-5.5"];
        let differences = [0, -1, 63, 64, -65, i64::MAX, i64::MIN];
        let mut writer = Writer::default();
        texts.into_iter().for_each(|text| writer.text(text));
        differences.into_iter().for_each(|difference| writer.difference(difference));
        let bytes = writer.finish();
        let mut reader = Reader::new(&bytes);
        assert_eq!(texts.map(|_| reader.text().unwrap()), texts);
        assert_eq!(differences.map(|_| reader.difference().unwrap()), differences);
        assert_eq!(reader.number(), None);
    }
}
