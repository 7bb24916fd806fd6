//! What the caller declares about a capture: where it came from and how to count it.

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The agent that wrote a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Runtime {
    /// The Codex CLI.
    Codex,
    /// OpenCode.
    OpenCode,
    /// The writer of normalized records, or of a capture with no recognised event.
    Unknown,
}

impl Runtime {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::OpenCode => "opencode",
            Self::Unknown => "unknown",
        }
    }
}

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

impl Basis {
    /// The basis of the `codex exec` readings of a release.
    pub fn of_codex_exec(version: Version) -> Self {
        /// From this release on, the counter carries over a resume.
        const CUMULATIVE_SINCE: Version = Version(0, 79, 0);
        if version < CUMULATIVE_SINCE { Self::Delta } else { Self::Cumulative }
    }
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
}

impl Binding {
    /// The version declared for `runtime`. A label that is no version declares nothing.
    pub fn version(&self, runtime: Runtime) -> Option<Version> {
        let labels = || self.runtime_version.iter().flat_map(|labels| labels.split(','));
        labels()
            .find_map(|label| label.trim().strip_prefix(runtime.name())?.strip_prefix('='))
            .or_else(|| labels().find(|label| !label.contains('=')))
            .and_then(Version::parse)
    }

    pub(crate) fn is_bound(&self) -> bool {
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
}

impl Origin {
    /// A capture named `path`, with nothing declared.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// How strongly the capture claims a fact that others hold too; the least is the strongest.
    ///
    /// History comes first, then a bound capture. A stream covers exactly one invocation, whereas a
    /// rollout or a store covers all that came before, so it comes next; then the first attempt.
    pub(crate) fn claim(&self, stream: bool) -> impl Ord + '_ {
        let attempt = self.binding.attempt_id.as_ref().map(|attempt| (attempt.len(), attempt));
        let bound = self.binding.is_bound();
        (Reverse((self.earlier, bound, stream)), attempt, &self.binding)
    }
}
