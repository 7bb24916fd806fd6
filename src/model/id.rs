//! Identities: those that a source gives, and those that we derive where it gives none.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// An id or a name from a capture, shared by the facts that mention it.
pub(crate) type Id = Arc<str>;

/// Ids are measured as JavaScript measures them, in UTF-16 units.
pub(crate) const MAX_ID_UNITS: usize = 256;

/// A short hash that is the same on every machine and in every release, so it can be stored.
///
/// It tells apart facts within one thread, where 64 bits are ample.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(text: &str) -> Self {
        Self::default().and(text)
    }

    /// The same as [`of`](Self::of), for an id that one event after another repeats.
    pub(crate) fn of_repeated(text: &str) -> Self {
        thread_local! {
            static RECENT: RefCell<[Option<(String, Fingerprint)>; 2]> = const { RefCell::new([None, None]) };
        }
        RECENT.with_borrow_mut(|recent| {
            if let Some((_, known)) = recent.iter().flatten().find(|(id, _)| id == text) {
                return *known;
            }
            recent.swap(0, 1);
            let (id, fingerprint) = recent[0].get_or_insert_default();
            text.clone_into(id);
            *fingerprint = Self::of(text);
            *fingerprint
        })
    }

    pub(crate) fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        let hash = Sha256::new().chain_update(self.0.to_be_bytes()).chain_update(bytes).finalize();
        Self(hash[..8].iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    pub(crate) fn and_number(self, number: u64) -> Self {
        self.and(number.to_be_bytes())
    }

    /// A key for facts that are simply numbered.
    pub(crate) fn from_number(number: u64) -> Self {
        Self(number)
    }

    pub(crate) fn parse(hex: &str) -> Option<Self> {
        u64::from_str_radix(hex, 16).ok().map(Self)
    }

    pub(crate) fn bits(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        Self::parse(&hex).ok_or("a fingerprint that is not hexadecimal")
    }
}

/// Every id that we derive starts with this, so that nobody takes it for the source's.
pub(crate) const LOCAL: &str = "local-";

/// The id of a request that is known only by where it left its thread's counter.
pub(crate) fn at_level(key: Fingerprint, level: u64) -> Box<str> {
    format!("{LOCAL}{key}-{level}").into()
}

/// The level in an id that [`at_level`] made.
pub(crate) fn level(id: &str) -> Option<u64> {
    id.strip_prefix(LOCAL)?.split_once('-')?.1.parse().ok()
}

pub(crate) fn local(name: impl fmt::Display) -> Id {
    format!("{LOCAL}{name}").into()
}
