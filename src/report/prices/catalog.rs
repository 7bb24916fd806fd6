//! Prices in the format of genai-prices. That library matches the names and chooses the rates.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey};
use jiff::civil::Date;
use serde_json::Value;

use super::rates::Rates;

/// A list of providers with their models.
#[derive(Debug)]
pub(super) struct Catalog {
    calculator: Arc<Calculator>,
    providers: Vec<Value>,
}

/// One model of a [`Catalog`], as one provider sells it.
#[derive(Debug)]
pub(super) struct Listing {
    calculator: Arc<Calculator>,
    /// The name that matched. The model's own id need not match it again.
    name: String,
    pub provider_id: String,
    pub model_id: String,
    pub changes: RateChanges,
}

/// The points at which a model's rates may change. Each list is sorted.
#[derive(Debug, Default)]
pub(super) struct RateChanges {
    /// The starts of days, in seconds since 1970.
    pub dates: Vec<i64>,
    /// The starts and ends of off-peak hours, in seconds since midnight in UTC.
    pub times_of_day: Vec<i64>,
    /// The sizes of input above which other rates apply.
    pub sizes: Vec<u64>,
}

impl Catalog {
    pub fn new(providers: Vec<Value>) -> genai_prices::Result<Self> {
        let calculator = Calculator::from_json(serde_json::to_vec(&providers).unwrap_or_default())?;
        Ok(Self { calculator: calculator.into(), providers })
    }

    pub fn has_models(&self) -> bool {
        self.calculator.providers().any(|provider| provider.models().next().is_some())
    }

    pub fn has_provider(&self, provider: &str) -> bool {
        matches!(self.calculator.find_provider(Some(provider), None), Ok(Some(_)))
    }

    /// The listing of `model` at `provider`. With no provider, the library infers the model's maker.
    pub fn find(&self, provider: Option<&str>, model: &str) -> Option<Listing> {
        let no_usage = Usage::new();
        let mut request = PriceRequest::new(model, &no_usage).with_timestamp(UNIX_EPOCH);
        request.provider_id = provider;
        let PriceCalculation { provider_id, model_id, .. } =
            self.calculator.calculate(&request).ok()?;
        // The library does not say which provider defines the model, so every model with its id is read.
        let models = self.providers.iter().filter_map(|it| it["models"].as_array()).flatten();
        let changes = RateChanges::of(models.filter(|model| model["id"] == *model_id));
        let calculator = self.calculator.clone();
        Some(Listing { calculator, name: model.into(), provider_id, model_id, changes })
    }

    /// The listing of `model` at its maker, or else at the first provider that has it.
    pub fn find_anywhere(&self, model: &str) -> Option<Listing> {
        let mut providers = self.calculator.providers();
        self.find(None, model).or_else(|| providers.find_map(|it| self.find(Some(it.id()), model)))
    }
}

impl Listing {
    /// The rates of a request with `size` tokens of input, made `seconds` after 1970 began.
    ///
    /// The library gives only the prices of whole requests. A price is linear in each count, so each
    /// rate is read off a request that has nothing but that kind of token.
    pub fn rates(&self, seconds: i64, size: u64, context: &[(&str, &str)]) -> Option<Rates> {
        let time = UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().unwrap_or(0)))?;
        let size = size.max(1) as f64;
        let price = |count: f64, keys: &[UsageKey]| {
            let mut usage = Usage::from([(UsageKey::INPUT_TOKENS, size)]);
            usage.extend(keys.iter().map(|key| (key.clone(), count)));
            let mut request = PriceRequest::new(&self.name, &usage)
                .with_provider_id(&self.provider_id)
                .with_timestamp(time);
            request.price_context = context.to_vec();
            self.calculator.calculate(&request).ok()
        };
        let input = |keys: &[UsageKey]| Rates::rate(price(size, keys)?.input_price / size);
        let output = |keys: &[UsageKey]| Rates::rate(price(1.0, keys)?.output_price);
        let fees = |keys: &[UsageKey]| {
            let price = price(1.0, keys)?;
            Rates::rate((price.total_price - price.input_price).max(0.0))
        };
        let request = fees(&[])?;
        Some(Rates {
            input: input(&[])?,
            cache_read: input(&[UsageKey::CACHE_READ_TOKENS])?,
            cache_write: input(&[UsageKey::CACHE_WRITE_TOKENS, UsageKey::CACHE_WRITE_5M_TOKENS])?,
            cache_write_1h: input(&[
                UsageKey::CACHE_WRITE_TOKENS,
                UsageKey::CACHE_WRITE_1H_TOKENS,
            ])?,
            output: output(&[UsageKey::OUTPUT_TOKENS])?,
            reasoning: output(&[UsageKey::OUTPUT_TOKENS, UsageKey::OUTPUT_REASONING_TOKENS])?,
            web_search: fees(&[UsageKey::WEB_SEARCHES])?.saturating_sub(request),
            request,
        })
    }
}

impl RateChanges {
    fn of<'a>(models: impl Iterator<Item = &'a Value>) -> Self {
        let mut changes = Self::default();
        for model in models {
            changes.collect(model);
        }
        Self {
            dates: in_order(changes.dates),
            times_of_day: in_order(changes.times_of_day),
            sizes: in_order(changes.sizes),
        }
    }

    fn collect(&mut self, value: &Value) {
        for item in value.as_array().into_iter().flatten() {
            self.collect(item);
        }
        for (key, member) in value.as_object().into_iter().flatten() {
            let text = member.as_str().unwrap_or_default();
            match key.as_str() {
                "start_date" => self.dates.extend(text.parse().map(midnight)),
                "start_time" | "end_time" => self.times_of_day.extend(time_of_day(text)),
                "start" => self.sizes.extend(member.as_u64()),
                _ => self.collect(member),
            }
        }
    }
}

fn in_order<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort_unstable();
    values.dedup();
    values
}

pub(super) const DAY_SECONDS: i64 = 86_400;

/// The start of `date` in UTC, in seconds since 1970.
pub(super) fn midnight(date: Date) -> i64 {
    date.duration_since(Date::constant(1970, 1, 1)).as_secs()
}

/// A time such as `16:30:00Z`, in seconds since midnight in UTC. A time with no offset is in UTC.
fn time_of_day(text: &str) -> Option<i64> {
    let parse = |zone| format!("1970-01-02T{text}{zone}").parse::<jiff::Timestamp>().ok();
    Some(parse("").or_else(|| parse("Z"))?.as_second().rem_euclid(DAY_SECONDS))
}
