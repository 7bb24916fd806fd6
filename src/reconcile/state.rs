//! The state that captures are merged into, and all that other layers may ask of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::entries::{Entry, Filter, Listing};
use super::facts::{FactStore, KeptRemarks, Placed, Record, Source, Sources};
use super::sums::{Issue, RunningSums, Tally};
use crate::model::{Code, Error, Fact, Gap, Id, Note, Origin, Until};
use crate::runtimes::{Place, Runtime, ThreadKey};

/// Everything known from any number of captures.
///
/// The same captures give the same usage, turns and digest, whatever the order in which their
/// states are [merged](Self::merge) and however often each is merged.
#[derive(Clone, Debug, Default)]
pub struct State {
    facts: FactStore,
    sums: RunningSums,
    sources: Sources,
    pub(crate) remarks: KeptRemarks,
    /// The projects of the captures that a time window left unread, each with the folder in which
    /// it was checked out. With them, a project has the same name in every window.
    pub(crate) unread_projects: BTreeSet<(Id, Option<Id>)>,
    /// The history was to be counted too, and some or all of it could not be read.
    pub(crate) lacks_history: bool,
}

// Taking in facts.
impl State {
    /// A state that knows nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds what `other` knows. The filter of `self` stays.
    pub fn merge(&mut self, other: Self) {
        self.sources.merge(other.sources);
        self.remarks.merge(other.remarks);
        self.unread_projects.extend(other.unread_projects);
        self.lacks_history |= other.lacks_history;
        self.sums.merge(&mut self.facts, other.facts, other.sums);
    }

    pub(crate) fn insert(&mut self, key: &ThreadKey, place: Place, fact: Fact) {
        self.facts.insert(key, place, fact);
    }

    pub(crate) fn note(&mut self, key: &ThreadKey, place: Place, note: Note) {
        self.facts.note(key, place, note);
    }

    /// Whether the state keeps a note of each request that repeats another, for `explain`.
    pub(crate) fn is_audit(&self) -> bool {
        self.facts.audit
    }

    pub(crate) fn set_audit(&mut self, audit: bool) {
        self.facts.audit = audit;
    }

    /// Adds the record of a capture that was read, or skipped.
    pub fn add_source(&mut self, source: Source) {
        self.sources.add(source);
    }

    /// Gives back the room that was kept for more facts.
    pub(crate) fn compact(&mut self) {
        for thread in self.facts.threads.iter_mut() {
            thread.compact();
        }
    }
}

// Storing facts, and putting them back.
impl State {
    /// All the facts, each with the capture that it is cited from.
    ///
    /// Together with [`sources`](Self::sources) they are the whole state, less the remarks, the
    /// count of duplicates, the notes of an audit and a [`conflict`](Self::conflict), whose identity
    /// stays disputed.
    pub fn records(&self) -> impl Iterator<Item = (Arc<Origin>, Record)> {
        self.facts.threads.iter().flat_map(Record::of_thread)
    }

    /// Adds the facts of `record`, as seen in the capture `origin`.
    pub fn restore(&mut self, origin: &Arc<Origin>, record: Record) {
        record.add_to(&mut self.facts, origin);
    }

    /// The same [records](Self::records) and sources, with each capture's origin changed.
    #[cfg(feature = "ledger")]
    pub(crate) fn with_origins(&self, change: impl Fn(&Origin) -> Origin) -> Self {
        let mut state = Self::new();
        for (origin, record) in self.records() {
            state.restore(&change(&origin).into(), record);
        }
        for source in self.sources() {
            state.add_source(Source { origin: change(&source.origin).into(), ..source.clone() });
        }
        state
    }

    /// The facts and remarks of a state that holds one capture, for the cache.
    #[cfg(feature = "read")]
    pub(crate) fn snapshot(&self) -> super::FactSnapshot {
        super::FactSnapshot::of(&self.facts, &self.remarks)
    }

    /// Adds `snapshot`, as seen in the capture `origin`. `None` if it is damaged.
    #[cfg(feature = "read")]
    pub(crate) fn restore_snapshot(
        &mut self,
        origin: &Arc<Origin>,
        snapshot: super::FactSnapshot,
    ) -> Option<()> {
        snapshot.add_to(&mut self.facts, &mut self.remarks, origin)
    }

    /// What the threads add up to, for the cache.
    #[cfg(feature = "read")]
    pub(crate) fn save_sums(&self) -> super::SavedSums {
        self.sums.save(&self.facts)
    }

    /// Takes the sums of a state with the same facts. Returns whether they were of any use.
    #[cfg(feature = "read")]
    pub(crate) fn restore_sums(&mut self, sums: super::SavedSums) -> bool {
        self.sums.restore(&mut self.facts, sums)
    }
}

