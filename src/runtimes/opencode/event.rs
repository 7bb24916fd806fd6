//! What the fold needs to know of an event, in whichever of OpenCode's formats it came.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{Doubt, Fingerprint, Id, Item, MessageOutcome, Time, Usage, Version};

#[derive(Clone, Debug)]
pub(crate) struct SessionEvent {
    pub(crate) session: Option<Id>,
    pub(crate) message: Option<Fingerprint>,
    pub(crate) time: Option<Time>,
    /// Only OpenCode 2 writes an event like this one.
    pub(crate) is_v2: bool,
    pub(crate) kind: Update,
}

impl SessionEvent {
    /// An event about `session` as a whole.
    pub(super) fn new(session: Option<Id>, time: Option<Time>, kind: Update) -> Self {
        Self { session, message: None, time, is_v2: false, kind }
    }

    pub(super) fn of_v2(self) -> Self {
        Self { is_v2: true, ..self }
    }
}

pub(super) fn millis(time: Value<'_>) -> Option<Time> {
    time.integer().and_then(Time::from_millis)
}

#[derive(Clone, Debug)]
pub(crate) enum Update {
    Session(Box<Session>),
    Message(Box<Message>),
    StepStart(Fingerprint),
    StepFinish(Box<Step>),
    /// OpenCode prompted itself, as it does to carry on after a compaction.
    SyntheticText,
    Item(Item),
    /// An item of OpenCode 1. Its session does not become the current one.
    ItemOf(Item),
    /// A sub-agent ran. Its id is missing if the line was over the bound.
    Task(Box<(Item, Option<Id>)>),
    /// A run's stdout reported an error. OpenCode `may_recover` by compacting or by retrying.
    Error {
        may_recover: bool,
    },
    /// The turn is over. The outcome is given if the turn failed or was interrupted.
    Idle(Option<MessageOutcome>),
    /// The user spoke, in OpenCode 2.
    Prompt(Fingerprint),
    /// One request of OpenCode 2, under its message's id.
    Response(Box<Response>),
    /// What the session has spent so far, titles included.
    Spent(Box<Usage>),
}

#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub(crate) parent: Option<Id>,
    pub(crate) version: Option<Version>,
    pub(crate) project: Option<Id>,
    /// The runtime's own sum for the session, where all of its messages follow.
    pub(crate) total: Option<SessionTotal>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SessionTotal {
    pub(crate) usage: Usage,
    pub(crate) updated: Option<Time>,
    /// It includes the messages that a fork copied, as in every fork that OpenCode 1 made.
    pub(crate) has_copies: bool,
}

/// An assistant message, which holds one step and its retries.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub(crate) prompt: Option<Fingerprint>,
    pub(crate) model: Option<Id>,
    pub(crate) provider: Option<Id>,
    pub(crate) outcome: MessageOutcome,
    pub(crate) is_compaction: bool,
    pub(crate) has_tokens: bool,
}

/// One request, with what came of it.
#[derive(Clone, Debug)]
pub(crate) struct Response {
    pub(crate) id: Box<str>,
    pub(crate) model: Option<Id>,
    pub(crate) provider: Option<Id>,
    pub(crate) usage: Option<Usage>,
    pub(crate) outcome: MessageOutcome,
    /// The provider did not refuse the request, so it was billed.
    pub(crate) has_begun: bool,
    pub(crate) is_compaction: bool,
    /// OpenCode 2 rewrote it from a message of OpenCode 1.
    pub(crate) is_migrated: bool,
    /// Its items and sub-agents.
    pub(crate) content: Vec<Update>,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) id: Box<str>,
    /// `None` if the counts make no sense.
    pub(crate) usage: Option<(Usage, Doubt)>,
    /// For a step with no total, its message and what it would mean in OpenCode 2.
    pub(crate) as_v2: Option<(Box<str>, Usage)>,
    /// The sum of its five fields, which is what a session total adds.
    pub(crate) fields_sum: u64,
    pub(crate) outcome: MessageOutcome,
}

pub(super) fn outcome(finish_reason: &str) -> MessageOutcome {
    match finish_reason {
        "tool-calls" => MessageOutcome::CalledTools,
        "unknown" => MessageOutcome::MayContinue,
        _ => MessageOutcome::Stopped,
    }
}
