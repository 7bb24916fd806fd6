//! The event streams of `opencode serve`.

use super::STEP_MARKERS;
use super::fold::Sessions;
use super::part::{Message, Session, SessionEvent, Update, outcome, part};
use crate::json::Value;
use crate::model::{Code, Fingerprint, Outcome, Time, Version};
use crate::runtimes::{Decoded, Emitter, FormatSpec, SourceRole, Translator};

#[derive(Clone, Debug, Default)]
pub(crate) struct OpenCodeServer(Sessions);

impl Translator for OpenCodeServer {
    const SPEC: FormatSpec = FormatSpec {
        usage_markers: STEP_MARKERS,
        openings: &["\"type\"", "\"id\":\"evt_", "\"directory\"", "\"payload\""],
        ..FormatSpec::lines("opencode-server", SourceRole::Feed)
    };
    type Event = SessionEvent;

    fn recognise(event: Value<'_>) -> bool {
        recognise(event)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
        decode(event)
    }

    #[inline]
    fn fold(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out)
    }
}

/// The type and the properties of an event, inside the wrapper of `/global/event` if it has one.
fn unwrap(event: Value<'_>) -> Option<(&str, Value<'_>)> {
    let payload = event.get("payload");
    let [name, properties] =
        if payload.exists() { payload } else { event }.pick(["type", "properties"]);
    Some((name.str()?, properties))
}

fn recognise(event: Value<'_>) -> bool {
    unwrap(event).is_some_and(|(name, properties)| {
        let group = name.split_once('.').map(|(group, _)| group);
        properties.is_object() && matches!(group, Some("server" | "session" | "message"))
    })
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
    let (name, properties) = unwrap(event)?;
    let [info, body, session, time] = properties.pick(["info", "part", "sessionID", "time"]);
    let created = || info.get("time").get("created").integer().and_then(Time::from_millis);
    let known = match name {
        "message.part.updated" => {
            return Some(
                body.get("type")
                    .str()
                    .map_or(Decoded::MALFORMED, |name| part(name, body, session, time)),
            );
        }
        "message.updated" if info.get("role").str() == Some("assistant") => SessionEvent {
            session: info.get("sessionID").id(),
            message: info.get("id").id_str().map(Fingerprint::of),
            time: created(),
            kind: Update::Message(Box::new(message(info))),
        },
        "session.created" | "session.updated" => {
            let kind = Update::Session(Box::new(Session {
                parent: info.get("parentID").id(),
                version: info.get("version").str().and_then(Version::parse),
                project: info.get("directory").id(),
            }));
            SessionEvent { session: info.get("id").id(), message: None, time: created(), kind }
        }
        "session.idle" => {
            SessionEvent { session: session.id(), message: None, time: None, kind: Update::Idle }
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
        | "sync" => return Some(Decoded::Ignored),
        _ => return Some(Decoded::unknown(&[name], event)),
    };
    Some(Decoded::Event(known))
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
