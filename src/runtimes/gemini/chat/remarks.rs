//! The tool calls and compressions of a chat.

use super::decode::is_snapshot;
use crate::json::Value;
use crate::runtimes::Remarked;

pub(super) fn remarks(event: Value<'_>, out: &mut Remarked) {
    let lists = [event, event.get("$set")].map(|holder| holder.get("messages").elements());
    for message in std::iter::once(event).chain(lists.into_iter().flatten()) {
        if is_snapshot(message) {
            out.compaction(message.get("id"));
        }
        for call in message.get("toolCalls").elements() {
            let [id, name, result] = call.pick(["id", "name", "result"]);
            out.call(id, name, false);
            out.result(id, result);
        }
    }
}
