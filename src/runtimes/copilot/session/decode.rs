//! The events of a session's log that bear on usage.

use crate::json::Value;
use crate::model::{Id, Time, Tokens, Usage, Version};
use crate::runtimes::copilot::{Counter, has_drifted, usage};
use crate::runtimes::{Decoded, time_in};

#[derive(Debug)]
pub(crate) struct SessionEvent {
    pub(super) id: Id,
    pub(super) time: Option<Time>,
    /// The sub-agent whose event it is.
    pub(super) agent: Option<Id>,
    pub(super) kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    Start {
        session: Id,
        began: Option<Time>,
        version: Option<Version>,
        project: Option<Id>,
    },
    Resume,
    Prompt,
    /// Copilot CLI calls one request with its tool calls a turn.
    RequestBegan,
    RequestEnded,
    /// In 1.0.60 a reply has its output count, unless the provider sent no usage.
    Reply {
        has_output: bool,
    },
    Record(Spent),
    /// A request outside the conversation, such as `/ask` or that of `/compact`.
    SideCall(Spent),
    CompactionBegan,
    Compacted {
        spent: Spent,
        requests: u64,
    },
    Shutdown(Counter),
    Abort,
    /// Only a request that the provider refused has a status, and was not billed.
    Error {
        was_refused: bool,
    },
    Rewind,
}

#[derive(Debug)]
pub(super) struct Spent {
    /// `None` if the provider sent no usage.
    pub(super) usage: Option<Usage>,
    pub(super) model: Option<Id>,
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<Box<SessionEvent>>> {
    let [name, data, id, time, agent] = event.pick(["type", "data", "id", "timestamp", "agentId"]);
    let plain = Decoded::Event;
    let kind = match name.str()? {
        "session.start" => start(data).map_or(Decoded::MALFORMED, plain),
        "session.resume" => plain(Kind::Resume),
        "user.message" if agent.is_nothing() => plain(Kind::Prompt),
        "assistant.turn_start" => plain(Kind::RequestBegan),
        "assistant.turn_end" => plain(Kind::RequestEnded),
        // The runtime writes some messages itself, and those name no model.
        "assistant.message" if data.get("model").exists() || data.get("outputTokens").exists() => {
            plain(Kind::Reply { has_output: data.get("outputTokens").exists() })
        }
        "session.usage_record" => spent(data.get("usage")).map(Kind::Record),
        "model.model_call_success" => plain(Kind::SideCall(Spent {
            usage: providers_usage(data.get("responseUsage")),
            model: data.get("modelCall").get("model").repeated_id(),
        })),
        "session.compaction_start" => plain(Kind::CompactionBegan),
        "session.compaction_complete" => {
            let counts = data.get("compactionTokensUsed");
            let requests = counts.get("requestCount").count().unwrap_or(1);
            spent(counts).map(|spent| Kind::Compacted { spent, requests })
        }
        "session.shutdown" => {
            let models = data.get("modelMetrics");
            let counter =
                Counter::read(models).map(Kind::Shutdown).map_or(Decoded::BAD_USAGE, plain);
            counter.drifted_if(models.members().any(|(_, it)| has_drifted(it.get("usage"))))
        }
        "abort" => plain(Kind::Abort),
        "session.error" => plain(Kind::Error { was_refused: !data.get("statusCode").is_nothing() }),
        "session.info" if data.get("infoType").str() == Some("rewind") => plain(Kind::Rewind),
        name if is_irrelevant(name) => return Some(Decoded::Ignored),
        other => return Some(Decoded::unknown(&[other], event)),
    };
    let Some(id) = id.id() else { return Some(Decoded::MALFORMED) };
    let (time, agent) = (time_in(time), agent.repeated_id());
    Some(kind.map(|kind| SessionEvent { id, time, agent, kind }.into()))
}

/// Whether an event has no usage, or only repeats that of other events.
fn is_irrelevant(name: &str) -> bool {
    matches!(
        name,
        "agent.interrupted"
            | "assistant.message"
            | "assistant.reasoning"
            | "hook.end"
            | "hook.start"
            | "model.message"
            | "model.messages_snapshot"
            | "model.model_call_started"
            | "model.response"
            | "model.turn_ended"
            | "model.turn_started"
            | "session.info"
            | "session.model_change"
            | "session.usage_checkpoint"
            | "session.warning"
            | "subagent.completed"
            | "subagent.configured"
            | "subagent.failed"
            | "subagent.started"
            | "system.message"
            | "system.notification"
            | "tool.execution_complete"
            | "tool.execution_start"
            | "user.message"
    )
}

fn start(data: Value<'_>) -> Option<Kind> {
    let [session, began, version, context] =
        data.pick(["sessionId", "startTime", "copilotVersion", "context"]);
    Some(Kind::Start {
        session: session.id()?,
        began: time_in(began),
        version: version.str().and_then(Version::parse),
        project: context.get("cwd").id(),
    })
}

fn spent(counts: Value<'_>) -> Decoded<Spent> {
    let usage = usage(counts);
    if usage.is_none() && !counts.get("inputTokens").is_nothing() {
        return Decoded::BAD_USAGE;
    }
    Decoded::Event(Spent { usage, model: counts.get("model").repeated_id() })
        .drifted_if(has_drifted(counts))
}

/// Usage in the words of the Chat Completions API.
fn providers_usage(counts: Value<'_>) -> Option<Usage> {
    let [input, output, of_input, of_output] = counts.pick([
        "prompt_tokens",
        "completion_tokens",
        "prompt_tokens_details",
        "completion_tokens_details",
    ]);
    let (cached, reasoning) = (of_input.get("cached_tokens"), of_output.get("reasoning_tokens"));
    let (input, output) = (Some(input.count()?), Some(output.count()?));
    Usage::new(Tokens::from_fields([None, input, output, cached.count(), None, reasoning.count()]))
}
