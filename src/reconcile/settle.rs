//! Keeps what each thread adds up to, so that a total costs only the threads that changed.

use std::collections::BTreeMap;

use super::digest::{self, Hash, ThreadDigest};
use super::entry::{EntryKind, Evidence, Filter, Observation};
use super::issue::Issue;
use super::recent::Recent;
use super::state::State;
use super::tally::Tally;
use super::thread::Thread;
use crate::model::{Code, Error, Verdict};
use crate::runtimes::Runtime;

#[derive(Clone, Debug, Default)]
pub(super) struct Settled {
    pub(super) tally: Tally,
    pub(super) issues: Box<[Issue]>,
    pub(super) duplicates: u64,
    /// The outer `None` means that it was not asked for: a live total needs no digest.
    pub(super) digest: Option<Option<Hash>>,
    pub(super) recent: Option<Box<Recent>>,
}

impl Settled {
    /// Takes in that some of the thread's entries went from `before` to `after`.
    pub(super) fn adjust(&mut self, before: &Tally, after: &Tally) {
        self.tally.combine(before, -1);
        self.tally.combine(after, 1);
        self.digest = None;
    }
}

impl State {
    /// Chooses the entries that totals, summaries and [`entries`](Self::entries) cover.
    pub fn set_filter(&mut self, filter: Filter) {
        if filter != self.filter {
            self.filter = filter;
            self.unsettle_all();
        }
    }

    /// The totals so far. The cost is that of the threads that changed since the last call. Under a
    /// [live](Filter::live) filter it is usually that of their new facts alone.
    ///
    /// # Errors
    ///
    /// `conflicting-id`, `mixed-basis` or `overflow`.
    pub fn tally(&mut self) -> Result<&Tally, Error> {
        self.settle(false)?;
        Ok(&self.total)
    }

    /// The totals of each thread, with its id.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally).
    pub fn thread_tallies(&mut self) -> Result<impl Iterator<Item = (&str, &Tally)>, Error> {
        self.settle(false)?;
        Ok(self
            .threads
            .iter()
            .filter_map(|thread| Some((&*thread.key.id, &thread.settled.as_ref()?.tally))))
    }

    /// The open gaps, one issue per code.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally).
    pub fn issues(&mut self) -> Result<Vec<Issue>, Error> {
        self.settle(false)?;
        let mut issues = BTreeMap::new();
        for issue in self.settled().flat_map(|settled| &settled.issues) {
            Issue::add(&mut issues, issue.code, issue.count, &issue.source, issue.line);
        }
        Ok(issues.into_values().collect())
    }

    /// Like [`issues`](Self::issues), for a final answer: captures that measure nothing at all must
    /// not pass for a clean result.
    pub(crate) fn final_issues(&mut self) -> Result<Vec<Issue>, Error> {
        let mut issues = self.issues()?;
        let unfiltered = self.filter == Filter::default() && !self.has_history;
        if unfiltered && issues.is_empty() && self.total.tokens().total_tokens.is_none() {
            let first = self.sources.iter().find(|source| !source.skipped);
            issues.extend(
                first.map(|source| Issue::new(Code::UsageNotReported, &source.origin.path, None)),
            );
        }
        Ok(issues)
    }

    pub(crate) fn digest(&mut self) -> Result<String, Error> {
        self.settle(true)?;
        Ok(digest::of_threads(self.settled().filter_map(|settled| settled.digest?).collect()))
    }

    /// How many observations repeated another. The state must be settled.
    pub(crate) fn duplicates(&self) -> u64 {
        self.repeats + self.settled().map(|settled| settled.duplicates).sum::<u64>()
    }

    /// Whether a counter of `runtime` may have started before the captures did. The state must be
    /// settled.
    pub(crate) fn may_include_earlier_usage(&self, runtime: Runtime) -> bool {
        let mut threads = self.threads.iter().filter(|thread| thread.key.runtime == runtime);
        threads.any(|thread| {
            thread.settled.as_ref().is_some_and(|settled| settled.tally.may_include_earlier_usage())
        })
    }

    fn settled(&self) -> impl Iterator<Item = &Settled> {
        self.threads.iter().filter_map(|thread| thread.settled.as_ref())
    }

    pub(super) fn unsettle(&mut self, index: usize) -> Option<Settled> {
        let settled = self.threads[index].settled.take()?;
        self.total.combine(&settled.tally, -1);
        self.changed.push(index);
        Some(settled)
    }

    /// If so, a change to one thread can move the work of its sub-agents in or out of the total.
    pub(super) fn depends_on_bindings(&self) -> bool {
        self.has_history || self.filter.task.is_some() || self.filter.attempt.is_some()
    }

    fn unsettle_all(&mut self) {
        (0..self.threads.len()).for_each(|index| _ = self.unsettle(index));
    }

    pub(super) fn keep(&mut self, index: usize, settled: Settled) {
        self.total.combine(&settled.tally, 1);
        self.threads[index].settled = Some(settled);
    }

    pub(crate) fn settle(&mut self, with_digests: bool) -> Result<(), Error> {
        if let Some(conflict) = &self.conflict {
            return Err(conflict.clone());
        }
        if self.depends_on_bindings() && !self.changed.is_empty() {
            self.unsettle_all();
        }
        if !self.changed.is_empty() {
            self.links.orphans.clone().into_iter().for_each(|orphan| _ = self.unsettle(orphan));
        }
        // Unsettling adds to the list, so a change passes down a chain of forks.
        let mut next = 0;
        while let Some(&index) = self.changed.get(next) {
            self.dependents(index).into_iter().for_each(|dependent| _ = self.unsettle(dependent));
            next += 1;
        }
        for index in (0..self.threads.len()).take_while(|_| with_digests) {
            if self.threads[index].settled.as_ref().is_some_and(|settled| settled.digest.is_none())
            {
                self.unsettle(index);
            }
        }
        let mut changed = std::mem::take(&mut self.changed);
        changed.retain(|&index| self.threads[index].settled.is_none());
        changed.iter().for_each(|&index| self.threads[index].sort());
        for index in changed {
            if self.threads[index].settled.is_none() {
                self.keep(index, self.add_up(&self.threads[index], with_digests));
            }
        }
        if self.total.overflows() { Err(self.overflow()) } else { Ok(()) }
    }

    fn add_up(&self, thread: &Thread, with_digest: bool) -> Settled {
        let mut settled = Settled::default();
        let (mut issues, mut digest) = (BTreeMap::new(), with_digest.then(ThreadDigest::new));
        self.derive(thread, &mut |entry| {
            if !self.filter.admits(entry) {
                return settled.tally.leave_out(entry);
            }
            settled.tally.add(entry);
            match (entry.kind, entry.evidence) {
                (EntryKind::Gap { code, count }, _) => {
                    Issue::add(&mut issues, code, count, entry.path, entry.line)
                }
                (
                    EntryKind::Usage(Observation { verdict: Verdict::Duplicate, .. }),
                    Evidence::Reading(_),
                ) => {
                    settled.duplicates += 1;
                }
                _ => {}
            }
            if let Some(digest) = &mut digest {
                digest.add(entry);
            }
        });
        settled.issues = issues.into_values().collect();
        settled.digest = digest.map(ThreadDigest::finish);
        settled
    }

    /// Cites the entry with which the sum passes the limit.
    fn overflow(&mut self) -> Error {
        let (mut sum, mut error) = (Tally::default(), Error::new(Code::Overflow, "", None));
        self.listing().visit(|entry| {
            if !sum.overflows() {
                sum.add(entry);
                error = Error::new(Code::Overflow, entry.path, entry.line);
            }
        });
        error
    }
}
