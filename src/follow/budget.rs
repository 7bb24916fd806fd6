//! A limit on what a live run may spend.

use std::str::FromStr;

use super::amount::{Dollars, parse_tokens};
use crate::Tokens;
use crate::ledger::Spent;
use crate::report::text::{name, number};

/// A limit on what one run may spend. The default budget has no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// The most tokens that are within the budget.
    pub max_tokens: Option<u64>,
    /// Which tokens count towards the limit.
    pub metric: Metric,
}

/// What a [`Budget`] counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Metric {
    /// Input plus output
    #[default]
    Total,
    /// The same without cached input, which is most of a real total
    Uncached,
}

/// A limit on what all the runs under one name may spend together, in one ledger.
///
/// A shared budget can be parsed from `NAME=TOKENS` or `NAME=5usd`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedBudget {
    /// The name that the runs share.
    pub name: String,
    /// The most tokens that are within the budget.
    pub max_tokens: u64,
    /// The most dollars that are within the budget. With this, tokens are not limited, and what the
    /// budget has spent is given in billionths of a dollar.
    pub max_cost: Option<Dollars>,
    /// Which tokens count towards the limit.
    pub metric: Metric,
}

/// The error for text that is not of the form `NAME=TOKENS`.
#[derive(Debug, thiserror::Error)]
#[error("expected a name and an amount, as in nightly=5M or nightly=20usd")]
#[non_exhaustive]
pub struct ParseBudgetError;

impl FromStr for SharedBudget {
    type Err = ParseBudgetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.rsplit_once('=').filter(|(name, _)| !name.is_empty());
        let (name, tokens) = parts.ok_or(ParseBudgetError)?;
        if Dollars::without_unit(tokens).is_some() {
            return Ok(Self::in_dollars(name, tokens.parse().map_err(|_| ParseBudgetError)?));
        }
        Ok(Self::new(name, parse_tokens(tokens).map_err(|_| ParseBudgetError)?))
    }
}

impl SharedBudget {
    /// A budget of `max_tokens` in all.
    pub fn new(name: impl Into<String>, max_tokens: u64) -> Self {
        Self { name: name.into(), max_tokens, max_cost: None, metric: Metric::Total }
    }

    /// A budget of `max_cost` in all.
    pub fn in_dollars(name: impl Into<String>, max_cost: Dollars) -> Self {
        Self { max_cost: Some(max_cost), ..Self::new(name, u64::MAX) }
    }

    /// The part of `spent` that counts, and the limit, in the same unit.
    pub(super) fn measure(&self, spent: Spent) -> (u64, u64) {
        match self.max_cost {
            Some(limit) => (spent.nanodollars, limit.0),
            None => (self.metric.of(spent), self.max_tokens),
        }
    }

    /// The message for a budget that is used up, such as `the budget nightly is spent: 5,200 of
    /// 5,000 tokens`.
    pub fn complaint(&self, spent: u64) -> String {
        if let Some(limit) = self.max_cost {
            return format!(
                "the budget {} is spent: {} of {limit}",
                name(&self.name),
                Dollars(spent)
            );
        }
        let spent = number(spent);
        let limit = number(self.max_tokens);
        let unit = self.metric.unit();
        format!("the budget {} is spent: {spent} of {limit} {unit}", name(&self.name))
    }
}

impl Metric {
    pub(super) fn of(self, spent: Spent) -> u64 {
        if self == Self::Uncached { spent.uncached_tokens } else { spent.total_tokens }
    }

    fn unit(self) -> &'static str {
        if self == Self::Uncached { "uncached tokens" } else { "tokens" }
    }
}

impl Budget {
    /// A budget of `max_tokens`, or no limit.
    pub fn new(max_tokens: Option<u64>, metric: Metric) -> Self {
        Self { max_tokens, metric }
    }

    /// The part of `tokens` that counts. If the cached part is unknown, every token counts, so that
    /// missing detail never lets a run spend more.
    fn spent(&self, tokens: &Tokens) -> u64 {
        self.metric.of(Spent::of(tokens).unwrap_or_default())
    }

    /// Whether `tokens` are more than the budget allows.
    pub fn is_passed(&self, tokens: &Tokens) -> bool {
        self.max_tokens.is_some_and(|limit| self.spent(tokens) > limit)
    }

    /// Describes the spending, as in `1,200 of 5,000 uncached tokens`. Returns `None` if there is
    /// no limit.
    pub fn describe(&self, tokens: &Tokens) -> Option<String> {
        let kind = self.metric.unit();
        Some(format!("{} of {} {kind}", number(self.spent(tokens)), number(self.max_tokens?)))
    }

    /// The message for the user if `tokens` are over the budget.
    pub fn complaint(&self, tokens: &Tokens) -> Option<String> {
        let spent = self.describe(tokens).filter(|_| self.is_passed(tokens))?;
        Some(format!("over budget: {spent}"))
    }
}
