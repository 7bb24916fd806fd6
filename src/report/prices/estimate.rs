//! Adds up prices, and keeps track of where they came from.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Price;
use super::rates::{Money, dollars, money};
use crate::Usage;
use crate::report::text;

/// An estimate keeps no more names than this in a list, since a capture can invent any number.
const MAX_NAMES: usize = 32;

/// Marks an amount that includes what an agent recorded, in place of a list price.
pub(in crate::report) const RECORDED_MARK: &str = "†";

/// A runtime's own price for part of the usage. Like an estimate, it comes from list prices and is
/// no bill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RecordedCost {
    /// The sum in US dollars.
    pub usd: f64,
    /// The tokens that the sum pays for.
    pub tokens: u64,
}

/// The price of some usage, and the part of it that has none.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// All the usage that has a price, from a list or from its runtime.
    priced: Option<Sum>,
    /// The part of `priced` whose price is from its runtime.
    from_recorded: Sum,
    /// All the usage for which its runtime recorded a price, whether or not that price was used.
    recorded: Sum,
    /// The tokens that have no price, which is not a price of zero.
    pub unpriced_tokens: u64,
    /// The models of those tokens: the first 32 in sort order.
    pub unpriced_models: BTreeSet<String>,
    /// The models that took their runtime's own price: the first 32 in sort order.
    pub recorded_models: BTreeSet<String>,
    /// The rates that stood in for ones which the list lacks, such as `gpt-5.5 (flex) at standard
    /// rates`: the first 32 in sort order.
    pub assumptions: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, serde::Deserialize)]
struct Sum {
    cost: Money,
    tokens: u64,
}

impl Sum {
    fn add(&mut self, other: Self) {
        self.cost = self.cost.saturating_add(other.cost);
        self.tokens += other.tokens;
    }

    fn as_recorded_cost(self) -> Option<RecordedCost> {
        (self.tokens > 0).then(|| RecordedCost { usd: dollars(self.cost), tokens: self.tokens })
    }
}

/// An [`Estimate`] with all its fields, for the cache.
#[cfg(feature = "ledger")]
#[derive(Serialize, serde::Deserialize)]
pub(in crate::report) struct SavedEstimate(Option<Sum>, [Sum; 2], u64, [BTreeSet<String>; 3]);

#[cfg(feature = "ledger")]
impl From<Estimate> for SavedEstimate {
    fn from(it: Estimate) -> Self {
        let names = [it.unpriced_models, it.recorded_models, it.assumptions];
        Self(it.priced, [it.from_recorded, it.recorded], it.unpriced_tokens, names)
    }
}

#[cfg(feature = "ledger")]
impl SavedEstimate {
    pub(in crate::report) fn restore(self) -> Estimate {
        let Self(priced, [from_recorded, recorded], unpriced_tokens, names) = self;
        let [unpriced_models, recorded_models, assumptions] = names;
        Estimate {
            priced,
            from_recorded,
            recorded,
            unpriced_tokens,
            unpriced_models,
            recorded_models,
            assumptions,
        }
    }
}

fn note<'a>(names: &mut BTreeSet<String>, more: impl IntoIterator<Item = &'a str>) {
    for name in more {
        if !names.contains(name) && names.insert(name.to_owned()) && names.len() > MAX_NAMES {
            names.pop_last();
        }
    }
}

