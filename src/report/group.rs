//! Splits a state's entries into groups. Each entry goes to exactly one, so they add up.

use std::collections::HashMap;
use std::str::FromStr;

use arrayvec::ArrayString;

use super::gaps::{Losses, Neighbours};
use super::prices::{Estimate, Price};
use super::projects::Projects;
use super::query::Query;
use super::recorded::{RecordedCost, Recorder};
use crate::model::label::MAX_KEY_BYTES;
use crate::{Entry, EntryKind, Error, Observation, Runtime, State, Tally, Time, Usage};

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
    /// The repository, or else the folder, if [`Options::projects`](crate::Options) kept it.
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
    /// The hour, as `2026-09-01T14`.
    Hour,
    /// Who served the model.
    Provider,
    /// The same groups as `Run`. As the only key it brings their start, project and model with it.
    Session,
    /// The value of a [label](crate::Label). It parses from `label:KEY`.
    Label(LabelKey),
}

const LABEL: &str = "label:";

/// The key of a label, in a [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelKey(ArrayString<{ LABEL.len() + MAX_KEY_BYTES }>);

/// The text is no [`Key`].
#[derive(Debug, thiserror::Error)]
#[error("the possible values are {} and label:KEY", Key::ALL.iter().map(Key::name).collect::<Vec<_>>().join(", "))]
#[non_exhaustive]
pub struct KeyError;

impl FromStr for Key {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix(LABEL) {
            Some(key) => {
                crate::Label::new(key, "any").map_err(|_| KeyError)?;
                Ok(Self::Label(LabelKey(ArrayString::from(text).map_err(|_| KeyError)?)))
            }
            None => Self::ALL.iter().copied().find(|key| key.name() == text).ok_or(KeyError),
        }
    }
}

impl Key {
    /// Every key but those of labels.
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
        Self::Hour,
        Self::Provider,
        Self::Session,
    ];

    /// The name that flags and reports use.
    pub fn name(&self) -> &str {
        match self {
            Self::Label(key) => &key.0,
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
            Self::Hour => "hour",
            Self::Provider => "provider",
            Self::Session => "session",
        }
    }

    /// Whether groups under these `keys` would be known by nothing but an id.
    pub(super) fn describes(keys: &[Self]) -> bool {
        matches!(keys, [Self::Session | Self::Run | Self::Thread])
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
    /// The time of the first and of the last entry.
    pub(super) first: Option<Time>,
    pub(super) last: Option<Time>,
    pub(super) losses: Losses,
    project: Option<String>,
    /// The tokens of each model, if the group is [described](Key::describes).
    models: Vec<(String, u64)>,
}

/// An entry, with what a report works out about it.
pub(super) struct Charge<'a> {
    pub entry: &'a Entry<'a>,
    /// `None` for a gap.
    pub usage: Option<Usage>,
    pub model: Option<&'a str>,
    pub project: Option<&'a str>,
    pub price: Option<Price>,
    /// For a gap that nothing can close: its code, its count, and the likely size of each.
    pub loss: Option<(crate::Code, u64, Option<u64>)>,
}

impl Group {
    pub(super) fn new(query: &Query) -> Self {
        Self { estimate: query.prices.as_ref().map(|_| Estimate::default()), ..Self::default() }
    }

    pub(super) fn add(&mut self, Charge { entry, usage, price, loss, .. }: &Charge<'_>) {
        self.tally.add(entry);
        self.first = self.first.into_iter().chain(entry.time).min();
        self.last = self.last.max(entry.time);
        if let (Some(estimate), Some(usage), Some(price)) = (&mut self.estimate, usage, price) {
            estimate.add(*usage, price);
        }
        if let Some((code, count, neighbour)) = *loss {
            self.losses.add(code, count, neighbour);
        }
    }

    pub(super) fn describe(&mut self, Charge { entry, usage, model, project, .. }: &Charge<'_>) {
        let is_better = self.project.is_none() || entry.thread == entry.run;
        if is_better && project.is_some() && self.project() != *project {
            self.project = project.map(str::to_owned);
        }
        let Some((model, usage)) = model.zip(*usage) else { return };
        match self.models.iter().position(|(known, _)| known == model) {
            Some(at) => self.models[at].1 += usage.total(),
            None if self.models.len() < MAX_MODELS => {
                self.models.push((model.into(), usage.total()))
            }
            None => {}
        }
    }

