//! Identities: those that a source gives, and those that we derive where it gives none.

use std::cell::RefCell;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arrayvec::ArrayString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use super::usage::Usage;

/// An id or a name from a capture, shared by the facts that mention it.
pub(crate) type Id = Arc<str>;

/// Ids are measured as JavaScript measures them, in UTF-16 units.
pub(crate) const MAX_ID_UNITS: usize = 256;

/// A member's key, such as a model's name, as an id. It is none if it is too long for one.
pub(crate) fn if_short(key: &str) -> Option<Id> {
    (key.len() <= MAX_ID_UNITS).then(|| key.into())
}

/// Whether two ids are equal. Equal ids mostly share one allocation, which `==` does not look for.
#[inline]
pub(crate) fn same(a: &Id, b: &Id) -> bool {
    Arc::ptr_eq(a, b) || a == b
}

/// A short hash that is the same on every machine and in every release, so it can be stored.
///
/// It tells apart facts within one thread, where 64 bits are ample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(text: &str) -> Self {
        Self::default().and(text)
    }

    /// A quicker fingerprint that may differ in another build, so no fact may hold it.
    pub(crate) fn unstored(text: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(text))
    }

    /// The same as [`of`](Self::of), for an id that one event after another repeats.
    pub(crate) fn of_repeated(text: &str) -> Self {
        thread_local!(static RECENT: Recent<(String, Fingerprint)> = const { Recent::new() });
        let make = |(id, fingerprint): &mut (String, Self)| {
            text.clone_into(id);
            *fingerprint = Self::of(text);
        };
        RECENT.with(|recent| recent.get(|(id, _)| id == text, make, |known| known.1))
    }

    /// A fingerprint of an id that is nearly always a UUID, whose own random digits then serve.
    pub(crate) fn of_uuid(text: &str) -> Self {
        let digits = |range| u64::from_str_radix(text.get(range)?, 16).ok();
        let ends = if text.len() == 36 { digits(0..8).zip(digits(24..36)) } else { None };
        ends.map_or_else(|| Self::of(text), |(first, last)| Self(first << 32 ^ last))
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

/// JSON has a fingerprint as hexadecimal text, since its readers would round a number of 64 bits.
impl Serialize for Fingerprint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u64::deserialize(deserializer).map(Self);
        }
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("a fingerprint that is not hexadecimal"))
    }
}

/// Every id that we derive starts with this, so that nobody takes it for the source's.
pub(crate) const LOCAL: &str = "local-";

/// The id of a request that is known only by where it left its thread's counter.
pub(crate) fn at_level(key: Fingerprint, level: u64) -> Box<str> {
    written(format_args!("{LOCAL}{key}-{level}"))
}

/// The level in an id that [`at_level`] made.
pub(crate) fn level(id: &str) -> Option<u64> {
    id.strip_prefix(LOCAL)?.split_once('-')?.1.parse().ok()
}

/// The id under which a parent states the `usage` of its sub-agent's last request. The sub-agent's
/// own line has the same input, and may lack the output.
pub(crate) fn of_last_request(sub_agent: &str, usage: Usage) -> Box<str> {
    written(format_args!("{LOCAL}last-{sub_agent}-{}", usage.tokens().input_tokens.unwrap_or(0)))
}

/// Stands for the id that a provider gave a request, by which telemetry knows it. Such ids are
/// random and one comes with every reply, so this mixes their bytes and spares the cost of SHA-256.
pub(crate) fn alias(request_id: &str) -> Fingerprint {
    let mix = |hash: u64, bytes: &[u8]| {
        let word = bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    };
    Fingerprint(request_id.as_bytes().chunks(8).fold(1, mix))
}

/// The id of the event which says that the stand-in `turn` of `thread` proved to be no turn.
pub(crate) fn of_no_turn(thread: &str, turn: &str) -> Id {
    local(format_args!("no-turn-{}", Fingerprint::of(thread).and(turn)))
}

/// The id of an echo. Its `key` is an [`alias`], or else a fingerprint of what identifies it.
pub(crate) fn of_echo(key: Fingerprint) -> Box<str> {
    written(format_args!("{LOCAL}echo-{key}"))
}

/// The key in an id that [`of_echo`] made.
pub(crate) fn echo_key(id: &str) -> Option<Fingerprint> {
    Fingerprint::parse(id.strip_prefix(LOCAL)?.strip_prefix("echo-")?.split('/').next()?)
}

/// The id of what a thread's totals hold beyond its requests, once that has reached `tokens`.
pub(crate) fn of_remainder(tokens: u64) -> Id {
    local(format_args!("rest-{tokens}"))
}

/// Whether [`of_remainder`] made `id`. Such an id is unique only within its thread.
pub(crate) fn is_of_remainder(id: &str) -> bool {
    id.strip_prefix(LOCAL).is_some_and(|rest| rest.starts_with("rest-"))
}

pub(crate) fn local(name: impl fmt::Display) -> Id {
    written(format_args!("{LOCAL}{name}"))
}

/// Writes an id on the stack if it fits, so that it is allocated once and at its final size.
pub(crate) fn written<T: From<String> + for<'a> From<&'a str>>(id: fmt::Arguments<'_>) -> T {
    ArrayString::<80>::try_from(id).map_or_else(|_| id.to_string().into(), |id| id.as_str().into())
}

/// `text` as an id. Events that repeat it, as they do a session id, share one allocation.
pub(crate) fn repeated(text: &str) -> Id {
    thread_local!(static RECENT: Recent<Id> = const { Recent::new() });
    RECENT.with(|recent| recent.get(|id| **id == *text, |id| *id = text.into(), Id::clone))
}

/// The last few values that one operating-system thread has made, the newest first.
struct Recent<T>(RefCell<[Option<T>; 4]>);

impl<T: Default> Recent<T> {
    const fn new() -> Self {
        Self(RefCell::new([const { None }; 4]))
    }

    /// Reads the value that `is_wanted`. If there is none, `make` turns the oldest into it.
    #[inline]
    fn get<R>(
        &self,
        is_wanted: impl Fn(&T) -> bool,
        make: impl FnOnce(&mut T),
        read: impl FnOnce(&T) -> R,
    ) -> R {
        let values = &mut *self.0.borrow_mut();
        if let Some(known) = values.iter().flatten().find(|value| is_wanted(value)) {
            return read(known);
        }
        values.rotate_right(1);
        let value = values[0].get_or_insert_default();
        make(value);
        read(value)
    }
}
