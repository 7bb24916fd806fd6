//! Checks the blocks that lie wholly within a string. Most bytes of a capture pass through here.

use fearless_simd::prelude::*;
use fearless_simd::{mask8x64, u8x64};

use super::escapes::{BLOCK, Escapes};

/// The bytes that end the common escapes `\n`, `\r`, `\t`, `\"` and `\\`. A backslash is in both
/// `LETTERS` and `SIGNS`, so two masks tell letters, quotes and backslashes apart.
const PLAIN_LETTERS: [u8; BLOCK] = table(b"nrt");
const LETTERS: [u8; BLOCK] = table(br"nrt\");
const SIGNS: [u8; BLOCK] = table(br#""\"#);

/// Checks the blocks from number `nth` on, which must not be 0. Returns the first block that may
/// end the open string or has a rare escape, or `None` if a control character was found. The
/// function is not inlined, so that its loop has all the registers.
#[inline(never)]
pub(super) fn skip_blocks<S: Simd>(
    simd: S,
    text: &[u8],
    mut nth: usize,
    mut escapes: Escapes,
) -> Option<(usize, Escapes)> {
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut lowest = u8x64::splat(simd, b' ');
            let follows_backslash = |nth: usize| text.get(nth * BLOCK - 1) == Some(&b'\\');
            if escapes.is_pending() == follows_backslash(nth) {
                nth += plain_blocks(text.get(nth * BLOCK - 1..).unwrap_or_default(), &mut lowest);
                escapes = Escapes::pending(follows_backslash(nth));
            }
            let (blocks, _) = text.as_chunks::<BLOCK>();
            while let Some(block) = blocks.get(nth) {
                let (bytes, mut next) = (u8x64::load_array_ref(simd, block), escapes);
                let (signs, letters) = (among(bytes, &SIGNS).to_bitmask(), letters(bytes));
                if (next.next(signs & letters) ^ signs) & !letters != 0 {
                    break;
                }
                lowest = lowest.min(bytes);
                escapes = next;
                nth += 1;
            }
            lowest.simd_ge(b' ').all_true().then_some((nth, escapes))
        },
    )
}

/// How many blocks after the first byte of `text` have only the escapes `\n`, `\r`, `\t` and `\"`.
/// Without an escaped backslash, a byte is escaped exactly if it follows a backslash, which takes
/// half the work to tell.
#[inline(always)]
fn plain_blocks<S: Simd>(text: &[u8], lowest: &mut u8x64<S>) -> usize {
    let (earlier, _) = text.as_chunks::<BLOCK>();
    let (blocks, _) = text.get(1..).unwrap_or_default().as_chunks::<BLOCK>();
    for (nth, (earlier, block)) in earlier.iter().zip(blocks).enumerate() {
        let escaped = u8x64::load_array_ref(lowest.simd, earlier).simd_eq(b'\\');
        let bytes = u8x64::load_array_ref(lowest.simd, block);
        if ((escaped & !among(bytes, &PLAIN_LETTERS)) ^ bytes.simd_eq(b'"')).any_true() {
            return nth;
        }
        *lowest = lowest.min(bytes);
    }
    blocks.len()
}

/// The mask of the backslashes and of the letters `n`, `r` and `t`.
#[inline(always)]
pub(super) fn letters<S: Simd>(bytes: u8x64<S>) -> u64 {
    among(bytes, &LETTERS).to_bitmask()
}

/// A lookup table for a set of bytes. Each member is at the index of its low four bits, repeated
/// for every 16 lanes.
const fn table(members: &[u8]) -> [u8; BLOCK] {
    let (mut table, mut at) = ([members[0]; BLOCK], 0);
    while at < members.len() * BLOCK / 16 {
        let member = members[at % members.len()];
        table[at / members.len() * 16 + member as usize % 16] = member;
        at += 1;
    }
    table
}

/// The mask of the `bytes` that are members of `table`.
#[inline(always)]
fn among<S: Simd>(bytes: u8x64<S>, table: &[u8; BLOCK]) -> mask8x64<S> {
    let table = u8x64::load_array_ref(bytes.simd, table);
    table.swizzle_dyn_within_blocks(bytes & 15).simd_eq(bytes)
}
