//! A set of facts in a plain vector, which costs nothing per fact beyond the fact itself.

use std::cmp::Ordering;

/// A fact that can be seen more than once. Joining is commutative, associative and idempotent.
pub(crate) trait Join {
    /// Orders facts by identity, so it is `Equal` for two sightings of one fact.
    fn order(&self, other: &Self) -> Ordering;

    /// Adds what `other`, a sighting of the same fact, knows.
    fn join(&mut self, other: &Self);
}

impl Join for u64 {
    fn order(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn join(&mut self, _: &Self) {}
}

/// Facts are appended as they come, and sorted and joined whenever their number has doubled.
#[derive(Clone, Debug)]
pub(crate) struct Set<T> {
    items: Vec<T>,
    /// How many items there were after the last sort.
    sorted: usize,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { items: Vec::new(), sorted: 0 }
    }
}

impl<T: Join> Set<T> {
    pub(crate) fn insert(&mut self, item: T) {
        match self.items.last_mut() {
            Some(last) if last.order(&item).is_eq() => last.join(&item),
            _ => self.items.push(item),
        }
        if self.items.len() >= 2 * self.sorted.max(128) {
            self.sort();
        }
    }

    pub(crate) fn insert_all(&mut self, items: Vec<T>) {
        if self.items.is_empty() {
            self.items = items;
        } else {
            for item in items {
                self.insert(item);
            }
        }
    }

    pub(crate) fn sort(&mut self) {
        if self.sorted < self.items.len() {
            self.items.sort_by(T::order);
            self.items.dedup_by(|next, kept| {
                let same = kept.order(next).is_eq();
                if same {
                    kept.join(next);
                }
                same
            });
            self.sorted = self.items.len();
        }
    }

    /// Keeps only the facts that `keep` accepts, once all their sightings are joined.
    pub(crate) fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.sort();
        self.items.retain(keep);
        self.sorted = self.items.len();
    }

    /// Sorts, and gives back the room that was kept for growth.
    pub(crate) fn compact(&mut self) {
        self.sort();
        self.items.shrink_to_fit();
    }

    /// The facts, each once and in order if [`sort`](Self::sort) came after the last insertion.
    pub(crate) fn items(&self) -> &[T] {
        &self.items
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.insert_all(other.items);
    }
}
