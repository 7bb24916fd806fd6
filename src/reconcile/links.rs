//! What threads know of each other: who waits for whose capture, and who works for whom.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::state::State;
use super::thread::Thread;
use crate::model::{Code, Gap, Id, Until};
use crate::runtimes::ThreadKey;

/// Codex nests sub-agents a few levels deep. The bound only ends a cycle in a forged capture.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    /// The threads with a gap that this source would close, and whether it is their child.
    waiting: HashMap<Until, BTreeSet<(usize, bool)>>,
    /// The turn ids of the reviews that are captured.
    reviews: HashSet<Id>,
}

impl Links {
    /// Returns whether `gap` depends on another thread.
    pub(super) fn wait(&mut self, thread: usize, gap: &Gap) -> bool {
        let linked = matches!(gap.until, Until::Thread(_) | Until::Review(_));
        if linked {
            let waiter = (thread, gap.code == Code::ChildNotCaptured);
            self.waiting.entry(gap.until.clone()).or_default().insert(waiter);
        }
        linked
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn add_review(&mut self, turn: &Id) {
        self.reviews.insert(turn.clone());
    }

    pub(super) fn waiters(&self, source: &Until) -> impl Iterator<Item = (usize, bool)> + use<'_> {
        self.waiting.get(source).into_iter().flatten().copied()
    }
}

impl State {
    pub(super) fn is_closed(&self, thread: &Thread, gap: &Gap) -> bool {
        match &gap.until {
            Until::Never => false,
            Until::Recorded => thread.about.recorded,
            Until::Thread(id) => self.relative(thread, id).is_some_and(Thread::is_captured),
            Until::Review(turn) => self.links.reviews.contains(turn),
        }
    }

    /// The id of the thread that `thread` works for, as either of them tells it.
    pub(super) fn parent<'a>(&'a self, thread: &'a Thread) -> Option<&'a Id> {
        thread.about.parent.as_ref().or_else(|| {
            let reviews = thread.turns.items().iter().filter(|turn| turn.fact.review);
            reviews
                .map(|turn| Until::Review(turn.fact.id.clone()))
                .chain([Until::Thread(thread.key.id.clone())])
                .flat_map(|source| self.links.waiters(&source))
                .filter(|&(_, is_child)| is_child)
                .map(|(parent, _)| &self.threads[parent].key.id)
                .min()
        })
    }

    /// The id of the thread at the top of `thread`'s run.
    pub(super) fn root<'a>(&'a self, thread: &'a Thread) -> &'a Id {
        let parent = |id: &&'a Id| self.parent(self.relative(thread, id)?);
        let ancestors = std::iter::successors(self.parent(thread), parent);
        ancestors.take(MAX_DEPTH).last().unwrap_or(&thread.key.id)
    }

    /// The thread with `id` in the same runtime as `thread`.
    pub(super) fn relative(&self, thread: &Thread, id: &Id) -> Option<&Thread> {
        let key = ThreadKey { runtime: thread.key.runtime, id: id.clone() };
        self.index.get(&key).map(|&index| &self.threads[index])
    }
}
