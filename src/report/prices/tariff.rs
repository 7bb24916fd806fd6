//! The rates of one model at one provider, tier and region, by period and by size of request.

use std::sync::{Arc, OnceLock};

use super::catalog::{DAY_SECONDS, Listing, RateChanges};
use super::rates::Rates;

/// Anthropic charges this much more for tokens with `inference_geo: "us"`. The data has no such rates.
const US_INFERENCE_PERCENT: u64 = 10;

/// No real model has nearly this many sets of rates. One that has more is left unpriced.
const MAX_QUOTES: usize = 4096;

/// The rates of one period and one band of sizes.
#[derive(Debug)]
pub(super) struct Quote {
    pub rates: Rates,
    /// Says which rates were used, if the list lacks the exact ones.
    pub assumption: Option<Arc<str>>,
}

#[derive(Debug)]
pub(super) struct Tariff {
    listing: Listing,
    tier: Option<String>,
    region: Option<String>,
    assumption: Option<Arc<str>>,
    /// A slot for each period, time of day and band of sizes. The library is asked once for each.
    quotes: Vec<OnceLock<Option<Quote>>>,
}

impl Tariff {
    pub fn new(
        listing: Listing,
        tier: Option<&str>,
        region: Option<&str>,
        assumption: Option<String>,
    ) -> Option<Self> {
        let RateChanges { dates, times_of_day, sizes } = &listing.changes;
        let lengths = [dates.len(), times_of_day.len(), sizes.len()];
        let slots = lengths.into_iter().fold(1, |slots, len| (len + 1).saturating_mul(slots));
        (slots <= MAX_QUOTES).then(|| Self {
            listing,
            tier: tier.filter(|tier| !is_standard(tier)).map(Into::into),
            region: region.map(Into::into),
            assumption: assumption.map(Into::into),
            quotes: (0..slots).map(|_| OnceLock::new()).collect(),
        })
    }

    /// The rates of a request with `size` tokens of input, made `seconds` after 1970 began.
    pub fn quote(&self, seconds: i64, size: u64) -> Option<&Quote> {
        let RateChanges { dates, times_of_day, sizes } = &self.listing.changes;
        let period = dates.partition_point(|&start| start <= seconds);
        let hours = times_of_day.partition_point(|&start| start <= seconds.rem_euclid(DAY_SECONDS));
        let band = sizes.partition_point(|&start| start < size.max(1));
        let slot = (period * (times_of_day.len() + 1) + hours) * (sizes.len() + 1) + band;
        // The band's smallest size stands for all of it, so that rounding cannot depend on which
        // request came first.
        let smallest = || band.checked_sub(1).map_or(1, |below| sizes[below] + 1);
        self.quotes[slot].get_or_init(|| self.ask_library(seconds, smallest())).as_ref()
    }

    fn ask_library(&self, seconds: i64, size: u64) -> Option<Quote> {
        let mut context = Vec::new();
        let mut rates = self.listing.rates(seconds, size, &context)?;
        let mut assumption = self.assumption.clone();
        if let Some(tier) = &self.tier {
            // OpenAI calls `fast` a service tier and Anthropic a speed. `batch` is a way of processing.
            context.extend(["service_tier", "speed", "processing"].map(|key| (key, &**tier)));
            let standard = rates;
            rates = self.listing.rates(seconds, size, &context)?;
            if rates == standard {
                let model = &self.listing.model_id;
                assumption = Some(format!("{model} ({tier}) at standard rates").into());
            }
        }
        if let Some(region) = &self.region {
            context.push(("inference_geo", region));
            let global = rates;
            rates = self.listing.rates(seconds, size, &context)?;
            if rates == global && region == "us" && self.listing.model_id.starts_with("claude") {
                rates = rates.with_token_premium(US_INFERENCE_PERCENT);
            }
        }
        Some(Quote { rates, assumption })
    }
}

/// Whether `tier` is one of the providers' names for the ordinary service.
fn is_standard(tier: &str) -> bool {
    matches!(tier, "default" | "standard" | "auto" | "on_demand")
}
