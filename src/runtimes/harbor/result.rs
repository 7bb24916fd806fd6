//! A trial's `result.json`, which has only the sum of the trial or of each of its steps.

use serde::{Deserialize, Serialize};

use super::fold::Step;
use crate::json::Value;
use crate::model::{Code, Covers, Fact, Fingerprint, Id, Time, Total, Usage, id};
use crate::runtimes::{Decoded, Emitter, FormatSpec, Marker, SourceRole, Translator};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct HarborResult;

#[derive(Debug)]
pub(crate) struct Outcome {
    trial: Id,
    time: Option<Time>,
    provider: Option<Id>,
    /// The usage of each model, if it is known.
    spent: Vec<Option<(Option<Id>, Usage)>>,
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
        let [trial, agent, whole, steps, time] =
            event.pick(["trial_name", "agent_info", "agent_result", "step_results", "finished_at"]);
        let [model, provider] = agent.get("model_info").pick(["name", "provider"]);
        let mut results: Vec<_> = steps.elements().map(|step| step.get("agent_result")).collect();
        if whole.is_object() || results.is_empty() {
            results = vec![whole];
        }
        let mut spent = Vec::new();
        for result in results {
            let sum = super::total(result, COUNTS).filter(|sum| sum.total() > 0);
            let by_model = result.get("model_usage").members().map(|(model, counts)| {
                Some(((model.len() <= 256).then(|| model.into()), super::total(counts, COUNTS)?))
            });
            let by_model: Vec<_> = by_model.flatten().collect();
            let tokens = by_model.iter().fold(0_u64, |all, (_, it)| all.saturating_add(it.total()));
            if sum.is_some_and(|sum| sum.total() == tokens) {
                spent.extend(by_model.into_iter().map(Some));
            } else {
                spent.push(sum.map(|sum| (model.id(), sum)));
            }
        }
        let (trial, time, provider) = (trial.id()?, Step::time(time), provider.id());
        Some(Decoded::Event(Box::new(Outcome { trial, time, provider, spent })))
    }

    fn fold(&mut self, outcome: Box<Outcome>, out: &mut Emitter) -> Result<(), Code> {
        out.enter(&outcome.trial);
        out.at(outcome.time);
        out.use_provider(outcome.provider.as_deref());
        if outcome.spent.iter().any(Option::is_none) {
            out.gap(Code::UsageNotReported, Fingerprint::default());
        }
        let mut by_model = std::collections::BTreeMap::<_, Usage>::new();
        for (model, usage) in outcome.spent.into_iter().flatten() {
            let sum = by_model.get(&model).map_or(Some(usage), |sum| sum.plus(usage));
            by_model.insert(model, sum.ok_or(Code::InvalidUsage)?);
        }
        if !by_model.is_empty() {
            let (id, spent) =
                (id::local(Fingerprint::of(&outcome.trial)), Vec::from_iter(by_model));
            out.fact(Fact::Total(Box::new(Total::new("result", id, spent, Covers::From(None)))));
        }
        Ok(())
    }
}
