//! What differs between the sides apart from the metric: models, releases, cache hits and
//! sub-agents.

use std::collections::BTreeSet;

use serde::Serialize;

use super::attempt::Attempt;

/// The least change in one task's cache hit rate that is reported, in percentage points. Smaller
/// changes happen by chance.
pub const TASK_CACHE_POINTS: f64 = 20.0;
/// The same threshold for the whole suite, whose rate varies less.
pub const SUITE_CACHE_POINTS: f64 = 10.0;

/// The circumstances of one side's attempts. `None` means unknown, and is never reported as
/// unchanged.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Circumstances {
    pub models: Option<BTreeSet<String>>,
    pub runtimes: Option<BTreeSet<String>>,
    /// The share of the input that was cached.
    pub cache_hit_percent: Option<f64>,
    pub has_sub_agents: Option<bool>,
}

impl Circumstances {
    pub fn of<'a>(attempts: impl Iterator<Item = &'a Attempt> + Clone) -> Self {
        let known = |names: BTreeSet<String>| (!names.is_empty()).then_some(names);
        let parts = attempts.clone().flat_map(|attempt| attempt.parts.iter().flatten());
        let input = attempts.clone().try_fold((0.0, 0.0), |(cached, all), attempt| {
            let whole = attempt.as_one_part();
            Some((cached + whole.cached? as f64, all + whole.input? as f64))
        });
        let has_parts = attempts.clone().all(|attempt| attempt.parts.is_some());
        Self {
            models: known(parts.clone().filter_map(|part| part.model.clone()).collect()),
            runtimes: known(attempts.flat_map(|attempt| attempt.runtimes.clone()).collect()),
            cache_hit_percent: input
                .filter(|&(_, all)| all > 0.0)
                .map(|(cached, all)| (cached / all * 1000.0).round() / 10.0),
            has_sub_agents: has_parts.then(|| parts.clone().any(|part| part.sub_agent)),
        }
    }
}

/// The circumstances of both sides.
#[derive(Clone, Debug, Serialize)]
pub struct BothSides {
    pub baseline: Circumstances,
    pub candidate: Circumstances,
}

impl BothSides {
    /// The baseline's and the candidate's value of `field`, if both are known and they differ.
    pub fn changed<T: PartialEq>(
        &self,
        field: fn(&Circumstances) -> &Option<T>,
    ) -> Option<(&T, &T)> {
        let both = field(&self.baseline).as_ref().zip(field(&self.candidate).as_ref());
        both.filter(|(before, after)| before != after)
    }

    /// The baseline's and the candidate's cache hit rate, if they are at least `points` apart.
    pub fn cache_moved(&self, points: f64) -> Option<(f64, f64)> {
        let (&before, &after) = self.changed(|side| &side.cache_hit_percent)?;
        ((after - before).abs() >= points).then_some((before, after))
    }
}
