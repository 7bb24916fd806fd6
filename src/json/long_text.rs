//! Checks the blocks that lie wholly within a string. Most bytes of a capture pass through here.

use fearless_simd::prelude::*;
use fearless_simd::{mask8x64, u8x64};

use super::escapes::{BLOCK, Escapes};

/// What ends the common escapes. A backslash is in two sets, so that two masks tell all apart.
const PLAIN_LETTERS: [u8; BLOCK] = table(b"nrt");
const LETTERS: [u8; BLOCK] = table(br"nrt\");
const SIGNS: [u8; BLOCK] = table(br#""\"#);

/// Checks the blocks from the `nth` on, which is not the first, and returns the first that may end
/// the open string or has a rare escape. It is not inlined, so as to have the registers to itself.
#[inline(never)]
pub(super) fn pass<S: Simd>(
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
                (lowest, escapes, nth) = (lowest.min(bytes), next, nth + 1);
            }
            lowest.simd_ge(b' ').all_true().then_some((nth, escapes))
        },
    )
}

/// How many blocks after the first byte of `text` have only common escapes, and none of a
/// backslash. Until there is one, a byte is escaped just if it follows a backslash, which takes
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

/// The backslashes, and the letters of the common escapes.
#[inline(always)]
pub(super) fn letters<S: Simd>(bytes: u8x64<S>) -> u64 {
    among(bytes, &LETTERS).to_bitmask()
}

/// A set of bytes, each at the place that its lower half gives, once for every 16 lanes.
const fn table(members: &[u8]) -> [u8; BLOCK] {
    let (mut table, mut at) = ([members[0]; BLOCK], 0);
    while at < members.len() * BLOCK / 16 {
        let member = members[at % members.len()];
        table[at / members.len() * 16 + member as usize % 16] = member;
        at += 1;
    }
    table
}

#[inline(always)]
fn among<S: Simd>(bytes: u8x64<S>, table: &[u8; BLOCK]) -> mask8x64<S> {
    let table = u8x64::load_array_ref(bytes.simd, table);
    table.swizzle_dyn_within_blocks(bytes & 15).simd_eq(bytes)
}
