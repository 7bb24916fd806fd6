//! The event streams of `opencode serve`.

use super::{Any, Event, Kind, Message, Session, outcome, part};
use crate::decode::json::Value;
use crate::id::Fingerprint;
use crate::origin::Version;
use crate::reconcile::Outcome;
use crate::time::Time;

/// The type and the properties of an event, inside the wrapper of `/global/event` if it has one.
fn unwrap(event: Value<'_>) -> Option<(&str, Value<'_>)> {
    let payload = event.get("payload");
    let [name, properties] =
        if payload.exists() { payload } else { event }.pick(["type", "properties"]);
    Some((name.str()?, properties))
}

pub(crate) fn recognises(event: Value<'_>) -> bool {
    unwrap(event).is_some_and(|(name, properties)| {
        let group = name.split_once('.').map(|(group, _)| group);
        properties.is_object() && matches!(group, Some("server" | "session" | "message"))
    })
}

pub(crate) fn translate(event: Value<'_>) -> Option<Any> {
    let (name, properties) = unwrap(event)?;
    let [info, body, session, time] = properties.pick(["info", "part", "sessionID", "time"]);
    let created = || info.get("time").get("created").integer().and_then(Time::from_millis);
    let known = match name {
        "message.part.updated" => {
            return Some(
                body.get("type")
                    .str()
                    .map_or(Any::MALFORMED, |name| part(name, body, session, time)),
            );
        }
        "message.updated" if info.get("role").str() == Some("assistant") => Event {
            session: info.get("sessionID").id(),
            message: info.get("id").id_str().map(Fingerprint::of),
            time: created(),
            kind: Kind::Message(Box::new(message(info))),
        },
        "session.created" | "session.updated" => {
            let kind = Kind::Session(Box::new(Session {
                parent: info.get("parentID").id(),
                version: info.get("version").str().and_then(Version::parse),
                project: info.get("directory").id(),
            }));
            Event { session: info.get("id").id(), message: None, time: created(), kind }
        }
        "session.idle" => {
            Event { session: session.id(), message: None, time: None, kind: Kind::Idle }
        }
        // `sync` repeats another event of the same stream.
        "catalog.updated"
        | "integration.updated"
        | "message.part.delta"
        | "message.part.removed"
        | "message.removed"
        | "message.updated"
        | "plugin.added"
        | "project.updated"
        | "reference.updated"
        | "server.connected"
        | "server.heartbeat"
        | "session.compacted"
        | "session.deleted"
        | "session.diff"
        | "session.error"
        | "session.next.agent.switched"
        | "session.next.model.switched"
        | "session.status"
        | "sync" => return Some(Any::Ignored),
        _ => return Some(Any::unknown(&[name], event)),
    };
    Some(Any::OpenCode(known))
}

fn message(info: Value<'_>) -> Message {
    let [error, finish, time, tokens] = info.pick(["error", "finish", "time", "tokens"]);
    let outcome = match (error.get("name").str(), finish.str()) {
        (Some("MessageAbortedError"), _) => Outcome::Interrupted,
        (Some(_), _) => Outcome::Failed,
        (None, Some(reason)) => outcome(reason),
        (None, None) if time.get("completed").exists() => Outcome::MayContinue,
        (None, None) => Outcome::Running,
    };
    Message {
        prompt: info.get("parentID").id_str().map(Fingerprint::of),
        model: info.get("modelID").id(),
        outcome,
        is_compaction: info.get("summary").is_true(),
        has_tokens: tokens.pick(["input", "output"]).iter().any(|count| count.count() > Some(0)),
    }
}
