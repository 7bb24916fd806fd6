//! The `info` of a session or a message, which is the same in every format that has it.

use super::event::{Message, Session, SessionEvent, SessionTotal, Update, millis, outcome};
use super::tokens;
use crate::json::Value;
use crate::model::{Fingerprint, MessageOutcome, Version};

/// A session as the server, the store, an export and the storage folder all describe it.
pub(super) fn session(info: Value<'_>, is_whole: bool) -> SessionEvent {
    let [id, time, directory, parent, version] =
        info.pick(["id", "time", "directory", "parentID", "version"]);
    let total = is_whole.then(|| tokens::with_cost(info)).flatten().map(|usage| SessionTotal {
        usage,
        updated: millis(time.get("updated")),
        has_copies: info.get("fork").is_nothing(),
    });
    let kind = Update::Session(Box::new(Session {
        parent: parent.id(),
        version: version.str().and_then(Version::parse),
        project: directory.id().or_else(|| info.get("location").get("directory").id()),
        total,
    }));
    SessionEvent::new(id.repeated_id(), millis(time.get("created")), kind)
}

/// A message of OpenCode 1, unless it is the user's.
pub(super) fn message(info: Value<'_>) -> Option<SessionEvent> {
    let [role, error, finish, time, tokens, id, session, prompt, model, provider, summary] = info
        .pick([
            "role",
            "error",
            "finish",
            "time",
            "tokens",
            "id",
            "sessionID",
            "parentID",
            "modelID",
            "providerID",
            "summary",
        ]);
    if role.str() != Some("assistant") {
        return None;
    }
    let outcome = match (error.get("name").str(), finish.str()) {
        (Some("MessageAbortedError"), _) => MessageOutcome::Interrupted,
        (Some(_), _) => MessageOutcome::Failed,
        (None, Some(reason)) => outcome(reason),
        (None, None) if time.get("completed").exists() => MessageOutcome::MayContinue,
        (None, None) => MessageOutcome::Running,
    };
    let kind = Update::Message(Box::new(Message {
        prompt: prompt.id_str().map(Fingerprint::of_repeated),
        model: model.repeated_id(),
        provider: provider.repeated_id(),
        outcome,
        is_compaction: summary.is_true(),
        has_tokens: tokens.pick(["input", "output"]).iter().any(|count| count.count() > Some(0)),
    }));
    let message = id.id_str().map(Fingerprint::of_repeated);
    Some(SessionEvent {
        message,
        ..SessionEvent::new(session.repeated_id(), millis(time.get("created")), kind)
    })
}
