//! One part of a total.

use super::gaps::Losses;
use super::prices::{Estimate, Price};
use super::recorded::RecordedCost;
use crate::{Entry, Tally, Time, Usage};

/// The entries that agree on every key.
#[derive(Debug, Default)]
pub struct Group {
    /// One value for each key, or `None` where it is unknown.
    pub values: Vec<Option<String>>,
    /// What the entries add up to.
    pub tally: Tally,
    /// Their list price, if there are prices.
    pub estimate: Option<Estimate>,
    /// The runtimes' own price for those that have one. That of a whole session is left out of
    /// groups which split the session.
    pub(super) recorded_cost: Option<RecordedCost>,
    /// The time of the first and of the last entry.
    pub(super) first: Option<Time>,
    pub(super) last: Option<Time>,
    pub(super) losses: Losses,
    project: Option<String>,
    /// The tokens of each model, if the group is [described](super::Key::describes).
    models: Vec<(String, u64)>,
}

/// An entry, with what a report works out about it.
pub(super) struct Charge<'a> {
    pub entry: &'a Entry<'a>,
    /// `None` for a gap.
    pub usage: Option<Usage>,
    pub model: Option<&'a str>,
    pub project: Option<&'a str>,
    pub price: Option<Price>,
    /// For a gap that nothing can close: its code, its count, and the likely size of each.
    pub loss: Option<(crate::Code, u64, Option<u64>)>,
}

impl Group {
    pub(super) fn new(has_prices: bool) -> Self {
        Self { estimate: has_prices.then(Estimate::default), ..Self::default() }
    }

    pub(super) fn add(&mut self, Charge { entry, usage, price, loss, .. }: &Charge<'_>) {
        self.tally.add(entry);
        self.first = self.first.into_iter().chain(entry.time).min();
        self.last = self.last.max(entry.time);
        if let (Some(estimate), Some(usage), Some(price)) = (&mut self.estimate, usage, price) {
            estimate.add(*usage, price);
        }
        if let Some((code, count, neighbour)) = *loss {
            self.losses.add(code, count, neighbour);
        }
    }

    /// Adds the amounts and the times of `other`.
    pub(super) fn merge(&mut self, other: &Self) {
        self.tally.combine(&other.tally, 1);
        self.losses.merge(&other.losses);
        self.estimate.iter_mut().zip(&other.estimate).for_each(|(sum, more)| sum.merge(more));
        self.first = self.first.into_iter().chain(other.first).min();
        self.last = self.last.max(other.last);
    }

    pub(super) fn describe(&mut self, Charge { entry, usage, model, project, .. }: &Charge<'_>) {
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

    pub(super) fn project(&self) -> Option<&str> {
        self.project.as_deref()
    }

    /// The model that used the most tokens.
    pub(super) fn main_model(&self) -> Option<&str> {
        self.models.iter().max_by_key(|(model, tokens)| (tokens, model)).map(|(model, _)| &**model)
    }

    /// Whether it has a gap that can be closed, or losses that may be a notable part of it.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.losses.leave_doubt(self.tally.gaps(), self.tally.tokens().total_tokens.unwrap_or(0))
    }
}

/// A capture can invent any number of models.
const MAX_MODELS: usize = 32;
