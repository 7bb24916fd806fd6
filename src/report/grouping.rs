//! Splits a state's entries into groups. Each entry goes to exactly one, so they add up.

use hashbrown::HashMap;
use jiff::civil::Date;

use super::gaps::Neighbours;
use super::group::{Charge, Group};
use super::key::Key;
use super::projects::Projects;
use super::query::Query;
use super::recorded::{RecordedCost, Recorder};
use crate::{Entry, EntryKind, Error, Observation, Runtime, State, Time};

#[derive(Debug, Default)]
pub(super) struct Groups {
    /// In no order.
    pub rows: Vec<Group>,
    pub total: Group,
    pub recorded: Option<RecordedCost>,
    pub has_untimed_usage: bool,
}

pub(super) struct Grouping<'a> {
    /// The query's keys, [completed](Key::complete).
    pub keys: &'a [Key],
    pub query: &'a Query,
    pub projects: &'a Projects,
}

impl Grouping<'_> {
    /// Calls `visit` with all counted usage and every open gap, one thread after another.
    pub fn charges(
        &self,
        state: &mut State,
        mut visit: impl FnMut(&Charge<'_>),
    ) -> Result<(), Error> {
        self.charges_and_turns(state, |charge| {
            if !matches!(charge.entry.kind, EntryKind::Turn(_)) {
                visit(charge);
            }
        })
    }

    /// The same, with a thread's turns between its usage and its gaps.
    fn charges_and_turns(
        &self,
        state: &mut State,
        mut visit: impl FnMut(&Charge<'_>),
    ) -> Result<(), Error> {
        let (mut models, mut neighbours) = (TurnModels::default(), Neighbours::default());
        state.entries(|entry| {
            let (usage, model) = match entry.kind {
                EntryKind::Usage(Observation { counted: Some(usage), .. }) => {
                    models.note(entry);
                    (Some(usage), entry.model)
                }
                EntryKind::Gap { .. } | EntryKind::Turn(_) => {
                    (None, entry.model.or_else(|| models.of(entry)))
                }
                _ => return,
            };
            let model = model.or(self.query.model.as_deref());
            let is_turn = matches!(entry.kind, EntryKind::Turn(_));
            let priced = self.query.prices.as_ref().zip(usage);
            let price = priced.map(|(prices, usage)| prices.of_entry(entry, model, usage));
            let (project, loss) =
                (self.projects.name(entry), (!is_turn).then(|| neighbours.see(entry)).flatten());
            visit(&Charge { entry, usage, model, project, price, loss });
        })
    }

    pub fn fold(&self, state: &mut State) -> Result<Groups, Error> {
        let mut all = Groups { total: Group::new(self.query), ..Groups::default() };
        let (mut rows, mut starts) = (Rows::new(self), TurnStarts::default());
        let mut recorder = Recorder::new(state);
        self.charges_and_turns(state, |charge| {
            let entry = charge.entry;
            if let EntryKind::Turn(_) = entry.kind {
                let row = starts.take(entry).or_else(|| rows.of(charge));
                return row.into_iter().for_each(|row| rows.groups[row].tally.add(entry));
            }
            all.total.add(charge);
            let row = rows.of(charge);
            if let (EntryKind::Usage(seen), Some(usage)) = (entry.kind, charge.usage) {
                all.has_untimed_usage |= entry.time.is_none();
                recorder.add(entry, seen.id, usage.total(), row);
                row.into_iter().for_each(|row| starts.note(entry, row, &rows.groups));
            }
            if let Some(group) = row.map(|row| &mut rows.groups[row]) {
                group.add(charge);
                if Key::describes(self.keys) {
                    group.describe(charge);
                }
            }
        })?;
        all.rows = rows.groups;
        all.recorded = recorder.finish(|row, cost| all.rows[row].recorded_cost = Some(cost));
        // A turn that spent nothing and lacks nothing makes no row.
        all.rows.retain(|row| row.tally.tokens().total_tokens.is_some() || row.tally.gaps() > 0);
        Ok(all)
    }

    /// The value of a key that is no time.
    fn name<'a>(&'a self, key: Key, charge: &Charge<'a>) -> Option<&'a str> {
        let Charge { entry, model, project, .. } = *charge;
        let label = || self.query.labels.get(entry.path).filter(|_| entry.task.is_none());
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

/// The groups so far. An entry nearly always belongs to the same one as the last, which is then
/// found without making or hashing any text.
struct Rows<'a> {
    grouping: &'a Grouping<'a>,
    groups: Vec<Group>,
    index: HashMap<Vec<Option<String>>, usize>,
    /// The values, the local hour and the group of the last entry.
    values: Vec<Option<String>>,
    hour: Option<(Date, i8)>,
    last: Option<usize>,
}

impl<'a> Rows<'a> {
    fn new(grouping: &'a Grouping<'a>) -> Self {
        let (groups, index, hour, last) = Default::default();
        Self { grouping, groups, index, values: vec![None; grouping.keys.len()], hour, last }
    }

    /// The index of the group of `charge`, unless there are no keys.
    fn of(&mut self, charge: &Charge<'_>) -> Option<usize> {
        let Grouping { keys, query, .. } = self.grouping;
        let time = charge.entry.time.filter(|_| keys.iter().any(|key| key.pattern().is_some()));
        let local = time.and_then(|time| query.window.local(time));
        let hour = local.map(|local| (local.date(), local.hour()));
        let is_new_hour = std::mem::replace(&mut self.hour, hour) != hour;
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
                let mut group = Group::new(query);
                group.values.clone_from(&self.values);
                self.groups.push(group);
                self.groups.len() - 1
            }));
        }
        self.last
    }
}

/// The group of the first usage of each turn of the current thread. That is where the turn counts.
#[derive(Default)]
struct TurnStarts {
    thread: Option<String>,
    starts: HashMap<String, (Option<Time>, usize)>,
}

impl TurnStarts {
    fn note(&mut self, entry: &Entry<'_>, row: usize, groups: &[Group]) {
        if self.thread.as_deref() != entry.thread {
            *self = Self { thread: entry.thread.map(str::to_owned), ..Self::default() };
        }
        let Some(turn) = entry.turn else { return };
        let start = self.starts.entry_ref(turn).or_insert((entry.time, row));
        if (entry.time, &groups[row].values) < (start.0, &groups[start.1].values) {
            *start = (entry.time, row);
        }
    }

    fn take(&mut self, entry: &Entry<'_>) -> Option<usize> {
        let turn = entry.turn.filter(|_| self.thread.as_deref() == entry.thread)?;
        self.starts.remove(turn).map(|(_, row)| row)
    }
}

/// The model of each turn of the current thread. A gap often names none, yet it must make partial
/// the model that its turn was using. A thread's usage comes before its gaps.
#[derive(Default)]
struct TurnModels {
    thread: Option<String>,
    models: HashMap<String, String>,
}

impl TurnModels {
    fn note(&mut self, entry: &Entry<'_>) {
        if self.thread.as_deref() != entry.thread {
            *self = Self { thread: entry.thread.map(str::to_owned), ..Self::default() };
        }
        if let Some((turn, model)) = entry.turn.zip(entry.model)
            && !self.models.contains_key(turn)
        {
            self.models.insert(turn.to_owned(), model.to_owned());
        }
    }

    fn of(&self, entry: &Entry<'_>) -> Option<&str> {
        let model = self.models.get(entry.turn?)?;
        (self.thread.as_deref() == entry.thread).then_some(model)
    }
}