    pub(super) fn project(&self) -> Option<&str> {
        self.project.as_deref()
    }

    /// The model that used the most tokens.
    pub(super) fn main_model(&self) -> Option<&str> {
        self.models.iter().max_by_key(|(model, tokens)| (tokens, model)).map(|(model, _)| &**model)
    }

    /// Whether it has a gap that can be closed, or losses that may be a notable part of it.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.losses.leave_doubt(self.tally.gaps(), self.tally.tokens().total_tokens.unwrap_or(0))
    }
}

/// A capture can invent any number of models.
const MAX_MODELS: usize = 32;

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
        let mut groups: HashMap<Vec<Option<String>>, Group> = HashMap::new();
        let mut recorder = Recorder::new(state);
        let mut starts = TurnStarts::default();
        self.charges_and_turns(state, |charge| {
            if let EntryKind::Turn(_) = charge.entry.kind {
                let own = || self.keys.iter().map(|&key| self.value(key, charge)).collect();
                let values = starts.take(charge.entry).unwrap_or_else(own);
                return groups
                    .entry(values)
                    .or_insert_with(|| Group::new(self.query))
                    .tally
                    .add(charge.entry);
            }
            all.total.add(charge);
            if let (EntryKind::Usage(seen), Some(usage)) = (charge.entry.kind, charge.usage) {
                all.has_untimed_usage |= charge.entry.time.is_none();
                recorder.add(charge.entry, seen.id, usage.total());
            }
            if !self.keys.is_empty() {
                let values: Vec<_> = self.keys.iter().map(|&key| self.value(key, charge)).collect();
                if charge.usage.is_some() {
                    starts.note(charge.entry, &values);
                }
                let group = groups.entry(values).or_insert_with(|| Group::new(self.query));
                group.add(charge);
                if Key::describes(self.keys) {
                    group.describe(charge);
                }
            }
        })?;
        // A turn that spent nothing and lacks nothing makes no row.
        groups.retain(|_, group| {
            group.tally.tokens().total_tokens.is_some() || group.tally.gaps() > 0
        });
        all.rows = groups.into_iter().map(|(values, group)| Group { values, ..group }).collect();
        all.recorded = recorder.finish();
        Ok(all)
    }

    fn value(
        &self,
        key: Key,
        &Charge { entry, model, project, .. }: &Charge<'_>,
    ) -> Option<String> {
        let date = |pattern| self.query.window.format(entry.time?, pattern);
        let label = || self.query.labels.get(entry.path).filter(|_| entry.task.is_none());
        let name = match key {
            Key::Day => return date("%F"),
            Key::Week => return date("%G-W%V"),
            Key::Month => return date("%Y-%m"),
            Key::Hour => return date("%FT%H"),
            Key::Model => model,
            Key::Provider => entry.provider,
            Key::Runtime => (entry.runtime != Runtime::Unknown).then(|| entry.runtime.name()),
            Key::Project => project,
            Key::Thread => entry.thread,
            Key::Run | Key::Session => entry.run,
            Key::Turn => entry.turn,
            Key::Label(key) => entry.label(&key.0[LABEL.len()..]),
            Key::Task => entry.task.or_else(|| Some(&label()?.task)),
            Key::Attempt => entry.attempt.or_else(|| Some(&label()?.attempt)),
        };
        name.map(str::to_owned)
    }
}

/// The group of the first usage of each turn of the current thread. That is where the turn counts.
#[derive(Default)]
struct TurnStarts {
    thread: Option<String>,
    starts: HashMap<String, (Option<Time>, Vec<Option<String>>)>,
}

impl TurnStarts {
    fn note(&mut self, entry: &Entry<'_>, values: &[Option<String>]) {
        if self.thread.as_deref() != entry.thread {
            *self = Self { thread: entry.thread.map(str::to_owned), ..Self::default() };
        }
        let Some(turn) = entry.turn else { return };
        if self.starts.get(turn).is_none_or(|(time, known)| (entry.time, values) < (*time, known)) {
            self.starts.insert(turn.to_owned(), (entry.time, values.to_vec()));
        }
    }

    fn take(&mut self, entry: &Entry<'_>) -> Option<Vec<Option<String>>> {
        let turn = entry.turn.filter(|_| self.thread.as_deref() == entry.thread)?;
        self.starts.remove(turn).map(|(_, values)| values)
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
