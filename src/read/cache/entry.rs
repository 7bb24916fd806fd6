//! What the cache stores for one capture.

use serde::{Deserialize, Serialize};

use crate::read::identity::{HashState, Snapshot};
use crate::reconcile::SavedSums;

#[derive(Default, Serialize, Deserialize)]
pub struct CacheEntry {
    /// The proof by which the files are recognised.
    pub snapshot: Snapshot,
    /// The offset in the file at which the capture was paused. It is `None` if the capture cannot
    /// be resumed, as for a compressed file.
    pub offset: Option<u64>,

    /// The state of the file's SHA-256, from which a ledger's import goes on hashing.
    pub hash: Option<HashState>,
    /// What the capture added up to at the end of the file.
    pub sums: SavedSums,
    #[serde(skip)]
    pub paused: Vec<u8>,
}

impl CacheEntry {
    pub fn decode(mut value: Vec<u8>) -> Option<Self> {
        let mut rest = value.as_slice();
        let entry: Self = rmp_serde::from_read(&mut rest).ok()?;
        value.drain(..value.len() - rest.len());
        Some(Self { paused: value, ..entry })
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        let mut value = rmp_serde::to_vec(self).ok()?;
        value.extend(&self.paused);
        Some(value)
    }
}
