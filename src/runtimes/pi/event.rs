//! What pi's sessions and streams have in common: the header, messages and usage.

use crate::json::Value;
use crate::model::{Code, Id, Time, Tokens, TurnState, Usage, id};
use crate::runtimes::{Decoded, Remarked, has_unknown_counts, time_in};

#[derive(Debug)]
pub(crate) struct PiEvent {
    /// When the entry was written. A fork's copy keeps the time of its original.
    pub(super) time: Option<Time>,
    pub(super) kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    Header {
        session: Id,
        project: Option<Id>,
        is_fork: bool,
    },
    /// A prompt, with the time at which it was typed.
    Prompt(Option<Time>),
    Reply {
        spent: Box<Spent>,
        state: TurnState,
    },
    /// A tool has ended or, in a stream, is at work. It may have sent requests of its own.
    Tool {
        call: Id,
        spent: Vec<Spent>,
        hides_usage: bool,
        has_ended: bool,
    },
    /// A request outside the conversation, such as a summary or a warming of the cache.
    Side(Box<Spent>),
    CompactionBegan,
    /// A compaction ended with nothing to show, or will be tried again.
    CompactionFailed {
        will_retry: bool,
    },
    /// An entry that has no bearing on usage.
    Other,
}

/// One request.
#[derive(Debug)]
pub(super) struct Spent {
    pub(super) id: Id,
    /// `None` for a summary from before 0.81, which kept no usage.
    pub(super) usage: Option<Usage>,
    pub(super) model: Option<Id>,
    pub(super) provider: Option<Id>,
    pub(super) ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Whole,
    /// The provider answered with an error, and billed nothing.
    Refused,
    /// The reply broke off, so its counts are at most those of its start.
    Cut,
}

impl Kind {
    pub(super) fn at(self, time: Option<Time>) -> PiEvent {
        PiEvent { time, kind: self }
    }
}

pub(super) fn is_header(event: Value<'_>) -> bool {
    event.pick(["id", "timestamp", "cwd"]).iter().all(|member| member.str().is_some())
}

pub(super) fn header(event: Value<'_>) -> Decoded<PiEvent> {
    let [id, time, folder, parent] = event.pick(["id", "timestamp", "cwd", "parentSession"]);
    let Some(session) = id.id() else { return Decoded::MALFORMED };
    let is_fork = !parent.is_nothing();
    Decoded::Event(Kind::Header { session, project: folder.id(), is_fork }.at(time_in(time)))
}

pub(super) fn made_at(message: Value<'_>) -> Option<Time> {
    message.get("timestamp").integer().and_then(Time::from_millis)
}

pub(super) fn message(message: Value<'_>) -> Decoded<Kind> {
    match message.get("role").str() {
        Some("user") => Decoded::Event(Kind::Prompt(made_at(message))),
        Some("assistant") => {
            let state = match message.get("stopReason").str() {
                Some("toolUse") => TurnState::Unfinished,
                Some("error") => TurnState::Failed,
                Some("aborted") => TurnState::Interrupted,
                _ => TurnState::Completed,
            };
            reply(message).map(|spent| Kind::Reply { spent: spent.into(), state })
        }
        Some("toolResult") => tool(message.get("toolCallId"), message, true),
        Some(_) if !message.carries_token_counts() => Decoded::Event(Kind::Other),
        Some(role) => Decoded::unknown(&["message/", role], message),
        None => Decoded::Invalid(Code::UnknownEvent),
    }
}

/// An entry's own id has 32 bits, and a stream lacks it. So a reply is known by the millisecond in
/// which its request began, with the provider's id or else its size.
fn reply(message: Value<'_>) -> Decoded<Spent> {
    let [began, response, reason, counts] =
        message.pick(["timestamp", "responseId", "stopReason", "usage"]);
    let Some((began, usage)) = began.integer().zip(usage(counts)) else {
        return Decoded::BAD_USAGE;
    };
    let ending = match reason.str() {
        Some("error") if response.is_nothing() && usage.total() == 0 => Ending::Refused,
        Some("error" | "aborted") => Ending::Cut,
        _ => Ending::Whole,
    };
    let id = match response.id_str() {
        Some(response) => id::local(format_args!("{began}-{response}")),
        None => id::local(format_args!("{began}-{}", usage.total())),
    };
    spent(id, message).map(|spent| Spent { ending, ..spent })
}

