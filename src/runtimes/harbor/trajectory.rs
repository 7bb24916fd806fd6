//! ATIF 1: one document with a list of steps, and perhaps the trajectories of its sub-agents.

use serde::{Deserialize, Serialize};

use super::fold::Trajectories;
use super::ids::file_key;
use super::update::{Step, Thread, Update};
use crate::json::Value;
use crate::model::{Code, Id, Tokens, Usage, Version};
use crate::runtimes::{
    Container, Decoded, Emitter, FormatSpec, Marker, Runtime, SourceRole, Translator, nested_counts,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AtifTrajectory(Trajectories);

const SUM: [&str; 4] =
    ["total_prompt_tokens", "total_completion_tokens", "total_cached_tokens", "total_cost_usd"];

/// What Harbor writes in place of a session's id that it does not know.
const PLACEHOLDERS: [&str; 2] = ["unknown", "copilot-cli"];

impl Translator for AtifTrajectory {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"prompt_tokens", &["\""])],
        container: Container::Document(&[&["steps"], &["subagent_trajectories", "steps"]]),
        openings: &[],
        ..FormatSpec::lines("atif", SourceRole::Record)
    };
    type Event = Vec<Update>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        name.is_empty() && event.get("schema_version").starts_with("ATIF-v1")
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Vec<Update>>> {
        if !Self::recognise(event, "") {
            return None;
        }
        let mut updates = Vec::new();
        let mut ids = event.pick(["session_id", "trajectory_id"]).into_iter().filter_map(Value::id);
        let id = ids.find(|id| !PLACEHOLDERS.contains(&&**id));
        read(event, id.unwrap_or_default(), None, &mut updates);
        Some(Decoded::all_of(updates))
    }

    fn fold(&mut self, updates: Vec<Update>, out: &mut Emitter) -> Result<(), Code> {
        self.0.fold(updates, out);
        Ok(())
    }

    fn close(&mut self, out: &mut Emitter) {
        self.0.close(out);
    }
}

/// Reads the `trajectory` of the thread `id`, and then those within it.
fn read(trajectory: Value<'_>, id: Id, parent: Option<Id>, out: &mut Vec<Decoded<Update>>) {
    let [agent, steps, sum, next, children] = trajectory.pick([
        "agent",
        "steps",
        "final_metrics",
        "continued_trajectory_ref",
        "subagent_trajectories",
    ]);
    // Copilot CLI names its session only at its end.
    let session =
        sum.get("extra").get("copilot_result").get("sessionId").id().filter(|it| *it != id);
    let sum = super::total(sum, SUM);
    let model = agent.get("model_name").id();
    let converted = super::converted_runtime(agent).filter(|_| parent.is_none());
    let is_awaited = parent.is_some() && trajectory.get("trajectory_id").id().is_none();
    let thread = Thread { id: id.clone(), parent, model };
    let mut updates =
        vec![if is_awaited { Update::AwaitedThread(thread) } else { Update::Thread(thread) }];
    updates.extend(session.map(Update::Session));
    updates.extend(converted.map(|_| Update::Converted));
    updates.extend(sum.map(Update::Sum));
    updates.extend(next.str().map(|_| Update::Continued));
    out.extend(updates.into_iter().map(Decoded::Event));
    for step in steps.elements() {
        out.push(read_step(step, agent));
        let results = step.get("observation").get("results").elements();
        let references = results.flat_map(|it| it.get("subagent_trajectory_ref").elements());
        out.extend(references.filter_map(|it| delegation(it, &id)).map(Decoded::Event));
    }
    for child in children.elements() {
        let own = child.get("trajectory_id").id().or(child.get("session_id").id());
        read(child, own.unwrap_or_else(|| id.clone()), Some(id.clone()), out);
    }
}

/// What a `reference` in a step of the thread `own` says of a sub-agent in another file.
fn delegation(reference: Value<'_>, own: &Id) -> Option<Update> {
    let [path, session, trajectory] =
        reference.pick(["trajectory_path", "session_id", "trajectory_id"]);
    let file = Update::DelegatedToFile(file_key(path.str()?));
    // A sub-agent may share its parent's session. Then only the name of its file identifies it.
    let thread = session.id().or(trajectory.id()).filter(|thread| thread != own);
    Some(thread.map_or(file, Update::Delegated))
}

fn read_step(step: Value<'_>, agent: Value<'_>) -> Decoded<Update> {
    let [number, time, model, metrics, calls, is_copy] = step.pick([
        "step_id",
        "timestamp",
        "model_name",
        "metrics",
        "llm_call_count",
        "is_copied_context",
    ]);
    let stated = usage(metrics);
    let usage = stated.and_then(|usage| with_omitted_counts(usage, metrics.get("extra"), agent));
    if usage.is_none() && metrics.holds_nonzero_number() {
        return Decoded::BAD_USAGE;
    }
    Decoded::Event(Update::Step(Step {
        number: number.count().unwrap_or(0),
        time: Step::time(time),
        model: model.id(),
        usage,
        unsummed: usage.zip(stated).map_or(0, |(all, stated)| all.total() - stated.total()),
        calls: calls.count(),
        is_copy: is_copy.is_true(),
    }))
}

/// ATIF 1 has no field for cache writes or reasoning. Harbor's converters keep them in `extra`,
/// under the names that Codex and Claude Code give them.
fn usage(metrics: Value<'_>) -> Option<Usage> {
    let [input, output, cached, usd, extra] =
        metrics.pick(["prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd", "extra"]);
    let [written, created, lifetimes, reasoning] = extra.pick([
        "cache_write_input_tokens",
        "cache_creation_input_tokens",
        "cache_creation",
        "reasoning_output_tokens",
    ]);
    let written = if written.exists() { written } else { created };
    let usage = nested_counts([input, output, cached, written, reasoning])
        .or_else(|| nested_counts([input, output, cached, Value::ABSENT, Value::ABSENT]))?;
    let lifetimes = lifetimes.pick(["ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"]);
    Some(super::with_cost(usage.with_lifetimes(lifetimes.map(|it| it.count().unwrap_or(0))), usd))
}

/// Harbor leaves OpenCode's cache writes out of a step's input, and its reasoning out of the output.
/// Both are in `extra`. The output of an older release may hold the reasoning already.
fn with_omitted_counts(usage: Usage, extra: Value<'_>, agent: Value<'_>) -> Option<Usage> {
    if super::converted_runtime(agent) != Some(Runtime::OpenCode) {
        return Some(usage);
    }
    let version = agent.get("version").str().and_then(Version::parse);
    let is_apart = version >= Runtime::OpenCode.rules().reasoning_apart_since;
    let [written, reasoning] = extra.pick(["cache_write_tokens", "reasoning_tokens"]);
    let (written, reasoning) = (written.count(), reasoning.count().filter(|_| is_apart));
    let tokens = usage.tokens();
    let whole = Usage::new(Tokens {
        total_tokens: None,
        input_tokens: tokens.input_tokens.map(|input| input + written.unwrap_or(0)),
        output_tokens: tokens.output_tokens.map(|output| output + reasoning.unwrap_or(0)),
        cache_write_input_tokens: written,
        reasoning_output_tokens: reasoning,
        ..tokens
    })?;
    Some(whole.with_cost(usage.cost()))
}
