//! One group of a report, such as one day's usage of one model.

use super::losses::Losses;
use super::prices::{Estimate, Price, RecordedCost};
use crate::{Entry, Tally, Time, Usage};

/// The entries that agree on every key.
#[derive(Debug, Default)]
pub struct Group {
    /// One value for each key, or `None` where it is unknown.
    pub values: Vec<Option<String>>,
    /// What the entries add up to.
    pub tally: Tally,
    /// The list price of the entries, if the query has prices.
    pub estimate: Option<Estimate>,
    /// The times of the first and of the last entry.
    pub(super) first: Option<Time>,
    pub(super) last: Option<Time>,
    pub(super) losses: Losses,
    project: Option<String>,
    /// The tokens of each model, if the groups are [sessions or
    /// threads](super::Key::is_by_session).
    models: Vec<(String, u64)>,
}

/// A [`Group`] with all its fields, for the cache.
#[cfg(feature = "ledger")]
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct SavedGroup {
    values: Vec<Option<String>>,
    tally: Tally,
    estimate: Option<super::prices::SavedEstimate>,
    first: Option<Time>,
    last: Option<Time>,
    losses: Losses,
    project: Option<String>,
    models: Vec<(String, u64)>,
}

#[cfg(feature = "ledger")]
impl SavedGroup {
    pub(super) fn of(group: Group) -> Self {
        let Group { values, tally, estimate, first, last, losses, project, models } = group;
        let estimate = estimate.map(Into::into);
        Self { values, tally, estimate, first, last, losses, project, models }
    }

    pub(super) fn restore(self) -> Group {
        let Self { values, tally, estimate, first, last, losses, project, models } = self;
        let estimate = estimate.map(|estimate| estimate.restore());
        Group { values, tally, estimate, first, last, losses, project, models }
    }
}

/// An entry, with what a report works out about it.
pub(super) struct PricedEntry<'a> {
    pub entry: &'a Entry<'a>,
    /// The counted usage, or `None` for a gap or a turn.
    pub usage: Option<Usage>,
    pub model: Option<&'a str>,
    pub project: Option<&'a str>,
    pub price: Option<Price<'a>>,
    /// For a gap that no capture can close, its code, its count and the estimated size of each
    /// request.
    pub loss: Option<(crate::Code, u64, Option<u64>)>,
}

impl Group {
    pub(super) fn new(has_prices: bool) -> Self {
        Self { estimate: has_prices.then(Estimate::default), ..Self::default() }
    }

    pub(super) fn add(&mut self, priced: &PricedEntry<'_>) {
        let PricedEntry { entry, usage, model, price, loss, .. } = priced;
        self.tally.add(entry);
        self.first = self.first.into_iter().chain(entry.time).min();
        self.last = self.last.max(entry.time);
        if let (Some(estimate), Some(usage), Some(price)) = (&mut self.estimate, usage, price) {
            estimate.add(*usage, *model, *price);
        }
        if let Some((code, count, neighbour)) = *loss {
            self.losses.add(code, count, neighbour);
        }
    }

    /// Adds the amounts and the times of `other`.
    pub(super) fn merge(&mut self, other: &Self) {
        self.tally.merge(&other.tally);
        self.losses.merge(&other.losses);
        if let (Some(sum), Some(more)) = (&mut self.estimate, &other.estimate) {
            sum.merge(more);
        }
        self.first = self.first.into_iter().chain(other.first).min();
        self.last = self.last.max(other.last);
    }

    /// Notes the project and the model of an entry. The project of a run's top thread wins over a
    /// sub-agent's.
    pub(super) fn describe(
        &mut self,
        PricedEntry { entry, usage, model, project, .. }: &PricedEntry<'_>,
    ) {
        let is_better = self.project.is_none() || entry.thread == entry.run;
        if is_better && project.is_some() && self.project() != *project {
            self.project = project.map(str::to_owned);
        }
        let Some((model, usage)) = model.zip(*usage) else { return };
        match self.models.iter().position(|(known, _)| known == model) {
            Some(at) => self.models[at].1 += usage.total(),
            None if self.models.len() < MAX_MODELS => {
                self.models.push((model.into(), usage.total()))
            }
            None => {}
        }
    }

    /// The runtimes' own price for the entries that have one, if the query has prices.
    pub(super) fn recorded_cost(&self) -> Option<RecordedCost> {
        self.estimate.as_ref()?.recorded_cost()
    }

    pub(super) fn project(&self) -> Option<&str> {
        self.project.as_deref()
    }

    /// The model that used the most tokens.
    pub(super) fn main_model(&self) -> Option<&str> {
        self.models.iter().max_by_key(|(model, tokens)| (tokens, model)).map(|(model, _)| &**model)
    }

    /// Whether the group has a gap that can be closed, or lost requests that may be a notable part
    /// of it.
    pub(super) fn is_marked_partial(&self) -> bool {
        self.losses.make_partial(self.tally.gaps(), self.tally.tokens().total_tokens.unwrap_or(0))
    }
}

/// The most models that a group keeps totals for, since a capture can name any number.
const MAX_MODELS: usize = 32;
