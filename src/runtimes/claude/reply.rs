//! A reply of the model and a sum by model, which are the same in streams and transcripts.

use serde::{Deserialize, Serialize};

use super::terms::{self, Terms};
use crate::json::Value;
use crate::model::{
    ByModel, Code, Fact, Fingerprint, Id, Item, MAX_START_OUTPUT, Request, Role, Tokens, Usage, id,
};
use crate::runtimes::{Emitter, has_unknown_counts};

/// The keys of the four counts, which do not overlap: input, output, cache read and cache write.
const COUNTS: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
const SUMS: [&str; 4] =
    ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];

/// A text of this length takes far more than [`MAX_START_OUTPUT`] tokens. So does any call of a tool.
const LONG_TEXT_BYTES: usize = 128;

/// One line of a reply. Each content block has a line of its own, with the whole usage again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(super) id: Box<str>,
    /// Stands for the request's id, by which telemetry knows it.
    alias: Fingerprint,
    pub(super) model: Option<Id>,
    pub(super) terms: Terms,
    /// The counts may be those of the reply's start.
    pub(super) usage: Usage,
    /// The requests that the provider made for this reply and left out of `usage`: an advisor's, a
    /// compaction, or a first attempt that a model declined. Each has its kind and its model.
    side_requests: Vec<(SideRequest, Option<Id>, Usage)>,
    /// The line says why the reply stopped.
    pub(super) has_stopped: bool,
    pub(super) calls_tool: bool,
    /// The line has more content than its output count allows, so the count is that of the start.
    pub(super) has_start_counts: bool,
    /// The call of a web tool, which asks a model itself.
    pub(super) web_call: Option<Fingerprint>,
    pub(super) is_aborted: bool,
    #[serde(skip)]
    item: Option<Item>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum SideRequest {
    Advisor,
    Compaction,
    Declined,
}

/// What an `assistant` line is.
pub(super) enum Assistant {
    /// A reply, and whether its usage has counts that we do not know.
    Reply(Box<Reply>, bool),
    Notice(Notice),
    Invalid,
}

/// A line that Claude Code wrote itself in the model's name. It stands for no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Notice {
    /// The provider refused the request, as for a usage limit or a login, so it cost nothing.
    Refused,
    /// The request failed in another way, and may have been billed.
    Failed,
    Other,
}

impl Notice {
    fn read(line: Value<'_>, content: Value<'_>) -> Self {
        const REFUSED: [&str; 4] =
            ["rate_limit", "authentication_failed", "billing_error", "invalid_request"];
        let [error, status, is_error] = line.pick(["error", "apiErrorStatus", "isApiErrorMessage"]);
        let text = content.str().or_else(|| content.elements().next()?.get("text").str());
        if !status.is_nothing()
            || error.str().is_some_and(|error| REFUSED.contains(&error))
            || text.is_some_and(tells_of_refusal)
        {
            Self::Refused
        } else if !error.is_nothing() || is_error.is_true() {
            Self::Failed
        } else {
            Self::Other
        }
    }
}

/// Whether a notice says that a request was refused. Old releases write nothing but this text.
fn tells_of_refusal(text: &str) -> bool {
    const SIGNS: [&str; 10] = [
        "limit reached",
        "hit your",
        "usage limit",
        "extra usage",
        "/login",
        "invalid api key",
        "not logged in",
        "credit balance",
        "prompt is too long",
        "overloaded errors",
    ];
    // Only the start of a long string is kept as it was written.
    let start = text[..text.floor_char_boundary(100)].to_ascii_lowercase();
    let status =
        start.strip_prefix("api error: ").and_then(|rest| rest.get(..3)?.parse::<u16>().ok());
    status >= Some(400) || SIGNS.iter().any(|sign| start.contains(sign))
}

