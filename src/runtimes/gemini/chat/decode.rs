//! Decodes a chat's header, messages and edits.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{Id, Item, Time, Usage, hashed_folder};
use crate::runtimes::Decoded;
use crate::runtimes::gemini::tokens;

/// How the summary of a compression opens.
const SNAPSHOT_OPENINGS: [&str; 2] = ["<state_snapshot>", "<scratchpad>"];

/// How the user messages open that Gemini CLI writes itself, and that no request follows: a
/// session's context, the output of a command that the user ran, and a sub-agent's last warning.
const INSERTED_OPENINGS: [&str; 5] = [
    "<session_context>",
    "I ran the following shell command:",
    "You have exceeded the time limit",
    "You have exceeded the maximum number of turns",
    "You have stopped calling tools without finishing",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ChatEntry {
    Header(Header),
    /// A document whose keys were sorted has its header after its messages.
    HeaderFollows,
    Message {
        id: Id,
        time: Option<Time>,
        body: Body,
    },
    /// Messages left the conversation. Their lines stay, and so does their price.
    Removed,
    /// A process has resumed the session.
    Resumed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(super) session: Id,
    pub(super) began: Option<Time>,
    pub(super) project: Option<Id>,
    pub(super) is_sub_agent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Prompt,
    ToolResult,
    /// The summary with which a compression replaces the history.
    Snapshot,
    Reply(Box<Reply>),
    /// A call that the user cancelled. The reply that asked for it is an earlier message.
    CancelledCall,
    /// The provider refused the request, as for an exhausted quota, so it cost nothing.
    Refusal,
    /// The note with which a session opens if it was imported from a file. Copies follow it.
    Imported,
}

/// A reply is written again whenever one of its tool calls changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(super) model: Option<Id>,
    /// `None` if the provider sent none.
    pub(super) usage: Option<Usage>,
    /// The tokens of the reply's prompt, without those of any tool.
    pub(super) prompt_tokens: Option<u64>,
    /// The reply calls a tool, so the turn goes on.
    pub(super) calls_tool: bool,
    pub(super) is_cancelled: bool,
    /// The reply ran a tool that asks a model itself, which no chat records.
    pub(super) has_side_request: bool,
    pub(super) children: Vec<Id>,
    /// The reply ran a built-in sub-agent, in a release that does not say under which id.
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
        // A document whose keys are in another order may have its whole header after its messages.
        || name.is_empty() && event.get("messages").elements().any(is_message)
        || name == "gemini" && has("id") && has("tokens")
}

/// Whether `value` has the shape that every message of a chat has.
fn is_message(value: Value<'_>) -> bool {
    let [name, id, timestamp, content] = value.pick(["type", "id", "timestamp", "content"]);
    matches!(name.str(), Some("user" | "gemini" | "info" | "warning" | "error"))
        && id.str().is_some()
        && timestamp.str().is_some()
        && content.exists()
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<Vec<ChatEntry>>> {
    let [name, session, listed, set, patch, rewind] =
        event.pick(["type", "sessionId", "messages", "$set", "$patch", "$rewindTo"]);
    if name.exists() {
        return Some(message(event).map(|entry| vec![entry]));
    }
    let first = if session.exists() {
        let Some(session) = session.id() else { return Some(Decoded::MALFORMED) };
        Decoded::Event(ChatEntry::Header(Header {
            session,
            began: event.get("startTime").str().and_then(Time::parse),
            project: event.get("projectHash").str().and_then(hashed_folder),
            is_sub_agent: event.get("kind").str() == Some("subagent"),
        }))
    } else if listed.exists() {
        Decoded::Event(ChatEntry::HeaderFollows)
    } else if patch.carries_token_counts()
        || set.carries_token_counts() && !set.get("messages").exists()
    {
        return Some(Decoded::unknown(&["edit"], event));
    } else if rewind.exists() || patch.get("removeIds").exists() {
        Decoded::Event(ChatEntry::Removed)
    } else if set.get("sessionId").exists() {
        Decoded::Event(ChatEntry::Resumed)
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
        _ if id.starts_with("import-") && counts.is_nothing() => Body::Imported,
        // A compression writes the history that it keeps again, with no `tokens` at all.
        "gemini"
            if !counts.exists()
                && !message.get("model").exists()
                && !message.carries_token_counts() =>
        {
            return Decoded::Ignored;
        }
        // A message with only tool calls and no `tokens` key holds a call that the user started or
        // cancelled. It is no request.
        "gemini"
            if !counts.exists()
                && opening(content).is_empty()
                && message.get("toolCalls").has_elements()
                && !message.carries_token_counts() =>
        {
            if !reply(message, None).is_cancelled {
                return Decoded::Ignored;
            }
            Body::CancelledCall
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
            if opens_with(text, &INSERTED_OPENINGS) || id.ends_with("_response") {
                return Decoded::Ignored;
            } else if opens_with(text, &SNAPSHOT_OPENINGS) {
                Body::Snapshot
            } else if part.is_some_and(|part| part.get("functionResponse").exists()) {
                Body::ToolResult
            } else {
                Body::Prompt
            }
        }
        "error" if tells_of_refusal(opening(content)) => Body::Refusal,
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

fn opens_with(text: &str, openings: &[&str]) -> bool {
    openings.iter().any(|opening| text.starts_with(opening))
}

/// Whether an error message says that the provider refused the request for a quota or a rate limit.
fn tells_of_refusal(text: &str) -> bool {
    const SIGNS: [&str; 5] =
        ["exhausted", "quota", "rate limit", "usage limit", "too many requests"];
    // Only the start of a long string is kept as it was written.
    let start = text[..text.floor_char_boundary(100)].to_ascii_lowercase();
    SIGNS.iter().any(|sign| start.contains(sign))
}

/// Whether `message` is the summary of a compression.
pub(super) fn is_snapshot(message: Value<'_>) -> bool {
    let [name, content] = message.pick(["type", "content"]);
    name.str() == Some("user") && opens_with(opening(content), &SNAPSHOT_OPENINGS)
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
        prompt_tokens: message.get("tokens").get("input").count(),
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
