//! The event stream of OpenCode 2's server, whose events have their body in `data`.

use super::event::{SessionEvent, Update, millis};
use super::info;
use super::response::{self, ending};
use super::tokens::{self, Counts};
use crate::json::Value;
use crate::model::{Fingerprint, Item};
use crate::runtimes::Decoded;

pub(super) fn decode(name: &str, event: Value<'_>) -> Decoded<SessionEvent> {
    let [id, created, data] = event.pick(["id", "created", "data"]);
    let [session, message, counts] = data.pick(["sessionID", "assistantMessageID", "tokens"]);
    let time = millis(created);
    let update = |kind| Decoded::Event(SessionEvent::new(session.id(), time, kind).of_v2());
    match name {
        "session.step.started" | "session.step.ended" | "session.step.failed" => {
            let Some(id) = message.id_str().filter(|_| session.id_str().is_some()) else {
                return Decoded::BAD_USAGE;
            };
            response::event_of(
                response::read(id, data),
                session.id(),
                millis(data.get("started")).or(time),
                counts,
            )
        }
        "session.usage.updated" => {
            match tokens::with_cost(data).filter(|_| session.id_str().is_some()) {
                Some(usage) => {
                    update(Update::Spent(usage.into())).drifted_if(Counts::of(counts).has_drifted())
                }
                None => Decoded::BAD_USAGE,
            }
        }
        "session.created" | "session.forked" => {
            let SessionEvent { mut kind, .. } = info::session(data, false);
            if let Update::Session(session) = &mut kind {
                // A fork's `parentID` is its origin, for which it does not work.
                session.parent.take_if(|_| name == "session.forked");
            }
            update(kind)
        }
        "session.execution.started" => {
            update(Update::Prompt(Fingerprint::of(id.str().unwrap_or_default())))
        }
        "session.execution.succeeded"
        | "session.execution.failed"
        | "session.execution.interrupted" => {
            update(Update::Idle(name.rsplit('.').next().and_then(ending)))
        }
        "session.text.ended" => update(Update::Item(Item::of("message"))),
        "session.tool.success" | "session.tool.failed" => {
            let status = if name.ends_with("success") { "completed" } else { "failed" };
            update(Update::Item(Item::new(
                "tool",
                Some(status),
                data.get("metadata").get("exit").integer(),
            )))
        }
        // A compaction has no message id here. The session's total has its usage.
        _ if name.starts_with("session.compaction.") || is_quiet(name) => Decoded::Ignored,
        _ => Decoded::unknown(&[name], event),
    }
}

/// The types of 2.2.5 that have no bearing on usage.
fn is_quiet(name: &str) -> bool {
    let Some((group, rest)) = name.split_once('.') else { return false };
    match group {
        "session" => {
            matches!(
                rest.split('.').next(),
                Some(
                    "agent"
                        | "inbox"
                        | "instructions"
                        | "model"
                        | "reasoning"
                        | "renamed"
                        | "retry"
                        | "revert"
                        | "synthetic"
                        | "text"
                        | "tool"
                )
            ) || rest == "step.streamed"
        }
        "server" => matches!(rest, "connected" | "heartbeat"),
        "shell" => matches!(rest, "created" | "exited"),
        "agent" | "command" | "integration" | "model" | "plugin" | "project" | "provider"
        | "reference" | "skill" | "websearch" => rest == "updated",
        _ => false,
    }
}
