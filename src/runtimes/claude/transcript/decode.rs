//! Decodes the lines of a transcript.

use crate::json::Value;
use crate::model::{ByModel, Id, Time, Version};
use crate::runtimes::Decoded;
use crate::runtimes::claude::reply::{self, Assistant, Reply};

#[derive(Debug)]
pub(crate) struct TranscriptEvent {
    pub(super) session: Id,
    /// The sub-agent whose line it is. Some of a sub-agent's lines do not say.
    pub(super) agent: Option<Id>,
    pub(super) time: Option<Time>,
    pub(super) kind: Row,
}

#[derive(Debug)]
pub(super) enum Row {
    Prompt(Box<Prompt>),
    /// The user ran a command. It may or may not go to the model.
    Command,
    /// A tool answered. The answer of a sub-agent names its file.
    ToolResult(Option<Id>),
    Interrupted {
        in_tool: bool,
    },
    /// A request is sent, which 2.1 records.
    Request(Id),
    Reply {
        reply: Box<Reply>,
        /// The [`Request`](Self::Request) that it answers.
        answers: Option<Id>,
        /// The other session that made the request, if a fork copied the line.
        copied_from: Option<Id>,
    },
    Notice {
        is_error: bool,
        was_refused: bool,
    },
    ApiError {
        was_refused: bool,
    },
    Compacted(Id),
    /// All that the session has spent, as a process leaves it.
    Spent(ByModel),
}

#[derive(Debug)]
pub(super) struct Prompt {
    pub(super) id: Id,
    pub(super) version: Option<Version>,
    pub(super) project: Option<Id>,
    /// 2.0 starts agents that nobody asked for, and does not wait for them.
    pub(super) is_warm_up: bool,
}

pub(super) fn recognise(event: Value<'_>, name: &str) -> bool {
    let has = |key| event.get(key).exists();
    match name {
        "user" | "assistant" | "system" | "attachment" => {
            has("sessionId") && has("uuid") && has("isSidechain")
        }
        "summary" => has("leafUuid"),
        "file-history-snapshot" => has("snapshot"),
        "cost-state" | "queue-operation" | "last-prompt" | "permission-mode" => has("sessionId"),
        name => name.starts_with("api-request") && has("sessionId"),
    }
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<TranscriptEvent>> {
    let [name, session, agent, timestamp] =
        event.pick(["type", "sessionId", "agentId", "timestamp"]);
    let mut has_drifted = false;
    let kind = match name.str()? {
        "assistant" => match Assistant::read(event) {
            Assistant::Reply(reply, drifted) => {
                has_drifted = drifted;
                let [request, origin] = event.pick(["requestRef", "requestSessionId"]);
                let copied_from = origin.id().filter(|_| origin.str() != session.str());
                Row::Reply { reply, answers: request.id(), copied_from }
            }
            Assistant::Notice { is_error } => {
                Row::Notice { is_error, was_refused: !event.get("apiErrorStatus").is_nothing() }
            }
            Assistant::Invalid => return Some(Decoded::BAD_USAGE),
        },
        "user" => match user(event) {
            Some(row) => row,
            None => return Some(Decoded::Ignored),
        },
        "api-request" => Row::Request(event.get("id").id().unwrap_or_default()),
        "cost-state" => {
            let Some((spent, drifted)) = reply::by_model(event.get("modelUsage")) else {
                return Some(Decoded::BAD_USAGE);
            };
            has_drifted = drifted;
            Row::Spent(spent)
        }
        "system" => match event.get("subtype").str() {
            Some("api_error") => {
                Row::ApiError { was_refused: !event.get("error").get("status").is_nothing() }
            }
            Some("compact_boundary") => Row::Compacted(event.get("uuid").id().unwrap_or_default()),
            _ => return Some(Decoded::Ignored),
        },
        // `progress` repeats the lines of a sub-agent's own file.
        "agent-color"
        | "agent-name"
        | "ai-title"
        | "api-request-blob"
        | "api-request-route"
        | "api-request-shape"
        | "atis-latch"
        | "attachment"
        | "call-started"
        | "custom-title"
        | "file-history-snapshot"
        | "last-prompt"
        | "mode"
        | "permission-mode"
        | "pr-link"
        | "progress"
        | "queue-operation"
        | "summary"
        | "tag"
        | "tools-used" => {
            return Some(Decoded::Ignored);
        }
        other => return Some(Decoded::unknown(&[other], event)),
    };
    let Some(session) = session.repeated_id() else { return Some(Decoded::MALFORMED) };
    let time = timestamp.str().and_then(Time::parse);
    Some(
        Decoded::Event(TranscriptEvent { session, agent: agent.id(), time, kind })
            .drifted_if(has_drifted),
    )
}

/// `None` for a message that Claude Code inserted.
fn user(event: Value<'_>) -> Option<Row> {
    let [message, result, is_meta, is_summary] =
        event.pick(["message", "toolUseResult", "isMeta", "isCompactSummary"]);
    let content = message.get("content");
    let block = content.elements().next();
    if block.is_some_and(|block| block.get("type").str() == Some("tool_result")) {
        return Some(Row::ToolResult(result.get("agentId").id()));
    }
    let text = content.str().or_else(|| block?.get("text").str()).unwrap_or_default();
    if is_meta.is_true() || is_summary.is_true() {
        return None;
    }
    if let Some(rest) = text.strip_prefix("[Request interrupted by user") {
        return Some(Row::Interrupted { in_tool: rest.starts_with(" for tool use") });
    }
    if ["<command-", "<local-command-", "<bash-"].iter().any(|tag| text.starts_with(tag)) {
        return Some(Row::Command);
    }
    let [id, version, folder] = event.pick(["uuid", "version", "cwd"]);
    Some(Row::Prompt(Box::new(Prompt {
        id: id.id().unwrap_or_default(),
        version: version.str().and_then(Version::parse),
        project: folder.id(),
        is_warm_up: text == "Warmup" && event.get("isSidechain").is_true(),
    })))
}
