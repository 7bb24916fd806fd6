//! The codes of gaps and errors, each with its meaning and its remedy.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($variant:ident = $name:literal, $meaning:literal, $next:literal;)*) => {
        /// Why a total is partial, or why a capture was refused.
        ///
        /// Gaps and errors share one list, because an error in a capture that is set aside becomes
        /// a gap under the same code.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The code as scripts see it, such as `lost-request`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What happened, in one sentence.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }

            /// What to do about it.
            pub fn next(self) -> &'static str {
                match self { $(Self::$variant => $next,)* }
            }
        }
    };
}

codes! {
    UnfinishedTurn = "unfinished-turn",
        "A turn started and never ended.",
        "If the run is over, add the agent's own logs: they keep what a stream loses.";
    FailedTurn = "failed-turn",
        "A turn failed, and its stream does not say what it spent.",
        "Add the agent's own logs: they keep the requests that finished.";
    UsageNotReported = "usage-not-reported",
        "Work was done with no usage reported for it.",
        "Add both the run's output and the agent's own logs, and check that the provider sends usage.";
    LostRequest = "lost-request",
        "A request started and reported nothing (a retry, a cut or an interrupt).",
        "No capture holds its usage; only the provider's bill does.";
    ChildNotCaptured = "child-not-captured",
        "A sub-agent or reviewer ran, and its capture is not among the inputs.",
        "Add the agent's whole folder of logs, or pass --local.";
    CounterReset = "counter-reset",
        "A cumulative counter fell or restarted.",
        "Add the rollouts, or pass --on-reset new-epoch if the counter really restarted.";
    AmbiguousBasis = "ambiguous-basis",
        "The numbers can be read in more than one way.",
        "Pass --runtime-version or --basis, or add the rollouts or opencode.db.";
    AmbiguousDuplicate = "ambiguous-duplicate",
        "Equal events may be a copy or separate work.",
        "Add the thread's rollouts and its parent's, or bind each run to its own --attempt.";
    InvalidUsage = "invalid-usage",
        "A usage event has a missing or impossible count or id.",
        "Look at that line; the program that wrote or edited it has a fault.";
    UnmatchedTerminal = "unmatched-terminal",
        "A turn ended that never started.",
        "Add the start of the capture, or remove the repeated line.";
    UnknownEvent = "unknown-event",
        "An event of an unknown type may hold usage.",
        "Update truetally; `truetally qualify` lists the types that it does not know.";
    MalformedLine = "malformed-line",
        "A line is cut short or is not a valid event.",
        "Use an intact copy, and let only one process write to a capture.";
    OversizedEvent = "oversized-event",
        "A line over the size bound may hold usage.",
        "Raise --max-event-bytes.";
    EmptyCapture = "empty-capture",
        "A capture has no events.",
        "Capture the agent's stdout with --json (Codex), --format json (OpenCode) or --output-format stream-json.";
    SourceGap = "source-gap",
        "Part of a source is provably missing.",
        "Use a complete, current copy of the capture and of the agent's own logs.";
    ConflictingId = "conflicting-id",
        "One id appears with two different contents.",
        "Remove the edited or damaged copy.";
    MixedBasis = "mixed-basis",
        "One counter has both delta and cumulative records.",
        "Give each basis its own counterId or counterEpoch.";
    MixedInterfaces = "mixed-interfaces",
        "One capture holds events of two formats.",
        "Write each stream to its own file, and pass the files separately.";
    Overflow = "overflow",
        "A sum exceeds 2^53 - 1.",
        "Look for an absurd count with `truetally explain`.";
    UnrecognisedFormat = "unrecognised-format",
        "No event of the expected format was found.",
        "Check the file and --format. If a recorder wrapped the events, pass --pointer.";
    NotLineDelimited = "not-line-delimited",
        "Release 0.1.0 refused indented JSON, which is now read.",
        "Read the capture again.";
    UnreadableInput = "unreadable-input",
        "An input could not be read.",
        "Check the path and its permissions.";
    UndatedCapture = "undated-capture",
        "A capture has no times, and only its file's date puts it before the window.",
        "Add the agent's own logs, which date it, or leave the file out.";
}

impl Code {
    /// What to do about a gap in a thread whose own log was read, so that adding it is no remedy.
    pub(crate) fn next_with_logs(self) -> &'static str {
        match self {
            Self::UnfinishedTurn => {
                "If the agent is still at work, read its logs again later. Otherwise only the provider's bill has the last request."
            }
            Self::FailedTurn => "Only the provider's bill has the request that failed.",
            Self::UsageNotReported => {
                "The logs do not hold this usage. The run's JSON output may, if it was kept."
            }
            Self::ChildNotCaptured => {
                "Include the sub-agent's log if it lies elsewhere. If it was deleted, only the provider's bill has its usage."
            }
            Self::AmbiguousBasis => "Pass --runtime-version with the release that wrote this.",
            Self::AmbiguousDuplicate => "Add the log of the session that this one was forked from.",
            Self::CounterReset => "Pass --on-reset new-epoch if the counter really restarted.",
            Self::SourceGap => "Look for a complete, current copy of this log or of its parent's.",
            _ => self.next(),
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.name() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A fault that leaves no trustworthy total. It never holds text from a capture.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error, Serialize, Deserialize,
)]
#[error(
    "{code}: {path}{}: {}{}",
    line.map(|line| format!(":{line}")).unwrap_or_default(),
    detail.as_deref().unwrap_or(code.meaning()),
    if *has_remedy { String::new() } else { format!(" {}", code.next()) },
)]
#[non_exhaustive]
pub struct Error {
    /// The kind of fault.
    pub code: Code,
    /// The capture in which it was found.
    pub path: String,
    /// The line, counted from 1, if one line is at fault.
    pub line: Option<u64>,
    /// A sentence that says more than the code's own meaning.
    pub detail: Option<String>,
    /// The input is some other file, not a capture with a fault.
    #[serde(skip)]
    pub(crate) foreign: bool,
    /// The detail says what to do, and the code's general remedy would mislead.
    #[serde(skip)]
    pub(crate) has_remedy: bool,
}

impl Error {
    /// An error in the capture at `path`.
    pub fn new(code: Code, path: &str, line: Option<u64>) -> Self {
        Self {
            code,
            path: path.to_owned(),
            line,
            detail: None,
            foreign: code == Code::UnrecognisedFormat,
            has_remedy: false,
        }
    }

    /// Whether the input is no capture at all, rather than one with a fault.
    pub fn is_no_capture(&self) -> bool {
        self.foreign
    }

    /// Replaces the code's general meaning with `detail`.
    #[must_use]
    pub fn because(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}
