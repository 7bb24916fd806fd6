//! What one token of each kind costs, and what usage costs at those rates.

use crate::Usage;
use crate::model::Cost;

/// An amount in 10^-13 dollars. Whole numbers add up alike in any order and any grouping.
pub(super) type Money = u128;
const DOLLAR: f64 = 1e13;

/// No real token costs this many dollars, and below it no sum can overflow.
pub(super) const MAX_RATE: f64 = 1000.0;

pub(super) fn dollars(money: Money) -> f64 {
    money as f64 / DOLLAR
}

pub(super) fn money(cost: Cost) -> Money {
    Money::from(cost.nanodollars()) * (DOLLAR / 1e9) as Money
}

/// The price of one of each thing that is billed, in the unit of [`Money`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rates {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub cache_write_1h: u64,
    pub output: u64,
    pub reasoning: u64,
    pub web_search: u64,
    pub request: u64,
}

impl Rates {
    /// A number of dollars as a rate, unless it is none that a real list could have.
    pub fn rate(dollars: f64) -> Option<u64> {
        (0.0..=MAX_RATE).contains(&dollars).then(|| (dollars * DOLLAR).round() as u64)
    }

    /// These rates, with every token dearer by `percent`.
    pub fn with_token_premium(self, percent: u64) -> Self {
        let raised = |rate: u64| rate + rate * percent / 100;
        Self {
            input: raised(self.input),
            cache_read: raised(self.cache_read),
            cache_write: raised(self.cache_write),
            cache_write_1h: raised(self.cache_write_1h),
            output: raised(self.output),
            reasoning: raised(self.reasoning),
            ..self
        }
    }

    /// The price of `usage`, which took this many `requests`, or `None` if it has only a total.
    ///
    /// Each part that has a rate of its own is taken out of its whole, so nothing is paid twice.
    pub fn cost(&self, usage: Usage, requests: u64) -> Option<Money> {
        let tokens = usage.tokens();
        let (input, output) = (tokens.input_tokens?, tokens.output_tokens?);
        let read = tokens.cached_input_tokens.unwrap_or(0);
        let written = tokens.cache_write_input_tokens.unwrap_or(0).min(input - read);
        let for_an_hour = tokens.cache_write_1h_input_tokens.unwrap_or(0).min(written);
        let reasoning = tokens.reasoning_output_tokens.unwrap_or(0);
        let items = [
            (input - read - written, self.input),
            (read, self.cache_read),
            (written - for_an_hour, self.cache_write),
            (for_an_hour, self.cache_write_1h),
            (output - reasoning, self.output),
            (reasoning, self.reasoning),
            (usage.web_searches(), self.web_search),
            (requests, self.request),
        ];
        Some(items.into_iter().map(|(count, rate)| Money::from(count) * Money::from(rate)).sum())
    }
}