/// The `usage` of `holder`, which need not have any.
pub(super) fn spent(id: Id, holder: Value<'_>) -> Decoded<Spent> {
    let [counts, model, provider] = holder.pick(["usage", "model", "provider"]);
    let usage = usage(counts);
    if usage.is_none() && !counts.is_nothing() {
        return Decoded::BAD_USAGE;
    }
    let [model, provider] = [model, provider].map(Value::repeated_id);
    let is_known = |key: &str| COUNTS.contains(&key) || key == "cost";
    Decoded::Event(Spent { id, usage, model, provider, ending: Ending::Whole })
        .drifted_if(has_unknown_counts(counts, is_known))
}

/// An entry of the type `usage` or `branch_summary`.
pub(super) fn side_entry(entry: Value<'_>) -> Decoded<Kind> {
    let [id, time] = entry.pick(["id", "timestamp"]);
    let Some((id, time)) = id.id_str().zip(time_in(time)) else { return Decoded::BAD_USAGE };
    spent(id::local(format_args!("{}-{id}", time.millis())), entry).map(|it| Kind::Side(it.into()))
}

/// A stream's compaction has neither an id nor a time, so it is known by what it kept and its sizes.
pub(super) fn compaction(result: Value<'_>) -> Decoded<Kind> {
    let [kept, before, counts] = result.pick(["firstKeptEntryId", "tokensBefore", "usage"]);
    let [before, size] = [before, counts.get("totalTokens")].map(|it| it.count().unwrap_or(0));
    let id = id::local(format_args!("compaction-{}-{before}-{size}", kept.id_str().unwrap_or("")));
    spent(id, result).map(|spent| Kind::Side(spent.into()))
}

/// pi has no sub-agents of its own. The extension among its examples keeps a child's messages in
/// the `details` of its result, and the child writes no session.
pub(super) fn tool(call: Value<'_>, result: Value<'_>, has_ended: bool) -> Decoded<Kind> {
    let call = call.id().unwrap_or_default();
    let [details, own_usage] = result.pick(["details", "usage"]);
    let requests: Vec<_> = if own_usage.is_nothing() {
        let children = details.get("results").elements();
        let messages = children.flat_map(|child| child.get("messages").elements());
        messages
            .filter(|message| message.get("role").str() == Some("assistant"))
            .map(reply)
            .collect()
    } else {
        let ended = made_at(result).map_or(0, Time::millis);
        has_ended
            .then(|| spent(id::local(format_args!("{ended}-{call}")), result))
            .into_iter()
            .collect()
    };
    let hides_usage = has_ended && requests.is_empty() && details.carries_token_counts();
    Decoded::all_of(requests).map(|spent| Kind::Tool { call, spent, hides_usage, has_ended })
}

const COUNTS: [&str; 7] =
    ["input", "output", "cacheRead", "cacheWrite", "cacheWrite1h", "reasoning", "totalTokens"];

/// The four main counts are disjoint. Reasoning is within the output.
fn usage(counts: Value<'_>) -> Option<Usage> {
    let [fresh, output, cached, written, for_an_hour, reasoning, total] = counts.pick(COUNTS);
    let (cached, written) = (cached.count()?, written.count()?);
    let (input, output) = (fresh.count()? + cached + written, output.count()?);
    // Some providers state a total with more in it than its parts, such as Google's thoughts.
    let output = output.max(total.optional_count()?.unwrap_or(0).saturating_sub(input));
    let reasoning = reasoning.optional_count()?.filter(|&reasoning| reasoning <= output);
    let fields = [None, Some(input), Some(output), Some(cached), Some(written), reasoning];
    let lifetimes = for_an_hour.count().map(|long| [written.saturating_sub(long), long]);
    let usage =
        Usage::new(Tokens::from_fields(fields))?.with_lifetimes(lifetimes.unwrap_or_default());
    Some(usage.with_recorded_usd(counts.get("cost").get("total").number()))
}

pub(super) fn remarks(message: Value<'_>, out: &mut Remarked) {
    let [call, content] = message.pick(["toolCallId", "content"]);
    out.result(call, content);
    for block in content.elements().filter(|block| block.get("type").str() == Some("toolCall")) {
        out.call(block.get("id"), block.get("name"), false);
    }
}
