//! Decodes the events that Claude Code prints.

use crate::json::Value;
use crate::model::{ByModel, Id, Time, TurnState, Usage, Version, id};
use crate::runtimes::Decoded;
use crate::runtimes::claude::reply::{self, Assistant, Reply};
use crate::runtimes::claude::terms::{Provider, Terms};

#[derive(Debug)]
pub(crate) struct StreamEvent {
    pub(super) session: Id,
    pub(super) time: Option<Time>,
    pub(super) kind: Printed,
}

#[derive(Debug)]
pub(super) enum Printed {
    /// A turn begins.
    Init(Box<Init>),
    Reply {
        reply: Box<Reply>,
        is_sub_agents: bool,
    },
    /// With `--include-partial-messages`, the start of a reply, and later its final counts.
    ReplyStart(Box<(Box<str>, Option<Id>, Usage, Terms)>),
    ReplyEnd(Box<FinalCounts>),
    /// A reply broke off and is asked for again, in the event with this id.
    Retry(Id),
    Compacted,
    Result(Box<TurnResult>),
}

#[derive(Debug)]
pub(super) struct Init {
    pub(super) id: Option<Id>,
    pub(super) version: Option<Version>,
    pub(super) project: Option<Id>,
    pub(super) model: Option<Id>,
}

/// Some providers repeat all four counts at a reply's end, and others only the output.
#[derive(Debug)]
pub(super) struct FinalCounts {
    pub(super) all: Option<Usage>,
    pub(super) output: Option<u64>,
}

#[derive(Debug)]
pub(super) struct TurnResult {
    pub(super) id: Id,
    pub(super) state: TurnState,
    /// A reply was under way when the turn was stopped.
    pub(super) is_cut: bool,
    /// The main loop's share of this turn.
    pub(super) main_loop: Usage,
    /// The main loop's tier and region, and the provider that the sums name.
    pub(super) terms: Terms,
    pub(super) spent: ByModel,
    pub(super) span: Span,
    /// How long the turn took.
    pub(super) millis: Option<i64>,
    /// The result's position among those of its process.
    pub(super) index: Option<u64>,
}

/// What a result's sum by model covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    SinceLastResult,
    /// The whole process, as before release 2.1.277.
    Process,
    /// The whole session with a fork's parent, as in the `json` output of later releases.
    Session,
    /// Release 1.0 has no sum by model, so only the main loop's usage is known.
    MainLoop,
}

pub(super) fn recognise(event: Value<'_>, name: &str) -> bool {
    let has_own_shape = match name {
        "system" => {
            event.get("subtype").exists()
                && event.pick(["uuid", "tools"]).iter().any(|it| it.exists())
        }
        "assistant" | "user" => event.get("message").is_object(),
        "stream_event" => event.get("event").is_object(),
        "result" => event.get("subtype").exists(),
        _ => false,
    };
    has_own_shape && event.get("session_id").str().is_some()
}

