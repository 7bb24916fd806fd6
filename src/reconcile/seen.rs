//! The seen map: every request's identity, across all threads.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::thread::Thread;
use crate::model::Request;
use crate::runtimes::{Place, Runtime};

/// Where a request lies. The map holds only these, so that an id is stored once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    thread: u32,
    request: u32,
}

impl Slot {
    pub(super) fn new(thread: usize, request: usize) -> Self {
        let narrow = |index| u32::try_from(index).expect("2^32 facts do not fit in memory");
        Self { thread: narrow(thread), request: narrow(request) }
    }

    pub(super) fn thread(self) -> usize {
        self.thread as usize
    }

    pub(super) fn request(self) -> usize {
        self.request as usize
    }

    pub(super) fn get(self, threads: &[Thread]) -> (Request<&str>, &Place) {
        threads[self.thread()].requests.get(self.request())
    }

    fn identity(self, threads: &[Thread]) -> (Runtime, &str) {
        (threads[self.thread()].key.runtime, self.get(threads).0.id)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    /// Each slot keeps its id's hash, so that probing and growing do not have to visit the ids.
    slots: HashTable<(Slot, u32)>,
    /// Seeded at random, so that ids cannot be chosen to collide.
    hasher: DefaultHashBuilder,
}

/// The table reads both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Seen {
    fn hash(&self, id: &str) -> u32 {
        (self.hasher.hash_one(id) >> 32) as u32
    }

    pub(super) fn find(&self, threads: &[Thread], runtime: Runtime, id: &str) -> Option<Slot> {
        let hash = self.hash(id);
        let is_match =
            |&(slot, other): &(Slot, u32)| other == hash && slot.identity(threads) == (runtime, id);
        self.slots.find(widen(hash), is_match).map(|&(slot, _)| slot)
    }

    /// Enters `id` as about to lie at `slot`, or returns the slot of the request that has it already.
    pub(super) fn enter(&mut self, threads: &[Thread], slot: Slot, id: &str) -> Option<Slot> {
        let (identity, hash) = ((threads[slot.thread()].key.runtime, id), self.hash(id));
        let entry = self.slots.entry(
            widen(hash),
            |&(other, other_hash)| other_hash == hash && other.identity(threads) == identity,
            |&(_, hash)| widen(hash),
        );
        Some(entry.or_insert((slot, hash)).get().0).filter(|&first| first != slot)
    }

    /// Notes that the request with `id` has moved.
    pub(super) fn relocate(&mut self, id: &str, from: Slot, to: Slot) {
        let hash = widen(self.hash(id));
        if let Some((slot, _)) = self.slots.find_mut(hash, |&(slot, _)| slot == from) {
            *slot = to;
        }
    }
}
