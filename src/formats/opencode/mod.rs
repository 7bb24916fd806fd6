//! OpenCode's parts, which are the same in its stdout, its server stream and its store.

pub(super) mod run;
pub(super) mod server;
mod tokens;

use super::Event as Any;
use super::item::Item;
use crate::decode::json::Value;
use crate::id::{Fingerprint, Id};
use crate::origin::Version;
use crate::reconcile::{Doubt, Outcome};
use crate::time::Time;
use crate::usage::Usage;

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) session: Option<Id>,
    pub(crate) message: Option<Fingerprint>,
    pub(crate) time: Option<Time>,
    pub(crate) kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Kind {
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

fn outcome(finish_reason: &str) -> Outcome {
    match finish_reason {
        "tool-calls" => Outcome::CalledTools,
        "unknown" => Outcome::MayContinue,
        _ => Outcome::Stopped,
    }
}

/// Translates `part`, whose type is `name`. `session` is the id on the event around it.
fn part(name: &str, part: Value<'_>, session: Value<'_>, time: Value<'_>) -> Any {
    let item = |item| {
        Any::OpenCode(Event { session: None, message: None, time: None, kind: Kind::Item(item) })
    };
    let kind = match name {
        "step-start" => {
            Kind::StepStart(Fingerprint::of(part.get("id").id_str().unwrap_or_default()))
        }
        "step-finish" => {
            let [id, tokens, reason] = part.pick(["id", "tokens", "reason"]);
            let Some(id) = id.id_str().filter(|id| !id.trim().is_empty()) else {
                return Any::BAD_USAGE;
            };
            let outcome = outcome(reason.str().unwrap_or_default());
            Kind::StepFinish(Box::new(Step { id: id.into(), usage: tokens::read(tokens), outcome }))
        }
        "text" if part.get("synthetic").is_true() => Kind::SyntheticText,
        "text" | "reasoning" if !part.get("time").get("end").exists() => return Any::Ignored,
        "text" => return item(Item::of("message")),
        "reasoning" => return item(Item::of("reasoning")),
        "tool" => match tool(part) {
            Some(Kind::Item(ended)) => return item(ended),
            Some(task) => task,
            None => return Any::Ignored,
        },
        _ if part.carries_token_counts() => return Any::unknown(&["part/", name], part),
        _ => return Any::Ignored,
    };
    let [own_session, message] = part.pick(["sessionID", "messageID"]);
    if [own_session, message, session].iter().any(|id| id.exists() && id.id_str().is_none()) {
        return if name == "step-finish" { Any::BAD_USAGE } else { Any::MALFORMED };
    }
    Any::OpenCode(Event {
        session: own_session.id().or_else(|| session.id()),
        message: message.str().map(Fingerprint::of),
        time: time.integer().and_then(Time::from_millis),
        kind,
    })
}

fn tool(part: Value<'_>) -> Option<Kind> {
    let [name, state] = part.pick(["tool", "state"]);
    let [status, metadata] = state.pick(["status", "metadata"]);
    let kind = match name.str() {
        Some("task") => "sub-agent",
        Some("bash") => "command",
        Some("edit" | "write" | "patch" | "apply_patch") => "file-change",
        _ => "tool",
    };
    let item = Item::new(kind, status, metadata.get("exit"));
    if kind == "sub-agent" {
        let child = metadata.get("sessionId").id();
        if child.is_some() || item.status == Some("completed") {
            return Some(Kind::Task(item, child));
        }
    }
    item.status.map(|_| Kind::Item(item))
}
