//! All the threads of a state: how they are related, and which have changed.

use std::ops::{Index, IndexMut};

use hashbrown::{HashMap, HashSet};

use super::links::Links;
use super::thread::ThreadFacts;
use crate::model::{Id, Until};
use crate::runtimes::ThreadKey;

/// Codex nests sub-agents a few levels deep. The bound only ends a cycle in a forged capture.
const MAX_DEPTH: usize = 64;

/// A thread keeps its index for good, so other structures refer to it by that.
#[derive(Clone, Debug, Default)]
pub(crate) struct Threads {
    list: Vec<ThreadFacts>,
    indexes: HashMap<ThreadKey, usize>,
    /// The thread of the last fact, which is nearly always the thread of the next.
    latest: usize,
    pub(super) links: Links,
    /// For each thread, whether it has changed since its entries were last added up.
    is_stale: Vec<bool>,
    /// The threads that have changed since [`take_stale`](Self::take_stale) was last called. One
    /// that is up to date again stays listed, since its relatives have yet to hear of the change.
    changed: Vec<usize>,
}

impl Threads {
    pub(crate) fn len(&self) -> usize {
        self.list.len()
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, ThreadFacts> {
        self.list.iter()
    }

    /// The threads, for a change that alters no sum.
    pub(crate) fn iter_mut(&mut self) -> std::slice::IterMut<'_, ThreadFacts> {
        self.list.iter_mut()
    }

    /// Each thread in order of index, with whether it is stale.
    pub(crate) fn into_threads(self) -> impl Iterator<Item = (ThreadFacts, bool)> {
        self.list.into_iter().zip(self.is_stale)
    }

    pub(crate) fn index_of(&self, key: &ThreadKey) -> Option<usize> {
        self.indexes.get(key).copied()
    }

    /// The index of the thread `key`, which is about to get a fact. A new thread is added.
    pub(crate) fn open(&mut self, key: &ThreadKey) -> usize {
        if !self.list.get(self.latest).is_some_and(|latest| latest.key.is(key)) {
            self.latest = *self.indexes.entry(key.clone()).or_insert_with(|| {
                self.list.push(ThreadFacts::new(key.clone()));
                self.is_stale.push(false);
                let index = self.list.len() - 1;
                if key.runtime.rules().copies_agents {
                    self.links.depend_on_all.insert(index);
                    self.links.has_harness_copies = true;
                }
                index
            });
        }
        self.mark_stale(self.latest);
        // A thread's first facts close the gap that its parent raised when it started the thread.
        if self.links.has_waiters() && !self.list[self.latest].is_captured() {
            self.mark_waiters_stale(&Until::Thread(key.id.clone()));
        }
        self.latest
    }

    /// Notes that the review with this turn id is captured, in the thread at `index`.
    pub(super) fn add_review(&mut self, index: usize, turn: &Id) {
        self.links.reviewers.insert(self.list[index].key.clone());
        self.links.reviews.insert(turn.clone());
        self.mark_waiters_stale(&Until::Review(turn.clone()));
    }

    pub(crate) fn has_review(&self, turn: &Id) -> bool {
        self.links.reviews.contains(turn)
    }

