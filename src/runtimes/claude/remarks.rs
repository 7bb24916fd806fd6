//! The tool calls and compactions of streams and transcripts.

use crate::json::Value;
use crate::runtimes::Remarked;

pub(super) fn remarks(event: Value<'_>, out: &mut Remarked) {
    match event.get("type").str().unwrap_or_default() {
        "assistant" | "user" if out.wanted.activity => {
            for block in event.get("message").get("content").elements() {
                match block.get("type").str() {
                    Some("tool_use") => out.call(block.get("id"), block.get("name"), false),
                    Some("tool_result") => {
                        out.result(block.get("tool_use_id"), block.get("content"));
                    }
                    _ => {}
                }
            }
        }
        "system" if event.get("subtype").str() == Some("compact_boundary") => {
            out.compaction(event.get("uuid"));
        }
        _ => {}
    }
}
