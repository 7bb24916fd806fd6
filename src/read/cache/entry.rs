//! What the cache knows of one capture, and when that still holds.

use serde::{Deserialize, Serialize};

use crate::read::identity::{HashState, Snapshot};
use crate::reconcile::Sums;

#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    /// The proof by which the files are recognised.
    pub snapshot: Snapshot,
    /// Where in the file the capture was paused. Without one, its input had ended.
    pub offset: Option<u64>,

    /// For a ledger, the hash of the file.
    pub hash: Option<HashState>,
    /// What the capture added up to at the end of the file.
    pub sums: Sums,
    #[serde(skip)]
    pub paused: Vec<u8>,
}

impl Entry {
    pub fn decode(mut value: Vec<u8>) -> Option<Self> {
        let (entry, rest): (Self, _) = postcard::take_from_bytes(&value).ok()?;
        value.drain(..value.len() - rest.len());
        Some(Self { paused: value, ..entry })
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        let mut value = postcard::to_stdvec(self).ok()?;
        value.extend(&self.paused);
        Some(value)
    }
}
