//! Splits a state's entries into groups. Each entry goes to exactly one, so they add up.

use std::{panic, thread};

use hashbrown::HashMap;
use jiff::civil::Date;

use super::gaps::Neighbours;
use super::group::{Charge, Group};
use super::key::Key;
use super::prices::Prices;
use super::projects::Projects;
use super::recorded::{RecordedCost, Recorder};
use super::turns::{SeenTurn, SeenTurns, Start};
use super::window::TimeWindow;
use crate::reconcile::Listing;
use crate::{EntryKind, Error, Observation, Runtime, State};

#[derive(Debug, Default)]
pub(super) struct Groups {
    /// In no order.
    pub rows: Vec<Group>,
    pub total: Group,
    pub recorded: Option<RecordedCost>,
    pub has_untimed_usage: bool,
}

impl Groups {
    /// Takes in the groups of later threads. Neither has descriptions or recorded costs.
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
    pub fn charges(
        &self,
        state: &mut State,
        mut visit: impl FnMut(&Charge<'_>),
    ) -> Result<(), Error> {
        state.tally()?;
        self.charges_and_turns(&state.listing(), |charge, _| {
            if !matches!(charge.entry.kind, EntryKind::Turn(_)) {
                visit(charge);
            }
        });
        Ok(())
    }

    /// The same, with a thread's turns between its usage and its gaps, and the [`Start`] of each.
    fn charges_and_turns(
        &self,
        listing: &Listing<'_>,
        mut visit: impl FnMut(&Charge<'_>, &mut Option<Start>),
    ) {
        let (mut turns, mut neighbours) = (SeenTurns::default(), Neighbours::default());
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
            let is_turn = matches!(entry.kind, EntryKind::Turn(_));
            let priced = self.prices.zip(usage);
            let price = priced.map(|(prices, usage)| prices.of_entry(entry, model, usage));
            let (project, loss) = (
                self.projects.name(entry),
                (listing.has_gaps() && !is_turn).then(|| neighbours.see(entry)).flatten(),
            );
            visit(&Charge { entry, usage, model, project, price, loss }, &mut turn.start);
        });
    }

    pub fn fold(&self, state: &mut State, jobs: usize) -> Result<Groups, Error> {
        state.tally()?;
        let recorder = Recorder::new(state);
        let listing = state.listing();
        // A description and a session's recorded cost need all the threads of a run.
        let mut all = if Key::describes(self.keys) || !recorder.is_empty() {
            self.fold_part(&listing, recorder)
        } else {
            let parts: Vec<_> = listing.split(jobs).collect();
            let fold = |part: &Listing<'_>| self.fold_part(part, Recorder::default());
            let groups = side_by_side(&parts, fold).into_iter().reduce(Groups::merge);
            groups.unwrap_or_else(|| fold(&listing))
        };
        // A turn that spent nothing and lacks nothing makes no row.
        all.rows.retain(|row| row.tally.tokens().total_tokens.is_some() || row.tally.gaps() > 0);
        Ok(all)
    }

    fn fold_part(&self, part: &Listing<'_>, mut recorder: Recorder) -> Groups {
        let mut all = Groups { total: Group::new(self.prices.is_some()), ..Groups::default() };
        let mut rows = Rows::new(self);
        self.charges_and_turns(part, |charge, start| {
            let entry = charge.entry;
            if let EntryKind::Turn(_) = entry.kind {
                let row = start.take().map(|(_, row)| row).or_else(|| rows.of(charge));
                return row.into_iter().for_each(|row| rows.groups[row].tally.add(entry));
            }
            all.total.add(charge);
            let row = rows.of(charge);
            if let (EntryKind::Usage(seen), Some(usage)) = (entry.kind, charge.usage) {
                all.has_untimed_usage |= entry.time.is_none();
                recorder.add(entry, seen.id, usage.total(), row);
                let rank = |(time, row): (_, usize)| (time, &rows.groups[row].values);
                if let Some(here) = row.map(|row| (entry.time, row))
                    && start.is_none_or(|start| rank(here) < rank(start))
                {
                    *start = Some(here);
                }
            }
            if let Some(group) = row.map(|row| &mut rows.groups[row]) {
                group.add(charge);
                if Key::describes(self.keys) {
                    group.describe(charge);
                }
            }
        });
        all.rows = rows.groups;
        all.recorded = recorder.finish(|row, cost| all.rows[row].recorded_cost = Some(cost));
        all
    }

    /// The value of a key that is no time.
    fn name<'a>(&'a self, key: Key, charge: &Charge<'a>) -> Option<&'a str> {
        let Charge { entry, model, project, .. } = *charge;
        let label = || self.attempts_by_path.get(entry.path).filter(|_| entry.task.is_none());
        match key {
            Key::Day | Key::Week | Key::Month | Key::Hour => None,
            Key::Model => model,
            Key::Provider => entry.provider,
            Key::Runtime => (entry.runtime != Runtime::Unknown).then(|| entry.runtime.name()),
            Key::Project => project,
            Key::Thread => entry.thread,
            Key::Run | Key::Session => entry.run,
            Key::Turn => entry.turn,
            Key::Label(key) => entry.label(key.label()),
            Key::Task => entry.task.or_else(|| Some(&label()?.task)),
            Key::Attempt => entry.attempt.or_else(|| Some(&label()?.attempt)),
        }
    }
}

/// Works on the first of the `parts` here, and on each other one in a thread, if one will start.
fn side_by_side<P: Sync, T: Send>(parts: &[P], work: impl Fn(&P) -> T + Sync) -> Vec<T> {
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

/// The groups so far. An entry nearly always belongs to the same one as the last, which is then
/// found without making or hashing any text.
struct Rows<'a> {
    grouping: &'a Grouping<'a>,
    groups: Vec<Group>,
    index: HashMap<Vec<Option<String>>, usize>,
    /// The values, the minute, the local hour and the group of the last entry.
    values: Vec<Option<String>>,
    minute: Option<i64>,
    hour: Option<(Date, i8)>,
    last: Option<usize>,
}

impl<'a> Rows<'a> {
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

    /// The index of the group of `charge`, unless there are no keys.
    fn of(&mut self, charge: &Charge<'_>) -> Option<usize> {
        let Grouping { keys, window, prices, .. } = self.grouping;
        let time = charge.entry.time.filter(|_| keys.iter().any(|key| key.pattern().is_some()));
        // Every zone has begun its hours on the minute since 1972.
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
                None => self.grouping.name(key, charge),
            };
            if new != value.as_deref() {
                (*value, self.last) = (new.map(str::to_owned), None);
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
