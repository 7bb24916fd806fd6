//! Decodes the lines of a rollout.

use crate::json::Value;
use crate::model::{Fingerprint, Id, Item, Time, TurnState, Usage, Version};
use crate::runtimes::codex::shared::{self, EndedItem, SNAKE_CASE, Snapshot};
use crate::runtimes::{Decoded, nested_usage, string_after};

const TOTAL: &str = "total_tokens";

#[derive(Debug)]
pub(crate) struct RolloutEvent {
    /// The time is read only for the kinds of event that become facts.
    pub(crate) time: Option<Time>,
    pub(crate) kind: Payload,
}

#[derive(Debug)]
pub(crate) enum Payload {
    Session(Box<Session>),
    /// A turn started, with its id and the second in which it first began.
    TurnStarted(Option<Id>, Option<i64>),
    TurnEnded(Option<Id>, TurnState),
    /// The user spoke. Before turns had ids, this is the only sign of a new one.
    Prompt,
    Context {
        model: Option<Id>,
        turn: Option<Id>,
    },
    /// The service tier from here on.
    Tier(Option<Id>),
    /// The model wrote something, so a response was under way.
    Output,
    /// The model asked for a sub-agent, in the call with this id.
    Spawn(Fingerprint),
    /// A tool answered. The answer to a spawn names the child.
    ToolOutput(Option<(Fingerprint, Id)>),
    Item(EndedItem),
    /// A remote compaction has no summary in the clear.
    Compacted {
        is_remote: bool,
    },
    Count(Option<Box<Snapshot>>),
    Record(Box<UsageRecord>),
}

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) id: Id,
    pub(crate) version: Option<Version>,
    pub(crate) forked_from: Option<Id>,
    pub(crate) parent: Option<Id>,
    /// The parent, unless the thread is a reviewer. Only a spawned thread may open with its parent's history.
    pub(crate) spawner: Option<Id>,
    pub(crate) provider: Option<Id>,
    pub(crate) project: Option<Id>,
    pub(crate) folder: Option<Id>,
    pub(crate) branch: Option<Id>,
    /// The history, and with it the counter, continues from another file.
    pub(crate) continues: bool,
    pub(crate) is_review: bool,
    pub(crate) client: Client,
}

/// The program through which a thread was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    TerminalUi,
    /// An editor, the desktop app or any other client of the app-server.
    AppServer,
    /// `codex exec`, or another thread.
    Other,
}

/// One response's usage, under the provider's id.
#[derive(Debug)]
pub(crate) struct UsageRecord {
    pub(crate) response: Box<str>,
    pub(crate) usage: Usage,
    /// `None` for a response that is only relayed here, as an approval reviewer's is.
    pub(crate) thread: Option<Id>,
    pub(crate) model: Option<Id>,
}

