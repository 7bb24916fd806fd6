//! `pi --mode json` and `--mode rpc`. Many events repeat a message, and only `message_end` counts.

use serde::{Deserialize, Serialize};

use super::event::{self, Kind, PiEvent};
use super::fold::Conversation;
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{
    Decoded, Emitter, Format, FormatSpec, Remarked, SourceRole, Translator, time_in,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PiStream(Conversation);

impl Translator for PiStream {
    const SPEC: FormatSpec = FormatSpec {
        resembles: Some(Format::PiSession),
        ..super::lines("pi-stream", SourceRole::Stream)
    };
    type Event = PiEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        match name {
            "agent_start" => event.members().count() == 1,
            "message_start" | "message_end" | "turn_end" => {
                event.get("message").pick(["role", "timestamp"]).iter().all(|it| it.exists())
            }
            "message_update" => event.get("assistantMessageEvent").exists(),
            "agent_end" => event.get("messages").exists(),
            "response" => event.pick(["command", "success"]).iter().all(|it| it.exists()),
            "entry_appended" => event.get("entry").is_object(),
            "compaction_start" | "compaction_end" => event.get("reason").exists(),
            _ => false,
        }
    }

    fn decode(event: Value<'_>) -> Option<Decoded<PiEvent>> {
        let [name, message, entry, result] = event.pick(["type", "message", "entry", "result"]);
        let kind = match name.str()? {
            "session" => return Some(event::header(event)),
            "message_end" => event::message(message),
            "entry_appended" if entry.get("type").str() == Some("usage") => {
                event::side_entry(entry)
            }
            "entry_appended" if !event.carries_token_counts() => Decoded::Ignored,
            "tool_execution_update" => {
                event::tool(event.get("toolCallId"), event.get("partialResult"), false)
            }
            "compaction_start" | "auto_compaction_start" => Decoded::Event(Kind::CompactionBegan),
            "compaction_end" | "auto_compaction_end" if result.is_nothing() => {
                Decoded::Event(Kind::CompactionFailed { will_retry: false })
            }
            "compaction_end" | "auto_compaction_end" => event::compaction(result),
            "summarization_retry_scheduled" => {
                Decoded::Event(Kind::CompactionFailed { will_retry: true })
            }
            "agent_start"
            | "agent_end"
            | "agent_settled"
            | "turn_start"
            | "turn_end"
            | "message_start"
            | "message_update"
            | "tool_execution_start"
            | "tool_execution_end"
            | "auto_retry_start"
            | "auto_retry_end"
            | "summarization_retry_attempt_start"
            | "summarization_retry_finished"
            | "queue_update"
            | "response" => Decoded::Ignored,
            other => Decoded::unknown(&[other], event),
        };
        Some(kind.map(|kind| kind.at(event::made_at(message).or(time_in(entry.get("timestamp"))))))
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        out.compaction(event.get("result").get("firstKeptEntryId"));
        if event.get("type").str() == Some("message_end") {
            event::remarks(event.get("message"), out);
        }
    }

    fn fold(&mut self, event: PiEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out);
        Ok(())
    }

    fn close(&mut self, out: &mut Emitter) {
        self.0.end_compaction(out);
    }
}
