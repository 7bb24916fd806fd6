//! What the Harbor harness writes about any agent that it runs: ATIF trajectories, and the result
//! of each trial. They repeat the agent's own logs under other ids, and count only without those
//! (`reconcile/entries/harness_copies.rs`).

mod fold;
mod ids;
mod lines;
mod result;
mod trajectory;
mod update;

pub(super) use self::lines::AtifLines;
pub(super) use self::result::HarborResult;
#[cfg(feature = "read")]
pub(crate) use self::result::awaited_result;
pub(super) use self::trajectory::AtifTrajectory;
use super::{Files, Rules, Runtime, RuntimeSpec, nested_counts};
use crate::json::Value;
use crate::model::{Usage, Version};

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    rules: Rules { copies_agents: true, ..Rules::PLAIN },
    ..RuntimeSpec::new("harbor", Version(0, 26, 0), Files::NONE)
};

/// The runtime that Harbor gives this `name`, such as `claude-code`, if its own logs can be read.
pub(crate) fn runtime_named(name: &str) -> Option<Runtime> {
    let runtime = Runtime::from_name(name.split('-').next()?)?;
    (!matches!(runtime, Runtime::Unknown | Runtime::Harbor)).then_some(runtime)
}

/// The runtime whose own logs were converted, if `agent` is one.
fn converted_runtime(agent: Value<'_>) -> Option<Runtime> {
    runtime_named(agent.get("name").str()?)
}

/// Reads the input, output, cached input and cost of a whole run, which are under these `keys`.
fn total(object: Value<'_>, keys: [&str; 4]) -> Option<Usage> {
    let [input, output, cached, usd] = object.pick(keys);
    let usage = nested_counts([input, output, cached, Value::ABSENT, Value::ABSENT])?;
    Some(with_cost(usage, usd))
}

/// Harbor writes 0 for a cost that it does not know.
fn with_cost(usage: Usage, usd: Value<'_>) -> Usage {
    usage.with_recorded_usd(usd.number().filter(|&usd| usd > 0.0))
}
