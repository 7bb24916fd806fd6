//! OpenCode's parts, which are the same in its stdout, its server stream and its store.

use serde::{Deserialize, Serialize};

use super::response::Response;
use super::tokens::Counts;
use crate::json::Value;
use crate::model::{Doubt, Fingerprint, Id, Item, Outcome, Time, Usage, Version};
use crate::runtimes::Decoded;

/// No session of OpenCode 1 has a longer id.
const MAX_V1_SESSION_BYTES: usize = 40;

#[derive(Debug)]
pub(crate) struct SessionEvent {
    pub(crate) session: Option<Id>,
    pub(crate) message: Option<Fingerprint>,
    pub(crate) time: Option<Time>,
    /// Only OpenCode 2 writes an event like this one.
    pub(crate) is_v2: bool,
    pub(crate) kind: Update,
}

impl SessionEvent {
    /// An event about `session` as a whole.
    pub(super) fn new(session: Option<Id>, time: Option<Time>, kind: Update) -> Self {
        Self { session, message: None, time, is_v2: false, kind }
    }

    pub(super) fn of_v2(self) -> Self {
        Self { is_v2: true, ..self }
    }
}

pub(super) fn millis(time: Value<'_>) -> Option<Time> {
    time.integer().and_then(Time::from_millis)
}

#[derive(Debug)]
pub(crate) enum Update {
    Session(Box<Session>),
    Message(Box<Message>),
    StepStart(Fingerprint),
    StepFinish(Box<Step>),
    /// OpenCode prompted itself, as it does to carry on after a compaction.
    SyntheticText,
    Item(Item),
    /// The same in OpenCode 1, whose session does not become the current one.
    ItemOf(Item),
    /// A sub-agent ran. Its id is missing if the line was over the bound.
    Task(Box<(Item, Option<Id>)>),
    /// A run's stdout reported an error. OpenCode `may_recover` by compacting or by retrying.
    Error {
        may_recover: bool,
    },
    /// The turn is over, and ended like this if not as its last message did.
    Idle(Option<Outcome>),
    /// The user spoke, in OpenCode 2.
    Prompt(Fingerprint),
    /// One request of OpenCode 2, under its message's id.
    Response(Box<Response>),
    /// What the session has spent so far, titles included.
    Spent(Box<Usage>),
}

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) parent: Option<Id>,
    pub(crate) version: Option<Version>,
    pub(crate) project: Option<Id>,
    /// The runtime's own sum for the session, where all of its messages follow.
    pub(crate) total: Option<SessionTotal>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SessionTotal {
    pub(crate) usage: Usage,
    pub(crate) updated: Option<Time>,
    /// It includes the messages that a fork copied, as in every fork that OpenCode 1 made.
    pub(crate) has_copies: bool,
}

/// An assistant message: the home of one step and its retries.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) prompt: Option<Fingerprint>,
    pub(crate) model: Option<Id>,
    pub(crate) provider: Option<Id>,
    pub(crate) outcome: Outcome,
    pub(crate) is_compaction: bool,
    pub(crate) has_tokens: bool,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) id: Box<str>,
    /// `None` if the counts make no sense.
    pub(crate) usage: Option<(Usage, Doubt)>,
    /// For a step with no total, its message and what it would mean in OpenCode 2.
    pub(crate) as_v2: Option<(Box<str>, Usage)>,
    /// The sum of its five fields, which is what a session total adds.
    pub(crate) fields_sum: u64,
    pub(crate) outcome: Outcome,
}

pub(super) fn outcome(finish_reason: &str) -> Outcome {
    match finish_reason {
        "tool-calls" => Outcome::CalledTools,
        "unknown" => Outcome::MayContinue,
        _ => Outcome::Stopped,
    }
}

/// A session as the server, the store, an export and the storage folder all describe it.
pub(super) fn session(info: Value<'_>, is_whole: bool) -> SessionEvent {
    let [id, time, totals, directory, parent, version] =
        info.pick(["id", "time", "tokens", "directory", "parentID", "version"]);
    let total =
        is_whole.then(|| Counts::of(totals).disjoint()).flatten().map(|usage| SessionTotal {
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
        (Some("MessageAbortedError"), _) => Outcome::Interrupted,
        (Some(_), _) => Outcome::Failed,
        (None, Some(reason)) => outcome(reason),
        (None, None) if time.get("completed").exists() => Outcome::MayContinue,
        (None, None) => Outcome::Running,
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
    // It is stored only where it has to stand in for its message.
    let of = if message.exists() { Fingerprint::unstored } else { Fingerprint::of };
    let event = outer.event(session, message, is_derived(id), Update::StepStart(of(id)));
    event.map_or(Decoded::MALFORMED, Decoded::Event)
}

fn step_finish(part: Value<'_>, outer: Outer<'_>) -> Decoded<SessionEvent> {
    let [id, session, message, tokens, reason] =
        part.pick(["id", "sessionID", "messageID", "tokens", "reason"]);
    let Some(id) = id.id_str().filter(|id| !id.trim_start().is_empty()) else {
        return Decoded::BAD_USAGE;
    };
    let counts = Counts::of(tokens);
    let disjoint = counts.disjoint();
    let as_v2 = disjoint.filter(|_| counts.lacks_total());
    let kind = Update::StepFinish(Box::new(Step {
        id: id.into(),
        usage: counts.read(),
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
