//! Decodes the events of `codex exec`.

use crate::json::Value;
use crate::model::{Id, Item, Usage};
use crate::runtimes::codex::shared::{self, EndedItem, SNAKE_CASE};
use crate::runtimes::{Decoded, string_after};

#[derive(Debug)]
pub(crate) enum ExecEvent {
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

const RETRY_SIGNS: [&str; 2] = ["Reconnecting...", "Re-connecting..."];

/// Whether the `message` of `holder` has one of the `signs`.
fn message(holder: Value<'_>, signs: [&str; 2]) -> bool {
    holder.get("message").str().is_some_and(|text| signs.iter().any(|sign| text.contains(sign)))
}

pub(super) fn recognise(event: Value<'_>, name: &str) -> bool {
    match name {
        "thread.started" | "turn.started" | "turn.completed" | "turn.failed" => true,
        "item.started" | "item.updated" | "item.completed" => true,
        "error" => message(event, RETRY_SIGNS),
        _ => false,
    }
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<ExecEvent>> {
    Some(Decoded::Event(match event.get("type").str()? {
        "thread.started" => match event.get("thread_id").id() {
            Some(thread) => ExecEvent::ThreadStarted(thread),
            None => return Some(Decoded::MALFORMED),
        },
        "turn.started" => ExecEvent::TurnStarted,
        "turn.completed" => match event.get("usage") {
            usage if usage.is_nothing() => ExecEvent::TurnCompleted(None),
            usage => {
                let Some((reading, has_drifted)) =
                    shared::checked_usage(usage, SNAKE_CASE, "total_tokens")
                else {
                    return Some(Decoded::Event(ExecEvent::TurnCompletedBadly));
                };
                return Some(
                    Decoded::Event(ExecEvent::TurnCompleted(Some(reading))).drifted_if(has_drifted),
                );
            }
        },
        "turn.failed" => {
            let signs = ["ran out of room", "context window"];
            ExecEvent::TurnFailed { out_of_context: message(event.get("error"), signs) }
        }
        "error" if message(event, RETRY_SIGNS) => ExecEvent::Retry,
        "item.completed" => {
            let item = event.get("item");
            let ended = shared::ended_item(item);
            let text = (ended.item.kind == "message").then(|| item.get("text").str()).flatten();
            ExecEvent::Item { ended, message_len: text.map_or(0, str::len) }
        }
        "error" | "item.started" | "item.updated" => return Some(Decoded::Ignored),
        other => return Some(Decoded::unknown(&[other], event)),
    }))
}

pub(super) fn skim(line: &[u8]) -> Option<Decoded<ExecEvent>> {
    match string_after(line, r#"{"type":""#)? {
        (b"item.started" | b"item.updated", _) => Some(Decoded::Ignored),
        (b"item.completed", rest) => {
            let (_id, rest) = string_after(rest, r#","item":{"id":""#)?;
            let kind =
                shared::item_kind(str::from_utf8(string_after(rest, r#","type":""#)?.0).ok()?);
            let ended = EndedItem { item: Item::of(kind), children: Box::default() };
            (!matches!(kind, "message" | "sub-agent"))
                .then_some(Decoded::Event(ExecEvent::Item { ended, message_len: 0 }))
        }
        _ => None,
    }
}