fn usage_of(
    counts: [Value<'_>; 4],
    reasoning: Value<'_>,
    lifetimes: [Value<'_>; 2],
) -> Option<Usage> {
    let [input, output, read, write] = counts;
    let (read, write, output) = (read.optional_count()?, write.optional_count()?, output.count()?);
    let input = input.count()? + read.unwrap_or(0) + write.unwrap_or(0);
    let reasoning = reasoning.count().filter(|&reasoning| reasoning <= output);
    let usage =
        Usage::new(Tokens::from_fields([None, Some(input), Some(output), read, write, reasoning]))?;
    Some(usage.with_lifetimes(lifetimes.map(|count| count.count().unwrap_or(0))))
}

/// The API's usage object. The sum field counts, since the split by lifetime may be all zeros.
pub(super) fn usage(object: Value<'_>) -> Option<Usage> {
    let [details, split, tools] =
        object.pick(["output_tokens_details", "cache_creation", "server_tool_use"]);
    let lifetimes = split.pick(["ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"]);
    let usage = usage_of(object.pick(COUNTS), details.get("thinking_tokens"), lifetimes)?;
    Some(usage.with_web_searches(tools.get("web_search_requests").count().unwrap_or(0)))
}

/// Nothing here has a total, so any unknown count may be one that is billed.
fn has_drifted(usage: Value<'_>) -> bool {
    let is_part = |key: &str| {
        matches!(key, "cache_creation" | "output_tokens_details" | "iterations" | "server_tool_use")
    };
    has_unknown_counts(usage, |key| COUNTS.contains(&key) || is_part(key))
}

/// A `modelUsage` object on this `line`, and whether it has counts that we do not know.
pub(super) fn by_model(line: Value<'_>, object: Value<'_>) -> Option<(ByModel, bool)> {
    const PARTS: [&str; 3] = [
        "thinkingTokens",
        "cacheCreationEphemeral5mInputTokens",
        "cacheCreationEphemeral1hInputTokens",
    ];
    let (mut models, mut has_drifted) = (ByModel::new(), false);
    for (model, sums) in object.members() {
        // A sum that is missing may have any name now.
        let is_whole = sums.pick(SUMS).iter().all(|sum| sum.exists());
        let is_no_count = |key: &str| {
            matches!(key, "costUSD" | "contextWindow" | "webSearchRequests")
                || is_whole && !key.to_ascii_lowercase().contains("token")
        };
        let [thinking, short, long] = sums.pick(PARTS);
        let model = terms::model_of_sums(model, sums);
        let usage = usage_of(sums.pick(SUMS), thinking, [short, long])?
            .with_web_searches(sums.get("webSearchRequests").count().unwrap_or(0))
            .with_recorded_usd(terms::recorded_usd(line, model.as_deref(), sums));
        // One model may have two keys, such as `claude-opus-5` and `claude-opus-5[1m]`.
        match models.iter_mut().find(|(other, _)| *other == model) {
            Some((_, sum)) => *sum = sum.plus(usage)?,
            None => models.push((model, usage)),
        }
        let is_known =
            |key: &str| SUMS.contains(&key) || PARTS.contains(&key) || key == "maxOutputTokens";
        has_drifted |= has_unknown_counts(sums, |key| is_known(key) || is_no_count(key));
        has_drifted |= sums.members().any(|(_, nested)| has_unknown_counts(nested, is_no_count));
    }
    object.is_object().then_some((models, has_drifted))
}

impl Assistant {
    pub(super) fn read(line: Value<'_>) -> Self {
        let [message, aborted, cut, request, printed_request] =
            line.pick(["message", "aborted", "isAbortedMidStream", "requestId", "request_id"]);
        let [id, model, counts, stop, content] =
            message.pick(["id", "model", "usage", "stop_reason", "content"]);
        if model.str() == Some("<synthetic>") {
            return Self::Notice(Notice::read(line, content));
        }
        let Some((id, usage)) = id.id_str().zip(usage(counts)) else { return Self::Invalid };
        let (side_requests, has_unknown_iteration) = side_requests(counts.get("iterations"));
        let block = content.elements().last();
        let [kind, tool, text, thinking, call] = block.map_or([None; 5], |it| {
            it.pick(["type", "name", "text", "thinking", "id"]).map(Value::str)
        });
        let calls_tool = kind == Some("tool_use") || stop.str() == Some("tool_use");
        let is_long =
            calls_tool || text.or(thinking).is_some_and(|text| text.len() >= LONG_TEXT_BYTES);
        let request = request.str().or(printed_request.str());
        let reply = Reply {
            alias: request.map(id::alias).unwrap_or_default(),
            id: id.into(),
            model: model.id(),
            terms: Terms::of_reply(id, request, counts),
            usage,
            side_requests,
            has_stopped: !stop.is_nothing(),
            calls_tool,
            has_start_counts: is_long
                && stop.is_nothing()
                && usage.tokens().output_tokens <= Some(MAX_START_OUTPUT),
            web_call: call
                .filter(|_| matches!(tool, Some("WebSearch" | "WebFetch")))
                .map(Fingerprint::of),
            is_aborted: aborted.is_true() || cut.is_true(),
            item: item_kind(kind, tool).map(Item::of),
        };
        Self::Reply(Box::new(reply), has_unknown_iteration || has_drifted(counts))
    }
}

/// The `iterations` of a reply that its own counts leave out, and whether one is of an unknown kind.
///
/// A `message` iteration is normally the reply itself. But if the model declined and another took
/// over, the reply is the `fallback_message`, and the declined attempt is billed if it had output.
fn side_requests(iterations: Value<'_>) -> (Vec<(SideRequest, Option<Id>, Usage)>, bool) {
    let has_fallback =
        || iterations.elements().any(|it| it.get("type").str() == Some("fallback_message"));
    let mut requests = Vec::new();
    let mut has_unknown = false;
    for iteration in iterations.elements() {
        let kind = match iteration.get("type").str() {
            Some("message")
                if has_fallback() && iteration.get("output_tokens").count() > Some(0) =>
            {
                Some(SideRequest::Declined)
            }
            Some("message" | "fallback_message") => continue,
            Some("advisor_message") => Some(SideRequest::Advisor),
            Some("compaction") => Some(SideRequest::Compaction),
            _ => None,
        };
        match kind.zip(usage(iteration)) {
            Some((kind, usage)) => requests.push((kind, iteration.get("model").id(), usage)),
            None => has_unknown |= iteration.holds_nonzero_number(),
        }
    }
    (requests, has_unknown)
}

fn item_kind(block: Option<&str>, tool: Option<&str>) -> Option<&'static str> {
    Some(match (block?, tool) {
        ("text", _) => "message",
        ("thinking" | "redacted_thinking", _) => "reasoning",
        (_, Some("Bash")) => "command",
        (_, Some("Edit" | "Write" | "MultiEdit" | "NotebookEdit")) => "file-change",
        (_, Some("Agent" | "Task")) => "sub-agent",
        (_, Some(_)) => "tool",
        _ => "other",
    })
}

impl Reply {
    pub(super) fn has_output_beyond_start(&self) -> bool {
        self.usage.tokens().output_tokens > Some(MAX_START_OUTPUT)
    }

    /// States the reply's requests in the present thread and turn.
    pub(super) fn state(&self, role: Role, out: &mut Emitter) {
        for (nth, (kind, model, usage)) in self.side_requests.iter().enumerate() {
            // An advisor is another model's request, at the standard tier.
            let (name, tier) = match kind {
                SideRequest::Advisor => ("advisor", None),
                SideRequest::Compaction => ("compaction", self.terms.tier.clone()),
                SideRequest::Declined => ("declined", self.terms.tier.clone()),
            };
            out.use_model(model.clone().or_else(|| self.model.clone()));
            Terms { tier, ..self.terms.clone() }.apply(out);
            let id = format!("{}/{name}-{nth}", self.id).into();
            out.fact(Fact::Request(Request { role, ..Request::new(id, *usage) }));
        }
        out.use_model(self.model.clone());
        self.terms.apply(out);
        let is_final = self.has_stopped && self.usage.total() > 0;
        out.fact(Fact::Request(Request {
            role,
            is_final,
            alias: self.alias,
            ..Request::new(self.id.clone(), self.usage)
        }));
        if let Some(item) = self.item {
            out.item(item);
        }
        if self.is_aborted {
            // An aborted reply has the counts of its start, and the provider may bill more.
            out.gap(Code::LostRequest, Fingerprint::of(&self.id));
        }
    }
}
