//! `copilot -p --output-format json`. It has no usage, and names its session only in its last line.
//!
//! It still ties a run to the turns of the session's log, and alone shows a reply that was cut and
//! tried again.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{Code, Fact, Fingerprint, Id, Time, Turn, TurnState, Until};
use crate::runtimes::{
    Decoded, Emitter, Format, FormatSpec, Mark, Reports, SourceRole, Translator, time_in,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CopilotStream {
    /// The events that wait for the result to name their session.
    waiting: Vec<(Sign, Id, Mark)>,
    /// The failure of the latest request was printed, so a notice of its retry adds nothing.
    has_shown_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Sign {
    Prompt,
    /// A request broke off, and may have been billed.
    Cut,
    Refusal,
    /// A request is tried again. Release 1.0.60 shows nothing else of a cut.
    Retry,
    Result,
}

impl Translator for CopilotStream {
    const SPEC: FormatSpec = FormatSpec {
        reports: Reports::Nothing,
        resembles: Some(Format::CopilotSession),
        has_usage_after_payload: true,
        ..FormatSpec::lines("copilot-stream", SourceRole::Stream)
    };
    /// The id is the event's, or in a result the session's.
    type Event = (Sign, Id, Option<Time>);

    fn recognise(event: Value<'_>, name: &str) -> bool {
        if name == "result" {
            return event.pick(["sessionId", "exitCode"]).iter().all(|member| member.exists());
        }
        name.contains('.') && event.get("ephemeral").is_true() && event.get("data").is_object()
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>> {
        let [name, data, id, time] = event.pick(["type", "data", "id", "timestamp"]);
        let (sign, id) = match name.str()? {
            "result" => (Sign::Result, event.get("sessionId")),
            "user.message" if event.get("agentId").is_nothing() => (Sign::Prompt, id),
            "model.call_failure" if data.get("statusCode").is_nothing() => (Sign::Cut, id),
            "model.call_failure" => (Sign::Refusal, id),
            "session.info" if data.get("infoType").str() == Some("model_retry") => {
                (Sign::Retry, id)
            }
            // Whatever usage an event may hold, the stream as a whole is a gap until the log is read.
            _ if data.is_object() && id.exists() => return Some(Decoded::Ignored),
            other => return Some(Decoded::unknown(&[other], event)),
        };
        Some(id.id().map_or(Decoded::MALFORMED, |id| Decoded::Event((sign, id, time_in(time)))))
    }

    fn fold(&mut self, (sign, id, time): Self::Event, out: &mut Emitter) -> Result<(), Code> {
        out.at(time);
        let is_failure = matches!(sign, Sign::Cut | Sign::Refusal);
        let had_shown_failure = std::mem::replace(&mut self.has_shown_failure, is_failure);
        match sign {
            Sign::Result => self.result(id, out),
            Sign::Refusal => {}
            Sign::Retry if had_shown_failure => {}
            Sign::Prompt | Sign::Cut | Sign::Retry => self.waiting.push((sign, id, out.mark())),
        }
        Ok(())
    }

    /// The run was stopped before it named its session. Its prompts have the same ids in the log.
    fn close(&mut self, out: &mut Emitter) {
        for (sign, id, mark) in std::mem::take(&mut self.waiting) {
            let code = if sign == Sign::Prompt { Code::UnfinishedTurn } else { Code::LostRequest };
            out.at_mark(Mark { thread: Id::default(), ..mark }, |out| {
                out.gap_until(code, Fingerprint::of(&id), Until::Identity(id));
            });
        }
    }

    fn has_unstated_turn(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl CopilotStream {
    fn result(&mut self, session: Id, out: &mut Emitter) {
        out.begin_thread(session.clone());
        out.gap_until(Code::UsageNotReported, Fingerprint::default(), Until::Recorded);
        for (sign, id, mark) in std::mem::take(&mut self.waiting) {
            // This closes the gaps of a reading that ended before the result.
            out.identity(&id);
            out.at_mark(Mark { thread: session.clone(), ..mark }, |out| match sign {
                Sign::Prompt => {
                    out.fact(Fact::Turn(Turn {
                        started: true,
                        ..Turn::new(id, TurnState::Completed)
                    }));
                }
                _ => out.gap(Code::LostRequest, Fingerprint::of(&id)),
            });
        }
    }
}
