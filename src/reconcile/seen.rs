//! The seen map: every request's identity, across all threads.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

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
    slots: HashTable<Slot>,
    /// Keyed at random, so that ids cannot be chosen to collide.
    hasher: RandomState,
}

impl Seen {
    pub(super) fn find(&self, threads: &[Thread], runtime: Runtime, id: &str) -> Option<Slot> {
        let hash = self.hasher.hash_one(id);
        self.slots.find(hash, |slot| slot.identity(threads) == (runtime, id)).copied()
    }

    /// Enters the request at `slot`, or returns the slot of the one that has its identity already.
    pub(super) fn enter(&mut self, threads: &[Thread], slot: Slot) -> Option<Slot> {
        let identity = slot.identity(threads);
        let entry = self.slots.entry(
            self.hasher.hash_one(identity.1),
            |other| other.identity(threads) == identity,
            |other| self.hasher.hash_one(other.identity(threads).1),
        );
        Some(*entry.or_insert(slot).get()).filter(|&first| first != slot)
    }

    /// Takes the request at `slot` out of its thread and out of the map.
    pub(super) fn remove(&mut self, threads: &mut [Thread], slot: Slot) -> Placed<Request> {
        let last = Slot::new(slot.thread(), threads[slot.thread()].requests.len() - 1);
        for moved in [slot, last] {
            let hash = self.hasher.hash_one(moved.identity(threads).1);
            if let Ok(entry) = self.slots.find_entry(hash, |&other| other == moved) {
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
