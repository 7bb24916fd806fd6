//! Finds a thread by its key.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::thread::Thread;
use crate::runtimes::ThreadKey;

/// It holds only positions in the list of threads, so that a key is stored once.
#[derive(Clone, Debug, Default)]
pub(super) struct ThreadIndex {
    positions: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl ThreadIndex {
    pub(super) fn find(&self, threads: &[Thread], key: &ThreadKey) -> Option<usize> {
        let is_match = |&at: &u32| threads[at as usize].key == *key;
        self.positions.find(self.hasher.hash_one(key), is_match).map(|&at| at as usize)
    }

    /// Adds a thread whose `key` is not among the `threads` yet, and returns its position.
    pub(super) fn push(&mut self, threads: &mut Vec<Thread>, key: &ThreadKey) -> usize {
        let position = u32::try_from(threads.len()).expect("2^32 threads do not fit in memory");
        threads.push(Thread::new(key.clone()));
        let hash = |&at: &u32| self.hasher.hash_one(&threads[at as usize].key);
        self.positions.insert_unique(hash(&position), position, hash);
        position as usize
    }
}
