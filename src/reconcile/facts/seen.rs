//! The seen map: it finds a request by its id, in whichever thread it lies.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::joins::Placed;
use super::threads::Threads;
use crate::model::{Request, id};
use crate::runtimes::Runtime;

/// Where a request lies. The map holds only slots, so that each id is stored once, in its request.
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

    pub(super) fn get(self, threads: &Threads) -> Option<&Placed<Request>> {
        threads[self.thread()].request_slots[self.request as usize].as_ref()
    }

    pub(super) fn get_mut(self, threads: &mut Threads) -> &mut Option<Placed<Request>> {
        &mut threads[self.thread()].request_slots[self.request as usize]
    }

    fn holds(self, threads: &Threads, runtime: Runtime, id: &str) -> bool {
        threads[self.thread()].key.runtime == runtime
            && self.get(threads).is_some_and(|request| *request.fact.id == *id)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    /// Each slot comes with 32 bits of its id's hash, so that growing the table visits no ids.
    table: HashTable<(Slot, u32)>,
    /// The hasher is seeded at random, so that ids cannot be chosen to collide.
    hasher: DefaultHashBuilder,
}

/// The table takes a bucket from the low bits of a hash and a tag from the high bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Seen {
    /// Hashes `id`, together with its thread if it is unique only there.
    fn hash(&self, id: &str, only_in: Option<u32>) -> u32 {
        (self.hasher.hash_one((id, only_in)) >> 32) as u32
    }

    pub(super) fn find(&self, threads: &Threads, runtime: Runtime, id: &str) -> Option<Slot> {
        let hash = self.hash(id, None);
        let is_match =
            |&(slot, other): &(Slot, u32)| other == hash && slot.holds(threads, runtime, id);
        self.table.find(widen(hash), is_match).map(|&(slot, _)| slot)
    }

    /// Enters `id` as lying at `slot`. If another slot has that id already, returns that one.
    pub(super) fn enter(&mut self, threads: &Threads, slot: Slot, id: &str) -> Option<Slot> {
        let runtime = threads[slot.thread()].key.runtime;
        // A narrowed state holds remainders as requests, and two threads may have equal remainders.
        let only_in = id::is_of_remainder(id).then_some(slot.thread);
        let hash = self.hash(id, only_in);
        let entry = self.table.entry(
            widen(hash),
            |&(other, other_hash)| {
                other_hash == hash
                    && only_in.is_none_or(|thread| thread == other.thread)
                    && other.holds(threads, runtime, id)
            },
            |&(_, hash)| widen(hash),
        );
        Some(entry.or_insert((slot, hash)).get().0).filter(|&first| first != slot)
    }

    /// Notes that the request with `id` has moved to another thread.
    pub(super) fn relocate(&mut self, id: &str, from: Slot, to: Slot) {
        let hash = widen(self.hash(id, None));
        if let Some((slot, _)) = self.table.find_mut(hash, |&(slot, _)| slot == from) {
            *slot = to;
        }
    }
}
