//! Decodes the app-server's notifications and replies.

use crate::json::Value;
use crate::model::{Id, Time, TurnState, Usage, Version};
use crate::runtimes::codex::shared::{self, CAMEL_CASE, EndedItem, Snapshot};
use crate::runtimes::{Decoded, nested_usage, string_after};

#[derive(Debug)]
pub(crate) struct Notification {
    pub(crate) thread: Option<Id>,
    pub(crate) turn: Option<Id>,
    pub(crate) time: Option<Time>,
    pub(crate) kind: Change,
}

#[derive(Debug)]
pub(crate) enum Change {
    /// A new server process answered `initialize`.
    Initialized(Option<Version>),
    Thread(Box<ThreadDescription>),
    Reverted,
    /// The thread goes on with another model or service tier.
    Settings(Box<ChangedSettings>),
    /// The provider served the present turn with another model.
    Rerouted(Option<Id>),
    TurnStarted,
    TurnEnded(TurnState),
    /// The model began an item. `streamed` items appear only while a response is under way.
    ModelItem {
        streamed: bool,
    },
    Item(EndedItem),
    /// An approval reviewer ran. Its usage is only in the rollouts.
    ApprovalReview,
    Retry,
    Update(Box<Snapshot>),
    /// The reply to `thread/sample`, which is the only record of that request.
    Sample(Box<(Box<str>, Usage)>),
}

#[derive(Debug)]
pub(crate) struct ChangedSettings {
    pub(crate) model: Option<Id>,
    pub(crate) tier: StatedTier,
}

/// `None` if an event does not mention the service tier, and `Some(None)` if it says that none is set.
pub(crate) type StatedTier = Option<Option<Id>>;

fn stated_tier(holder: Value<'_>) -> StatedTier {
    Some(holder.get("serviceTier")).filter(|tier| tier.exists()).map(Value::id)
}

#[derive(Debug)]
pub(crate) struct ThreadDescription {
    /// The thread was started here, not resumed or forked, so its counter is at zero.
    pub(crate) is_new: bool,
    pub(crate) model: Option<Id>,
    pub(crate) provider: Option<Id>,
    pub(crate) tier: StatedTier,
    pub(crate) parent: Option<Id>,
    pub(crate) project: Option<Id>,
    pub(crate) folder: Option<Id>,
}