    pub(crate) fn is_stale(&self, index: usize) -> bool {
        self.is_stale[index]
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn mark_stale(&mut self, index: usize) {
        if !self.is_stale[index] {
            self.is_stale[index] = true;
            self.changed.push(index);
        }
    }

    pub(crate) fn mark_all_stale(&mut self) {
        for index in 0..self.len() {
            self.mark_stale(index);
        }
    }

    pub(crate) fn mark_up_to_date(&mut self, index: usize) {
        self.is_stale[index] = false;
    }

    fn mark_waiters_stale(&mut self, until: &Until) {
        for waiter in self.links.waiters(until).collect::<Vec<_>>() {
            self.mark_stale(waiter.thread);
        }
    }

    /// Marks the threads whose sums depend on one that has changed.
    pub(crate) fn mark_dependents_stale(&mut self) {
        if self.has_changes() {
            for index in self.links.depend_on_all.clone() {
                self.mark_stale(index);
            }
            // A warm-up agent is charged to a stream of such a session, which it does not name.
            if !self.links.depend_on_all.is_empty() {
                let families = self.links.children.iter();
                let orphans = families.filter(|(parent, _)| self.index_of(parent).is_none());
                for index in orphans.flat_map(|(_, agents)| agents).copied().collect::<Vec<_>>() {
                    self.mark_stale(index);
                }
            }
        }
        // Marking a thread adds it to the list, so a change passes down a chain of forks.
        let mut next = 0;
        while let Some(&index) = self.changed.get(next) {
            for dependent in self.dependents(index) {
                self.mark_stale(dependent);
            }
            next += 1;
        }
    }

    /// Sorts the stale threads and returns their indexes. The caller must add them up again.
    pub(crate) fn take_stale(&mut self) -> Vec<usize> {
        let mut stale = std::mem::take(&mut self.changed);
        stale.retain(|&index| std::mem::take(&mut self.is_stale[index]));
        for &index in &stale {
            self.list[index].sort();
        }
        // A live update leaves a thread unsorted, and a copy may need its entries.
        if self.links.has_harness_copies && !stale.is_empty() {
            self.list.iter_mut().for_each(ThreadFacts::sort);
        }
        stale
    }

    /// The threads that must be added up again when the one at `index` changes.
    fn dependents(&self, index: usize) -> Vec<usize> {
        let ThreadFacts { key, about, .. } = &self.list[index];
        let mut dependents = Vec::new();
        dependents.extend(self.links.forks.get(key).into_iter().flatten());
        if key.runtime.rules().totals_cover_children && !self.is_stale[index] {
            // A live update has found that the thread's parent and sub-agents are not affected. A
            // fork of a parent may be, since its totals go on from the requests of them all.
            let parents = self.with_parents(&self.list[index]).skip(1);
            dependents.extend(parents.filter_map(|it| self.links.forks.get(&it.key)).flatten());
        } else if key.runtime.rules().totals_cover_children {
            dependents.extend(about.parent.as_ref().and_then(|id| self.index_of(&key.sibling(id))));
            dependents.extend(self.links.children.get(key).into_iter().flatten());
        }
        dependents
    }

    /// The thread with `id` in the same runtime as `thread`.
    pub(crate) fn relative(&self, thread: &ThreadFacts, id: &Id) -> Option<&ThreadFacts> {
        self.index_of(&thread.key.sibling(id)).map(|index| &self.list[index])
    }

    /// The id of the thread that `thread` works for. A sub-agent may name its parent, or the parent
    /// may name the sub-agent or the turn of its review.
    pub(crate) fn parent<'a>(&'a self, thread: &'a ThreadFacts) -> Option<&'a Id> {
        thread.about.parent.as_ref().or_else(|| {
            // This is asked for each gap and blind spot, so most threads must be spared the search.
            let is_reviewer = self.links.reviewers.contains(&thread.key);
            let turns = if is_reviewer { thread.turns.items() } else { &[] };
            let reviews = turns.iter().filter(|turn| turn.fact.review);
            reviews
                .map(|turn| Until::Review(turn.fact.id.clone()))
                .chain([Until::Thread(thread.key.id.clone())])
                .flat_map(|until| self.links.waiters(&until))
                .filter(|waiter| waiter.is_parent)
                .map(|waiter| &self.list[waiter.thread].key.id)
                .min()
        })
    }

    /// `thread`, and then each captured thread that the one before names as its parent.
    pub(crate) fn with_parents<'a>(
        &'a self,
        thread: &'a ThreadFacts,
    ) -> impl Iterator<Item = &'a ThreadFacts> {
        let parent = |of: &&'a ThreadFacts| self.relative(of, of.about.parent.as_ref()?);
        std::iter::successors(Some(thread), parent).take(MAX_DEPTH)
    }

    /// The id of the thread at the top of `thread`'s run.
    pub(crate) fn root<'a>(&'a self, thread: &'a ThreadFacts) -> &'a Id {
        let parent = |id: &&'a Id| self.parent(self.relative(thread, id)?);
        let parents = std::iter::successors(self.parent(thread), parent);
        parents.take(MAX_DEPTH).last().unwrap_or(&thread.key.id)
    }

    /// The threads whose history `thread` may have copied, nearest first. The chain ends at the
    /// first one whose own record is not captured.
    pub(crate) fn ancestors<'a>(
        &'a self,
        thread: &'a ThreadFacts,
    ) -> impl Iterator<Item = &'a ThreadFacts> + Clone {
        let ancestor = move |of: &ThreadFacts| {
            let id =
                of.about.ancestor.as_ref().filter(|id| !id.is_empty() && **id != thread.key.id)?;
            self.relative(thread, id).filter(|ancestor| ancestor.about.recorded)
        };
        std::iter::successors(ancestor(thread), move |of| ancestor(of)).take(MAX_DEPTH)
    }

    /// The threads that name `thread` as their parent.
    pub(crate) fn children(&self, thread: &ThreadFacts) -> impl Iterator<Item = &ThreadFacts> {
        self.links.children.get(&thread.key).into_iter().flatten().map(|&index| &self.list[index])
    }

    /// `thread` and its sub-agents at any depth.
    pub(crate) fn with_descendants<'a>(&'a self, thread: &'a ThreadFacts) -> Vec<&'a ThreadFacts> {
        let mut family = vec![thread];
        let mut listed = HashSet::<_>::from([&thread.key]);
        let mut next = 0;
        while let Some(&parent) = family.get(next) {
            family.extend(self.children(parent).filter(|child| listed.insert(&child.key)));
            next += 1;
        }
        family
    }
}

impl Index<usize> for Threads {
    type Output = ThreadFacts;

    fn index(&self, index: usize) -> &ThreadFacts {
        &self.list[index]
    }
}

impl IndexMut<usize> for Threads {
    fn index_mut(&mut self, index: usize) -> &mut ThreadFacts {
        &mut self.list[index]
    }
}
