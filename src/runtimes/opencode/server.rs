//! The event streams of `opencode serve`.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::event::{SessionEvent, Update};
use super::fold::Sessions;
use super::{STEP_MARKERS, info, part, server_v2};
use crate::json::{Value, Word};
use crate::model::Code;
use crate::runtimes::{
    Decoded, EarlierUsage, Emitter, FormatSpec, Remarked, SourceRole, Translator,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenCodeServer(Sessions);

impl Translator for OpenCodeServer {
    const SPEC: FormatSpec = FormatSpec {
        usage_markers: STEP_MARKERS,
        openings: &["\"type\"", "\"id\":\"evt_", "\"directory\"", "\"payload\""],
        ..FormatSpec::lines("opencode-server", SourceRole::Feed)
    };
    type Event = SessionEvent;

    fn recognise(event: Value<'_>, _: &str) -> bool {
        recognise(event)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
        decode(event)
    }

    #[inline]
    fn is_bulk(line: &[u8], _: &mut EarlierUsage) -> bool {
        static FINISH: LazyLock<Word> = LazyLock::new(|| Word::new("step-finish"));
        !FINISH.is_in(line)
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    #[inline]
    fn fold(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out)
    }
}

/// The type and the properties of an event, inside the wrapper of `/global/event` if it has one.
fn unwrap(event: Value<'_>) -> Option<(&str, Value<'_>)> {
    let [payload, name, properties] = event.pick(["payload", "type", "properties"]);
    let [name, properties] =
        if payload.exists() { payload.pick(["type", "properties"]) } else { [name, properties] };
    Some((name.str()?, properties))
}

fn recognise(event: Value<'_>) -> bool {
    unwrap(event).is_some_and(|(name, properties)| {
        ["server.", "session.", "message."].iter().any(|group| name.starts_with(group))
            && (properties.is_object() || is_v2(event))
    })
}

fn is_v2(event: Value<'_>) -> bool {
    let [id, data] = event.pick(["id", "data"]);
    data.is_object() && id.str().is_some_and(|id| id.starts_with("evt_"))
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
    let (name, properties) = unwrap(event)?;
    if !properties.exists() && is_v2(event) {
        return Some(server_v2::decode(name, event));
    }
    let [info, body, session, time] = properties.pick(["info", "part", "sessionID", "time"]);
    let known = match name {
        "message.part.updated" => return Some(part::typed_part(body, session, time)),
        "message.updated" => {
            return Some(info::message(info).map_or(Decoded::Ignored, Decoded::Event));
        }
        "session.created" | "session.updated" => info::session(info, false),
        "session.idle" => SessionEvent::new(session.id(), None, Update::Idle(None)),
        // `sync` repeats another event of the same stream.
        "catalog.updated"
        | "integration.updated"
        | "message.part.delta"
        | "message.part.removed"
        | "message.removed"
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
