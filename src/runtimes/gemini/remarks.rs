//! The tool calls of a chat.

use crate::json::Value;
use crate::runtimes::Remarked;

pub(super) fn remarks(event: Value<'_>, out: &mut Remarked) {
    for message in std::iter::once(event).chain(event.get("messages").elements()) {
        for call in message.get("toolCalls").elements() {
            let [id, name, result] = call.pick(["id", "name", "result"]);
            out.call(id, name, false);
            out.result(id, result);
        }
    }
}
