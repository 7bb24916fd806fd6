//! A session's `events.jsonl`. What it keeps of usage has changed twice, and a session that was
//! resumed after an upgrade has more than one form.

mod decode;
mod fold;

use self::decode::SessionEvent;
pub(crate) use self::fold::CopilotSession;
use crate::json::Value;
use crate::model::{Code, Id, id};
use crate::runtimes::{Decoded, Emitter, FormatSpec, Marker, Remarked, SourceRole, Translator};

impl Translator for CopilotSession {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"inputTokens", &["\":"]), Marker("\"responseUsage", &["\":"])],
        ..FormatSpec::lines("copilot-session", SourceRole::Record)
    };
    type Event = Box<SessionEvent>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        matches!(
            name,
            "session.start" | "session.resume" | "session.usage_record" | "session.shutdown"
        ) && event.pick(["data", "id", "timestamp"]).iter().all(|member| member.exists())
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>> {
        decode::decode(event)
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        let [name, data, agent] = event.pick(["type", "data", "agentId"]);
        match name.str().filter(|_| agent.is_nothing()) {
            Some("tool.execution_start") => {
                out.call(data.get("toolCallId"), data.get("toolName"), false)
            }
            Some("tool.execution_complete") => {
                out.result(data.get("toolCallId"), data.get("result").get("content"));
            }
            Some("session.compaction_complete") => out.compaction(event.get("id")),
            _ => {}
        }
    }

    fn fold(&mut self, event: Self::Event, out: &mut Emitter) -> Result<(), Code> {
        self.event(*event, out);
        Ok(())
    }
}

/// The id of the event by which the log of `session` says that it is captured.
pub(super) fn log_id(session: &str) -> Id {
    id::local(format_args!("log-{session}"))
}
