//! Splits a change into causes that add up to it.
//!
//! The main agent's amount is requests × tokens per request × the rate per token. The factors move
//! from the baseline's value to the candidate's one at a time, and each step is one cause.

use std::collections::BTreeMap;

use serde::Serialize;

use super::attempt::{Attempt, Part};
use super::limits::Limits;
use super::metric::Metric;
use super::stats::mean;

/// A cause that is smaller than this share of the total is a rounding error, and is dropped.
const ROUNDING: f64 = 1e-9;

/// Something whose change moves the metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// The main agent's number of requests.
    Requests,
    /// The main agent's input per request.
    Context,
    /// The main agent's input, where the sources do not count requests.
    Input,
    /// The main agent's output, per request if requests are counted.
    Output,
    /// The share of the main agent's input that was cached.
    Cache,
    /// The price of a token, as with another model.
    Price,
    /// All that sub-agents used.
    SubAgents,
    /// What the sources do not break down.
    Unexplained,
}

/// What each cause adds to the mean of the metric.
pub type Causes = BTreeMap<Cause, f64>;

/// A number of tokens, and what they amount to in the metric, such as dollars.
#[derive(Clone, Copy, Default)]
struct Spent {
    tokens: f64,
    amount: f64,
}

impl Spent {
    fn add(&mut self, tokens: u64, amount: f64, share: f64) {
        self.tokens += tokens as f64 * share;
        self.amount += amount * share;
    }

    /// The amount per token. If this side had no such tokens, the rate of the `later` side is used.
    fn rate(self, later: Self) -> f64 {
        let known = if self.tokens > 0.0 { self } else { later };
        ratio(known.amount, known.tokens)
    }
}

/// The mean usage of one side's attempts, by kind of token.
#[derive(Default)]
struct MeanUsage {
    requests: Option<f64>,
    cached: Spent,
    fresh: Spent,
    output: Spent,
    sub_agents: f64,
}

impl MeanUsage {
    fn new(parts: &[Part], attempts: usize, metric: Metric, limits: &Limits) -> Option<Self> {
        let share = 1.0 / attempts as f64;
        let mut profile = Self { requests: Some(0.0), ..Self::default() };
        for part in parts {
            let requests = part.requests.map(|requests| requests as f64 * share);
            let [cached, fresh, output] = amounts(part, metric, limits)?;
            if part.sub_agent {
                let tokens = (cached + fresh + output) * share;
                profile.sub_agents += if metric == Metric::Requests { requests? } else { tokens };
                continue;
            }
            let (input, hits) = (part.input.unwrap_or(0), part.cached.unwrap_or(0));
            profile.requests = profile.requests.zip(requests).map(|(sum, more)| sum + more);
            profile.cached.add(hits, cached, share);
            profile.fresh.add(input.saturating_sub(hits), fresh, share);
            profile.output.add(part.output.unwrap_or(0), output, share);
        }
        Some(profile)
    }

    fn input(&self) -> f64 {
        self.cached.tokens + self.fresh.tokens
    }
}

/// The amounts of a part's cached input, other input and output.
fn amounts(part: &Part, metric: Metric, limits: &Limits) -> Option<[f64; 3]> {
    let weights = match metric {
        Metric::Requests => return Some([0.0; 3]),
        Metric::Cost => {
            let no_output = Part { output: Some(0), web_searches: 0, ..part.clone() };
            let only_cached = Part { input: part.cached.or(Some(0)), ..no_output.clone() };
            let cached = part.cost_of(&only_cached, limits)?;
            let input = part.cost_of(&no_output, limits)?;
            return Some([cached, input - cached, part.cost(limits)? - input]);
        }
        Metric::Total => [1.0, 1.0, 1.0],
        Metric::Input => [1.0, 1.0, 0.0],
        Metric::Uncached => [0.0, 1.0, 1.0],
        Metric::Output => [0.0, 0.0, 1.0],
    };
    let cached = part.cached.unwrap_or(0);
    let tokens = [cached, part.input?.saturating_sub(cached), part.output?];
    Some([0, 1, 2].map(|kind| tokens[kind] as f64 * weights[kind]))
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// The causes of the change from the mean of `before` to that of `after`.
pub fn split(before: &[Attempt], after: &[Attempt], metric: Metric, limits: &Limits) -> Causes {
    // A baseline from release 0.1.0 does not tell sub-agents apart. Then neither side does, or the
    // candidate's sub-agents would look new.
    let has_parts = before.iter().chain(after).all(|attempt| attempt.parts.is_some());
    let profile = |side: &[Attempt]| {
        let parts = |one: &Attempt| {
            one.parts.clone().filter(|_| has_parts).unwrap_or_else(|| vec![one.as_one_part()])
        };
        MeanUsage::new(&side.iter().flat_map(parts).collect::<Vec<_>>(), side.len(), metric, limits)
    };
    let profiles = profile(before).zip(profile(after));
    let rest = if profiles.is_some() && metric == Metric::Cost {
        Cause::Price
    } else {
        Cause::Unexplained
    };
    let mut causes = profiles.map(|(old, new)| steps(&old, &new, metric)).unwrap_or_default();

    let [before, after] = [before, after].map(|side| {
        mean(&side.iter().map(|one| one.lower_bound(metric, limits)).collect::<Vec<_>>())
    });
    causes.insert(rest, after - before - causes.values().sum::<f64>());
    causes.retain(|_, amount| amount.abs() > ROUNDING * before.max(after));
    causes
}

/// What each factor adds as it moves from its `old` value to its `new` one.
fn steps(old: &MeanUsage, new: &MeanUsage, metric: Metric) -> Causes {
    let requests = old.requests.zip(new.requests);
    let mut causes = Causes::from([(Cause::SubAgents, new.sub_agents - old.sub_agents)]);
    if metric == Metric::Requests {
        causes.extend(requests.map(|(old, new)| (Cause::Requests, new - old)));
        return causes;
    }
    let growth = requests.filter(|&(old, _)| old > 0.0).map(|(old, new)| new / old);
    let input_cause = if growth.is_some() { Cause::Context } else { Cause::Input };
    let growth = growth.unwrap_or(1.0);
    let (cached_rate, fresh_rate) = (old.cached.rate(new.cached), old.fresh.rate(new.fresh));
    let [old_hits, new_hits] = [old, new].map(|side| ratio(side.cached.tokens, side.input()));
    let input_rate = old_hits * cached_rate + (1.0 - old_hits) * fresh_rate;
    let more_output = new.output.tokens - old.output.tokens * growth;
    let old_amount = old.cached.amount + old.fresh.amount + old.output.amount;
    causes.extend([
        (Cause::Requests, old_amount * (growth - 1.0)),
        (input_cause, (new.input() - old.input() * growth) * input_rate),
        (Cause::Output, more_output * old.output.rate(new.output)),
        (Cause::Cache, new.input() * (new_hits - old_hits) * (cached_rate - fresh_rate)),
    ]);
    causes
}
