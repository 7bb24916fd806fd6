//! What the Harbor harness writes about any agent that it runs: ATIF trajectories, and the result
//! of each trial. They repeat the agent's own logs under other ids, so `read::trial` picks one of
//! the three in each trial.

mod fold;
mod lines;
mod result;
mod trajectory;

pub(super) use self::lines::AtifLines;
pub(super) use self::result::HarborResult;
pub(super) use self::trajectory::AtifTrajectory;
use super::{Files, RuntimeSpec, nested_counts};
use crate::json::Value;
use crate::model::{Usage, Version};

pub(super) const SPEC: RuntimeSpec = RuntimeSpec::new("harbor", Version(0, 26, 0), Files::NONE);

impl super::Runtime {
    /// Whether its files only repeat what some agent reported.
    #[cfg(feature = "read")]
    pub(crate) fn is_harness(self) -> bool {
        self == Self::Harbor
    }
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
