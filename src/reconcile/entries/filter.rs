//! Chooses among the entries of a state.

use std::collections::BTreeMap;

use super::entry::{Entry, EntryKind};
use crate::model::{Code, Time};
use crate::runtimes::Runtime;

/// Chooses the entries that a state reports on. It changes nothing about how they are reconciled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Leave out what happened before this time. What has no known time stays.
    pub since: Option<Time>,
    /// Leave out what happened at or after this time.
    pub until: Option<Time>,
    /// Keep only what is charged to this task.
    pub task: Option<String>,
    /// Keep only what is charged to this attempt.
    pub attempt: Option<String>,
    /// Keep only this thread.
    pub thread: Option<String>,
    /// The captures are still being written, so an unfinished turn is running and is no gap.
    pub live: bool,
    pub(crate) left_out: LeftOut,
}

/// The threads to leave out, by runtime and id. With a list, only the thread's entries that have
/// one of its combinations are left out.
pub(crate) type LeftOut = BTreeMap<Runtime, BTreeMap<String, Option<Vec<ProviderModelBranch>>>>;
type ProviderModelBranch = [Option<String>; 3];

impl Filter {
    pub(crate) fn admits(&self, entry: &Entry<'_>) -> bool {
        let matches =
            |wanted: &Option<String>, actual| wanted.is_none() || wanted.as_deref() == actual;
        let in_window = |time| {
            self.since.is_none_or(|since| since <= time)
                && self.until.is_none_or(|until| time < until)
        };
        let running = matches!(entry.kind, EntryKind::Gap { code: Code::UnfinishedTurn, .. });
        !(entry.earlier || self.live && running)
            && entry.time.is_none_or(in_window)
            && matches(&self.task, entry.task)
            && matches(&self.attempt, entry.attempt)
            && matches(&self.thread, entry.thread)
            && !self.leaves_out(entry)
    }

    fn leaves_out(&self, entry: &Entry<'_>) -> bool {
        let threads = self.left_out.get(&entry.runtime);
        let thread = threads.and_then(|threads| threads.get(entry.thread.unwrap_or_default()));
        let is_used = |names: &ProviderModelBranch| {
            names.each_ref().map(Option::as_deref) == [entry.provider, entry.model, entry.branch()]
        };
        // A gap that names no model may be a gap in any model's usage, so it stays.
        let has_known_model = entry.model.is_some() || matches!(entry.kind, EntryKind::Usage(_));
        thread.is_some_and(|some| {
            some.as_ref().is_none_or(|models| has_known_model && models.iter().any(is_used))
        })
    }
}
