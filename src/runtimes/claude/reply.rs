//! A reply of the model and a sum by model, which are the same in streams and transcripts.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{ByModel, Code, Fact, Fingerprint, Id, Item, Request, Role, Tokens, Usage};
use crate::runtimes::{Emitter, has_unknown_counts};

/// The keys of the four counts, which do not overlap: input, output, cache read and cache write.
const COUNTS: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
const SUMS: [&str; 4] =
    ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];

/// One line of a reply. Each content block has a line of its own, with the whole usage again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(super) id: Box<str>,
    pub(super) model: Option<Id>,
    pub(super) tier: Option<Id>,
    /// It may be that of the reply's start.
    pub(super) usage: Usage,
    /// What other models did for it, which is not in `usage`.
    advisors: ByModel,
    /// The line says why the reply stopped.
    pub(super) has_stopped: bool,
    pub(super) calls_tool: bool,
    pub(super) is_aborted: bool,
    #[serde(skip)]
    item: Option<Item>,
}

/// What an `assistant` line is.
pub(super) enum Assistant {
    /// With whether its usage has counts that we do not know.
    Reply(Box<Reply>, bool),
    /// A notice that Claude Code wrote itself. It made no request.
    Notice {
        is_error: bool,
    },
    Invalid,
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
    let [details, split] = object.pick(["output_tokens_details", "cache_creation"]);
    let lifetimes = split.pick(["ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"]);
    usage_of(object.pick(COUNTS), details.get("thinking_tokens"), lifetimes)
}

/// Nothing here has a total, so any unknown count may be one that is billed.
fn has_drifted(usage: Value<'_>) -> bool {
    let is_part = |key: &str| {
        matches!(key, "cache_creation" | "output_tokens_details" | "iterations" | "server_tool_use")
    };
    has_unknown_counts(usage, |key| COUNTS.contains(&key) || is_part(key))
}

/// A `modelUsage` object, and whether it has counts that we do not know.
pub(super) fn by_model(object: Value<'_>) -> Option<(ByModel, bool)> {
    const PARTS: [&str; 3] = [
        "thinkingTokens",
        "cacheCreationEphemeral5mInputTokens",
        "cacheCreationEphemeral1hInputTokens",
    ];
    let (mut models, mut has_drifted) = (Vec::new(), false);
    for (model, sums) in object.members() {
        // A sum that is missing may have any name now.
        let is_whole = sums.pick(SUMS).iter().all(|sum| sum.exists());
        let is_no_count = |key: &str| {
            matches!(key, "costUSD" | "contextWindow" | "webSearchRequests")
                || is_whole && !key.to_ascii_lowercase().contains("token")
        };
        let [thinking, short, long] = sums.pick(PARTS);
        let model = Some(model).filter(|model| (1..=256).contains(&model.len()));
        models.push((model.map(Id::from), usage_of(sums.pick(SUMS), thinking, [short, long])?));
        let is_known =
            |key: &str| SUMS.contains(&key) || PARTS.contains(&key) || key == "maxOutputTokens";
        has_drifted |= has_unknown_counts(sums, |key| is_known(key) || is_no_count(key));
        has_drifted |= sums.members().any(|(_, nested)| has_unknown_counts(nested, is_no_count));
    }
    object.is_object().then_some((models, has_drifted))
}

impl Assistant {
    pub(super) fn read(line: Value<'_>) -> Self {
        let [message, aborted, cut, error] =
            line.pick(["message", "aborted", "isAbortedMidStream", "error"]);
        let [id, model, counts, stop, content] =
            message.pick(["id", "model", "usage", "stop_reason", "content"]);
        if model.str() == Some("<synthetic>") {
            return Self::Notice {
                is_error: !error.is_nothing() || line.get("isApiErrorMessage").is_true(),
            };
        }
        let Some((id, usage)) = id.id_str().zip(usage(counts)) else { return Self::Invalid };
        let [iterations, tier, speed] = counts.pick(["iterations", "service_tier", "speed"]);
        let others = iterations.elements().filter(|step| step.get("type").str() != Some("message"));
        let (mut advisors, mut has_drifted) = (Vec::new(), has_drifted(counts));
        for step in others {
            match self::usage(step).filter(|_| step.get("type").str() == Some("advisor_message")) {
                Some(usage) => advisors.push((step.get("model").id(), usage)),
                None => has_drifted |= step.holds_nonzero_number(),
            }
        }
        let block = content.elements().last();
        let [kind, tool] =
            block.map_or([None; 2], |block| block.pick(["type", "name"]).map(Value::str));
        let reply = Reply {
            id: id.into(),
            model: model.id(),
            tier: [speed, tier]
                .into_iter()
                .find(|tier| tier.str().is_some_and(|name| name != "standard"))
                .and_then(Value::id),
            usage,
            advisors,
            has_stopped: !stop.is_nothing(),
            calls_tool: kind == Some("tool_use") || stop.str() == Some("tool_use"),
            is_aborted: aborted.is_true() || cut.is_true(),
            item: item_kind(kind, tool).map(Item::of),
        };
        Self::Reply(Box::new(reply), has_drifted)
    }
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
    /// Whether it has the output count of its start. No call of a tool is this short.
    pub(super) fn lacks_output(&self) -> bool {
        !self.has_stopped && self.calls_tool && self.usage.tokens().output_tokens <= Some(10)
    }

    /// States its requests in the present thread and turn.
    pub(super) fn state(&self, role: Role, out: &mut Emitter) {
        for (nth, (model, usage)) in self.advisors.iter().enumerate() {
            out.use_model(model.clone());
            out.fact(Fact::Request(Request {
                role,
                ..Request::new(format!("{}/advisor-{nth}", self.id).into(), *usage)
            }));
        }
        out.use_model(self.model.clone());
        out.scope.tier.clone_from(&self.tier);
        out.fact(Fact::Request(Request { role, ..Request::new(self.id.clone(), self.usage) }));
        if let Some(item) = self.item {
            out.item(item);
        }
        if self.is_aborted {
            // It has the counts of its start, and the provider may bill more.
            out.gap(Code::LostRequest, Fingerprint::of(&self.id));
        }
    }
}
