//! The digest of the reconciled facts. `docs/summary.md` defines it; a change needs a new `VERSION`.

use std::fmt::Write;

use sha2::{Digest, Sha256};

use super::entry::{Entry, EntryKind, Evidence, Observation};
use crate::model::Reading;

pub(super) type Hash = [u8; 32];

const VERSION: &str = "truetally-digest-1";

/// `None` for an entry that the digest does not cover.
pub(super) fn of_entry(entry: &Entry<'_>) -> Option<Hash> {
    let text = |hasher: Sha256, text: &str| {
        hasher.chain_update((text.len() as u32).to_be_bytes()).chain_update(text)
    };
    let start = |kind: &[u8]| {
        let hasher = text(Sha256::new_with_prefix(kind), entry.runtime.name());
        text(hasher, entry.thread.unwrap_or_default())
    };
    let hasher = match (entry.kind, entry.evidence) {
        (EntryKind::Usage(Observation { id, counted: Some(usage), .. }), evidence) => {
            let named = match evidence {
                // Equal readings have different ids, and the paths decide which of them counts.
                Evidence::Reading(Reading { counter, epoch, usage, .. }) => {
                    text(text(start(b"R"), counter), epoch)
                        .chain_update(usage.total().to_be_bytes())
                }
                _ => text(start(b"U"), id),
            };
            let fields =
                usage.tokens().fields().map(|field| field.unwrap_or(u64::MAX).to_be_bytes());
            named.chain_update(fields.as_flattened())
        }
        (EntryKind::Turn(state), _) => {
            text(start(b"T"), entry.turn.unwrap_or_default()).chain_update([state as u8])
        }
        (EntryKind::Gap { code, .. }, Evidence::Gap(gap)) => {
            text(start(b"G"), code.name()).chain_update(gap.key.bits().to_be_bytes())
        }
        _ => return None,
    };
    Some(hasher.finalize().into())
}

/// The hash of a set of hashes, or `None` if it is empty.
pub(super) fn of_set(mut hashes: Vec<Hash>) -> Option<Hash> {
    // The first word nearly always decides, and takes no call to compare.
    let word = |hash: &Hash| hash.first_chunk().map(|&bytes| u64::from_be_bytes(bytes));
    hashes.sort_unstable_by(|a, b| word(a).cmp(&word(b)).then_with(|| a.cmp(b)));
    hashes.dedup();
    (!hashes.is_empty()).then(|| Sha256::digest(hashes.as_flattened()).into())
}

pub(super) fn of_threads(threads: Vec<Hash>) -> String {
    let hash = Sha256::new_with_prefix(VERSION).chain_update(of_set(threads).unwrap_or_default());
    hash.finalize().iter().fold(String::from("sha256:"), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
