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

/// Each slot keeps its id's hash, so that probing and growing do not have to visit the ids.
type Table = HashTable<(Slot, u32)>;

/// While a table doubles, the old one is still there. So a table of this size is
/// split into parts, which double one at a time.
const MAX_UNSPLIT: usize = 100_000;
const PARTS: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    /// It is empty once there are parts.
    whole: Table,
    parts: Option<Box<[Table; PARTS]>>,
    /// Seeded at random, so that ids cannot be chosen to collide.
    hasher: DefaultHashBuilder,
}

/// These bits lie between the two ends that a table reads.
fn part(hash: u32) -> usize {
    (hash >> 21) as usize % PARTS
}

fn rehash(&(_, hash): &(Slot, u32)) -> u64 {
    widen(hash)
}

/// The table reads both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Seen {
    fn hash(&self, id: &str) -> u32 {
        (self.hasher.hash_one(id) >> 32) as u32
    }

    #[cfg(feature = "read")]
    pub(super) fn reserve(&mut self, more: usize) {
        if self.parts.is_none() {
            self.whole.reserve(more.min(MAX_UNSPLIT), rehash);
        }
    }

    pub(super) fn find(&self, threads: &[Thread], runtime: Runtime, id: &str) -> Option<Slot> {
        let hash = self.hash(id);
        let is_match =
            |&(slot, other): &(Slot, u32)| other == hash && slot.identity(threads) == (runtime, id);
        let table = self.parts.as_ref().map_or(&self.whole, |parts| &parts[part(hash)]);
        table.find(widen(hash), is_match).map(|&(slot, _)| slot)
    }

    /// Enters `id` as about to lie at `slot`, or returns the slot of the request that has it already.
    pub(super) fn enter(&mut self, threads: &[Thread], slot: Slot, id: &str) -> Option<Slot> {
        let (identity, hash) = ((threads[slot.thread()].key.runtime, id), self.hash(id));
        if self.whole.len() >= MAX_UNSPLIT {
            self.split();
        }
        let entry = self.table(hash).entry(
            widen(hash),
            |&(other, other_hash)| other_hash == hash && other.identity(threads) == identity,
            rehash,
        );
        Some(entry.or_insert((slot, hash)).get().0).filter(|&first| first != slot)
    }

    /// Notes that the request with `id` has moved.
    pub(super) fn relocate(&mut self, id: &str, from: Slot, to: Slot) {
        let hash = self.hash(id);
        if let Some((slot, _)) = self.table(hash).find_mut(widen(hash), |&(slot, _)| slot == from) {
            *slot = to;
        }
    }

    fn table(&mut self, hash: u32) -> &mut Table {
        self.parts.as_mut().map_or(&mut self.whole, |parts| &mut parts[part(hash)])
    }

    #[cold]
    fn split(&mut self) {
        let parts = self.parts.insert(Box::default());
        for entry in std::mem::take(&mut self.whole) {
            parts[part(entry.1)].insert_unique(rehash(&entry), entry, rehash);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Capture, Options, Origin};

    #[test]
    fn a_replay_is_known_on_both_sides_of_the_split() {
        let count = super::MAX_UNSPLIT as u64 + 1000;
        let mut capture = Capture::new(Origin::new("a"), &Options::default());
        for nth in (0..count).chain((0..count).step_by(100)) {
            let part = format!(r#"{{"id":"{nth}","tokens":{{"total":1}}}}"#);
            capture
                .feed(format!("{{\"type\":\"step_finish\",\"part\":{part}}}\n").as_bytes())
                .unwrap();
        }
        let mut state = capture.finish().unwrap();
        assert!(state.seen.parts.is_some());
        assert_eq!(state.tally().unwrap().tokens().total_tokens, Some(count));
    }
}
