//! Prices one piece of usage after another.

use std::sync::Arc;

use super::rates::{Money, dollars, money};
use super::tariff::Tariff;
use super::{Prices, built_in, names};
use crate::{Entry, Time, Usage};

/// Everything besides the counts that a price depends on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms<'a> {
    pub model: Option<&'a str>,
    pub provider: Option<&'a str>,
    pub tier: Option<&'a str>,
    pub region: Option<&'a str>,
    /// Usage with no time gets the rates of the day on which the built-in prices were taken.
    pub time: Option<Time>,
    /// The input of each request, which decides whether long-context rates apply.
    pub context_size: u64,
    /// How many requests are known to be in the usage. A few providers charge for each.
    pub requests: u64,
}

impl<'a> Terms<'a> {
    /// The terms of the `usage` of `entry`, which ran on `model`.
    pub(in crate::report) fn of(entry: &Entry<'a>, model: Option<&'a str>, usage: Usage) -> Self {
        Self {
            model,
            provider: entry.provider,
            tier: entry.service_tier,
            region: entry.region,
            // A `codex exec` stream has no times, but its thread's id says when the thread began.
            time: entry.time.or_else(|| Time::in_uuid(entry.thread?)),
            context_size: context_size(entry, usage),
            requests: entry.is_one_request().into(),
        }
    }
}

/// The input of `entry` if it is one request. That of a whole turn says nothing about their size.
pub(crate) fn context_size(entry: &Entry<'_>, usage: Usage) -> u64 {
    usage.tokens().input_tokens.filter(|_| entry.is_one_request()).unwrap_or(0)
}

/// What some usage costs, and who says so.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Price<'a> {
    /// A list gives the price. If the list lacks the exact rates, `assumption` says which it used.
    Listed {
        cost: Money,
        assumption: Option<&'a str>,
    },
    /// No list has the exact rates, and the runtime recorded this price.
    Recorded(Money),
    Unknown,
}

impl Price<'_> {
    pub(crate) fn usd(self) -> Option<f64> {
        match self {
            Self::Listed { cost, .. } | Self::Recorded(cost) => Some(dollars(cost)),
            Self::Unknown => None,
        }
    }
}

/// The model, provider, tier and region that a [`Tariff`] is for.
pub(super) type TariffKey = [Option<String>; 4];

/// Remembers the last tariff, since a request nearly always has the same as the one before it.
/// Pricing the request then takes no lock, no hash and no allocation.
pub(crate) struct Pricer<'a> {
    prices: &'a Prices,
    key: TariffKey,
    tariff: Option<Arc<Tariff>>,
}

impl<'a> Pricer<'a> {
    pub(crate) fn new(prices: &'a Prices) -> Self {
        Self { prices, key: TariffKey::default(), tariff: None }
    }

    pub(crate) fn price(&mut self, terms: Terms<'_>, usage: Usage) -> Price<'_> {
        let seconds = terms.time.map_or_else(built_in::date, |time| time.millis().div_euclid(1000));
        self.choose_tariff(terms);
        let unlisted = terms.model.filter(|_| self.tariff.is_none());
        let likely = unlisted.and_then(|model| names::likely_model(model, seconds));
        if let Some((model, _)) = likely {
            self.choose_tariff(Terms { model: Some(model), ..terms });
        }
        let listed = self.tariff.as_ref().and_then(|tariff| {
            let quote = tariff.quote(seconds, terms.context_size)?;
            let assumption = likely.map(|(_, note)| note).or(quote.assumption.as_deref());
            Some((quote.rates.cost(usage, terms.requests)?, assumption))
        });
        match (listed, usage.cost()) {
            (None | Some((_, Some(_))), Some(recorded)) => Price::Recorded(money(recorded)),
            (Some((cost, assumption)), _) => Price::Listed { cost, assumption },
            (None, None) => Price::Unknown,
        }
    }

    /// The dollars of one token that is read from the cache, and of one token of output, if a list
    /// prices `usage`.
    pub(in crate::report) fn cached_and_output_rates(
        &mut self,
        terms: Terms<'_>,
        usage: Usage,
    ) -> Option<(f64, f64)> {
        self.price(terms, usage).usd()?;
        let seconds = terms.time.map_or_else(built_in::date, |time| time.millis().div_euclid(1000));
        let rates = self.tariff.as_ref()?.quote(seconds, terms.context_size)?.rates;
        Some((dollars(rates.cache_read.into()), dollars(rates.output.into())))
    }

    fn choose_tariff(&mut self, Terms { model, provider, tier, region, .. }: Terms<'_>) {
        let key = [model, provider, tier, region];
        if key != self.key.each_ref().map(Option::as_deref) {
            self.key = key.map(|part| part.map(str::to_owned));
            self.tariff = self.prices.tariff(&self.key);
        }
    }
}
