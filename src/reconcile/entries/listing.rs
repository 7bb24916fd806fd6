//! Lists a state's entries in order, all at once or in parts.

use std::sync::Arc;

use super::context::Context;
use super::derive::derive;
use super::entry::Entry;
use super::filter::Filter;
use crate::reconcile::facts::{FactStore, ThreadFacts};

/// Some of a state's threads, in order of key.
pub(crate) struct Listing<'a> {
    context: Arc<Context<'a>>,
    filter: &'a Filter,
    threads: Vec<&'a ThreadFacts>,
}

impl<'a> Listing<'a> {
    /// Lists all the threads of `store`, which must be sorted.
    pub(in crate::reconcile) fn new(store: &'a FactStore, filter: &'a Filter) -> Self {
        let mut threads: Vec<_> = store.threads.iter().collect();
        threads.sort_by_key(|thread| &thread.key);
        Self { context: Arc::new(Context::new(store)), filter, threads }
    }

    /// A listing for each of the threads at `indexes`, which must be sorted.
    #[cfg(feature = "follow")]
    pub(in crate::reconcile) fn of_each(
        store: &'a FactStore,
        filter: &'a Filter,
        indexes: Vec<usize>,
    ) -> Vec<(usize, Self)> {
        let context = Arc::new(Context::new(store));
        let threads = |index| vec![&store.threads[index]];
        let listing = |index| Self { context: context.clone(), filter, threads: threads(index) };
        indexes.into_iter().map(|index| (index, listing(index))).collect()
    }

    /// Calls `visit` with each entry that the filter admits.
    pub(crate) fn visit(&self, mut visit: impl FnMut(&Entry<'_>)) {
        for thread in &self.threads {
            derive(&self.context, thread, &mut |entry| {
                if self.filter.admits(entry) {
                    visit(entry);
                }
            });
        }
    }

    /// Splits the listing into at most `most` parts, in order. Each is large enough to be worth a
    /// core of its own.
    #[cfg(feature = "report")]
    pub(crate) fn split(&self, most: usize) -> impl Iterator<Item = Self> {
        const MIN_THREADS: usize = 64;
        let parts = self.threads.chunks(self.threads.len().div_ceil(most.max(1)).max(MIN_THREADS));
        parts.map(|part| Self { context: self.context.clone(), threads: part.to_vec(), ..*self })
    }
}