// What the history needs, to keep facts and to add them up in parts.
#[cfg(feature = "ledger")]
impl State {
    pub(crate) fn outline(&self) -> super::Outline {
        super::Outline::of(&self.facts)
    }

    /// The sum of all that the requests, totals and readings state, before any is reconciled.
    pub(crate) fn stated_tokens(&self) -> u64 {
        let stated = self.facts.threads.iter().flat_map(|thread| {
            let totals = thread.totals.items().iter().map(|total| total.fact.tokens());
            let reports = thread.turn_reports.items().iter().filter_map(|it| it.fact.reading);
            let readings = thread.readings.items().iter().map(|it| it.fact.usage);
            totals.chain(readings.chain(reports).map(|usage| usage.total()))
        });
        stated.fold(self.facts.requested, u64::saturating_add)
    }

    /// The facts of this earlier reading that outlive the `later` one, or `None` if all of them do.
    pub(crate) fn outliving(&self, later: &Self, succession: super::Succession) -> Option<Self> {
        let facts = super::facts::outlived(&self.facts, &later.facts, succession)?;
        Some(Self { facts, ..Self::default() })
    }

    /// What the state adds up to.
    pub(crate) fn settled_sums(&mut self) -> Result<super::SettledSums, Error> {
        self.settle(true)?;
        let runtimes = Runtime::ALL.iter().copied();
        Ok(super::SettledSums {
            issues: self.issues()?.into_iter().map(Into::into).collect(),
            tally: self.sums.total().clone(),
            duplicates: self.duplicates(),
            digests: self.sums.of_threads().iter().filter_map(|sum| sum.digest?).collect(),
            with_earlier_usage: runtimes.filter(|&it| self.may_include_earlier_usage(it)).collect(),
        })
    }

    /// Makes the summary include `sums`, which are those of a state with the same filter and no tie
    /// to this one. They have no entries, and do not survive a merge into another state.
    pub(crate) fn add_settled(&mut self, sums: super::SettledSums) {
        self.sums.add_settled(sums);
    }
}

// Questions that the facts answer without being added up.
impl State {
    /// The captures that were read or skipped, in order of path.
    pub fn sources(&self) -> impl Iterator<Item = &Source> + Clone {
        self.sources.iter()
    }

    /// The conflict that makes this state unusable, if it has one.
    pub fn conflict(&self) -> Option<&Error> {
        self.facts.conflict.as_ref()
    }

    /// The sum of all distinct requests so far, before any is disputed or filtered out.
    pub(crate) fn requested(&self) -> u64 {
        self.facts.requested
    }

    /// The threads that have an id.
    pub(crate) fn thread_keys(&self) -> Vec<ThreadKey> {
        let keys = self.facts.threads.iter().map(|thread| &thread.key);
        keys.filter(|key| !key.id.is_empty()).cloned().collect()
    }

    /// The id and the project of each thread that names its remote or folder.
    #[cfg(feature = "report")]
    pub(crate) fn projects(&self) -> impl Iterator<Item = (&str, &str)> {
        let threads = self.facts.threads.iter();
        threads.filter_map(|thread| Some((&*thread.key.id, thread.about.project.as_deref()?)))
    }

    /// Whether some fact names a git branch.
    #[cfg(feature = "report")]
    pub(crate) fn has_branches(&self) -> bool {
        let mut places = self.facts.threads.iter().flat_map(|thread| thread.places());
        places.any(|place| place.scope.branch.is_some())
    }

    /// The id of each thread that ran in a git checkout, with the folder and its remote.
    #[cfg(feature = "report")]
    pub(crate) fn checkouts(&self) -> impl Iterator<Item = (&str, &(Id, Id))> {
        let threads = self.facts.threads.iter();
        threads.filter_map(|thread| Some((&*thread.key.id, thread.about.checkout.as_deref()?)))
    }

    /// The id of each thread that names the thread for which it works, with that parent.
    #[cfg(feature = "read")]
    pub(crate) fn parents(&self) -> impl Iterator<Item = (&str, &str)> {
        let threads = self.facts.threads.iter();
        threads.filter_map(|thread| Some((&*thread.key.id, thread.about.parent.as_deref()?)))
    }

    /// Whether the runtime's own record of this thread is captured.
    #[cfg(feature = "read")]
    pub(crate) fn has_record(&self, runtime: Runtime, thread: &str) -> bool {
        let index = self.facts.threads.index_of(&ThreadKey::new(runtime, thread.into()));
        index.is_some_and(|index| self.facts.threads[index].about.recorded)
    }

