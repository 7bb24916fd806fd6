//! Keeps each thread's sum and the sum of them all, so that a total costs only what changed.

use hashbrown::HashMap;

use super::digest;
use super::live_update::{self, RecentFacts};
use super::settled::SettledSums;
use super::tally::Tally;
use super::thread_sum::ThreadSum;
use crate::reconcile::entries::{Context, Filter};
use crate::reconcile::facts::{FactStore, ThreadFacts};

/// The sums of one [`FactStore`], which every method here must be given.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunningSums {
    /// Chooses the entries that are added up.
    pub(crate) filter: Filter,
    /// The last sum of each thread, by its index. That of a stale thread is out of date.
    of_threads: Vec<ThreadSum>,
    /// The sums of threads whose facts are not in the store.
    pub(in crate::reconcile) settled: SettledSums,
    /// The sum of `of_threads` and `settled`.
    total: Tally,
    /// The latest facts of the long threads that are being followed live, by index.
    recent: HashMap<usize, RecentFacts>,
    /// The threads that were added up since a caller last took this list. None is kept before that.
    pub(in crate::reconcile) added_up: Option<Vec<usize>>,
}

impl RunningSums {
    pub(crate) fn total(&self) -> &Tally {
        &self.total
    }

    /// The sum of each thread, in the order of the store's threads.
    pub(crate) fn of_threads(&self) -> &[ThreadSum] {
        &self.of_threads
    }

    /// The digest of all threads. They must have been brought up to date with their digests.
    pub(crate) fn digest(&self) -> String {
        let own = self.of_threads.iter().filter_map(|sum| sum.digest?);
        digest::of_threads(own.chain(self.settled.digests.iter().copied()).collect())
    }

    #[cfg(feature = "ledger")]
    pub(crate) fn add_settled(&mut self, sums: SettledSums) {
        self.total.merge(&sums.tally);
        self.settled.add(sums);
    }

    /// Adds up the threads that changed, and those that depend on them.
    pub(crate) fn bring_up_to_date(&mut self, store: &mut FactStore, with_digests: bool) {
        if self.depends_on_bindings(store) && store.threads.has_changes() {
            store.threads.mark_all_stale();
        }
        store.threads.mark_dependents_stale();
        if with_digests {
            for (index, sum) in self.of_threads.iter().enumerate() {
                if sum.digest.is_none() {
                    store.threads.mark_stale(index);
                }
            }
        }
        let stale = store.threads.take_stale();
        let context = Context::new(store);
        for index in stale {
            self.recent.remove(&index);
            self.set(
                index,
                ThreadSum::of(&context, &store.threads[index], &self.filter, with_digests),
            );
        }
    }

    /// Merges the threads of `other` into `store`, reusing what they add up to where that still holds.
    pub(crate) fn merge(&mut self, store: &mut FactStore, other: FactStore, other_sums: Self) {
        let is_same_filter = self.filter == other_sums.filter;
        if is_same_filter && store.threads.len() == 0 && self.added_up.is_none() {
            return self.take_over(store, other, other_sums.of_threads);
        }
        let threads = store.begin_merge(other);
        let mut sums = other_sums.of_threads.into_iter();
        for (thread, is_stale) in threads.into_threads() {
            let own_sum = sums.next().filter(|_| is_same_filter && !is_stale);
            let updated_sum = self.updated_by_difference(store, &thread);
            let (index, is_independent) = store.merge_thread(thread);
            // A worker has added up its capture already. Using that sum spares doing it again
            // under the lock of the merge.
            if let Some(sum) = updated_sum.or(own_sum.filter(|_| is_independent)) {
                self.set(index, sum);
                store.threads.mark_up_to_date(index);
            }
        }
    }

    /// Puts `other` in the place of a `store` that has no threads. Moving them one by one would hold
    /// each twice, and one file of telemetry may have tens of thousands.
    fn take_over(&mut self, store: &mut FactStore, other: FactStore, sums: Vec<ThreadSum>) {
        let empty = std::mem::replace(store, other);
        store.begin_merge(empty);
        for sum in &sums {
            self.total.merge(&sum.tally);
        }
        self.of_threads = sums;
    }

    /// What the thread of `news` will add up to once they are merged, if its latest facts can tell.
    fn updated_by_difference(
        &mut self,
        store: &mut FactStore,
        news: &ThreadFacts,
    ) -> Option<ThreadSum> {
        if !self.filter.live || self.depends_on_bindings(store) {
            return None;
        }
        let index = store.threads.index_of(&news.key)?;
        let recent = self.recent.remove(&index);
        if store.threads.is_stale(index) || !live_update::applies(&store.threads[index], news) {
            return None;
        }
        let mut recent = recent.unwrap_or_else(|| {
            store.threads[index].sort();
            RecentFacts::of(&store.threads[index], store, &self.filter)
        });
        let mut sum = ThreadSum { digest: None, ..self.of_threads[index].clone() };
        recent.update(&mut sum.tally, news, store, &self.filter)?;
        self.recent.insert(index, recent);
        Some(sum)
    }

    /// Whether the total depends on which capture each fact is charged to. A change to one thread
    /// can then move the work of its sub-agents into or out of the total.
    fn depends_on_bindings(&self, store: &FactStore) -> bool {
        store.has_history || self.filter.task.is_some() || self.filter.attempt.is_some()
    }

    fn set(&mut self, index: usize, sum: ThreadSum) {
        if self.of_threads.len() <= index {
            self.of_threads.resize_with(index + 1, ThreadSum::default);
        }
        self.total.subtract(&self.of_threads[index].tally);
        self.total.merge(&sum.tally);
        self.of_threads[index] = sum;
        if let Some(added_up) = &mut self.added_up {
            added_up.push(index);
        }
    }

    /// The sums of the threads that are up to date and have no gap. There are none under a filter.
    #[cfg(feature = "read")]
    pub(crate) fn save(&self, store: &FactStore) -> SavedSums {
        let mut saved = Vec::new();
        for (index, sum) in self.of_threads.iter().enumerate() {
            if let Some(digest) = sum.digest
                && sum.issues.is_empty()
                && !store.threads.is_stale(index)
                && self.filter == Filter::default()
            {
                let key = store.threads[index].key.clone();
                saved.push((key, sum.tally.clone(), sum.duplicates, digest));
            }
        }
        SavedSums(saved)
    }

    /// Takes the `saved` sums of a store with the same facts. Returns whether they were of any use.
    #[cfg(feature = "read")]
    pub(crate) fn restore(&mut self, store: &mut FactStore, saved: SavedSums) -> bool {
        if saved.is_empty() || self.filter != Filter::default() {
            return false;
        }
        for (key, tally, duplicates, digest) in saved.0 {
            if let Some(index) = store.threads.index_of(&key) {
                let issues = Box::default();
                self.set(index, ThreadSum { tally, issues, duplicates, digest: Some(digest) });
                store.threads.mark_up_to_date(index);
            }
        }
        true
    }
}

/// The tally, duplicates and digest of a capture's threads, which the cache keeps so that they need
/// not be derived and hashed again.
#[cfg(feature = "read")]
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct SavedSums(Vec<(crate::runtimes::ThreadKey, Tally, u64, Option<digest::Hash>)>);

#[cfg(feature = "read")]
impl SavedSums {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
