//! The rates of one model, and what a request costs at them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{DOLLAR, Money};
use crate::Tokens;

/// No real token costs this many dollars, and below it no sum can overflow.
const MAX_RATE: f64 = 1000.0;

/// What a rate is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Input,
    Output,
    CacheRead,
    CacheWrite,
    CacheWriteForAnHour,
    Reasoning,
}

/// How a field begins in LiteLLM's file and in the built-in list.
const SHORT_NAMES: [(&str, &str, Kind); 5] = [
    ("input_cost_per_token", "in", Kind::Input),
    ("output_cost_per_token", "out", Kind::Output),
    ("cache_read_input_token_cost", "read", Kind::CacheRead),
    ("cache_creation_input_token_cost", "write", Kind::CacheWrite),
    ("output_cost_per_reasoning_token", "think", Kind::Reasoning),
];

/// The service tiers that a field's name may end in. The first is the standard one.
const TIERS: [&str; 6] = ["", "priority", "flex", "batches", "ultrafast", "balanced"];

/// The price of one token, by the size of input above which it applies. The first size is 0.
type Steps = BTreeMap<u64, Money>;

#[derive(Clone, Debug, Default)]
pub(super) struct Model {
    rates: BTreeMap<(&'static str, Kind), Steps>,
    /// What the standard rates are multiplied by in fast mode.
    fast: Option<f64>,
}

/// The tier, the kind and the size of input that a field such as
/// `input_cost_per_token_above_200k_tokens_priority` gives a rate for.
fn rate_of(field: &str) -> Option<(&'static str, Kind, u64)> {
    let long = SHORT_NAMES.map(|(long, _, kind)| (long, kind));
    let mut names = long.into_iter().chain(SHORT_NAMES.map(|(_, short, kind)| (short, kind)));
    let (mut rest, mut kind) =
        names.find_map(|(name, kind)| Some((field.strip_prefix(name)?, kind)))?;
    if let Some(after) = rest.strip_prefix("_above_1hr").filter(|_| kind == Kind::CacheWrite) {
        (rest, kind) = (after, Kind::CacheWriteForAnHour);
    }
    let mut size = 0;
    if let Some(after) = rest.strip_prefix("_above_") {
        let (thousands, after) = after.split_once("k_tokens")?;
        (size, rest) = (thousands.parse::<u64>().ok()?.checked_mul(1000)?, after);
    }
    let tier = if rest.is_empty() { rest } else { rest.strip_prefix('_')? };
    Some((TIERS.into_iter().find(|&known| known == tier)?, kind, size))
}

/// The step that applies to a request with `context` tokens of input.
fn step(steps: &Steps, context: u64) -> Option<(u64, Money)> {
    steps.range(..context.max(1)).next_back().map(|(&size, &price)| (size, price))
}

impl Model {
    /// `None` without rates for input and output, or with a rate that is stated and unusable, since
    /// that must not fall back to another.
    pub fn read(fields: &Map<String, Value>) -> Option<Self> {
        let mut model = Self::default();
        model.add_rates(fields, 0)?;
        for tier in fields.get("tiered_pricing").and_then(Value::as_array).into_iter().flatten() {
            if let Some((fields, start)) = tier.as_object().zip(tier["range"][0].as_f64()) {
                model.add_rates(fields, start as u64)?;
            }
        }
        let fast = fields.get("provider_specific_entry").and_then(|entry| entry["fast"].as_f64());
        model.fast = fast.filter(|factor| (0.0..=MAX_RATE).contains(factor));
        model.listed("", Kind::Input, 0).and(model.listed("", Kind::Output, 0))?;
        Some(model)
    }

    fn add_rates(&mut self, fields: &Map<String, Value>, start: u64) -> Option<()> {
        for (field, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let Some((tier, kind, size)) = rate_of(field) else { continue };
            let dollars = value.as_f64().filter(|dollars| (0.0..=MAX_RATE).contains(dollars))?;
            let price = (dollars * DOLLAR).round() as Money;
            self.rates.entry((tier, kind)).or_default().insert(size.max(start), price);
        }
        Some(())
    }

    fn listed(&self, tier: &'static str, kind: Kind, context: u64) -> Option<(u64, Money)> {
        step(self.rates.get(&(tier, kind))?, context)
    }

    /// A list often gives a tier only some of its rates. The others then stand to the standard
    /// rates as those do.
    fn rate(&self, tier: &'static str, kind: Kind, context: u64) -> Option<Money> {
        let standard = self.listed("", kind, context);
        if let Some((size, price)) = self.listed(tier, kind, context)
            && standard.is_none_or(|(standard_size, _)| size >= standard_size)
        {
            return Some(price);
        }
        let pair = |kind| Some((self.listed(tier, kind, 0)?.1, self.listed("", kind, 0)?.1));
        let (ours, theirs) = pair(kind).or_else(|| pair(Kind::Input))?;
        Some((standard?.1 * ours).checked_div(theirs)?.min((MAX_RATE * DOLLAR) as Money))
    }

    /// `None` if the input or output is unknown, or the model has no rates for the `tier`.
    pub fn cost(&self, tokens: Tokens, context: u64, tier: Option<&str>) -> Option<Money> {
        let tier = match (tier.filter(|tier| !is_standard(tier)), self.fast) {
            (None, _) => "",
            (Some("fast"), Some(factor)) => {
                return Some((self.cost(tokens, context, None)? as f64 * factor).round() as Money);
            }
            (Some("fast"), None) => "priority",
            (Some("batch"), _) => "batches",
            (Some(tier), _) => TIERS.into_iter().find(|&known| known == tier)?,
        };
        let rate = |kind| self.rate(tier, kind, context);
        // Each part that has a rate of its own is taken out of its whole, so nothing is paid twice.
        let price = |whole: u64, kind, parts: &[(Option<u64>, Option<Money>)]| {
            let (mut rest, mut cost) = (whole, 0);
            for (count, rate) in parts.iter().filter_map(|&(count, rate)| count.zip(rate)) {
                cost += Money::from(count.min(rest)) * rate;
                rest = rest.saturating_sub(count);
            }
            Some(cost + Money::from(rest) * rate(kind)?)
        };
        let for_an_hour = tokens.cache_write_1h_input_tokens;
        let briefly = tokens.cache_write_input_tokens;
        let cache = [
            (tokens.cached_input_tokens, rate(Kind::CacheRead)),
            (for_an_hour, rate(Kind::CacheWriteForAnHour).or_else(|| rate(Kind::CacheWrite))),
            (
                briefly.map(|all| all.saturating_sub(for_an_hour.unwrap_or(0))),
                rate(Kind::CacheWrite),
            ),
        ];
        let reasoning = [(tokens.reasoning_output_tokens, rate(Kind::Reasoning))];
        let input = price(tokens.input_tokens?, Kind::Input, &cache)?;
        Some(input + price(tokens.output_tokens?, Kind::Output, &reasoning)?)
    }
}

/// Whether `tier` is one of the providers' names for the ordinary service.
pub(super) fn is_standard(tier: &str) -> bool {
    matches!(tier, "default" | "standard" | "auto" | "on_demand")
}
