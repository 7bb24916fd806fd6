//! Decodes the lines of a transcript.

use super::chain::Link;
use crate::json::Value;
use crate::model::{ByModel, Fingerprint, Id, Time, Usage, Version};
use crate::runtimes::Decoded;
use crate::runtimes::claude::reply::{self, Assistant, Notice, Reply};
use crate::runtimes::claude::terms::Provider;

#[derive(Debug)]
pub(crate) struct TranscriptEvent {
    /// `None` only for a line of [no interest](Row::Other).
    pub(super) session: Option<Id>,
    /// The sub-agent whose line it is. Some of a sub-agent's lines do not say.
    pub(super) agent: Option<Id>,
    /// The line is a sub-agent's. Release 1.0 says no more than that.
    pub(super) is_sidechain: bool,
    pub(super) link: Link,
    pub(super) time: Option<Time>,
    pub(super) kind: Row,
}

#[derive(Debug)]
pub(super) enum Row {
    Prompt(Box<Prompt>),
    /// A hook refused the prompt before it, so no request was sent.
    PromptRefused,
    /// The user ran a command. It may or may not go to the model.
    Command {
        changes_model: bool,
    },
    /// A tool answered, after it ran any of these.
    ToolResult(Option<Box<Delegation>>),
    Interrupted {
        in_tool: bool,
    },
    /// A request is sent, under this id. Only recent releases of 2.1 record that.
    Request(Id),
    Reply(Box<ReplyLine>),
    Notice(Notice),
    /// A request failed, and is tried again.
    ApiError {
        was_refused: bool,
    },
    Compacted(Id),
    /// A model has given the session a title.
    Title,
    /// All that the session has spent, which a process writes as it leaves the session.
    Spent(Box<CostState>),
    /// The requests from here on go to this provider.
    Route(Option<Provider>),
    /// A line that matters only as a link in the chain.
    Other,
}

#[derive(Debug)]
pub(super) struct ReplyLine {
    pub(super) reply: Reply,
    /// The [request](Row::Request) that the reply answers.
    pub(super) answers: Option<Id>,
    /// The other session that made the request, if a fork copied the line.
    pub(super) copied_from: Option<Id>,
    pub(super) branch: Option<Id>,
}

#[derive(Debug)]
pub(super) struct CostState {
    pub(super) usage: ByModel,
    /// When the first process that the total covers began.
    pub(super) began: Option<Time>,
}

/// Work that a tool handed to sub-agents.
#[derive(Debug)]
pub(super) enum Delegation {
    Agent {
        id: Id,
        /// The final counts of the sub-agent's last request.
        last_request: Option<Usage>,
    },
    /// A workflow, whose result has this id of its run and names none of its agents.
    Workflow(Id),
}

#[derive(Debug)]
pub(super) struct Prompt {
    pub(super) id: Id,
    pub(super) version: Option<Version>,
    pub(super) project: Option<Id>,
    /// Release 2.0 starts agents that nobody asked for, and does not wait for them.
    pub(super) is_warm_up: bool,
}

