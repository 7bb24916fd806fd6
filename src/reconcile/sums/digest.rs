//! The digest of the reconciled facts. `../README.md` defines it; a change needs a new `VERSION`.

use sha2::{Digest, Sha256};

use crate::model::Reading;
use crate::reconcile::entries::{Entry, EntryKind, Evidence, Observation};

pub(crate) type Hash = [u8; 32];

const VERSION: &str = "truetally-digest-1";

/// The digest of one thread, as its entries come.
pub(super) struct ThreadDigest {
    hashes: Vec<Hash>,
    /// The bytes of one entry. They are gathered first, since hashing them piece by piece is slower.
    record: Vec<u8>,
}

impl ThreadDigest {
    pub(super) fn new() -> Self {
        Self { hashes: Vec::new(), record: Vec::with_capacity(256) }
    }

    /// Adds `entry` if it is counted usage, a turn or a gap. The digest covers nothing else.
    pub(super) fn add(&mut self, entry: &Entry<'_>) {
        match (entry.kind, entry.evidence) {
            (EntryKind::Usage(Observation { id, counted: Some(usage), .. }), evidence) => {
                // Two captures may give one reading different ids, and their paths decide which
                // counts. So a reading is hashed by its counter and level, not by its id.
                if let Evidence::Reading(Reading { counter, epoch, usage, .. }) = evidence {
                    self.start(b'R', entry, &[counter, epoch]);
                    self.record.extend(usage.total().to_be_bytes());
                } else {
                    self.start(b'U', entry, &[id]);
                }
                let fields =
                    usage.tokens().fields().map(|field| field.unwrap_or(u64::MAX).to_be_bytes());
                self.record.extend(fields.as_flattened());
            }
            (EntryKind::Turn(state), _) => {
                self.start(b'T', entry, &[entry.turn.unwrap_or_default()]);
                self.record.push(state as u8);
            }
            (EntryKind::Gap { code, .. }, Evidence::Gap(gap)) => {
                self.start(b'G', entry, &[code.name()]);
                self.record.extend(gap.key.bits().to_be_bytes());
            }
            _ => return,
        }
        self.hashes.push(Sha256::digest(&self.record).into());
    }

    fn start(&mut self, kind: u8, entry: &Entry<'_>, names: &[&str]) {
        self.record.clear();
        self.record.push(kind);
        for text in [entry.runtime.name(), entry.thread.unwrap_or_default()].iter().chain(names) {
            self.record.extend((text.len() as u32).to_be_bytes());
            self.record.extend(text.as_bytes());
        }
    }

    /// `None` if no entry was covered.
    pub(super) fn finish(self) -> Option<Hash> {
        of_set(self.hashes)
    }
}

/// The hash of a set of hashes, or `None` if it is empty.
fn of_set(mut hashes: Vec<Hash>) -> Option<Hash> {
    // Comparing the first eight bytes as a number nearly always decides, and needs no `memcmp`.
    let word = |hash: &Hash| hash.first_chunk().map(|&bytes| u64::from_be_bytes(bytes));
    hashes.sort_unstable_by(|a, b| word(a).cmp(&word(b)).then_with(|| a.cmp(b)));
    hashes.dedup();
    (!hashes.is_empty()).then(|| Sha256::digest(hashes.as_flattened()).into())
}

pub(super) fn of_threads(threads: Vec<Hash>) -> String {
    let hash = Sha256::new_with_prefix(VERSION).chain_update(of_set(threads).unwrap_or_default());
    format!("sha256:{}", hex::encode(hash.finalize()))
}