fn is_named_after_line(event: Value<'_>) -> bool {
    let [line, message] = event.pick(["uuid", "message"]);
    line.str().is_some_and(|line| message.get("id").str() == Some(line))
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<StreamEvent>> {
    let [name, subtype, session, timestamp, written] =
        event.pick(["type", "subtype", "session_id", "timestamp", "written_at"]);
    let mut has_drifted = false;
    let kind = match (name.str()?, subtype.str().unwrap_or_default()) {
        // Qwen Code prints these events too, with another meaning of input. Its replies have the ids of their lines.
        ("assistant", _) if is_named_after_line(event) => return None,
        ("assistant", _) => match Assistant::read(event) {
            Assistant::Reply(reply, drifted) => {
                has_drifted = drifted;
                Printed::Reply {
                    reply,
                    is_sub_agents: !event.get("parent_tool_use_id").is_nothing(),
                }
            }
            Assistant::Notice(_) => return Some(Decoded::Ignored),
            Assistant::Invalid => return Some(Decoded::BAD_USAGE),
        },
        ("result", subtype) => {
            let Some((result, drifted)) = result(event, subtype) else {
                return Some(Decoded::BAD_USAGE);
            };
            has_drifted = drifted;
            Printed::Result(Box::new(result))
        }
        ("stream_event", _) => match partial(event.get("event")) {
            Some(kind) if event.get("parent_tool_use_id").is_nothing() => kind,
            _ => return Some(Decoded::Ignored),
        },
        ("system", "init") => {
            let [id, version, folder, model] =
                event.pick(["uuid", "claude_code_version", "cwd", "model"]);
            let version = version.str().and_then(Version::parse);
            Printed::Init(Box::new(Init {
                id: id.id(),
                version,
                project: folder.id(),
                model: model.id(),
            }))
        }
        // A request that was refused has a status, and costs nothing.
        ("system", "api_retry") if event.get("error_status").is_nothing() => {
            Printed::Retry(event.get("uuid").id().unwrap_or_default())
        }
        ("system", "compact_boundary") => Printed::Compacted,
        // The counts in a task's notices are those of its last request, which the result has.
        ("system", _)
        | (
            "user" | "auth_status" | "control_request" | "control_response" | "conversation_reset"
            | "rate_limit_event" | "tool_progress" | "tool_use_summary",
            _,
        ) => {
            return Some(Decoded::Ignored);
        }
        (other, _) => return Some(Decoded::unknown(&[other], event)),
    };
    let Some(session) = session.id() else { return Some(Decoded::MALFORMED) };
    let time = timestamp.str().or(written.str()).and_then(Time::parse);
    Some(Decoded::Event(StreamEvent { session, time, kind }).drifted_if(has_drifted))
}

fn partial(event: Value<'_>) -> Option<Printed> {
    match event.get("type").str()? {
        "message_start" => {
            let [id, model, usage] = event.get("message").pick(["id", "model", "usage"]);
            Some(Printed::ReplyStart(Box::new((
                id.id_str()?.into(),
                model.id(),
                reply::usage(usage)?,
                Terms::of_reply(id.id_str()?, None, usage),
            ))))
        }
        "message_delta" => {
            let usage = event.get("usage");
            Some(Printed::ReplyEnd(Box::new(FinalCounts {
                all: reply::usage(usage),
                output: usage.get("output_tokens").count(),
            })))
        }
        _ => None,
    }
}

/// The members of a result that hold counts, or content that may look like them.
const RESULT_MEMBERS: [&str; 5] =
    ["usage", "modelUsage", "result", "structured_output", "permission_denials"];

fn result(event: Value<'_>, subtype: &str) -> Option<(TurnResult, bool)> {
    let [id, usage, models, since, index, is_error, reason, duration] = event.pick([
        "uuid",
        "usage",
        "modelUsage",
        "model_usage_since_last_result",
        "result_index",
        "is_error",
        "terminal_reason",
        "duration_ms",
    ]);
    let (span, models) = match (since.exists(), index.exists()) {
        (true, _) => (Span::SinceLastResult, since),
        (false, true) => (Span::Session, models),
        (false, false) if models.exists() => (Span::Process, models),
        (false, false) => (Span::MainLoop, models),
    };
    let (spent, mut has_drifted) =
        if span == Span::MainLoop { Default::default() } else { reply::by_model(event, models)? };
    // If the turn's own sum has moved, the session's must not pass for it in silence.
    has_drifted |= !since.exists()
        && event
            .members()
            .any(|(key, value)| !RESULT_MEMBERS.contains(&key) && value.carries_token_counts());
    let reason = reason.str().unwrap_or_default();
    let state = match subtype {
        _ if reason.starts_with("aborted") => TurnState::Interrupted,
        "success" if !is_error.is_true() => TurnState::Completed,
        "error_max_turns" | "error_max_budget_usd" => TurnState::Interrupted,
        _ => TurnState::Failed,
    };
    let is_cut = subtype == "error_during_execution" && reason != "aborted_tools";
    let main_loop = reply::usage(usage)?;
    let provider = models.members().find_map(|(_, sums)| Provider::named(sums.get("provider")));
    let terms = Terms { provider, ..Terms::of_usage(usage) };
    let millis = duration.integer();
    // A result of release 1.0 may have no id, and is then known by its tokens and its duration.
    let made_up =
        || id::local(format_args!("result-{}-{}", main_loop.total(), millis.unwrap_or(0)));
    let id = id.id().or_else(|| (span == Span::MainLoop).then(made_up))?;
    let index = index.count();
    Some((
        TurnResult { id, state, is_cut, main_loop, terms, spent, span, millis, index },
        has_drifted,
    ))
}
