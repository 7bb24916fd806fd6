//! The tool calls and compactions of parts and messages, in any of OpenCode's formats.

use crate::json::Value;
use crate::runtimes::Remarked;

/// The members in which some format wraps a part or a message.
const WRAPPERS: [&str; 6] = ["payload", "properties", "part", "info", "row", "data"];
const LISTS: [&str; 3] = ["messages", "parts", "content"];

pub(super) fn remarks(event: Value<'_>, out: &mut Remarked) {
    let [kind, id, state] = event.pick(["type", "id", "state"]);
    match kind.str().unwrap_or_default() {
        "compaction" if event.get("status").str() != Some("failed") => out.compaction(id),
        // The server of OpenCode 2 has an event for each of these.
        "session.compaction.ended" => out.compaction(id),
        "session.tool.input.started" => {
            let [id, name] = event.get("data").pick(["id", "name"]);
            out.call(id, name, true);
        }
        "session.tool.success" | "session.tool.failed" => {
            let [id, content, error] = event.get("data").pick(["id", "content", "error"]);
            out.result(id, if content.exists() { content } else { error });
        }
        "tool" if matches!(state.get("status").str(), Some("completed" | "error")) => {
            let [tool, name] = event.pick(["tool", "name"]);
            let results = state.pick(["output", "content", "error"]);
            out.call(id, if tool.exists() { tool } else { name }, true);
            out.result(id, results.into_iter().find(|result| result.exists()).unwrap_or(state));
        }
        _ => {}
    }
    let listed = event.pick(LISTS).into_iter().flat_map(Value::elements);
    for inner in event.pick(WRAPPERS).into_iter().chain(listed).filter(|inner| inner.is_object()) {
        remarks(inner, out);
    }
}
