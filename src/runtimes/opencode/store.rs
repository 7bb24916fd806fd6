//! `opencode.db`. The queries in [`schema`] give each row as an event.

use serde::{Deserialize, Serialize};

use super::event::SessionEvent;
use super::fold::Sessions;
use super::{MESSAGE_MARKERS, info, response, schema, server};
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Container, Decoded, Emitter, FormatSpec, Remarked, SourceRole, Translator};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenCodeStore(Sessions);

impl Translator for OpenCodeStore {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: MESSAGE_MARKERS,
        container: Container::Database(&schema::DATABASE),
        ..FormatSpec::lines("opencode-store", SourceRole::Record)
    };
    type Event = SessionEvent;

    fn recognise(_: Value<'_>, _: &str) -> bool {
        false
    }

    fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
        let [name, row] = event.pick(["type", "row"]);
        Some(match name.str()? {
            "session" => Decoded::Event(info::session(row, true)),
            "session_v2" => Decoded::Event(info::session(row, true).of_v2()),
            "session_message" => response::message(row, row.get("sessionID").id()),
            _ => return server::decode(event),
        })
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    fn fold(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out)
    }

    fn close(&mut self, out: &mut Emitter) {
        self.0.close(out);
    }
}
