//! The document that `opencode export` prints, or `opencode session export` in OpenCode 2.

use serde::{Deserialize, Serialize};

use super::event::{SessionEvent, Update};
use super::fold::Sessions;
use super::{MESSAGE_MARKERS, info, part, response};
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Container, Decoded, Emitter, FormatSpec, Remarked, SourceRole, Translator};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenCodeExport {
    sessions: Sessions,
    /// The events of the messages that came before their session's `info`, each with its line. A
    /// capture is never paused within a document, so they need not be stored.
    #[serde(skip)]
    early: Vec<(SessionEvent, u64)>,
}

/// Whether `value` is a message of OpenCode 1 or 2.
fn is_message(value: Value<'_>) -> bool {
    let [info, parts, name, time] = value.pick(["info", "parts", "type", "time"]);
    let has_id = |it: Value<'_>| it.get("id").str().is_some_and(|id| id.starts_with("msg_"));
    parts.is_array() && has_id(info) || name.exists() && time.is_object() && has_id(value)
}

impl OpenCodeExport {
    fn fold_early(&mut self, out: &mut Emitter) -> Result<(), Code> {
        let line = out.line;
        let mut result = Ok(());
        for (event, own_line) in self.early.drain(..) {
            out.line = own_line;
            result = result.and(self.sessions.event(event, out));
        }
        out.line = line;
        result
    }
}

impl Translator for OpenCodeExport {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: MESSAGE_MARKERS,
        container: Container::Document(&[&["messages"]]),
        openings: &[],
        ..FormatSpec::lines("opencode-export", SourceRole::Record)
    };
    type Event = Vec<SessionEvent>;

    fn recognise(event: Value<'_>, _: &str) -> bool {
        let [info, messages] = event.pick(["info", "messages"]);
        let is_session = info.get("id").str().is_some_and(|id| id.starts_with("ses_"));
        // A document whose keys are in another order has its `info` after its messages.
        messages.is_array() && (is_session || !info.exists() && messages.elements().any(is_message))
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Vec<SessionEvent>>> {
        let [info, messages] = event.pick(["info", "messages"]);
        let id = info.get("id");
        let mut events = Vec::new();
        if id.id_str().is_some() && messages.is_array() {
            let mut session = info::session(info, true);
            session.is_v2 = info.get("location").exists()
                || messages.elements().any(|message| message.get("type").exists());
            // Only their times tell a fork's copies from its own messages.
            let is_timeless = session.time.is_none();
            events.push(Decoded::Event(session).drifted_if(is_timeless));
        } else if !Self::recognise(event, "") {
            return None;
        }
        for message in messages.elements() {
            let [info, parts] = message.pick(["info", "parts"]);
            if info.is_object() && parts.is_array() {
                events.extend(info::message(info).map(Decoded::Event));
                events
                    .extend(parts.elements().map(|body| part::typed_part(body, id, Value::ABSENT)));
            } else {
                events.push(response::message(message, id.id()));
            }
        }
        Some(Decoded::all_of(events))
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    fn fold(&mut self, events: Vec<SessionEvent>, out: &mut Emitter) -> Result<(), Code> {
        let mut events = events.into_iter().peekable();
        let session = events.next_if(|event| matches!(event.kind, Update::Session(_)));
        self.early.extend(events.map(|event| (event, out.line)));
        let Some(session) = session else { return Ok(()) };
        self.sessions.event(session, out).and(self.fold_early(out))
    }

    fn close(&mut self, out: &mut Emitter) {
        // Messages that still wait are those of a document that was cut, which is a gap already.
        let _ = self.fold_early(out);
        self.sessions.close(out);
    }
}
