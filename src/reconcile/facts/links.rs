//! The reverse of what threads say about each other. A sub-agent names its parent and a gap names
//! the thread that would close it; these maps lead from the named thread back to those that name it.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};

use crate::model::{About, Code, Gap, Id, Until};
use crate::runtimes::ThreadKey;

/// A thread with a gap that another thread's capture would close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Waiter {
    pub(super) thread: usize,
    /// The awaited thread is a sub-agent of the waiting one.
    pub(super) is_parent: bool,
}

/// Threads are given by their indexes in [`Threads`](super::Threads).
#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    waiters: HashMap<Until, BTreeSet<Waiter>>,
    /// The turn ids of the reviews that are captured.
    pub(super) reviews: HashSet<Id>,
    /// The threads that do those reviews.
    pub(super) reviewers: HashSet<ThreadKey>,
    /// The threads whose sum a change to any other thread may alter: those with a gap that waits for
    /// a thread which it cannot name, sessions whose totals may cover warm-up agents, and a
    /// harness's copies.
    pub(super) depend_on_all: BTreeSet<usize>,
    /// Some thread is a harness's copy, which is compared with the whole of other threads.
    pub(super) has_harness_copies: bool,
    /// For each thread, the threads that name it as their ancestor.
    pub(super) forks: HashMap<ThreadKey, BTreeSet<usize>>,
    /// For each thread, the threads that name it as their parent.
    pub(super) children: HashMap<ThreadKey, BTreeSet<usize>>,
}

impl Links {
    /// Notes what `gap` of `thread` waits for. Returns whether another thread can close it.
    pub(super) fn add_gap(&mut self, thread: usize, gap: &Gap) -> bool {
        match gap.until {
            Until::Thread(_) | Until::Review(_) | Until::Record(_) => {
                let waiter = Waiter { thread, is_parent: gap.code == Code::ChildNotCaptured };
                self.waiters.entry(gap.until.clone()).or_default().insert(waiter);
            }
            Until::Original(_) | Until::Identity(_) | Until::Child => {
                self.depend_on_all.insert(thread);
            }
            _ => return false,
        }
        true
    }

    /// Notes the ancestor and the parent that `thread`, which lies at `index`, names in `about`.
    pub(super) fn add_relatives(&mut self, index: usize, thread: &ThreadKey, about: &About) {
        for (relative, map) in
            [(&about.ancestor, &mut self.forks), (&about.parent, &mut self.children)]
        {
            if let Some(id) = relative.as_ref().filter(|id| !id.is_empty() && **id != thread.id) {
                map.entry(thread.sibling(id)).or_default().insert(index);
            }
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// The threads with a gap that stays open `until`.
    pub(super) fn waiters(&self, until: &Until) -> impl Iterator<Item = Waiter> + use<'_> {
        self.waiters.get(until).into_iter().flatten().copied()
    }
}
