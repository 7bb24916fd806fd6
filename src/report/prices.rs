//! List prices from a file in the format of LiteLLM's `model_prices_and_context_window.json`.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};

use serde::ser::{Serialize, SerializeStruct, Serializer};
use serde_json::{Map, Value};

use crate::{Entry, Tally, Tokens, Usage};

/// LiteLLM's own file is under 2 MiB.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// No real token costs this many dollars, and below it no sum can overflow.
const MAX_RATE: f64 = 1000.0;

/// An estimate names no more unpriced models than this, since a capture can invent any number.
const MAX_UNPRICED_NAMES: usize = 32;

/// An amount in 10^-15 dollars. Whole numbers add up alike in any order and any grouping.
type Money = u128;
const DOLLAR: f64 = 1e15;

/// Why a file gives no [`Prices`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PricesError {
    /// It cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is far larger than any price list.
    #[error("over {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    /// It is not JSON.
    #[error("not JSON")]
    NotJson(#[source] io::Error),
    /// It is JSON of another kind.
    #[error(
        "no model has numbers for input_cost_per_token and output_cost_per_token, as in LiteLLM's format"
    )]
    NoModels,
}

/// The list prices of models.
#[derive(Debug)]
pub struct Prices(HashMap<String, Model>);

#[derive(Debug)]
struct Model {
    provider: Option<String>,
    input: Rate,
    output: Rate,
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
    reasoning: Option<Rate>,
}

/// The price of one token of one kind.
#[derive(Debug)]
struct Rate {
    base: Money,
    /// The prices for a request with more input than some number of tokens.
    long_context: Vec<(u64, Money)>,
}

impl Rate {
    fn read(fields: &Map<String, Value>, name: &str) -> Option<Self> {
        let money = |value: &Value| {
            let dollars = value.as_f64().filter(|dollars| (0.0..=MAX_RATE).contains(dollars))?;
            Some((dollars * DOLLAR).round() as Money)
        };
        let tier = |(field, value): (&String, &Value)| {
            let size =
                field.strip_prefix(name)?.strip_prefix("_above_")?.strip_suffix("k_tokens")?;
            let size = size.parse::<u64>().ok()?.checked_mul(1000).filter(|_| !value.is_null())?;
            Some(money(value).map(|price| (size, price)))
        };
        let base = money(fields.get(name)?)?;
        Some(Self { base, long_context: fields.iter().filter_map(tier).collect::<Option<_>>()? })
    }

    fn at(&self, context: u64) -> Money {
        let passed = self.long_context.iter().filter(|(size, _)| context > *size);
        passed.max().map_or(self.base, |&(_, price)| price)
    }
}

impl Model {
    fn read(fields: &Map<String, Value>) -> Option<Self> {
        let rate = |name| Rate::read(fields, name);
        // A rate that is stated and unusable must not fall back to another.
        let optional = |name| match fields.get(name) {
            None | Some(Value::Null) => Some(None),
            Some(_) => rate(name).map(Some),
        };
        Some(Self {
            provider: fields.get("litellm_provider").and_then(Value::as_str).map(str::to_owned),
            input: rate("input_cost_per_token")?,
            output: rate("output_cost_per_token")?,
            cache_read: optional("cache_read_input_token_cost")?,
            cache_write: optional("cache_creation_input_token_cost")?,
            reasoning: optional("output_cost_per_reasoning_token")?,
        })
    }
}

impl Prices {
    /// Reads UTF-8 text in the format of LiteLLM's `model_prices_and_context_window.json`.
    pub fn from_json(json: impl Read) -> Result<Self, PricesError> {
        let mut text = Vec::new();
        if json.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_FILE_BYTES {
            return Err(PricesError::TooLarge);
        }
        let file: Value =
            serde_json::from_slice(&text).map_err(|error| PricesError::NotJson(error.into()))?;
        // `sample_spec` documents the format, with prices of zero.
        let entries =
            file.as_object().into_iter().flatten().filter(|(name, _)| *name != "sample_spec");
        let models: HashMap<_, _> = entries
            .filter_map(|(name, fields)| Some((name.clone(), Model::read(fields.as_object()?)?)))
            .collect();
        if models.is_empty() { Err(PricesError::NoModels) } else { Ok(Self(models)) }
    }

    /// The model of exactly this name, or of `provider/name`. A similar name is another model.
    fn find(&self, name: &str) -> Option<&Model> {
        self.0.get(name).or_else(|| {
            let (provider, name) = name.split_once('/')?;
            self.0.get(name).filter(|model| model.provider.as_deref() == Some(provider))
        })
    }

    /// What `tokens` cost in US dollars, if `model` is listed and the input and output are known.
    /// `context` is the input of each request, which decides whether long-context rates apply.
    pub fn usd(&self, model: &str, tokens: Tokens, context: u64) -> Option<f64> {
        Some(self.cost(model, tokens, context)? as f64 / DOLLAR)
    }

    pub(super) fn cost(&self, model: &str, tokens: Tokens, context: u64) -> Option<Money> {
        let model = self.find(model)?;
        let (input, output) = (tokens.input_tokens?, tokens.output_tokens?);
        // Each part that has a rate of its own is taken out of its whole, so nothing is paid twice.
        let price = |whole: u64, rate: &Rate, parts: &[(Option<u64>, &Option<Rate>)]| {
            let (mut rest, mut cost) = (whole, 0);
            for (count, rate) in parts.iter().filter_map(|(count, rate)| count.zip(rate.as_ref())) {
                cost += Money::from(count.min(rest)) * rate.at(context);
                rest = rest.saturating_sub(count);
            }
            cost + Money::from(rest) * rate.at(context)
        };
        let cache = [
            (tokens.cached_input_tokens, &model.cache_read),
            (tokens.cache_write_input_tokens, &model.cache_write),
        ];
        let reasoning = [(tokens.reasoning_output_tokens, &model.reasoning)];
        Some(price(input, &model.input, &cache) + price(output, &model.output, &reasoning))
    }
}

/// The input of `entry` if it is one request. That of a whole turn says nothing about their size.
pub(crate) fn context_size(entry: &Entry<'_>, usage: Usage) -> u64 {
    let mut alone = Tally::default();
    alone.add(entry);
    alone.requests().and(usage.tokens().input_tokens).unwrap_or(0)
}

/// The list price of some usage, and the part of it that has none.
#[derive(Debug, Default)]
pub struct Estimate {
    cost: Option<Money>,
    /// The tokens that have no price, which is not a price of zero.
    pub unpriced_tokens: u64,
    /// The models of those tokens: the first 32 in sort order.
    pub unpriced_models: BTreeSet<String>,
}

impl Estimate {
    pub(crate) fn add(&mut self, model: Option<&str>, usage: Usage, cost: Option<Money>) {
        if let Some(cost) = cost {
            *self.cost.get_or_insert(0) += cost;
            return;
        }
        self.unpriced_tokens += usage.total();
        self.unpriced_models.extend(model.map(str::to_owned));
        if self.unpriced_models.len() > MAX_UNPRICED_NAMES {
            self.unpriced_models.pop_last();
        }
    }

    /// The price of what could be priced, unless nothing could.
    pub fn usd(&self) -> Option<f64> {
        self.cost.map(|cost| cost as f64 / DOLLAR)
    }
}

impl Serialize for Estimate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Estimate", 3)?;
        fields.serialize_field("usd", &self.usd())?;
        fields.serialize_field("unpricedTokens", &self.unpriced_tokens)?;
        fields.serialize_field("unpricedModels", &self.unpriced_models)?;
        fields.end()
    }
}
