//! `codex exec --json`.

use super::codex::{self, EndedItem, SNAKE_CASE};
use super::item::Item;
use super::{Event as Any, string_after};
use crate::decode::json::Value;
use crate::id::Id;
use crate::usage::Usage;

#[derive(Debug)]
pub(crate) enum Event {
    ThreadStarted(Id),
    TurnStarted,
    TurnCompleted(Option<Usage>),
    /// The turn completed, with a usage object that makes no sense.
    TurnCompletedBadly,
    /// A context-window failure also sets the thread's counter to zero.
    TurnFailed {
        out_of_context: bool,
    },
    /// A response was lost and requested again.
    Retry,
    /// `message_len` helps to tell apart turns that have no id.
    Item {
        ended: EndedItem,
        message_len: usize,
    },
}

pub(super) fn recognises(event: Value<'_>, trust_errors: bool) -> bool {
    match event.get("type").str() {
        Some("thread.started" | "turn.started" | "turn.completed" | "turn.failed") => true,
        Some("item.started" | "item.updated" | "item.completed") => true,
        Some("error") => trust_errors && event.get("message").str().is_some(),
        _ => false,
    }
}

pub(super) fn translate(event: Value<'_>) -> Option<Any> {
    let message = |holder: Value<'_>, signs: [&str; 2]| {
        holder.get("message").str().is_some_and(|text| signs.iter().any(|sign| text.contains(sign)))
    };
    Some(Any::Exec(match event.get("type").str()? {
        "thread.started" => match event.get("thread_id").id() {
            Some(thread) => Event::ThreadStarted(thread),
            None => return Some(Any::MALFORMED),
        },
        "turn.started" => Event::TurnStarted,
        "turn.completed" => match event.get("usage") {
            usage if usage.is_nothing() => Event::TurnCompleted(None),
            usage => codex::usage(usage, SNAKE_CASE)
                .map_or(Event::TurnCompletedBadly, |usage| Event::TurnCompleted(Some(usage))),
        },
        "turn.failed" => {
            let signs = ["ran out of room", "context window"];
            Event::TurnFailed { out_of_context: message(event.get("error"), signs) }
        }
        "error" if message(event, ["Reconnecting...", "Re-connecting..."]) => Event::Retry,
        "item.completed" => {
            let item = event.get("item");
            let ended = codex::ended_item(item);
            let text = item.get("text").str().filter(|_| ended.item.kind == "message");
            Event::Item { ended, message_len: text.map_or(0, str::len) }
        }
        "error" | "item.started" | "item.updated" => return Some(Any::Ignored),
        other => return Some(Any::unknown(&[other], event)),
    }))
}

pub(super) fn skim(line: &[u8]) -> Option<Any> {
    match string_after(line, r#"{"type":""#)? {
        (b"item.started" | b"item.updated", _) => Some(Any::Ignored),
        (b"item.completed", rest) => {
            let (_id, rest) = string_after(rest, r#","item":{"id":""#)?;
            let kind =
                codex::item_kind(str::from_utf8(string_after(rest, r#","type":""#)?.0).ok()?);
            let ended = EndedItem { item: Item::of(kind), children: Vec::new() };
            (!matches!(kind, "message" | "sub-agent"))
                .then_some(Any::Exec(Event::Item { ended, message_len: 0 }))
        }
        _ => None,
    }
}
