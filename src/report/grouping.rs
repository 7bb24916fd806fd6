//! Splits a state's entries into groups. Each entry goes to exactly one group, so the groups add up
//! to the total.

use std::{panic, thread};

use hashbrown::HashMap;
use jiff::civil::Date;

use super::group::{Group, PricedEntry};
use super::key::Key;
use super::losses::lost_requests;
use super::prices::{Pricer, Prices, Terms};
use super::projects::Projects;
use super::turns::{SeenTurn, SeenTurns, TurnStart};
use super::window::TimeWindow;
use crate::reconcile::Listing;
use crate::{EntryKind, Error, Observation, Runtime, State};

#[derive(Debug, Default)]
pub(super) struct Groups {
    /// The groups, in no particular order.
    pub rows: Vec<Group>,
    pub total: Group,
    pub has_untimed_usage: bool,
}

impl Groups {
    /// Drops each group that has only turns, with no usage and no gap.
    pub fn drop_idle_rows(&mut self) {
        self.rows.retain(|row| row.tally.tokens().total_tokens.is_some() || row.tally.gaps() > 0);
    }

    /// Merges in the groups that another worker made of later threads. Neither side may have
    /// projects or models, which are not merged.
    fn merge(mut self, other: Self) -> Self {
        let values = self.rows.iter().map(|row| row.values.clone());
        let index: HashMap<_, usize> = values.zip(0..).collect();
        for row in other.rows {
            match index.get(&row.values) {
                Some(&known) => self.rows[known].merge(&row),
                None => self.rows.push(row),
            }
        }
        self.total.merge(&other.total);
        self.has_untimed_usage |= other.has_untimed_usage;
        self
    }
}

/// The task and attempt that a capture's place in a folder stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TaskAttempt {
    /// The task's name.
    pub task: String,
    /// The attempt's name.
    pub attempt: String,
}

/// Splits entries into groups, as the parts of a query that it borrows ask.
pub(super) struct Grouping<'a> {
    /// The query's keys, [completed](Key::complete).
    pub keys: &'a [Key],
    pub window: &'a TimeWindow,
    pub default_model: Option<&'a str>,
    pub prices: Option<&'a Prices>,
    pub attempts_by_path: &'a std::collections::HashMap<String, TaskAttempt>,
    pub projects: &'a Projects,
}

impl Grouping<'_> {
    /// Calls `visit` with all counted usage and every open gap, one thread after another.
    pub fn visit_entries(
        &self,
        state: &mut State,
        mut visit: impl FnMut(&PricedEntry<'_>),
    ) -> Result<(), Error> {
        state.tally()?;
        self.visit_with_turns(&state.listing(), |priced, _| {
            if !matches!(priced.entry.kind, EntryKind::Turn(_)) {
                visit(priced);
            }
        });
        Ok(())
    }

    /// Calls `visit` with each thread's usage, then its turns, then its gaps. `visit` also gets the
    /// [`TurnStart`] of the entry's turn, to read or set.
    fn visit_with_turns(
        &self,
        listing: &Listing<'_>,
        mut visit: impl FnMut(&PricedEntry<'_>, &mut Option<TurnStart>),
    ) {
        let mut turns = SeenTurns::default();
        let mut pricer = self.prices.map(Pricer::new);
        listing.visit(|entry| {
            let usage = match entry.kind {
                EntryKind::Usage(Observation { counted: Some(usage), .. }) => Some(usage),
                EntryKind::Gap { .. } | EntryKind::Turn(_) => None,
                _ => return,
            };
            let mut outside = SeenTurn::default();
            let turn = turns.of(entry).unwrap_or(&mut outside);
            if usage.is_some() && turn.model.is_none() && entry.turn.is_some() {
                turn.model = entry.model.map(str::to_owned);
            }
            let model = entry.model.or(turn.model.as_deref().filter(|_| usage.is_none()));
            let model = model.or(self.default_model);
            let priceable = pricer.as_mut().zip(usage);
            let price = priceable
                .map(|(pricer, usage)| pricer.price(Terms::of(entry, model, usage), usage));
            let (project, loss) = (self.projects.name(entry), lost_requests(entry));
            visit(&PricedEntry { entry, usage, model, project, price, loss }, &mut turn.start);
        });
    }

    /// Adds up the groups of `state`, on up to `jobs` threads.
    pub fn fold(&self, state: &mut State, jobs: usize) -> Result<Groups, Error> {
        state.tally()?;
        let listing = state.listing();
        // A session's project and model need all the threads of its run, so then the work is not split.
        let mut all = if Key::is_by_session(self.keys) {
            self.fold_part(&listing)
        } else {
            let parts: Vec<_> = listing.split(jobs).collect();
            let fold = |part: &Listing<'_>| self.fold_part(part);
            let groups = in_parallel(&parts, fold).into_iter().reduce(Groups::merge);
            groups.unwrap_or_else(|| fold(&listing))
        };
        all.drop_idle_rows();
        Ok(all)
    }

    pub fn fold_part(&self, part: &Listing<'_>) -> Groups {
        let mut all = Groups { total: Group::new(self.prices.is_some()), ..Groups::default() };
        let mut rows = GroupIndex::new(self);
        self.visit_with_turns(part, |priced, start| {
            let entry = priced.entry;
            if let EntryKind::Turn(_) = entry.kind {
                let row = start.take().map(|(_, row)| row).or_else(|| rows.of(priced));
                if let Some(row) = row {
                    rows.groups[row].tally.add(entry);
                }
                return;
            }
            all.total.add(priced);
            let row = rows.of(priced);
            if priced.usage.is_some() {
                all.has_untimed_usage |= entry.time.is_none();
                let rank = |(time, row): (_, usize)| (time, &rows.groups[row].values);
                if let Some(here) = row.map(|row| (entry.time, row))
                    && start.is_none_or(|start| rank(here) < rank(start))
                {
                    *start = Some(here);
                }
            }
            if let Some(group) = row.map(|row| &mut rows.groups[row]) {
                group.add(priced);
                if Key::is_by_session(self.keys) {
                    group.describe(priced);
                }
            }
        });
        all.rows = rows.groups;
        all
    }

    /// The value of `key` for an entry. Keys of time, such as `day`, are handled by [`GroupIndex`].
    fn name<'a>(&'a self, key: Key, priced: &PricedEntry<'a>) -> Option<&'a str> {
        let PricedEntry { entry, model, project, .. } = *priced;
        let label = || self.attempts_by_path.get(entry.path).filter(|_| entry.task.is_none());
        match key {
            Key::Day | Key::Week | Key::Month | Key::Hour => None,
            Key::Model => model,
            Key::Provider => entry.provider,
            Key::Purpose => Some(entry.purpose().name()),
            Key::Runtime => (entry.runtime != Runtime::Unknown).then(|| entry.runtime.name()),
            Key::Project => project,
            Key::Branch => entry.branch(),
            Key::Thread => entry.thread,
            Key::Run | Key::Session => entry.run,
            Key::Turn => entry.turn,
            Key::Label(key) => entry.label(key.label()),
            Key::Task => entry.task.or_else(|| Some(&label()?.task)),
            Key::Attempt => entry.attempt.or_else(|| Some(&label()?.attempt)),
        }
    }
}

/// Runs `work` on the first of the `parts` in this thread, and on each other part in a new one. A
/// part whose thread cannot be started is done here too.
fn in_parallel<P: Sync, T: Send>(parts: &[P], work: impl Fn(&P) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let start = |part| thread::Builder::new().spawn_scoped(scope, move || work(part)).ok();
        let others: Vec<_> = parts.iter().skip(1).map(start).collect();
        let results = parts.iter().zip([None].into_iter().chain(others));
        let finish = |(part, other): (_, Option<thread::ScopedJoinHandle<'_, T>>)| match other {
            Some(other) => other.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
            None => work(part),
        };
        results.map(finish).collect()
    })
}

