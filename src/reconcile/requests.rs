//! The requests of one thread. An archive holds millions, so their ids share one string.

use super::placed::Placed;
use crate::model::{Request, Role};
use crate::runtimes::Place;

/// Where an id ends in the string, which is where the next one starts. Five bytes reach a terabyte,
/// and fit in a request's padding.
#[derive(Clone, Copy, Debug)]
pub(super) struct End([u8; 5]);

impl End {
    fn new(offset: usize) -> Self {
        let [a, b, c, d, e, ..] = (offset as u64).to_le_bytes();
        Self([a, b, c, d, e])
    }

    fn offset(self) -> usize {
        let Self([a, b, c, d, e]) = self;
        u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]) as usize
    }
}

/// A request keeps its index for good. One that is removed leaves a row behind.
#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    ids: String,
    rows: Vec<Placed<Request<End>>>,
    removed: usize,
}

impl Requests {
    #[cfg(feature = "read")]
    pub(super) fn with_capacity(rows: usize, id_bytes: usize) -> Self {
        Self { ids: String::with_capacity(id_bytes), rows: Vec::with_capacity(rows), removed: 0 }
    }

    /// Takes out the requests from index `at` on. None before it may be removed.
    pub(super) fn split_off(&mut self, at: usize) -> Self {
        let start = at.checked_sub(1).map_or(0, |before| self.rows[before].fact.id.offset());
        let mut rows = self.rows.split_off(at);
        rows.iter_mut().for_each(|row| row.fact.id = End::new(row.fact.id.offset() - start));
        Self { ids: self.ids.split_off(start), rows, removed: std::mem::take(&mut self.removed) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.len() == self.removed
    }

    /// The index that [`push`](Self::push) will give.
    pub(super) fn next_index(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn push(&mut self, Placed { fact, place }: Placed<Request<&str>>) {
        self.ids.push_str(fact.id);
        self.rows.push(Placed { fact: fact.with_id(End::new(self.ids.len())), place });
    }

    pub(super) fn get(&self, index: usize) -> (Request<&str>, &Place) {
        let start = index.checked_sub(1).map_or(0, |before| self.rows[before].fact.id.offset());
        let Placed { fact, place } = &self.rows[index];
        (fact.with_id(&self.ids[start..fact.id.offset()]), place)
    }

    pub(super) fn get_mut(&mut self, index: usize) -> &mut Placed<Request<End>> {
        &mut self.rows[index]
    }

    pub(super) fn remove(&mut self, index: usize) {
        self.rows[index].fact.role = Role::Removed;
        self.removed += 1;
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Request<&str>, &Place)> {
        let rows = (0..self.rows.len()).map(|index| self.get(index));
        rows.filter(|(request, _)| request.role != Role::Removed)
    }

    /// Hands each request over, without a copy of its place.
    pub(super) fn drain(self, mut take: impl FnMut(Placed<Request<&str>>)) {
        let mut start = 0;
        for Placed { fact, place } in self.rows {
            let id = &self.ids[start..fact.id.offset()];
            start = fact.id.offset();
            if fact.role != Role::Removed {
                take(Placed { fact: fact.with_id(id), place });
            }
        }
    }

    pub(super) fn compact(&mut self) {
        self.ids.shrink_to_fit();
        self.rows.shrink_to_fit();
    }
}
