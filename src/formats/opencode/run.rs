//! `opencode run --format json`.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{Any, Event, Kind, part};
use crate::decode::json::Value;
use crate::formats::string_after;
use crate::time::Time;

pub(crate) fn recognises(event: Value<'_>) -> bool {
    match event.get("type").str() {
        Some("step_start" | "step_finish" | "text" | "tool_use" | "reasoning") => {
            event.get("part").is_object()
        }
        Some("error") => event.get("sessionID").exists(),
        _ => false,
    }
}

pub(crate) fn translate(event: Value<'_>) -> Option<Any> {
    let [name, body, session, time] = event.pick(["type", "part", "sessionID", "timestamp"]);
    let part_type = match name.str()? {
        "step_start" => "step-start",
        "step_finish" => "step-finish",
        "tool_use" => "tool",
        name @ ("text" | "reasoning") => name,
        "error" => {
            let overflow = event.get("error").get("name").str() == Some("ContextOverflowError");
            let (time, kind) =
                (time.integer().and_then(Time::from_millis), Kind::Error { overflow });
            return Some(Any::OpenCode(Event { session: session.id(), message: None, time, kind }));
        }
        other => return Some(Any::unknown(&[other], event)),
    };
    Some(part(part_type, body, session, time))
}

pub(crate) fn skim(line: &[u8]) -> Option<Any> {
    static TASK: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""task""#));
    static SYNTHETIC: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""synthetic""#));
    // Key order varies, so look through the whole line for the one word that would matter.
    let word = match string_after(line, r#"{"type":""#)?.0 {
        b"tool_use" => &TASK,
        b"text" => &SYNTHETIC,
        b"reasoning" => return Some(Any::Ignored),
        _ => return None,
    };
    word.find(line).is_none().then_some(Any::Ignored)
}
