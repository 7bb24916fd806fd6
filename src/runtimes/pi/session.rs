//! A session's file. Its entries form a tree, but every one of them was paid for.

use serde::{Deserialize, Serialize};

use super::event::{self, Kind, PiEvent};
use super::fold::Conversation;
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Decoded, Emitter, FormatSpec, Remarked, SourceRole, Translator, time_in};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PiSession(Conversation);

impl Translator for PiSession {
    const SPEC: FormatSpec = super::lines("pi-session", SourceRole::Record);
    type Event = PiEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        let is_entry = || event.pick(["id", "parentId", "timestamp"]).iter().all(|it| it.exists());
        match name {
            "session" => event::is_header(event),
            "message" => is_entry() && event.get("message").get("role").exists(),
            "compaction" | "branch_summary" | "model_change" | "thinking_level_change" => {
                is_entry()
            }
            _ => false,
        }
    }

    fn decode(event: Value<'_>) -> Option<Decoded<PiEvent>> {
        let [name, time] = event.pick(["type", "timestamp"]);
        let kind = match name.str()? {
            "session" => return Some(event::header(event)),
            "message" => event::message(event.get("message")),
            "compaction" => event::compaction(event),
            "branch_summary" | "usage" => event::side_entry(event),
            "model_change"
            | "thinking_level_change"
            | "context_edit"
            | "label"
            | "session_info" => Decoded::Event(Kind::Other),
            "custom" | "custom_message" if !event.carries_token_counts() => Decoded::Ignored,
            other => Decoded::unknown(&[other], event),
        };
        Some(kind.map(|kind| kind.at(time_in(time))))
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        out.compaction(event.get("firstKeptEntryId"));
        event::remarks(event.get("message"), out);
    }

    fn fold(&mut self, event: PiEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out);
        Ok(())
    }
}
