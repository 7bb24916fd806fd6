//! A trial's `result.json`, which has only the sum of the trial or of each of its steps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::update::Step;
use crate::json::Value;
use crate::model::{
    About, BlindSpot, ByModel, Code, Covers, Fact, Fingerprint, Id, Time, Total, Until, Usage, id,
    tokens_of,
};
use crate::runtimes::{Decoded, Emitter, FormatSpec, Marker, SourceRole, Translator};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct HarborResult;

#[derive(Debug)]
pub(crate) struct Outcome {
    trial: Id,
    /// Tells two trials of one name apart, such as a failed one and its retry.
    uuid: Option<Id>,
    time: Option<Time>,
    provider: Option<Id>,
    /// The usage of the trial or of each of its steps. One that is empty is not known.
    spent: Vec<ByModel>,
    /// Each step goes on in the session of the one before.
    resumes: bool,
    has_exception: bool,
    /// The agent has logs of its own, which are known to hold more.
    is_converted: bool,
}

const COUNTS: [&str; 4] = ["n_input_tokens", "n_output_tokens", "n_cache_tokens", "cost_usd"];

impl Translator for HarborResult {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"n_input_tokens", &["\""])],
        openings: &[],
        ..FormatSpec::lines("harbor-result", SourceRole::Record)
    };
    type Event = Box<Outcome>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        name.is_empty() && event.pick(["trial_name", "task_checksum"]).iter().all(|it| it.exists())
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Box<Outcome>>> {
        let [agent, steps] = event.pick(["agent_info", "step_results"]);
        let [model, provider] = agent.get("model_info").pick(["name", "provider"]);
        let mut parts: Vec<_> = steps.elements().collect();
        let has_exception =
            parts.iter().chain([&event]).any(|it| it.get("exception_info").is_object());
        if event.get("agent_result").is_object() || parts.is_empty() {
            parts = vec![event];
        }
        Some(Decoded::Event(Box::new(Outcome {
            trial: event.get("trial_name").id()?,
            uuid: event.get("id").id(),
            time: Step::time(event.get("finished_at")),
            provider: provider.id(),
            spent: parts.iter().map(|part| spent(part.get("agent_result"), model)).collect(),
            resumes: event.get("config").get("agent").get("resume_trajectory").is_true(),
            has_exception,
            is_converted: super::converted_runtime(agent).is_some(),
        })))
    }

    fn fold(&mut self, mut outcome: Box<Outcome>, out: &mut Emitter) -> Result<(), Code> {
        let key = Fingerprint::default();
        out.enter(&outcome.trial);
        out.at(outcome.time);
        out.use_provider(outcome.provider.as_deref());
        out.about(About {
            recorded: true,
            harness_names: [outcome.trial].into(),
            ..About::default()
        });
        if outcome.has_exception {
            out.gap(Code::FailedTurn, key);
        }
        if outcome.is_converted {
            out.blind_spot(BlindSpot::Unconverted, key, Until::Never);
        }
        if outcome.spent.iter().any(Vec::is_empty) {
            out.gap(Code::UsageNotReported, key);
        }
        // Where steps resume, Codex's and Claude Code's each include those before, and pi's do not.
        // Only the largest is certain.
        if outcome.resumes && outcome.spent.len() > 1 {
            outcome.spent.sort_by_key(|step| std::cmp::Reverse(tokens_of(step)));
            outcome.spent.truncate(1);
            out.gap(Code::AmbiguousBasis, key);
        }
        let mut by_model = BTreeMap::<_, Usage>::new();
        for (model, usage) in outcome.spent.into_iter().flatten() {
            let sum = by_model.get(&model).map_or(Some(usage), |sum| sum.plus(usage));
            by_model.insert(model, sum.ok_or(Code::InvalidUsage)?);
        }
        if !by_model.is_empty() {
            let id = id::local(Fingerprint::of(outcome.uuid.as_deref().unwrap_or_default()));
            let total = Total::new("result", id, Vec::from_iter(by_model), Covers::From(None));
            out.fact(Fact::Total(Box::new(total)));
        }
        Ok(())
    }
}

/// The usage in an agent's `result`. It is all that of `model`, unless a split by model adds up.
fn spent(result: Value<'_>, model: Value<'_>) -> ByModel {
    // Harbor writes 0 for counts that it does not know.
    let Some(sum) = super::total(result, COUNTS).filter(|sum| sum.total() > 0) else {
        return Vec::new();
    };
    let of_model = |(model, counts)| Some((id::if_short(model), super::total(counts, COUNTS)?));
    let by_model: ByModel = result.get("model_usage").members().filter_map(of_model).collect();
    if tokens_of(&by_model) == sum.total() { by_model } else { vec![(model.id(), sum)] }
}

/// The gap of the trial of `origin` while it has no result, with its thread and place. Reading the
/// result closes it.
#[cfg(feature = "read")]
pub(crate) fn awaited_result(
    origin: std::sync::Arc<crate::Origin>,
) -> (crate::runtimes::ThreadKey, crate::runtimes::Place, Fact) {
    use crate::model::Gap;
    use crate::runtimes::{Format, Place, Runtime, Scope, ThreadKey};

    let thread = ThreadKey::new(Runtime::Harbor, origin.trial.clone().unwrap_or_default());
    let scope = Scope::new(origin, Some(Format::HarborResult)).into();
    let gap = Gap::new(Code::UnfinishedTurn, Fingerprint::default());
    (thread, Place { scope, line: 0, time: None }, Fact::Gap(Gap { until: Until::Recorded, ..gap }))
}