    /// The sessions that have a total which includes their sub-agents.
    #[cfg(feature = "follow")]
    pub(crate) fn sessions_with_family_totals(&self) -> impl Iterator<Item = &str> {
        let sessions = self.facts.threads.iter().filter(|thread| {
            thread.key.runtime.rules().totals_cover_children && !thread.totals.items().is_empty()
        });
        sessions.map(|thread| &*thread.key.id)
    }

    /// Replaces each thread's project, and drops the folder of its checkout. No total depends on a project, so the sums stay.
    #[cfg(feature = "report")]
    pub(crate) fn change_projects(&mut self, change: impl Fn(Id) -> Option<Id>) {
        for thread in self.facts.threads.iter_mut() {
            thread.about.project = thread.about.project.take().and_then(&change);
            thread.about.checkout = None;
        }
    }

    /// Whether some thread has requests that it may have copied from an ancestor.
    #[cfg(feature = "follow")]
    pub(crate) fn has_possible_copies(&self) -> bool {
        self.forks_with_possible_copies().next().is_some()
    }

    /// For each thread with possible copies, its nearest ancestor whose record is not captured.
    #[cfg(feature = "follow")]
    pub(crate) fn missing_ancestors(&self) -> Vec<String> {
        let forks = self.forks_with_possible_copies();
        let oldest = forks.map(|fork| self.facts.threads.ancestors(fork).last().unwrap_or(fork));
        oldest.filter_map(|thread| Some(thread.about.ancestor.as_deref()?.to_owned())).collect()
    }

    #[cfg(feature = "follow")]
    fn forks_with_possible_copies(&self) -> impl Iterator<Item = &super::facts::ThreadFacts> {
        let threads = self.facts.threads.iter();
        threads.filter(|thread| super::entries::possible_copies(thread).next().is_some())
    }
}

// Totals and entries.
impl State {
    /// Chooses the entries that totals, summaries and [`entries`](Self::entries) cover.
    pub fn set_filter(&mut self, filter: Filter) {
        if filter != self.sums.filter {
            self.sums.filter = filter;
            self.facts.threads.mark_all_stale();
        }
    }

    #[cfg(feature = "report")]
    pub(crate) fn filter(&self) -> &Filter {
        &self.sums.filter
    }

    /// Narrows the filter further, in place of what was left out before.
    #[cfg(feature = "report")]
    pub(crate) fn leave_out(&mut self, left_out: super::LeftOut) {
        self.set_filter(Filter { left_out, ..self.sums.filter.clone() });
    }

    /// The totals so far. The cost is that of the threads that changed since the last call. Under a
    /// [live](Filter::live) filter it is usually that of their new facts alone.
    ///
    /// # Errors
    ///
    /// `conflicting-id`, `mixed-basis` or `overflow`.
    pub fn tally(&mut self) -> Result<&Tally, Error> {
        self.settle(false)?;
        Ok(self.sums.total())
    }

    /// The totals of each thread, with its id.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally).
    pub fn thread_tallies(&mut self) -> Result<impl Iterator<Item = (&str, &Tally)>, Error> {
        self.settle(false)?;
        let threads = self.facts.threads.iter().zip(self.sums.of_threads());
        Ok(threads.map(|(thread, sum)| (&*thread.key.id, &sum.tally)))
    }

    /// The open gaps, one issue per code.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally).
    pub fn issues(&mut self) -> Result<Vec<Issue>, Error> {
        self.settle(false)?;
        let mut issues = BTreeMap::new();
        for issue in self.sums.of_threads().iter().flat_map(|sum| &sum.issues) {
            issue.clone().add_to(&mut issues);
        }
        for issue in &self.sums.settled.issues {
            Issue::from(issue).add_to(&mut issues);
        }
        Ok(issues.into_values().collect())
    }

    /// The tally and the issues of a final answer, which must explain captures that measure nothing.
    ///
    /// A runtime's own record with no completed turn and no gap shows that no request was made, as
    /// when a session is opened and closed. That is a true zero. Anything else with no usage must not
    /// pass for a clean result.
    pub(crate) fn final_tally(&mut self) -> Result<(Tally, Vec<Issue>), Error> {
        let mut issues = self.issues()?;
        let mut tally = self.sums.total().clone();
        let mut read = self.sources.iter().filter(|source| !source.skipped);
        if issues.is_empty()
            && tally.tokens().total_tokens.is_none()
            && let Some(first) = read.clone().next()
        {
            let is_record = |source: &Source| source.format.is_some_and(|it| it.spec().is_record());
            if read.all(is_record) && tally.turns().completed == 0 {
                tally.mark_idle();
            } else if self.sums.filter == Filter::default() && !self.facts.has_history {
                issues.push(Issue::new(Code::UsageNotReported, &first.origin.path, None));
            }
        }
        Ok((tally, issues))
    }

