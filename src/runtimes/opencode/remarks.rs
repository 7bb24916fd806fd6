//! The tool calls, compactions and prices of parts and messages, in any of OpenCode's formats.

use crate::json::Value;
use crate::model::Remark;
use crate::runtimes::Remarked;

/// The members in which some format wraps a part or a message.
const WRAPPERS: [&str; 6] = ["payload", "properties", "part", "info", "row", "data"];
const LISTS: [&str; 3] = ["messages", "parts", "content"];

pub(super) fn remarks(event: Value<'_>, out: &mut Remarked) {
    let [kind, id, cost, state] = event.pick(["type", "id", "cost", "state"]);
    let mut price = |id: Value<'_>| out.cost(cost, |usd| Some(Remark::Cost(id.id()?, usd)));
    match kind.str().unwrap_or_default() {
        // OpenCode 2 knows a step by its message.
        "step-finish" if id.str().is_some_and(|id| id.ends_with("_step-finish")) => {
            price(event.get("messageID"));
        }
        "step-finish" | "assistant" => price(id),
        "compaction" => {
            price(id);
            if event.get("status").str() != Some("failed") {
                out.compaction(id);
            }
        }
        // The server of OpenCode 2 has an event for each of these.
        "session.step.ended" => {
            let [id, cost] = event.get("data").pick(["assistantMessageID", "cost"]);
            out.cost(cost, |usd| Some(Remark::Cost(id.id()?, usd)));
        }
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
