//! What threads know of each other: who waits for whose capture, and who works for whom.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};

use super::state::State;
use super::strays::Strays;
use super::thread::Thread;
use crate::model::{About, Code, Gap, Id, Role, Time, Until};
use crate::runtimes::ThreadKey;

/// Codex nests sub-agents a few levels deep. The bound only ends a cycle in a forged capture.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    /// The threads with a gap that this source would close, and whether it is their child.
    waiting: HashMap<Until, BTreeSet<(usize, bool)>>,
    /// The turn ids of the reviews that are captured.
    reviews: HashSet<Id>,
    /// The threads that any other thread may change, by closing a gap or by being in a total.
    pub(super) orphans: BTreeSet<usize>,
    /// The threads that name each thread as their ancestor.
    forks: HashMap<ThreadKey, BTreeSet<usize>>,
    /// The threads that name each thread as their parent.
    children: HashMap<ThreadKey, BTreeSet<usize>>,
    pub(super) strays: Strays,
}

impl Links {
    /// Returns whether `gap` depends on another thread.
    pub(super) fn wait(&mut self, thread: usize, gap: &Gap) -> bool {
        let linked = matches!(gap.until, Until::Thread(_) | Until::Review(_) | Until::Record(_));
        if linked {
            let waiter = (thread, gap.code == Code::ChildNotCaptured);
            self.waiting.entry(gap.until.clone()).or_default().insert(waiter);
        }
        let is_orphan = matches!(gap.until, Until::Original(_));
        self.orphans.extend(is_orphan.then_some(thread));
        linked || is_orphan
    }

    /// Notes the relatives that the thread at `index` names.
    pub(super) fn relate(&mut self, index: usize, thread: &ThreadKey, about: &About) {
        let key = |id: &Id| ThreadKey { runtime: thread.runtime, id: id.clone() };
        for (relative, map) in
            [(&about.ancestor, &mut self.forks), (&about.parent, &mut self.children)]
        {
            if let Some(id) = relative.as_ref().filter(|id| !id.is_empty() && **id != thread.id) {
                map.entry(key(id)).or_default().insert(index);
            }
        }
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
    /// Whether another source fills `gap`, which was seen at `time`.
    pub(super) fn is_closed(&self, thread: &Thread, gap: &Gap, time: Option<Time>) -> bool {
        let covers_children = thread.key.runtime.spec().rules.totals_cover_children;
        match &gap.until {
            Until::Totalled => self.is_totalled(thread, time),
            Until::Thread(_) if covers_children && self.is_totalled(thread, time) => true,
            Until::Child => {
                self.links.children.contains_key(&thread.key) || self.is_totalled(thread, time)
            }
            Until::Spent(tokens) => {
                let own = thread.requests.iter().filter(|(request, _)| request.role == Role::Own);
                own.map(|(request, _)| request.usage.total()).fold(0, u64::saturating_add)
                    >= *tokens
            }
            Until::Never => false,
            Until::Longer(capture, lines) => thread.about.reaches.get(capture) > Some(lines),
            Until::Original(time) => {
                let others =
                    self.threads.iter().filter(|other| other.key.runtime == thread.key.runtime);
                others
                    .flat_map(|other| other.messages.items())
                    .any(|message| message.place.time == Some(*time))
            }
            Until::Record(id) => {
                self.relative(thread, id).is_some_and(|other| other.about.recorded)
            }
            Until::Recorded => thread.about.recorded,
            Until::Thread(id) => self.relative(thread, id).is_some_and(|it| it.is_captured()),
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

    /// The threads whose history `thread` may have copied, nearest first, as far as they are here.
    pub(super) fn ancestors<'a>(
        &'a self,
        thread: &'a Thread,
    ) -> impl Iterator<Item = &'a Thread> + Clone {
        let ancestor = move |of: &Thread| {
            let id =
                of.about.ancestor.as_ref().filter(|id| !id.is_empty() && **id != thread.key.id)?;
            self.relative(thread, id).filter(|ancestor| ancestor.about.recorded)
        };
        std::iter::successors(ancestor(thread), move |of| ancestor(of)).take(MAX_DEPTH)
    }

    /// `thread` and its sub-agents at any depth.
    pub(super) fn with_descendants<'a>(&'a self, thread: &'a Thread) -> Vec<&'a Thread> {
        let (mut family, mut seen, mut next) = (vec![thread], HashSet::<_>::from([&thread.key]), 0);
        while let Some(parent) = family.get(next) {
            let children = self.links.children.get(&parent.key).into_iter().flatten();
            let children = children.map(|&index| &self.threads[index]);
            family.extend(children.filter(|child| seen.insert(&child.key)));
            next += 1;
        }
        family
    }

    /// The threads that must be added up again when the one at `index` changes.
    pub(super) fn dependents(&self, index: usize) -> Vec<usize> {
        let thread @ Thread { key, .. } = &self.threads[index];
        let mut dependents =
            Vec::from_iter(self.links.forks.get(key).into_iter().flatten().copied());
        if key.runtime.spec().rules.totals_cover_children {
            let parent =
                thread.about.parent.clone().map(|id| ThreadKey { runtime: key.runtime, id });
            dependents.extend(parent.and_then(|parent| self.position(&parent)));
            dependents.extend(self.links.children.get(key).into_iter().flatten());
        }
        dependents
    }

    /// The thread with `id` in the same runtime as `thread`.
    pub(super) fn relative(&self, thread: &Thread, id: &Id) -> Option<&Thread> {
        let key = ThreadKey { runtime: thread.key.runtime, id: id.clone() };
        self.position(&key).map(|index| &self.threads[index])
    }
}
