//! Splits a state's entries into groups. Each entry goes to exactly one, so they add up.

use std::collections::HashMap;

use jiff::Timestamp;

use super::prices::{Estimate, context_size};
use super::query::Query;
use crate::{Entry, EntryKind, Error, Observation, Runtime, State, Tally, Time};

/// What a total can be split by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// The date, as `2026-09-01`.
    Day,
    /// The ISO week, as `2026-W36`.
    Week,
    /// The month, as `2026-09`.
    Month,
    /// The model.
    Model,
    /// The agent program.
    Runtime,
    /// The git remote or folder, if [`Options::projects`](crate::Options) kept it.
    Project,
    /// The thread.
    Thread,
    /// A thread with its sub-agents.
    Run,
    /// The turn. It brings the key `Thread` with it.
    Turn,
    /// The task that the usage is charged to.
    Task,
    /// The attempt that the usage is charged to.
    Attempt,
}

impl Key {
    /// Every key.
    pub const ALL: &[Self] = &[
        Self::Day,
        Self::Week,
        Self::Month,
        Self::Model,
        Self::Runtime,
        Self::Project,
        Self::Thread,
        Self::Run,
        Self::Turn,
        Self::Task,
        Self::Attempt,
    ];

    /// The name that flags and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Model => "model",
            Self::Runtime => "runtime",
            Self::Project => "project",
            Self::Thread => "thread",
            Self::Run => "run",
            Self::Turn => "turn",
            Self::Task => "task",
            Self::Attempt => "attempt",
        }
    }

    /// The keys `asked` for, each once. A turn's id means something only beside its thread's.
    pub(super) fn complete(asked: &[Self]) -> Vec<Self> {
        let mut keys = Vec::new();
        for &key in asked {
            for key in (key == Self::Turn).then_some(Self::Thread).into_iter().chain([key]) {
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
        }
        keys
    }
}

/// The entries that agree on every key.
#[derive(Debug, Default)]
pub struct Group {
    /// One value for each key, or `None` where it is unknown.
    pub values: Vec<Option<String>>,
    /// What the entries add up to.
    pub tally: Tally,
    /// Their list price, if there are prices.
    pub estimate: Option<Estimate>,
    first: Option<Time>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    /// In order of their keys, with the unknown last.
    pub rows: Vec<Group>,
    /// The estimate for all of them, if there are prices.
    pub estimate: Option<Estimate>,
    pub has_untimed_usage: bool,
}

pub(super) struct Grouping<'a> {
    /// The query's keys, [completed](Key::complete).
    pub keys: &'a [Key],
    pub query: &'a Query,
}

impl Grouping<'_> {
    pub fn fold(&self, state: &mut State) -> Result<Groups, Error> {
        let prices = self.query.prices.as_ref();
        let estimate = || prices.map(|_| Estimate::default());
        let mut all = Groups { estimate: estimate(), ..Groups::default() };
        let mut groups: HashMap<Vec<Option<String>>, Group> = HashMap::new();
        let mut models = TurnModels::default();
        state.entries(|entry| {
            let (usage, model) = match entry.kind {
                EntryKind::Usage(Observation { counted: Some(usage), .. }) => {
                    models.note(entry);
                    (Some(usage), entry.model)
                }
                EntryKind::Gap { .. } => (None, entry.model.or_else(|| models.of(entry))),
                _ => return,
            };
            let model = model.or(self.query.model.as_deref());
            let values = self.keys.iter().map(|&key| self.value(key, entry, model)).collect();
            let new = || Group { estimate: estimate(), ..Group::default() };
            let group = groups.entry(values).or_insert_with(new);
            group.tally.add(entry);
            group.first = group.first.into_iter().chain(entry.time).min();
            all.has_untimed_usage |= usage.is_some() && entry.time.is_none();
            if let Some((prices, usage)) = prices.zip(usage) {
                let cost = model.and_then(|model| {
                    prices.cost(model, usage.tokens(), context_size(entry, usage))
                });
                for estimate in group.estimate.iter_mut().chain(&mut all.estimate) {
                    estimate.add(model, usage, cost);
                }
            }
        })?;
        all.rows = groups.into_iter().map(|(values, group)| Group { values, ..group }).collect();
        all.rows.sort_by(|a, b| self.rank(a).cmp(self.rank(b)));
        Ok(all)
    }

    fn value(&self, key: Key, entry: &Entry<'_>, model: Option<&str>) -> Option<String> {
        let date = |pattern| {
            let time = Timestamp::from_millisecond(entry.time?.millis()).ok()?;
            Some(self.query.window.zone.to_datetime(time).strftime(pattern).to_string())
        };
        let label = || self.query.labels.get(entry.path).filter(|_| entry.task.is_none());
        let name = match key {
            Key::Day => return date("%F"),
            Key::Week => return date("%G-W%V"),
            Key::Month => return date("%Y-%m"),
            Key::Model => model,
            Key::Runtime => (entry.runtime != Runtime::Unknown).then(|| entry.runtime.name()),
            Key::Project => entry.project,
            Key::Thread => entry.thread,
            Key::Run => entry.run,
            Key::Turn => entry.turn,
            Key::Task => entry.task.or_else(|| Some(&label()?.task)),
            Key::Attempt => entry.attempt.or_else(|| Some(&label()?.attempt)),
        };
        name.map(str::to_owned)
    }

    fn rank<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = impl Ord + 'a> {
        self.keys.iter().zip(&group.values).map(|(key, value)| {
            // Turn ids have no order of their own, and attempt 10 comes after attempt 9.
            let time = group.first.filter(|_| *key == Key::Turn);
            let digits = value.as_ref().filter(|_| *key == Key::Attempt).map(String::len);
            (value.is_none(), time, digits, value)
        })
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
