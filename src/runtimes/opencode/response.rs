//! The messages of OpenCode 2, which are the same in its store and its exports.

use super::event::{self, Response, SessionEvent, Update, millis};
use super::part;
use super::tokens::{self, Counts};
use crate::json::Value;
use crate::model::{Fingerprint, Id, Item, MessageOutcome, Time};
use crate::runtimes::Decoded;

/// The response with `id`, by the members that messages and server events share.
pub(super) fn read(id: &str, body: Value<'_>) -> Response {
    let [model, finish, error] = body.pick(["model", "finish", "error"]);
    let is_stopped = |kind: &str| kind.contains("abort") || kind.contains("interrupt");
    let outcome = match (error.get("type").str(), finish.str()) {
        (Some(kind), _) if is_stopped(kind) => MessageOutcome::Interrupted,
        (Some(_), _) | (None, Some("error")) => MessageOutcome::Failed,
        (None, Some(reason)) => event::outcome(reason),
        (None, None) => MessageOutcome::Running,
    };
    Response {
        id: id.into(),
        model: model.get("id").id(),
        provider: model.get("providerID").id(),
        usage: tokens::with_cost(body),
        outcome,
        has_begun: error.get("status").count().is_none_or(|status| status < 400),
        is_compaction: false,
        is_migrated: false,
        content: Vec::new(),
    }
}

/// The event of `response`, whose `tokens` must make sense if it has any.
pub(super) fn event_of(
    response: Response,
    session: Option<Id>,
    time: Option<Time>,
    tokens: Value<'_>,
) -> Decoded<SessionEvent> {
    if !tokens.is_nothing() && Counts::of(tokens).disjoint().is_none() {
        return Decoded::BAD_USAGE;
    }
    let message = Some(Fingerprint::of(&response.id));
    let event = SessionEvent {
        message,
        ..SessionEvent::new(session, time, Update::Response(Box::new(response))).of_v2()
    };
    Decoded::Event(event).drifted_if(Counts::of(tokens).has_drifted())
}

/// How a turn ended, if not well.
pub(super) fn ending(outcome: &str) -> Option<MessageOutcome> {
    match outcome {
        "succeeded" => None,
        "failed" => Some(MessageOutcome::Failed),
        _ => Some(MessageOutcome::Interrupted),
    }
}

/// Translates one `message` of `session`.
pub(super) fn message(message: Value<'_>, session: Option<Id>) -> Decoded<SessionEvent> {
    let [id, name, time, tokens] = message.pick(["id", "type", "time", "tokens"]);
    let Some((id, name)) = id.id_str().zip(name.str()) else { return Decoded::MALFORMED };
    let created = millis(time.get("created"));
    let event = |kind| SessionEvent::new(session.clone(), created, kind).of_v2();
    match name {
        "user" => Decoded::Event(event(Update::Prompt(Fingerprint::of(id)))),
        "idle" => {
            Decoded::Event(event(Update::Idle(message.get("outcome").str().and_then(ending))))
        }
        "assistant" => {
            let mut response = read(id, message);
            response.is_migrated = response.usage.is_some() && !time.get("streamed").exists();
            if response.outcome == MessageOutcome::Running && time.get("completed").exists() {
                response.outcome = MessageOutcome::MayContinue;
            }
            let content = message.get("content");
            response.content = content.elements().filter_map(item).collect();
            // OpenCode 1 also had messages that only wrapped a sub-task, and made no request.
            let is_empty = response.usage.is_some_and(|usage| usage.total() == 0);
            if response.is_migrated
                && is_empty
                && !content.elements().any(|item| item.get("type").str() != Some("tool"))
            {
                response.usage = None;
                response.has_begun = false;
            }
            event_of(response, session, created, tokens)
        }
        "compaction" => {
            let mut response = Response { is_compaction: true, ..read(id, message) };
            response.outcome = match message.get("status").str() {
                Some("completed") => MessageOutcome::MayContinue,
                Some("failed") => MessageOutcome::Failed,
                _ => response.outcome,
            };
            // A compaction that OpenCode 1 made names no model. Its usage is in the session's total.
            response.has_begun &= response.model.is_some() || response.usage.is_some();
            event_of(response, session, created, tokens)
        }
        "system" | "synthetic" | "agent-switched" | "model-switched" if tokens.is_nothing() => {
            Decoded::Ignored
        }
        _ => Decoded::unknown(&["message/", name], message),
    }
}

fn item(item: Value<'_>) -> Option<Update> {
    match item.get("type").str()? {
        "text" => Some(Update::Item(Item::of("message"))),
        "reasoning" => Some(Update::Item(Item::of("reasoning"))),
        "tool" => part::tool(item.get("name"), item.get("state")),
        _ => None,
    }
}
