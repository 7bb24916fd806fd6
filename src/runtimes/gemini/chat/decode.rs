//! Decodes a chat's header, messages and edits.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{Id, Item, Time, Usage, hashed_folder};
use crate::runtimes::Decoded;
use crate::runtimes::gemini::tokens;

const SNAPSHOT: &str = "<state_snapshot>";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ChatEntry {
    Header {
        session: Id,
        began: Option<Time>,
        project: Option<Id>,
    },
    /// A document whose keys were sorted has its header after its messages.
    HeaderFollows,
    Message {
        id: Id,
        time: Option<Time>,
        body: Body,
    },
    /// Messages left the conversation. Their lines stay, and so does their price.
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Prompt,
    ToolResult,
    /// The summary with which a compression replaces the history.
    Snapshot,
    Reply(Box<Reply>),
}

/// A reply is written again whenever one of its tool calls changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(super) model: Option<Id>,
    /// `None` if the provider sent none.
    pub(super) usage: Option<Usage>,
    /// Its prompt, without that of any tool.
    pub(super) prompt: Option<u64>,
    /// The turn goes on after it.
    pub(super) calls_tool: bool,
    pub(super) is_cancelled: bool,
    /// It ran a tool that asks a model itself, which no chat records.
    pub(super) has_side_request: bool,
    pub(super) children: Vec<Id>,
    /// It ran a built-in sub-agent, in a release that does not say under which id.
    pub(super) has_unnamed_child: bool,
    /// The calls that have ended.
    #[serde(skip)]
    pub(super) items: Vec<Item>,
}

pub(super) fn recognise(event: Value<'_>, name: &str) -> bool {
    let [session, updated] = event.pick(["sessionId", "lastUpdated"]);
    let has = |key| event.get(key).exists();
    session.exists() && has("projectHash") && has("startTime")
        || updated.exists()
            && event.get("messages").elements().any(|message| message.get("timestamp").exists())
        || name == "gemini" && has("id") && has("tokens")
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<Vec<ChatEntry>>> {
    let [name, session, listed, set, patch, rewind] =
        event.pick(["type", "sessionId", "messages", "$set", "$patch", "$rewindTo"]);
    if name.exists() {
        return Some(message(event).map(|entry| vec![entry]));
    }
    let first = if session.exists() {
        let Some(session) = session.id() else { return Some(Decoded::MALFORMED) };
        Decoded::Event(ChatEntry::Header {
            session,
            began: event.get("startTime").str().and_then(Time::parse),
            project: event.get("projectHash").str().and_then(hashed_folder),
        })
    } else if listed.exists() {
        Decoded::Event(ChatEntry::HeaderFollows)
    } else if patch.carries_token_counts()
        || set.carries_token_counts() && !set.get("messages").exists()
    {
        return Some(Decoded::unknown(&["edit"], event));
    } else if rewind.exists() || patch.get("removeIds").exists() {
        Decoded::Event(ChatEntry::Removed)
    } else if set.exists() || patch.exists() {
        Decoded::Ignored
    } else {
        return None;
    };
    let messages = listed.elements().chain(set.get("messages").elements()).map(message);
    Some(Decoded::all_of([first].into_iter().chain(messages)))
}

fn message(message: Value<'_>) -> Decoded<ChatEntry> {
    let [name, id, timestamp, content, counts] =
        message.pick(["type", "id", "timestamp", "content", "tokens"]);
    let Some((name, id)) = name.str().zip(id.id()) else { return Decoded::MALFORMED };
    let mut has_drifted = false;
    let body = match name {
        // A compression writes the history that it keeps again, with no `tokens` at all.
        "gemini"
            if !counts.exists()
                && !message.get("model").exists()
                && !message.carries_token_counts() =>
        {
            return Decoded::Ignored;
        }
        "gemini" => {
            let usage = tokens::read(counts, ["input", "output"]);
            if usage.is_none() && !counts.is_nothing() {
                return Decoded::BAD_USAGE;
            }
            has_drifted = usage.is_some_and(|(_, has_more)| has_more);
            Body::Reply(Box::new(reply(message, usage.map(|(usage, _)| usage))))
        }
        "user" => {
            let (part, text) = (content.elements().next(), opening(content));
            if text.starts_with("<session_context>") || id.ends_with("_response") {
                return Decoded::Ignored;
            } else if text.starts_with(SNAPSHOT) {
                Body::Snapshot
            } else if part.is_some_and(|part| part.get("functionResponse").exists()) {
                Body::ToolResult
            } else {
                Body::Prompt
            }
        }
        "info" | "warning" | "error" => return Decoded::Ignored,
        other => return Decoded::unknown(&[other], message),
    };
    Decoded::Event(ChatEntry::Message { id, time: timestamp.str().and_then(Time::parse), body })
        .drifted_if(has_drifted)
}

/// The first text of a message's content.
fn opening(content: Value<'_>) -> &str {
    let text = content.str().or_else(|| content.elements().next()?.get("text").str());
    text.unwrap_or_default().trim_start()
}

/// Whether `message` is the summary of a compression.
pub(crate) fn is_snapshot(message: Value<'_>) -> bool {
    let [name, content] = message.pick(["type", "content"]);
    name.str() == Some("user") && opening(content).starts_with(SNAPSHOT)
}

fn reply(message: Value<'_>, usage: Option<Usage>) -> Reply {
    let calls =
        || message.get("toolCalls").elements().map(|call| call.pick(["name", "status", "agentId"]));
    let has_call = |names: &[&str]| {
        calls().any(|[name, ..]| name.str().is_some_and(|name| names.contains(&name)))
    };
    let item = |[name, status, agent]: [Value<'_>; 3]| {
        let kind = match name.str() {
            _ if agent.exists() => "sub-agent",
            Some("run_shell_command") => "command",
            Some("replace" | "write_file") => "file-change",
            _ => "tool",
        };
        let status = match status.str()? {
            "success" => "completed",
            "cancelled" => "declined",
            other => other,
        };
        Some(Item::new(kind, Some(status), None)).filter(|item| item.status.is_some())
    };
    let has_calls = calls().next().is_some();
    Reply {
        model: message.get("model").id(),
        usage,
        prompt: message.get("tokens").get("input").count(),
        // A sub-agent ends by calling a tool.
        calls_tool: has_calls && !has_call(&["complete_task"]),
        is_cancelled: has_calls && calls().all(|[_, status, _]| status.str() == Some("cancelled")),
        has_side_request: has_call(&["google_web_search", "web_fetch"]),
        children: calls().filter_map(|[.., agent]| agent.id()).collect(),
        has_unnamed_child: calls().any(|[name, status, agent]| {
            let is_agent =
                matches!(name.str(), Some("codebase_investigator" | "cli_help" | "generalist"));
            is_agent && status.str() == Some("success") && !agent.exists()
        }),
        items: calls().filter_map(item).collect(),
    }
}
