//! ATIF 2: JSON Lines, with a row for each session, trajectory and step.

use serde::{Deserialize, Serialize};

use super::fold::Trajectories;
use super::update::{Step, Thread, Update};
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Decoded, Emitter, FormatSpec, Marker, SourceRole, Translator, nested_usage};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AtifLines(Trajectories);

const COUNTS: [&str; 5] = [
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
];
const SUM: [&str; 4] =
    ["total_input_tokens", "total_output_tokens", "total_cache_read_tokens", "total_cost_usd"];

impl Translator for AtifLines {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"metrics", &["\""])],
        ..FormatSpec::lines("atif-lines", SourceRole::Record)
    };
    type Event = Vec<Update>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        match name {
            "meta" => event.get(name).get("schema_version").starts_with("ATIF-v2"),
            "step" | "trajectory" => {
                event.get("trajectory_id").exists() && event.get(name).is_object()
            }
            _ => false,
        }
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Vec<Update>>> {
        let name = event.get("type").str()?;
        let body = event.get(name);
        let id = match (name, event.get("trajectory_id").id()) {
            ("meta" | "session", _) => return Some(Decoded::Ignored),
            ("trajectory" | "step", Some(id)) if body.is_object() => id,
            ("trajectory" | "step", _) => return Some(Decoded::MALFORMED),
            _ => return Some(Decoded::unknown(&[name], event)),
        };
        if name == "trajectory" {
            let [parent, agent, sum, status] =
                body.pick(["parent_trajectory_id", "agent", "final_metrics", "status"]);
            let is_sub_agent = body.get("parent_reason").str() == Some("subagent");
            let sum = super::total(sum, SUM).filter(|_| parent.is_nothing());
            let (parent, model) =
                (parent.id().filter(|_| is_sub_agent), agent.get("model").get("name").id());
            let mut updates = vec![Update::Thread(Thread { id, parent, model })];
            updates.extend(sum.map(Update::Sum));
            updates.extend(super::converted_runtime(agent).map(|_| Update::Converted));
            updates.extend(status.str().filter(|&it| it != "completed").map(|_| Update::Stopped));
            return Some(Decoded::Event(updates));
        }
        let [number, time, model, metrics, calls, original] = body.pick([
            "step_id",
            "start_time",
            "model",
            "metrics",
            "llm_call_count",
            "original_trajectory_id",
        ]);
        let usage = nested_usage(metrics, COUNTS);
        if usage.is_none() && metrics.carries_token_counts() {
            return Some(Decoded::BAD_USAGE);
        }
        let step = Step {
            number: number.count().unwrap_or(0),
            time: Step::time(time),
            model: model.get("name").id(),
            usage: usage.map(|usage| super::with_cost(usage, metrics.get("cost_usd"))),
            unsummed: 0,
            calls: calls.count(),
            is_copy: original.id().is_some_and(|original| original != id),
        };
        Some(Decoded::Event(vec![
            Update::Thread(Thread { id, parent: None, model: None }),
            Update::Step(step),
        ]))
    }

    fn fold(&mut self, updates: Vec<Update>, out: &mut Emitter) -> Result<(), Code> {
        self.0.fold(updates, out);
        Ok(())
    }

    fn close(&mut self, out: &mut Emitter) {
        self.0.close(out);
    }
}