pub(super) fn recognise(event: Value<'_>, name: &str) -> bool {
    matches!(
        name,
        "session_meta"
            | "event_msg"
            | "response_item"
            | "turn_context"
            | "compacted"
            | "token_usage_record"
    ) && event.get("payload").is_object()
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<RolloutEvent>> {
    let [name, payload, timestamp] = event.pick(["type", "payload", "timestamp"]);
    let timed =
        |kind| Decoded::Event(RolloutEvent { time: timestamp.str().and_then(Time::parse), kind });
    let name = name.str()?;
    let unknown = |inner| Decoded::unknown(&[name, "/", inner], event);
    Some(match name {
        "response_item" => {
            let [inner, members @ ..] = payload.pick(["type", "role", "name", "output"]);
            let inner = inner.str()?;
            response_item(inner, payload, members).unwrap_or_else(|| unknown(inner))
        }
        "event_msg" => {
            let [inner, members @ ..] = payload.pick(["type", "info", "status", "exit_code"]);
            let inner = inner.str()?;
            event_msg(inner, payload, members, timed).unwrap_or_else(|| unknown(inner))
        }
        "session_meta" => session(payload).map_or(Decoded::MALFORMED, timed),
        "token_usage_record" => {
            let [usage, thread, model, response] =
                payload.pick(["usage", "thread_id", "model", "response_id"]);
            let read = thread.repeated_id().zip(shared::checked_usage(usage, SNAKE_CASE, TOTAL));
            let Some((thread, (usage, has_drifted))) = read else {
                return Some(Decoded::BAD_USAGE);
            };
            let record = record(response, usage, Some(thread), model);
            record.map_or(Decoded::BAD_USAGE, timed).drifted_if(has_drifted)
        }
        "turn_context" => {
            let [model, turn] = payload.pick(["model", "turn_id"]);
            timed(Payload::Context { model: model.repeated_id(), turn: turn.id() })
        }
        "compacted" => {
            timed(Payload::Compacted { is_remote: payload.get("message").str() == Some("") })
        }
        "world_state" => Decoded::Ignored,
        _ if is_quiet(name.as_bytes()) => Decoded::Ignored,
        _ => Decoded::unknown(&[name], event),
    })
}

pub(super) fn untimed(kind: Payload) -> Decoded<RolloutEvent> {
    Decoded::Event(RolloutEvent { time: None, kind })
}

fn session(payload: Value<'_>) -> Option<Payload> {
    let role = payload.get("source").get("subagent");
    let spawner = role.get("thread_spawn").get("parent_thread_id");
    let parent = payload.get("parent_thread_id").id().or_else(|| spawner.id());
    // A reviewer starts afresh, and runs under a turn id that is older than itself.
    let is_reviewer = role.str() == Some("review") || role.get("other").exists();
    Some(Payload::Session(Box::new(Session {
        id: payload.get("id").id()?,
        version: payload.get("cli_version").str().and_then(Version::parse),
        forked_from: payload.get("forked_from_id").id(),
        spawner: parent.clone().filter(|_| !is_reviewer),
        parent,
        provider: payload.get("model_provider").repeated_id(),
        project: shared::project(payload.get("git").get("repository_url"), payload.get("cwd")),
        folder: payload.get("cwd").repeated_id(),
        branch: payload.get("git").get("branch").id(),
        continues: payload.get("history_base").is_object(),
        is_review: role.str() == Some("review"),
        client: match payload.pick(["originator", "source"]).map(Value::str) {
            [_, None | Some("exec")] => Client::Other,
            [Some("codex-tui"), _] | [_, Some("cli")] => Client::TerminalUi,
            _ => Client::AppServer,
        },
    })))
}

fn record(
    response: Value<'_>,
    usage: Usage,
    thread: Option<Id>,
    model: Value<'_>,
) -> Option<Payload> {
    let response = response.id_str()?.into();
    Some(Payload::Record(Box::new(UsageRecord {
        response,
        usage,
        thread,
        model: model.repeated_id(),
    })))
}

/// The caller picks the members that the common types need, since each pick is a pass over all keys.
fn event_msg(
    name: &str,
    payload: Value<'_>,
    [info, status, exit_code]: [Value<'_>; 3],
    timed: impl Fn(Payload) -> Decoded<RolloutEvent>,
) -> Option<Decoded<RolloutEvent>> {
    let turn = || payload.get("turn_id").id();
    Some(match name {
        "token_count" if info.is_nothing() => timed(Payload::Count(None)),
        "token_count" => {
            let counts = info.pick(["total_token_usage", "last_token_usage"]);
            match Snapshot::read(counts, SNAKE_CASE, TOTAL) {
                Some((snapshot, has_drifted)) => {
                    timed(Payload::Count(Some(snapshot))).drifted_if(has_drifted)
                }
                None => Decoded::BAD_USAGE,
            }
        }
        "task_started" | "turn_started" => {
            timed(Payload::TurnStarted(turn(), payload.get("started_at").integer()))
        }
        "task_complete" | "turn_complete" => {
            let failed = !payload.get("error").is_nothing();
            timed(Payload::TurnEnded(
                turn(),
                if failed { TurnState::Failed } else { TurnState::Completed },
            ))
        }
        "turn_aborted" => timed(Payload::TurnEnded(turn(), TurnState::Interrupted)),
        "thread_settings_applied" => {
            let tier = payload.get("thread_settings").get("service_tier");
            untimed(Payload::Tier(tier.id().or_else(|| payload.get("service_tier").id())))
        }
        "user_message" => timed(Payload::Prompt),
        "raw_response_completed" => match payload.get("token_usage") {
            usage if usage.is_nothing() && payload.carries_token_counts() => Decoded::BAD_USAGE,
            usage if usage.is_nothing() => Decoded::Ignored,
            usage => nested_usage(usage, SNAKE_CASE)
                .and_then(|usage| {
                    record(
                        payload.get("response_id"),
                        usage,
                        None,
                        payload.get("guardian").get("model"),
                    )
                })
                .map_or(Decoded::BAD_USAGE, timed),
        },
        "item_completed" => untimed(Payload::Item(shared::ended_item(payload.get("item")))),
        "exec_command_end" => {
            let item = Item::new("command", status.str(), exit_code.integer());
            untimed(Payload::Item(EndedItem { item, children: Box::default() }))
        }
        "collab_agent_spawn_end" => {
            let children = payload.get("new_thread_id").id().into_iter().collect();
            untimed(Payload::Item(EndedItem { item: Item::of("sub-agent"), children }))
        }
        _ => return plain_event_msg(name.as_bytes()),
    })
}

/// The `event_msg` types whose name says all that matters.
pub(super) fn plain_event_msg(name: &[u8]) -> Option<Decoded<RolloutEvent>> {
    let item =
        |kind| untimed(Payload::Item(EndedItem { item: Item::of(kind), children: Box::default() }));
    match name {
        b"agent_message" => Some(item("message")),
        b"agent_reasoning" => Some(item("reasoning")),
        b"patch_apply_end" => Some(item("file-change")),
        b"mcp_tool_call_end" | b"web_search_end" | b"image_generation_end" => Some(item("tool")),
        b"agent_reasoning_raw_content"
        | b"context_compacted"
        | b"entered_review_mode"
        | b"error"
        | b"exited_review_mode"
        | b"thread_name_updated"
        | b"thread_rolled_back" => Some(Decoded::Ignored),
        _ => is_quiet(name).then_some(Decoded::Ignored),
    }
}

fn response_item(
    name: &str,
    payload: Value<'_>,
    [role, tool, answer]: [Value<'_>; 3],
) -> Option<Decoded<RolloutEvent>> {
    let call = || payload.get("call_id").id_str().map(Fingerprint::of);
    Some(match name {
        "message" => message(role.str().unwrap_or_default().as_bytes()),
        "function_call" if tool.str() == Some("spawn_agent") => {
            untimed(call().map_or(Payload::Output, Payload::Spawn))
        }
        "function_call" => untimed(Payload::Output),
        "function_call_output" => {
            let opening = r#"{"agent_id":""#;
            let answer = answer.starts_with(opening).then(|| answer.str()).flatten();
            let child = answer.and_then(|answer| string_after(answer.as_bytes(), opening));
            untimed(Payload::ToolOutput(
                child.and_then(|(child, _)| Some((call()?, str::from_utf8(child).ok()?.into()))),
            ))
        }
        _ => return plain_response_item(name.as_bytes()),
    })
}

pub(super) fn message(role: &[u8]) -> Decoded<RolloutEvent> {
    if role == b"assistant" { untimed(Payload::Output) } else { Decoded::Ignored }
}

/// The `response_item` types whose name says all that matters.
pub(super) fn plain_response_item(name: &[u8]) -> Option<Decoded<RolloutEvent>> {
    match name {
        b"reasoning"
        | b"custom_tool_call"
        | b"local_shell_call"
        | b"web_search_call"
        | b"image_generation_call"
        | b"tool_search_call" => Some(untimed(Payload::Output)),
        b"custom_tool_call_output" | b"tool_search_output" => {
            Some(untimed(Payload::ToolOutput(None)))
        }
        b"additional_tools" | b"agent_message" | b"compaction" | b"ghost_snapshot" => {
            Some(Decoded::Ignored)
        }
        _ => is_quiet(name).then_some(Decoded::Ignored),
    }
}

/// The kinds that have no bearing on usage, at whichever level a release writes them.
fn is_quiet(name: &[u8]) -> bool {
    matches!(
        name,
        b"context_compaction"
            | b"dynamic_tools_updated"
            | b"inter_agent_communication"
            | b"inter_agent_communication_metadata"
            | b"realtime_item"
            | b"security_risk_score"
            | b"sub_agent_activity"
            | b"thread_goal_updated"
    )
}