pub(super) fn recognise(event: Value<'_>, name: &str) -> bool {
    let has = |key| event.get(key).exists();
    match name {
        "user" | "assistant" | "system" | "attachment" | "progress" => {
            has("sessionId") && has("uuid") && has("isSidechain")
        }
        "summary" => has("leafUuid"),
        "file-history-snapshot" => has("snapshot"),
        "ai-title" | "cost-state" | "queue-operation" | "last-prompt" | "permission-mode" => {
            has("sessionId")
        }
        name => name.starts_with("api-request") && has("sessionId"),
    }
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<TranscriptEvent>> {
    let [name, session, agent, sidechain, timestamp, uuid, parent, fork] = event.pick([
        "type",
        "sessionId",
        "agentId",
        "isSidechain",
        "timestamp",
        "uuid",
        "parentUuid",
        "forkedFrom",
    ]);
    let mut has_drifted = false;
    let kind = match name.str()? {
        "assistant" => match Assistant::read(event) {
            Assistant::Reply(reply, drifted) => {
                has_drifted = drifted;
                let [request, origin, branch] =
                    event.pick(["requestRef", "requestSessionId", "gitBranch"]);
                let origin = if origin.exists() { origin } else { fork.get("sessionId") };
                let copied_from = origin.id().filter(|_| origin.str() != session.str());
                Row::Reply(Box::new(ReplyLine {
                    reply: *reply,
                    answers: request.id(),
                    copied_from,
                    branch: branch
                        .str()
                        .filter(|name| !matches!(*name, "" | "HEAD"))
                        .and_then(|_| branch.id()),
                }))
            }
            Assistant::Notice(_) if fork.is_object() => Row::Other,
            Assistant::Notice(notice) => Row::Notice(notice),
            Assistant::Invalid => return Some(Decoded::BAD_USAGE),
        },
        // What a fork copied happened in its parent.
        "user" | "system" if fork.is_object() => Row::Other,
        "user" => user(event),
        "system" => system(event),
        "api-request" => Row::Request(event.get("id").id().unwrap_or_default()),
        "cost-state" => {
            let Some((usage, drifted)) = reply::by_model(event, event.get("modelUsage")) else {
                return Some(Decoded::BAD_USAGE);
            };
            has_drifted = drifted;
            Row::Spent(Box::new(CostState {
                usage,
                began: event.get("startTime").integer().and_then(Time::from_millis),
            }))
        }
        "api-request-route" if session.exists() => {
            Row::Route(Provider::named(event.get("provider")))
        }
        "ai-title" if session.exists() => Row::Title,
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
        | "tools-used" => Row::Other,
        other => return Some(Decoded::unknown(&[other], event)),
    };
    let session = session.repeated_id();
    if session.is_none() && !matches!(kind, Row::Other) {
        return Some(Decoded::MALFORMED);
    }
    let of_uuid = |uuid: Value<'_>| uuid.id_str().map(Fingerprint::of_uuid);
    let event = TranscriptEvent {
        session,
        agent: agent.repeated_id(),
        is_sidechain: sidechain.is_true(),
        link: Link::new(of_uuid(uuid), of_uuid(parent)),
        time: timestamp.str().and_then(Time::parse),
        kind,
    };
    Some(Decoded::Event(event).drifted_if(has_drifted))
}

fn system(event: Value<'_>) -> Row {
    let [subtype, error, uuid, stops] =
        event.pick(["subtype", "error", "uuid", "preventContinuation"]);
    match subtype.str() {
        Some("api_error") => Row::ApiError { was_refused: !error.get("status").is_nothing() },
        Some("compact_boundary") => Row::Compacted(uuid.id().unwrap_or_default()),
        _ if stops.is_true() => Row::PromptRefused,
        _ => Row::Other,
    }
}

fn user(event: Value<'_>) -> Row {
    let [message, result, is_meta, is_summary] =
        event.pick(["message", "toolUseResult", "isMeta", "isCompactSummary"]);
    let content = message.get("content");
    let block = content.elements().next();
    if block.is_some_and(|block| block.get("type").str() == Some("tool_result")) {
        return Row::ToolResult(delegation(result).map(Box::new));
    }
    // Claude Code inserts these messages itself.
    if is_meta.is_true() || is_summary.is_true() {
        return Row::Other;
    }
    let text = content.str().or_else(|| block?.get("text").str()).unwrap_or_default();
    if let Some(rest) = text.strip_prefix("[Request interrupted by user") {
        return Row::Interrupted { in_tool: rest.starts_with(" for tool use") };
    }
    if ["<command-", "<local-command-", "<bash-"].iter().any(|tag| text.starts_with(tag)) {
        return Row::Command { changes_model: text.starts_with("<command-name>/model<") };
    }
    let [id, version, folder] = event.pick(["uuid", "version", "cwd"]);
    Row::Prompt(Box::new(Prompt {
        id: id.id().unwrap_or_default(),
        version: version.str().and_then(Version::parse),
        project: folder.id(),
        is_warm_up: text == "Warmup" && event.get("isSidechain").is_true(),
    }))
}

fn delegation(result: Value<'_>) -> Option<Delegation> {
    let [agent, usage, run, folder] = result.pick(["agentId", "usage", "runId", "transcriptDir"]);
    match agent.id() {
        Some(id) => Some(Delegation::Agent { id, last_request: reply::usage(usage) }),
        None => run.id().filter(|_| folder.exists()).map(Delegation::Workflow),
    }
}
