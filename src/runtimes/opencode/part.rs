//! OpenCode's parts, which are the same in its stdout, its server stream and its store.

use super::tokens;
use crate::json::Value;
use crate::model::{Doubt, Fingerprint, Id, Item, Outcome, Time, Usage, Version};
use crate::runtimes::Decoded;

#[derive(Debug)]
pub(crate) struct SessionEvent {
    pub(crate) session: Option<Id>,
    pub(crate) message: Option<Fingerprint>,
    pub(crate) time: Option<Time>,
    pub(crate) kind: Update,
}

#[derive(Debug)]
pub(crate) enum Update {
    Session(Box<Session>),
    Message(Box<Message>),
    StepStart(Fingerprint),
    StepFinish(Box<Step>),
    /// OpenCode prompted itself, as it does to carry on after a compaction.
    SyntheticText,
    Item(Item),
    /// A sub-agent ran. Its id is missing if the line was over the bound.
    Task(Item, Option<Id>),
    /// A run's stdout reported an error. OpenCode may recover from an `overflow` by compacting.
    Error {
        overflow: bool,
    },
    Idle,
}

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) parent: Option<Id>,
    pub(crate) version: Option<Version>,
    pub(crate) project: Option<Id>,
}

/// An assistant message: the home of one step and its retries.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) prompt: Option<Fingerprint>,
    pub(crate) model: Option<Id>,
    pub(crate) outcome: Outcome,
    pub(crate) is_compaction: bool,
    pub(crate) has_tokens: bool,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) id: Box<str>,
    /// `None` if the counts make no sense.
    pub(crate) usage: Option<(Usage, Doubt)>,
    pub(crate) outcome: Outcome,
}

pub(super) fn outcome(finish_reason: &str) -> Outcome {
    match finish_reason {
        "tool-calls" => Outcome::CalledTools,
        "unknown" => Outcome::MayContinue,
        _ => Outcome::Stopped,
    }
}

/// Translates `part`, whose type is `name`. `session` is the id on the event around it.
pub(super) fn part(
    name: &str,
    part: Value<'_>,
    session: Value<'_>,
    time: Value<'_>,
) -> Decoded<SessionEvent> {
    let item = |item| {
        Decoded::Event(SessionEvent {
            session: None,
            message: None,
            time: None,
            kind: Update::Item(item),
        })
    };
    let kind = match name {
        "step-start" => {
            Update::StepStart(Fingerprint::of(part.get("id").id_str().unwrap_or_default()))
        }
        "step-finish" => {
            let [id, tokens, reason] = part.pick(["id", "tokens", "reason"]);
            let Some(id) = id.id_str().filter(|id| !id.trim().is_empty()) else {
                return Decoded::BAD_USAGE;
            };
            let outcome = outcome(reason.str().unwrap_or_default());
            Update::StepFinish(Box::new(Step {
                id: id.into(),
                usage: tokens::read(tokens),
                outcome,
            }))
        }
        "text" if part.get("synthetic").is_true() => Update::SyntheticText,
        "text" | "reasoning" if !part.get("time").get("end").exists() => return Decoded::Ignored,
        "text" => return item(Item::of("message")),
        "reasoning" => return item(Item::of("reasoning")),
        "tool" => match tool(part) {
            Some(Update::Item(ended)) => return item(ended),
            Some(task) => task,
            None => return Decoded::Ignored,
        },
        _ if part.carries_token_counts() => return Decoded::unknown(&["part/", name], part),
        _ => return Decoded::Ignored,
    };
    let [own_session, message] = part.pick(["sessionID", "messageID"]);
    if [own_session, message, session].iter().any(|id| id.exists() && id.id_str().is_none()) {
        return if name == "step-finish" { Decoded::BAD_USAGE } else { Decoded::MALFORMED };
    }
    Decoded::Event(SessionEvent {
        session: own_session.id().or_else(|| session.id()),
        message: message.str().map(Fingerprint::of),
        time: time.integer().and_then(Time::from_millis),
        kind,
    })
}

fn tool(part: Value<'_>) -> Option<Update> {
    let [name, state] = part.pick(["tool", "state"]);
    let [status, metadata] = state.pick(["status", "metadata"]);
    let kind = match name.str() {
        Some("task") => "sub-agent",
        Some("bash") => "command",
        Some("edit" | "write" | "patch" | "apply_patch") => "file-change",
        _ => "tool",
    };
    let item = Item::new(kind, status.str(), metadata.get("exit").integer());
    if kind == "sub-agent" {
        let child = metadata.get("sessionId").id();
        if child.is_some() || item.status == Some("completed") {
            return Some(Update::Task(item, child));
        }
    }
    item.status.map(|_| Update::Item(item))
}
