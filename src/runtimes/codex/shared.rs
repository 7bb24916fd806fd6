//! What Codex's three interfaces share, in their three spellings.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{Fact, Gap, Id, Item, Usage, without_credentials};
use crate::runtimes::{Emitter, has_unknown_counts, nested_counts, nested_usage};

/// The keys of a usage object: input, output, cached, cache-write and reasoning.
///
/// The object's own total is never used: after a context-window error or a compaction Codex puts the
/// window's size or an estimate there.
pub(super) type Keys = [&'static str; 5];

pub(super) const SNAKE_CASE: Keys = [
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
];

pub(super) const CAMEL_CASE: Keys = [
    "inputTokens",
    "outputTokens",
    "cachedInputTokens",
    "cacheWriteInputTokens",
    "reasoningOutputTokens",
];

/// A thread's running counter, and the last request that went into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) total: Usage,
    pub(crate) last: Usage,
}

impl Snapshot {
    /// Reads the two usage objects. Also returns whether `last` [has drifted](checked_usage).
    #[inline(always)]
    pub(super) fn read(
        [total, last]: [Value<'_>; 2],
        keys: Keys,
        total_key: &str,
    ) -> Option<(Box<Self>, bool)> {
        let (last, has_drifted) = checked_usage(last, keys, total_key)?;
        Some((Box::new(Self { total: nested_usage(total, keys)?, last }), has_drifted))
    }
}

/// An item that has ended, with any sub-agents that it started.
#[derive(Debug)]
pub(crate) struct EndedItem {
    pub(crate) item: Item,
    pub(crate) children: Box<[Id]>,
}

impl EndedItem {
    pub(super) fn state(self, out: &mut Emitter) {
        out.item(self.item);
        for child in self.children {
            out.fact(Fact::Gap(Gap::sub_agent(child)));
        }
    }
}

pub(super) fn item_kind(name: &str) -> &'static str {
    match name {
        "agent_message" | "agentMessage" | "AgentMessage" => "message",
        "reasoning" | "Reasoning" => "reasoning",
        "command_execution" | "commandExecution" | "CommandExecution" => "command",
        "file_change" | "fileChange" | "FileChange" => "file-change",
        "mcp_tool_call" | "mcpToolCall" | "McpToolCall" => "tool",
        "web_search" | "webSearch" | "WebSearch" => "tool",
        "collab_tool_call" | "collabAgentToolCall" | "CollabAgentToolCall" => "sub-agent",
        "subAgentActivity" | "SubAgentActivity" => "sub-agent",
        "error" => "error",
        _ => "other",
    }
}

pub(super) fn ended_item(item: Value<'_>) -> EndedItem {
    let [name, status, snake_code, camel_code] =
        item.pick(["type", "status", "exit_code", "exitCode"]);
    let kind = item_kind(name.str().unwrap_or_default());
    let exit_code = if snake_code.exists() { snake_code } else { camel_code };
    let children = if kind == "sub-agent" { spawned(item).into() } else { Box::default() };
    EndedItem { item: Item::new(kind, status.str(), exit_code.integer()), children }
}

/// Only a spawn names a child for certain: the other calls may name a parent or a mistyped id.
fn spawned(item: Value<'_>) -> Vec<Id> {
    let [tool, kind] = item.pick(["tool", "kind"]).map(Value::str);
    match (tool, kind) {
        (Some("spawn_agent" | "spawnAgent"), _) => {
            let lists = item.pick(["receiver_thread_ids", "receiverThreadIds"]);
            lists.into_iter().flat_map(Value::elements).filter_map(Value::id).collect()
        }
        (_, Some("started")) => item
            .pick(["agent_thread_id", "agentThreadId"])
            .into_iter()
            .filter_map(Value::id)
            .collect(),
        _ => Vec::new(),
    }
}

/// The project of a thread: its git remote without any credentials, or else its folder.
pub(super) fn project(remote: Value<'_>, folder: Value<'_>) -> Option<Id> {
    remote.id_str().and_then(without_credentials).or_else(|| folder.id())
}

/// The usage of one request, and whether it says more than we understand: its own total is not its
/// input plus its output, or it has no total and a count under an unknown key.
#[inline(always)]
pub(super) fn checked_usage(
    object: Value<'_>,
    keys: Keys,
    total_key: &str,
) -> Option<(Usage, bool)> {
    let [input, output, cached, cache_write, reasoning] = keys;
    let [counts @ .., total] =
        object.pick([input, output, cached, cache_write, reasoning, total_key]);
    let usage = nested_counts(counts)?;
    let has_drifted = match total.count() {
        // After a compaction the parts are zero, and the total is an estimate.
        Some(total) if usage.total() > 0 && total > 0 => total != usage.total(),
        _ => has_unknown_counts(object, |key| keys.contains(&key) || key == total_key),
    };
    Some((usage, has_drifted))
}
