//! Values that the cache keeps under a hash of all that they were made from.
//!
//! Such a value is never out of date, so any of them may be lost or overwritten by another process.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use hashbrown::HashMap;
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cache;

/// The notes are stored in this many pieces, so that a change rewrites few of them.
const PIECES: usize = 64;

/// A hash that is the same in every process of one build.
pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The values that the cache had under one name at the start of a call.
pub struct Notes<T> {
    name: u64,
    unused: HashMap<u64, T>,
    is_changed: [bool; PIECES],
}

impl<T: Serialize + DeserializeOwned + Send> Notes<T> {
    pub fn load(cache: Option<&Cache>, name: u64) -> Self {
        let names = (0..PIECES).map(|piece| hash((name, piece)));
        let stored = cache.map(|cache| cache.lock().notes(names)).unwrap_or_default();
        let decode = |piece: Vec<u8>| rmp_serde::from_slice(&piece).unwrap_or_default();
        let pieces: Vec<Vec<(u64, T)>> = stored.into_par_iter().map(decode).collect();
        let mut unused = HashMap::with_capacity(pieces.iter().map(Vec::len).sum());
        unused.extend(pieces.into_iter().flatten());
        Self { name, unused, is_changed: [false; PIECES] }
    }

    pub fn is_empty(&self) -> bool {
        self.unused.is_empty()
    }

    pub fn take(&mut self, key: u64) -> Option<T> {
        self.unused.remove(&key)
    }

    /// Notes that the value with `key` was made in this call.
    pub fn mark_new(&mut self, key: u64) {
        self.is_changed[key as usize % PIECES] = true;
    }

    /// Stores the `values` that are in use, and drops all others.
    pub fn save<'a>(mut self, cache: &Cache, values: impl Iterator<Item = (u64, &'a T)>)
    where
        T: 'a,
    {
        for &key in self.unused.keys() {
            self.is_changed[key as usize % PIECES] = true;
        }
        let mut pieces = vec![Vec::new(); PIECES];
        for (key, value) in values.filter(|(key, _)| self.is_changed[*key as usize % PIECES]) {
            pieces[key as usize % PIECES].push((key, value));
        }
        let changed = pieces.iter().enumerate().filter(|&(nth, _)| self.is_changed[nth]);
        let encode = |(nth, piece)| Some((hash((self.name, nth)), rmp_serde::to_vec(piece).ok()?));
        cache.lock().put_notes(&changed.filter_map(encode).collect::<Vec<_>>());
    }
}
