//! What the cache knows of one capture, and when that still holds.

use std::fs::File;

use serde::{Deserialize, Serialize};

use crate::read::checkpoint::{HashState, Sample, Stamp};
use crate::reconcile::Sums;

#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    /// The stamps of the capture's files from before they were read.
    pub stamps: Vec<Stamp>,
    /// They were [settled](Stamp::is_settled), so no change could have left them as they are.
    pub is_settled: bool,
    /// Where in the file the capture was paused. Without one, its input had ended.
    pub offset: Option<u64>,
    /// Only a file that is worth resuming has one.
    pub sample: Option<Sample>,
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

    /// Whether the files are as they were, which takes no look at their bytes.
    pub fn is_current(&self, stamps: &[Stamp]) -> bool {
        self.is_settled && self.stamps == stamps
    }

    /// Whether `file`, which has the stamp `now`, is the same file with at most more at its end.
    ///
    /// A write that leaves its length as it was can only be an edit, wherever the sample looks.
    pub fn goes_on_in(&self, file: &File, now: &Stamp) -> bool {
        let [then] = self.stamps.as_slice() else { return false };
        let may_have_grown = now == then || now.is_same_file(then) && now.len > then.len;
        self.is_current(&[*now])
            || may_have_grown && self.sample.is_some_and(|sample| sample.is_in(file))
    }
}