pub(super) fn recognise(event: Value<'_>) -> bool {
    let [method, params, result] = event.pick(["method", "params", "result"]);
    let group = method.str().and_then(|method| method.split_once('/')).map(|(group, _)| group);
    matches!(group, Some("thread" | "turn" | "item" | "account")) && params.is_object()
        || result.get("userAgent").exists()
        || result.get("thread").get("id").exists()
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<Notification>> {
    let [method, params, id, result, error, time] =
        event.pick(["method", "params", "id", "result", "error", "emittedAtMs"]);
    let Some(method) = method.str() else {
        return (id.exists() && (result.exists() || error.exists())).then(|| reply(result));
    };
    if id.exists() {
        // A request, in either direction. Only notifications and replies report anything.
        return Some(Decoded::Ignored);
    }
    // An error may be a retry.
    if is_quiet(method) && method != "error" {
        return Some(Decoded::Ignored);
    }
    let [thread, turn_id, turn, item, usage] =
        params.pick(["threadId", "turnId", "turn", "item", "tokenUsage"]);
    let mut has_drifted = false;
    let kind = match method {
        "thread/started" => return Some(thread_event(params, true)),
        "thread/reverted" => Change::Reverted,
        "thread/settings/updated" => {
            let [settings, other] = params.pick(["threadSettings", "settings"]);
            let holders = [settings, other, params];
            Change::Settings(Box::new(ChangedSettings {
                model: holders.into_iter().find_map(|holder| holder.get("model").id()),
                tier: holders.into_iter().find_map(stated_tier),
            }))
        }
        "model/rerouted" => Change::Rerouted(params.get("toModel").id()),
        "thread/tokenUsage/updated" => {
            match Snapshot::read(usage.pick(["total", "last"]), CAMEL_CASE, "totalTokens") {
                Some((snapshot, drifted)) if thread.id_str().is_some() => {
                    has_drifted = drifted;
                    Change::Update(snapshot)
                }
                _ => return Some(Decoded::BAD_USAGE),
            }
        }
        "turn/started" => Change::TurnStarted,
        "turn/completed" => Change::TurnEnded(match turn.get("status").str() {
            Some("completed") => TurnState::Completed,
            Some("interrupted") => TurnState::Interrupted,
            Some("failed") => TurnState::Failed,
            _ => return Some(Decoded::MALFORMED),
        }),
        "item/started" => match shared::item_kind(item.get("type").str().unwrap_or_default()) {
            "other" => return Some(Decoded::Ignored),
            kind => Change::ModelItem { streamed: matches!(kind, "message" | "reasoning") },
        },
        "item/completed" => Change::Item(shared::ended_item(item)),
        "item/autoApprovalReview/completed" => Change::ApprovalReview,
        "error" if params.get("willRetry").is_true() => Change::Retry,
        "error" => return Some(Decoded::Ignored),
        _ => return Some(Decoded::unknown(&[method], event)),
    };
    let turn = turn_id.repeated_id().or_else(|| turn.get("id").repeated_id());
    let time = time.integer().and_then(Time::from_millis);
    Some(
        Decoded::Event(Notification { thread: thread.repeated_id(), turn, time, kind })
            .drifted_if(has_drifted),
    )
}

fn reply(result: Value<'_>) -> Decoded<Notification> {
    let [agent, thread, response] = result.pick(["userAgent", "thread", "responseId"]);
    let kind = if let Some(agent) = agent.str() {
        let version = agent.split_once('/').and_then(|(_, rest)| rest.split(' ').next());
        Change::Initialized(version.and_then(Version::parse))
    } else if thread.is_object() {
        return thread_event(result, false);
    } else if response.exists() && result.get("inputTokens").exists() {
        match response.id_str().zip(nested_usage(result, CAMEL_CASE)) {
            Some((response, usage)) => Change::Sample(Box::new((response.into(), usage))),
            None => return Decoded::BAD_USAGE,
        }
    } else {
        return Decoded::Ignored;
    };
    Decoded::Event(Notification {
        thread: None,
        turn: result.get("sourceTurnId").id(),
        time: None,
        kind,
    })
}

fn thread_event(holder: Value<'_>, started: bool) -> Decoded<Notification> {
    let thread = holder.get("thread");
    let [id, origin, turns, model, provider, parent, git, folder] = thread.pick([
        "id",
        "forkedFromId",
        "turns",
        "model",
        "modelProvider",
        "parentThreadId",
        "gitInfo",
        "cwd",
    ]);
    let has_history = !origin.is_nothing() || turns.has_elements();
    let about = ThreadDescription {
        is_new: started && !has_history,
        model: model.id().or_else(|| holder.get("model").id()),
        provider: provider.id(),
        tier: stated_tier(holder),
        parent: parent.id(),
        project: shared::project(git.get("originUrl"), folder),
        folder: folder.id(),
    };
    let kind = Change::Thread(Box::new(about));
    Decoded::Event(Notification { thread: id.id(), turn: None, time: None, kind })
}

pub(super) fn skim(line: &[u8]) -> Option<Decoded<Notification>> {
    let (method, _) = string_after(line, r#"{"method":""#)?;
    (method != b"error" && str::from_utf8(method).is_ok_and(is_quiet)).then_some(Decoded::Ignored)
}

/// The notifications of 0.120.0 and 0.177.3 that have no bearing on usage.
///
/// `rawResponse/completed` does carry usage, but it is internal, and the counter repeats it.
#[rustfmt::skip]
fn is_quiet(method: &str) -> bool {
    if let Some(rest) = method.strip_prefix("thread/") {
        rest.starts_with("realtime/") || matches!(rest,
            "archived" | "attachment/updated" | "closed" | "compacted" | "deleted"
            | "environment/connected" | "environment/disconnected" | "goal/cleared"
            | "goal/updated" | "name/updated" | "prediction/updated" | "project/updated"
            | "queue/changed" | "readState/changed" | "sample/textDelta" | "search/partial"
            | "section/changed" | "status/changed" | "unarchived")
    } else if let Some(rest) = method.strip_prefix("turn/") {
        matches!(rest, "diff/updated" | "moderationMetadata" | "plan/updated")
    } else if let Some(rest) = method.strip_prefix("item/") {
        matches!(rest,
            "agentMessage/delta" | "autoApprovalReview/started" | "commandExecution/outputDelta"
            | "commandExecution/terminalInteraction" | "fileChange/outputDelta"
            | "fileChange/patchUpdated" | "mcpToolCall/progress" | "plan/delta"
            | "reasoning/summaryPartAdded" | "reasoning/summaryTextDelta" | "reasoning/textDelta")
    } else {
        matches!(method,
            "account/gatewayOAuth/changed" | "account/login/completed"
            | "account/rateLimits/updated" | "account/updated" | "app/list/updated"
            | "autoApprovalReview/strictReviewRequired" | "command/exec/outputDelta"
            | "configWarning" | "deprecationNotice" | "error"
            | "externalAgentConfig/import/completed" | "externalAgentConfig/import/progress"
            | "fs/changed" | "fuzzyFileSearch/sessionCompleted" | "fuzzyFileSearch/sessionUpdated"
            | "guardianWarning" | "hook/completed" | "hook/started"
            | "mcpServer/event/stream/notification" | "mcpServer/oauthLogin/completed"
            | "mcpServer/startupStatus/updated"
            | "model/safetyBuffering/updated" | "model/verification"
            | "modelProvider/authRecoveryCompleted" | "modelProvider/authRecoveryStarted"
            | "process/exited" | "process/outputDelta" | "project/changed"
            | "rawResponse/completed" | "rawResponseItem/completed"
            | "remoteControl/status/changed" | "serverRequest/resolved" | "skills/changed"
            | "warning" | "windows/worldWritableWarning" | "windowsSandbox/setupCompleted")
    }
}