    /// Calls `visit` with every entry, one thread after another. The counted amounts add up to the
    /// summary.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally), before the first call.
    pub fn entries(&mut self, visit: impl FnMut(&Entry<'_>)) -> Result<(), Error> {
        self.settle(false)?;
        self.listing().visit(visit);
        Ok(())
    }

    /// All the threads. Their entries add up only if [`tally`](Self::tally) gives no error.
    pub(crate) fn listing(&mut self) -> Listing<'_> {
        for thread in self.facts.threads.iter_mut() {
            thread.sort();
        }
        Listing::new(&self.facts, &self.sums.filter)
    }

    /// The indexes of the threads whose entries may have changed since the last call. The first
    /// call gives `None`, which stands for all.
    #[cfg(feature = "follow")]
    pub(crate) fn take_changed_threads(&mut self) -> Result<Option<Vec<usize>>, Error> {
        self.settle(false)?;
        Ok(self.sums.added_up.replace(Vec::new()))
    }

    /// A hash of what the thread at `index` says about other threads and about its project. While
    /// that stays, a change to the thread moves no other to another run or project.
    #[cfg(feature = "follow")]
    pub(crate) fn hash_relations(&self, index: usize, hasher: &mut impl std::hash::Hasher) {
        use std::hash::Hash;
        let thread = &self.facts.threads[index];
        let about = &thread.about;
        let reviews = thread.turns.items().iter().filter(|turn| turn.fact.review).count();
        (&about.parent, &about.project, &about.checkout, thread.gaps.items().len(), reviews)
            .hash(hasher);
    }

    /// A listing of each thread at `indexes`, or of every thread. The state must be
    /// [settled](Self::settle).
    #[cfg(feature = "follow")]
    pub(crate) fn listings(&mut self, indexes: Option<Vec<usize>>) -> Vec<(usize, Listing<'_>)> {
        let indexes = indexes.unwrap_or_else(|| (0..self.facts.threads.len()).collect());
        for &index in &indexes {
            self.facts.threads[index].sort();
        }
        Listing::of_each(&self.facts, &self.sums.filter, indexes)
    }

    pub(crate) fn digest(&mut self) -> Result<String, Error> {
        self.settle(true)?;
        Ok(self.sums.digest())
    }

    /// How many observations repeated another. The state must be [settled](Self::settle).
    pub(crate) fn duplicates(&self) -> u64 {
        let of_threads = self.sums.of_threads().iter().map(|sum| sum.duplicates);
        self.facts.repeats + self.sums.settled.duplicates + of_threads.sum::<u64>()
    }

    /// Whether a counter of `runtime` may have started before the captures did. The state must be
    /// [settled](Self::settle).
    pub(crate) fn may_include_earlier_usage(&self, runtime: Runtime) -> bool {
        let mut threads = self.facts.threads.iter().zip(self.sums.of_threads());
        threads.any(|(thread, sum)| {
            thread.runtime() == runtime && sum.tally.may_include_earlier_usage()
        }) || self.sums.settled.with_earlier_usage.contains(&runtime)
    }

    /// Brings the sums up to date with the facts.
    pub(crate) fn settle(&mut self, with_digests: bool) -> Result<(), Error> {
        if let Some(conflict) = self.conflict() {
            return Err(conflict.clone());
        }
        self.drop_outgrown_gaps();
        self.sums.bring_up_to_date(&mut self.facts, with_digests);
        if self.sums.total().overflows() { Err(self.overflow()) } else { Ok(()) }
    }

    /// Drops the gaps of a capture that was read before it had named a thread, once a longer reading
    /// of it is here. Such gaps lie in the thread with no id.
    fn drop_outgrown_gaps(&mut self) {
        for &runtime in Runtime::ALL {
            let threads = &mut self.facts.threads;
            let Some(index) = threads.index_of(&ThreadKey { runtime, id: Id::default() }) else {
                continue;
            };
            let is_outgrown = |gap: &Placed<Gap>| {
                let events = || self.sources.events_of(&gap.place.scope.origin);
                matches!(gap.fact.until, Until::Events(known) if events() > known)
            };
            if threads[index].gaps.items().iter().any(is_outgrown) {
                threads.mark_stale(index);
                threads[index].gaps.retain(|gap| !is_outgrown(gap));
            }
        }
    }

    /// The error that cites the entry with which the sum passes its limit.
    fn overflow(&mut self) -> Error {
        let mut sum = Tally::default();
        let mut error = Error::new(Code::Overflow, "", None);
        self.listing().visit(|entry| {
            if !sum.overflows() {
                sum.add(entry);
                error = Error::new(Code::Overflow, entry.path, entry.line);
            }
        });
        error
    }
}
