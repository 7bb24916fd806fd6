//! One module per interface. Each turns a JSON value into a content-free event, with no state and
//! no counting.

pub(crate) mod codex;
pub(crate) mod codex_app_server;
pub(crate) mod codex_exec;
pub(crate) mod codex_rollout;
pub(crate) mod item;
pub(crate) mod normalized;
pub(crate) mod opencode;

use std::fmt;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

use crate::code::Code;
use crate::decode::json::Value;
use crate::origin::Runtime;

/// An interface through which a runtime reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "&'static str", try_from = "String")]
#[non_exhaustive]
pub enum Format {
    /// The output of `opencode run --format json`.
    OpenCodeRun,
    /// The `/event` and `/global/event` streams of `opencode serve`.
    OpenCodeServer,
    /// The rows of `opencode.db`, each given as the server event that would announce it.
    OpenCodeStore,
    /// The output of `codex exec --json`.
    CodexExec,
    /// A file under Codex's `sessions/` or `archived_sessions/`.
    CodexRollout,
    /// The output of `codex app-server`.
    CodexAppServer,
    /// truetally's own content-free records.
    Normalized,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::OpenCodeRun,
        Self::OpenCodeServer,
        Self::OpenCodeStore,
        Self::CodexExec,
        Self::CodexRollout,
        Self::CodexAppServer,
        Self::Normalized,
    ];

    /// The name that `--format` takes, such as `codex-exec`.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenCodeRun => "opencode-run",
            Self::OpenCodeServer => "opencode-server",
            Self::OpenCodeStore => "opencode-store",
            Self::CodexExec => "codex-exec",
            Self::CodexRollout => "codex-rollout",
            Self::CodexAppServer => "codex-app-server",
            Self::Normalized => "normalized",
        }
    }

    /// The format with that [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.name() == name)
    }

    /// The runtime that writes it.
    pub fn runtime(self) -> Runtime {
        match self {
            Self::OpenCodeRun | Self::OpenCodeServer | Self::OpenCodeStore => Runtime::OpenCode,
            Self::CodexExec | Self::CodexRollout | Self::CodexAppServer => Runtime::Codex,
            Self::Normalized => Runtime::Unknown,
        }
    }

    /// Whether it is the output of one invocation, rather than the runtime's own record.
    pub fn is_stream(self) -> bool {
        matches!(self, Self::OpenCodeRun | Self::CodexExec | Self::CodexAppServer)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl From<Format> for &'static str {
    fn from(format: Format) -> Self {
        format.name()
    }
}

impl TryFrom<String> for Format {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        Self::from_name(&name).ok_or("an unknown format")
    }
}

/// The name of an unknown event type, cut to a length that needs no allocation.
pub(crate) type TypeName = ArrayString<64>;

#[derive(Debug)]
pub(crate) enum Event {
    /// A known event that has no bearing on usage.
    Ignored,
    Unknown {
        name: TypeName,
        carries_usage: bool,
    },
    /// A known event that lacks what it must have.
    Invalid(Code),
    Exec(codex_exec::Event),
    Rollout(codex_rollout::Event),
    AppServer(codex_app_server::Event),
    OpenCode(opencode::Event),
    Normalized(Box<normalized::Record>),
}

impl Event {
    const BAD_USAGE: Self = Self::Invalid(Code::InvalidUsage);
    const MALFORMED: Self = Self::Invalid(Code::MalformedLine);

    /// Whether other programs log JSON of this shape too.
    pub(crate) fn could_be_anyones(&self) -> bool {
        use opencode::Kind::Error;
        matches!(
            self,
            Self::Unknown { carries_usage: false, .. }
                | Self::OpenCode(opencode::Event { session: None, kind: Error { .. }, .. })
        )
    }

    fn unknown(name_parts: &[&str], event: Value<'_>) -> Self {
        let mut name = TypeName::new();
        for letter in name_parts.iter().flat_map(|part| part.chars()) {
            if name.try_push(letter).is_err() {
                break;
            }
        }
        Self::Unknown { name, carries_usage: event.carries_token_counts() }
    }
}

/// The format that `event` belongs to.
///
/// A bare `error` event is how an exec stream can start, and also what many other programs log,
/// so it counts only with `trust_errors`.
pub(crate) fn detect(event: Value<'_>, trust_errors: bool) -> Option<Format> {
    [
        (Format::Normalized, normalized::recognises(event)),
        (Format::CodexRollout, codex_rollout::recognises(event)),
        (Format::CodexAppServer, codex_app_server::recognises(event)),
        (Format::OpenCodeServer, opencode::server::recognises(event)),
        (Format::OpenCodeRun, opencode::run::recognises(event)),
        (Format::CodexExec, codex_exec::recognises(event, trust_errors)),
    ]
    .into_iter()
    .find_map(|(format, recognised)| recognised.then_some(format))
}

/// `None` if `event` does not have the shape of an event in `format`.
#[inline]
pub(crate) fn translate(format: Format, event: Value<'_>) -> Option<Event> {
    match format {
        Format::OpenCodeRun => opencode::run::translate(event),
        Format::OpenCodeServer | Format::OpenCodeStore => opencode::server::translate(event),
        Format::CodexExec => codex_exec::translate(event),
        Format::CodexRollout => codex_rollout::translate(event),
        Format::CodexAppServer => codex_app_server::translate(event),
        Format::Normalized => normalized::translate(event),
    }
}

/// Whether [`translate`] looks only at the first 128 bytes of a string that is too long for an id.
pub(crate) fn reads_no_long_text(format: Format) -> bool {
    !matches!(format, Format::CodexExec | Format::Normalized)
}

/// What [`translate`] would make of `line`, where its first bytes are enough to tell, and the part
/// of it in which no usage is expected.
///
/// These match the runtimes' own spelling. Any other spelling of a line is simply decoded.
#[inline]
pub(crate) fn skim(format: Format, line: &[u8]) -> Option<(Event, &[u8])> {
    let event = match format {
        Format::CodexRollout => return codex_rollout::skim(line),
        Format::OpenCodeRun => opencode::run::skim(line),
        Format::CodexExec => codex_exec::skim(line),
        Format::CodexAppServer => codex_app_server::skim(line),
        Format::OpenCodeServer | Format::OpenCodeStore | Format::Normalized => None,
    };
    Some((event?, line))
}

/// If `text` starts with `opening` and then a short string without escapes: that string, and what
/// follows its closing quote.
#[inline(always)]
fn string_after<'a>(text: &'a [u8], opening: &str) -> Option<(&'a [u8], &'a [u8])> {
    let rest = text.strip_prefix(opening.as_bytes())?;
    let end = memchr::memchr2(b'"', b'\\', &rest[..rest.len().min(80)])?;
    Some((&rest[..end], rest[end..].strip_prefix(b"\"")?))
}
