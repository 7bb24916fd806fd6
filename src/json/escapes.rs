//! Finds the escaped bytes of a text, with one bit for each byte.

/// The bytes in a block. A mask of a block is a `u64` with one bit for each byte.
pub(super) const BLOCK: usize = 64;

/// Stands in for a lone surrogate, which JavaScript writes for text cut inside an emoji and which
/// simd-json rejects. It is a noncharacter, so that it cannot pass for a part of a real id.
pub(super) const SURROGATE_MARK: char = '\u{fdd0}';
pub(super) const SURROGATE_MARK_HEX: &[u8; 4] = b"fdd0";

/// Whether an odd number of backslashes comes before `at`.
pub(super) fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Carries an unfinished escape from one block of a text to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Escapes {
    ends_in_escape: bool,
}

impl Escapes {
    #[inline(always)]
    pub(super) fn pending(ends_in_escape: bool) -> Self {
        Self { ends_in_escape }
    }

    /// Whether the first byte of the next block is escaped.
    #[inline(always)]
    pub(super) fn is_pending(self) -> bool {
        self.ends_in_escape
    }

    /// The bytes of the next block that follow an odd number of backslashes.
    #[inline(always)]
    pub(super) fn next(&mut self, backslashes: u64) -> u64 {
        const EVEN: u64 = u64::MAX / 3;
        let carried = u64::from(self.ends_in_escape);
        let backslashes = backslashes & !carried;
        let followers = backslashes << 1 | carried;
        // Adding the lowest bit of a run of backslashes clears the run. That is done to the runs
        // that start on an odd byte, which escape even bytes. The runs that are left escape odd
        // bytes.
        let (even_runs, carry) = backslashes.overflowing_add(backslashes & !followers & !EVEN);
        self.ends_in_escape = carry;
        followers & (EVEN ^ even_runs << 1)
    }
}
