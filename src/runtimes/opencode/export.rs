//! The document that `opencode export` prints, or `opencode session export` in OpenCode 2.

use serde::{Deserialize, Serialize};

use super::event::SessionEvent;
use super::fold::Sessions;
use super::{MESSAGE_MARKERS, info, part, response};
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Container, Decoded, Emitter, FormatSpec, Remarked, SourceRole, Translator};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenCodeExport(Sessions);

impl Translator for OpenCodeExport {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: MESSAGE_MARKERS,
        container: Container::Document("messages"),
        openings: &[],
        ..FormatSpec::lines("opencode-export", SourceRole::Record)
    };
    type Event = Vec<SessionEvent>;

    fn recognise(event: Value<'_>, _: &str) -> bool {
        let [info, messages] = event.pick(["info", "messages"]);
        messages.is_array() && info.get("id").str().is_some_and(|id| id.starts_with("ses_"))
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Vec<SessionEvent>>> {
        let [info, messages] = event.pick(["info", "messages"]);
        let id = info.get("id");
        if id.id_str().is_none() || !messages.is_array() {
            return None;
        }
        let mut session = info::session(info, true);
        session.is_v2 = info.get("location").exists()
            || messages.elements().any(|message| message.get("type").exists());
        // Only their times tell a fork's copies from its own messages.
        let is_timeless = session.time.is_none();
        let mut events = vec![Decoded::Event(session).drifted_if(is_timeless)];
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

    fn fold(&mut self, event: Vec<SessionEvent>, out: &mut Emitter) -> Result<(), Code> {
        event.into_iter().map(|event| self.0.event(event, out)).fold(Ok(()), Result::and)
    }

    fn close(&mut self, out: &mut Emitter) {
        self.0.close(out);
    }
}
