//! OpenCode's parts, which are the same in its stdout, its server stream and its store.

use super::event::{SessionEvent, Step, Update, millis, outcome};
use super::tokens::Counts;
use crate::json::Value;
use crate::model::{Fingerprint, Item, Usage};
use crate::runtimes::Decoded;

/// No session of OpenCode 1 has a longer id.
const MAX_V1_SESSION_BYTES: usize = 40;

/// Translates a part that names its own type.
pub(super) fn typed_part(
    body: Value<'_>,
    session: Value<'_>,
    time: Value<'_>,
) -> Decoded<SessionEvent> {
    body.get("type").str().map_or(Decoded::MALFORMED, |name| part(name, body, session, time))
}

/// Translates `part`, whose type is `name`. `session` is the id on the event around it.
#[inline]
pub(super) fn part(
    name: &str,
    part: Value<'_>,
    session: Value<'_>,
    time: Value<'_>,
) -> Decoded<SessionEvent> {
    let outer = Outer { session, time };
    match name {
        "step-start" => step_start(part, outer),
        "step-finish" => step_finish(part, outer),
        "text" => text("message", part, outer),
        "reasoning" => text("reasoning", part, outer),
        "tool" => tool_part(part, outer),
        _ if part.carries_token_counts() => Decoded::unknown(&["part/", name], part),
        _ => Decoded::Ignored,
    }
}

/// What the event around a part says.
#[derive(Clone, Copy)]
struct Outer<'a> {
    session: Value<'a>,
    time: Value<'a>,
}

impl Outer<'_> {
    /// The event of a part that names this `session` and `message`. `None` if an id is unfit.
    #[inline(always)]
    fn event(
        self,
        session: Value<'_>,
        message: Value<'_>,
        is_v2: bool,
        kind: Update,
    ) -> Option<SessionEvent> {
        let session = match optional(session, Value::repeated_id)? {
            Some(own) => optional(self.session, Value::id_str).map(|_| Some(own))?,
            None => optional(self.session, Value::repeated_id)?,
        };
        let message = optional(message, Value::id_str)?.map(Fingerprint::of_repeated);
        Some(SessionEvent { session, message, time: millis(self.time), is_v2, kind })
    }

    /// The event of an item, in a part that names this `session`.
    #[inline(always)]
    fn item(self, session: Value<'_>, is_v2: bool, item: Item) -> Decoded<SessionEvent> {
        let session = session.repeated_id().or_else(|| self.session.repeated_id());
        let kind = match session.as_ref().map_or(0, |id| id.len()) {
            ..=MAX_V1_SESSION_BYTES if !is_v2 => Update::ItemOf(item),
            _ => Update::Item(item),
        };
        Decoded::Event(SessionEvent { is_v2, ..SessionEvent::new(session, None, kind) })
    }
}

/// `Some(None)` for an `id` that was left out, and `None` for one that `read` refuses.
#[inline(always)]
fn optional<'a, T>(id: Value<'a>, read: impl FnOnce(Value<'a>) -> Option<T>) -> Option<Option<T>> {
    if id.exists() { read(id).map(Some) } else { Some(None) }
}

/// OpenCode 2 derives some part ids from their message's.
fn is_derived(id: &str) -> bool {
    id.ends_with("_step-start") || id.ends_with("_step-finish") || id.ends_with("_text-0")
}

fn step_start(part: Value<'_>, outer: Outer<'_>) -> Decoded<SessionEvent> {
    let [id, session, message] = part.pick(["id", "sessionID", "messageID"]);
    let id = id.id_str().unwrap_or_default();
    // The part's fingerprint becomes part of a fact only if the part names no message.
    let of = if message.exists() { Fingerprint::unstored } else { Fingerprint::of };
    let event = outer.event(session, message, is_derived(id), Update::StepStart(of(id)));
    event.map_or(Decoded::MALFORMED, Decoded::Event)
}

fn step_finish(part: Value<'_>, outer: Outer<'_>) -> Decoded<SessionEvent> {
    let [id, session, message, tokens, reason, cost] =
        part.pick(["id", "sessionID", "messageID", "tokens", "reason", "cost"]);
    let Some(id) = id.id_str().filter(|id| !id.trim_start().is_empty()) else {
        return Decoded::BAD_USAGE;
    };
    let counts = Counts::of(tokens);
    let usd = cost.number();
    let disjoint = counts.disjoint().map(|usage| usage.with_recorded_usd(usd));
    let as_v2 = disjoint.filter(|_| counts.lacks_total());
    let kind = Update::StepFinish(Box::new(Step {
        id: id.into(),
        usage: counts.read().map(|(usage, doubt)| (usage.with_recorded_usd(usd), doubt)),
        as_v2: as_v2.and_then(|usage| Some((message.id_str()?.into(), usage))),
        fields_sum: disjoint.map_or(0, Usage::total),
        outcome: outcome(reason.str().unwrap_or_default()),
    }));
    let event = outer.event(session, message, is_derived(id), kind);
    let has_drifted = counts.has_drifted() || counts.has_moved_cache(part);
    event.map_or(Decoded::BAD_USAGE, Decoded::Event).drifted_if(has_drifted)
}

/// A text that is an item of this `kind` once it has ended.
fn text(kind: &'static str, part: Value<'_>, outer: Outer<'_>) -> Decoded<SessionEvent> {
    let [id, session, synthetic, time] = part.pick(["id", "sessionID", "synthetic", "time"]);
    let is_v2 = || id.str().is_some_and(is_derived);
    if kind == "message" && synthetic.is_true() {
        let event = outer.event(session, part.get("messageID"), is_v2(), Update::SyntheticText);
        event.map_or(Decoded::MALFORMED, Decoded::Event)
    } else if time.get("end").exists() {
        outer.item(session, is_v2(), Item::of(kind))
    } else {
        Decoded::Ignored
    }
}

fn tool_part(part: Value<'_>, outer: Outer<'_>) -> Decoded<SessionEvent> {
    let [id, session, v2_id, name, state] =
        part.pick(["id", "sessionID", "partID", "tool", "state"]);
    // OpenCode 2 gives a tool's `id` to its call.
    let is_v2 = || v2_id.exists() || id.str().is_some_and(is_derived);
    match tool(name, state) {
        Some(Update::Item(item)) => outer.item(session, is_v2(), item),
        Some(task) => (outer.event(session, part.get("messageID"), is_v2(), task))
            .map_or(Decoded::MALFORMED, Decoded::Event),
        None => Decoded::Ignored,
    }
}

/// A call of the tool `name`, once it has ended or has started a sub-agent.
pub(super) fn tool(name: Value<'_>, state: Value<'_>) -> Option<Update> {
    let [status, metadata] = state.pick(["status", "metadata"]);
    // OpenCode 2's stdout wraps the tool's own metadata once more.
    let [inner, exit] = metadata.pick(["metadata", "exit"]);
    let (metadata, exit) =
        if inner.is_object() { (inner, inner.get("exit")) } else { (metadata, exit) };
    let kind = match name.str() {
        Some("task" | "subagent") => "sub-agent",
        Some("bash" | "shell") => "command",
        Some("edit" | "write" | "patch" | "apply_patch") => "file-change",
        _ => "tool",
    };
    let item = Item::new(kind, status.str(), exit.integer());
    if kind == "sub-agent" {
        let child = metadata.pick(["sessionId", "sessionID"]).into_iter().find_map(Value::id);
        if child.is_some() || item.status == Some("completed") {
            return Some(Update::Task(Box::new((item, child))));
        }
    }
    item.status.map(|_| Update::Item(item))
}
