//! The seen map: every request's identity, across all threads.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::fact::Request;
use super::place::Placed;
use super::thread::Thread;
use crate::origin::Runtime;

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

    fn identity(self, threads: &[Thread]) -> (Runtime, &str) {
        let thread = &threads[self.thread()];
        (thread.key.runtime, &thread.requests[self.request()].fact.id)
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
        let is_match = |(slot, _): &(Slot, u32)| slot.identity(threads) == (runtime, id);
        self.slots.find(widen(self.hash(id)), is_match).map(|&(slot, _)| slot)
    }

    /// Enters the request at `slot`, or returns the slot of the one that has its identity already.
    pub(super) fn enter(&mut self, threads: &[Thread], slot: Slot) -> Option<Slot> {
        let identity = slot.identity(threads);
        let hash = self.hash(identity.1);
        let entry = self.slots.entry(
            widen(hash),
            |&(other, other_hash)| other_hash == hash && other.identity(threads) == identity,
            |&(_, hash)| widen(hash),
        );
        Some(entry.or_insert((slot, hash)).get().0).filter(|&first| first != slot)
    }

    /// Takes the request at `slot` out of its thread and out of the map.
    pub(super) fn remove(&mut self, threads: &mut [Thread], slot: Slot) -> Placed<Request> {
        let last = Slot::new(slot.thread(), threads[slot.thread()].requests.len() - 1);
        for moved in [slot, last] {
            let hash = widen(self.hash(moved.identity(threads).1));
            if let Ok(entry) = self.slots.find_entry(hash, |&(other, _)| other == moved) {
                entry.remove();
            }
        }
        let request = threads[slot.thread()].requests.swap_remove(slot.request());
        if slot != last {
            self.enter(threads, slot);
        }
        request
    }
}
