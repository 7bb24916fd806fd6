//! The keys by which a total can be split.

use std::str::FromStr;

use arrayvec::ArrayString;

use crate::model::label::MAX_KEY_BYTES;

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
    /// The turn. The key `Thread` is added before it, since a turn's id is unique only in its
    /// thread.
    Turn,
    /// The task that the usage is charged to.
    Task,
    /// The attempt that the usage is charged to.
    Attempt,
    /// The hour, as `2026-09-01T14`.
    Hour,
    /// Who served the model.
    Provider,
    /// The same groups as `Run`. If it is the only key, each group also shows its start, project
    /// and model.
    Session,
    /// What the usage was for, such as a title. See [`Purpose`](crate::Purpose).
    Purpose,
    /// The git branch, if [`Options::projects`](crate::Options) kept it.
    Branch,
    /// The value of a [label](crate::Label). It parses from `label:KEY`.
    Label(LabelKey),
}

const LABEL: &str = "label:";

/// The key of a label, in a [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelKey(ArrayString<{ LABEL.len() + MAX_KEY_BYTES }>);

impl LabelKey {
    pub(super) fn label(&self) -> &str {
        &self.0[LABEL.len()..]
    }
}

/// The text does not parse as a [`Key`].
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
        Self::Purpose,
        Self::Branch,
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
            Self::Purpose => "purpose",
            Self::Branch => "branch",
        }
    }

    /// The `strftime` pattern of the key's values, if it is a key of time.
    pub(super) fn pattern(self) -> Option<&'static str> {
        match self {
            Self::Day => Some("%F"),
            Self::Week => Some("%G-W%V"),
            Self::Month => Some("%Y-%m"),
            Self::Hour => Some("%FT%H"),
            _ => None,
        }
    }

    /// Whether `keys` make one group of each session, run or thread. An id alone tells a reader
    /// little, so such groups also show their start, project and model.
    pub(super) fn is_by_session(keys: &[Self]) -> bool {
        matches!(keys, [Self::Session | Self::Run | Self::Thread])
    }

    /// The keys `asked` for, without repeats. `Thread` is added before `Turn`, since a turn's id is
    /// unique only in its thread.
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