/// The groups so far, by their values. An entry nearly always belongs to the same group as the one
/// before, which is then found without building or hashing any text.
struct GroupIndex<'a> {
    grouping: &'a Grouping<'a>,
    groups: Vec<Group>,
    index: HashMap<Vec<Option<String>>, usize>,
    /// The values, minute, local hour and group of the previous entry.
    values: Vec<Option<String>>,
    minute: Option<i64>,
    hour: Option<(Date, i8)>,
    last: Option<usize>,
}

impl<'a> GroupIndex<'a> {
    fn new(grouping: &'a Grouping<'a>) -> Self {
        let (groups, index, minute, hour, last) = Default::default();
        Self {
            grouping,
            groups,
            index,
            values: vec![None; grouping.keys.len()],
            minute,
            hour,
            last,
        }
    }

    /// The index of the entry's group, which is made if it is new, or `None` if there are no keys.
    fn of(&mut self, priced: &PricedEntry<'_>) -> Option<usize> {
        let Grouping { keys, window, prices, .. } = self.grouping;
        let time = priced.entry.time.filter(|_| keys.iter().any(|key| key.pattern().is_some()));
        // The local time is looked up once for each minute, since every zone has begun its hours on
        // a whole minute since 1972.
        let minute = time.map(|time| time.millis().div_euclid(60_000));
        let is_new_minute = std::mem::replace(&mut self.minute, minute) != minute;
        let local = time.filter(|_| is_new_minute).and_then(|time| window.local(time));
        let hour = local.map(|local| (local.date(), local.hour()));
        let is_new_hour = is_new_minute && std::mem::replace(&mut self.hour, hour) != hour;
        for (&key, value) in keys.iter().zip(&mut self.values) {
            let date;
            let new = match key.pattern() {
                Some(_) if !is_new_hour => continue,
                Some(pattern) => {
                    date = local.map(|local| local.strftime(pattern).to_string());
                    date.as_deref()
                }
                None => self.grouping.name(key, priced),
            };
            if new != value.as_deref() {
                *value = new.map(str::to_owned);
                self.last = None;
            }
        }
        if self.last.is_none() && !keys.is_empty() {
            self.last = Some(*self.index.entry(self.values.clone()).or_insert_with(|| {
                let mut group = Group::new(prices.is_some());
                group.values.clone_from(&self.values);
                self.groups.push(group);
                self.groups.len() - 1
            }));
        }
        self.last
    }
}