impl Estimate {
    /// The price of the counted usage in `state` that is `wanted`.
    #[cfg(feature = "follow")]
    pub(crate) fn of(
        state: &mut crate::State,
        prices: &super::Prices,
        mut wanted: impl FnMut(&crate::Entry<'_>) -> bool,
    ) -> Result<Self, crate::Error> {
        let (mut estimate, mut pricer) = (Self::default(), super::Pricer::new(prices));
        state.entries(|entry| {
            if let crate::EntryKind::Usage(crate::Observation { counted: Some(usage), .. }) =
                entry.kind
                && wanted(entry)
            {
                let price = pricer.price(super::Terms::of(entry, entry.model, usage), usage);
                estimate.add(usage, entry.model, price);
            }
        })?;
        Ok(estimate)
    }

    pub(in crate::report) fn add(&mut self, usage: Usage, model: Option<&str>, price: Price<'_>) {
        let tokens = usage.total();
        if let Some(cost) = usage.cost() {
            self.recorded.add(Sum { cost: money(cost), tokens });
        }
        match price {
            Price::Listed { cost, assumption } => {
                self.priced.get_or_insert_default().add(Sum { cost, tokens });
                note(&mut self.assumptions, assumption);
            }
            Price::Recorded(cost) => {
                self.priced.get_or_insert_default().add(Sum { cost, tokens });
                self.from_recorded.add(Sum { cost, tokens });
                note(&mut self.recorded_models, model);
            }
            Price::Unknown => {
                self.unpriced_tokens += tokens;
                note(&mut self.unpriced_models, model);
            }
        }
    }

    pub(in crate::report) fn merge(&mut self, other: &Self) {
        if let Some(priced) = other.priced {
            self.priced.get_or_insert_default().add(priced);
        }
        self.from_recorded.add(other.from_recorded);
        self.recorded.add(other.recorded);
        self.unpriced_tokens += other.unpriced_tokens;
        note(&mut self.unpriced_models, other.unpriced_models.iter().map(String::as_str));
        note(&mut self.recorded_models, other.recorded_models.iter().map(String::as_str));
        note(&mut self.assumptions, other.assumptions.iter().map(String::as_str));
    }

    /// The price of what could be priced, unless nothing could.
    pub fn usd(&self) -> Option<f64> {
        self.priced.map(|priced| dollars(priced.cost))
    }

    /// The part of [`usd`](Self::usd) that is the runtimes' own figure, for lack of a list price.
    pub fn from_recorded(&self) -> Option<RecordedCost> {
        self.from_recorded.as_recorded_cost()
    }

    /// The runtimes' own figure for all the usage that has one.
    pub(in crate::report) fn recorded_cost(&self) -> Option<RecordedCost> {
        self.recorded.as_recorded_cost()
    }

    /// What to rank by, with the highest first, so that unpriced usage never passes for cheap.
    ///
    /// Usage that is mostly unpriced may be the dearest, so it is above all else, by its unpriced
    /// tokens. In other usage, an unpriced token counts as much as the mean of the priced ones.
    pub(in crate::report) fn rank(&self) -> (u64, f64) {
        let Sum { cost, tokens } = self.priced.unwrap_or_default();
        if self.unpriced_tokens > tokens {
            return (self.unpriced_tokens, dollars(cost));
        }
        (0, dollars(cost) * (1.0 + self.unpriced_tokens as f64 / tokens.max(1) as f64))
    }

    /// The price as a table shows it. `≥` marks one with an unpriced part, and `†` one with a part
    /// that a runtime recorded.
    pub(in crate::report) fn cell(&self) -> String {
        let is_whole = self.unpriced_tokens == 0;
        let Some(usd) = self.usd() else { return if is_whole { "-" } else { "unpriced" }.into() };
        let recorded = if self.from_recorded.tokens > 0 { RECORDED_MARK } else { "" };
        format!("{recorded}{}{}", if is_whole { "" } else { "≥" }, text::dollars(usd))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EstimateJson<'a> {
    usd: Option<f64>,
    unpriced_tokens: u64,
    unpriced_models: &'a BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from_recorded: Option<RecordedCost>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    recorded_models: &'a BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    assumptions: &'a BTreeSet<String>,
}

impl Serialize for Estimate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = EstimateJson {
            usd: self.usd(),
            unpriced_tokens: self.unpriced_tokens,
            unpriced_models: &self.unpriced_models,
            from_recorded: self.from_recorded(),
            recorded_models: &self.recorded_models,
            assumptions: &self.assumptions,
        };
        json.serialize(serializer)
    }
}
