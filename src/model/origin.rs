//! What the caller declares about a capture: where it came from and how to count it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// How a reading relates to the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Each reading is new usage.
    Delta,
    /// Each reading includes the ones before it.
    Cumulative,
}

/// What to make of a cumulative counter that falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OnReset {
    /// Keep the usage known so far and report a gap.
    #[default]
    Gap,
    /// Take it that the counter restarted from zero. The order of the captures then matters.
    NewEpoch,
}

/// The release of a runtime, without any pre-release suffix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Reads `0.120.0`, `v1.2`, `0.121.0-alpha.2` or `codex-cli 0.120.0`.
    pub fn parse(label: &str) -> Option<Self> {
        let word = label.split_whitespace().last()?.trim_start_matches('v');
        let mut numbers = word.split(['-', '+']).next()?.split('.').map(str::parse);
        let mut next = || numbers.next().transpose().ok();
        Some(Self(next()??, next()??, next()?.unwrap_or(0)))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// The work that a capture is evidence for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Binding {
    /// The task that the agent was given.
    pub task_id: Option<String>,
    /// Which try at the task this was.
    pub attempt_id: Option<String>,
    /// The revision of the code or prompt under test.
    pub revision: Option<String>,
    /// A version for any runtime, or `codex=V`, `opencode=V` or both, separated by a comma.
    pub runtime_version: Option<String>,
    /// The value of each [label](crate::Label), by its key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

impl Binding {
    /// The version declared for the runtime of this name.
    pub(crate) fn version_of(&self, runtime: &str) -> Option<Version> {
        let labels = || self.runtime_version.iter().flat_map(|labels| labels.split(','));
        labels()
            .find_map(|label| label.trim().strip_prefix(runtime)?.strip_prefix('='))
            .or_else(|| labels().find(|label| !label.contains('=')))
            .and_then(Version::parse)
    }

    /// This binding, with all that `other` states in place of its own.
    #[must_use]
    pub fn overlaid_with(&self, other: &Self) -> Self {
        let (own, other) = (self.clone(), other.clone());
        Self {
            task_id: other.task_id.or(own.task_id),
            attempt_id: other.attempt_id.or(own.attempt_id),
            revision: other.revision.or(own.revision),
            runtime_version: other.runtime_version.or(own.runtime_version),
            labels: own.labels.into_iter().chain(other.labels).collect(),
        }
    }

    /// Whether the binding names a task, an attempt or a label, so that it matters what is charged to it.
    pub(crate) fn is_claim(&self) -> bool {
        self.names_work() || !self.labels.is_empty()
    }

    pub(crate) fn names_work(&self) -> bool {
        self.task_id.is_some() || self.attempt_id.is_some()
    }
}

/// One capture's name, and what was declared about it. It stays with every fact from the capture.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Origin {
    /// The name that reports cite.
    pub path: String,
    /// The work that the capture belongs to.
    pub binding: std::sync::Arc<Binding>,
    /// The basis of `codex-exec` readings. It wins over any version.
    pub basis: Option<Basis>,
    /// What to make of a counter that falls.
    pub on_reset: OnReset,
    /// The capture's position among the inputs. Only [`OnReset::NewEpoch`] reads it.
    pub order: u32,
    /// The capture is history: its usage is recognised in other captures, and left out.
    pub earlier: bool,
    /// A conflict costs only the identity in dispute, if both captures allow that.
    pub keep_going: bool,
    /// No log has these facts any more, and they come from the history.
    #[serde(skip)]
    pub(crate) is_gone: bool,
    /// The harness's trial in whose folder the capture lies. It is stored with each of the
    /// capture's threads, in [`About::harness_names`](super::About::harness_names).
    #[serde(skip)]
    pub(crate) trial: Option<super::Id>,
}

impl Origin {
    /// A capture named `path`, with nothing declared.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Decides which capture is charged for a fact that several hold: the one with the least value.
    ///
    /// History comes first, then a capture that names a task or an attempt, then one with labels.
    /// Among equals a stream comes first, since it covers exactly one invocation, whereas a rollout
    /// also covers all that came before. Then the earlier attempt wins, and last a log that
    /// still exists.
    pub(crate) fn claim(&self, stream: bool) -> impl Ord + '_ {
        let attempt = self.binding.attempt_id.as_ref().map(|attempt| (attempt.len(), attempt));
        let named = self.binding.names_work();
        (
            Reverse((self.earlier, named, !self.binding.labels.is_empty(), stream)),
            attempt,
            &self.binding,
            self.is_gone,
        )
    }
}
