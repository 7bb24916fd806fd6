//! List prices: the built-in ones, or those of a file in LiteLLM's format.

mod model;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::iter::successors;
use std::sync::OnceLock;

use serde::ser::{Serialize, SerializeStruct, Serializer};
use serde_json::Value;

use self::model::Model;
use crate::{Entry, Tokens, Usage};

/// LiteLLM's own file is under 6 MiB.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// `extract.py` writes it: its origin and date, and then a name, a provider and rates to a line.
const BUILT_IN: &str = include_str!("list.tsv");

/// Aliases may form a circle.
const MAX_ALIAS_CHAIN: usize = 8;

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
#[derive(Debug, Default)]
pub struct Prices {
    models: HashMap<Cow<'static, str>, Listing>,
    /// The providers that have a model here.
    providers: HashSet<Cow<'static, str>>,
    /// The prices of whatever these do not list.
    fallback: Option<Box<Self>>,
    is_built_in: bool,
}

#[derive(Debug)]
struct Listing {
    /// Empty if the list does not say.
    provider: Cow<'static, str>,
    /// A built-in model's rates are parsed only if it is used.
    json: &'static str,
    model: OnceLock<Option<Model>>,
}

impl Listing {
    fn model(&self) -> Option<&Model> {
        self.model.get_or_init(|| Model::read(&serde_json::from_str(self.json).ok()?)).as_ref()
    }

    /// LiteLLM splits some providers, as in `bedrock_converse` and `vertex_ai-language-models`.
    fn is_sold_by(&self, provider: &str) -> bool {
        let rest = self.provider.strip_prefix(provider);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '_']))
    }
}

/// LiteLLM's name for the provider that an agent calls `name`.
fn listed_provider(name: &str) -> Cow<'_, str> {
    // A plan's tokens are estimated at the provider's API prices.
    Cow::Borrowed(match name.strip_suffix("-coding-plan").unwrap_or(name) {
        "alibaba" => "dashscope",
        "amazon-bedrock" => "bedrock",
        "azure-cognitive-services" => "azure",
        "cloudflare-workers-ai" => "cloudflare",
        "google" => "gemini",
        "google-vertex" | "google-vertex-anthropic" => "vertex_ai",
        "moonshotai" => "moonshot",
        "novita-ai" => "novita",
        "nvidia" => "nvidia_nim",
        "togetherai" | "together" => "together_ai",
        "fireworks" => "fireworks_ai",
        "vercel" => "vercel_ai_gateway",
        "zhipuai" => "bigmodel",
        other if other.contains('-') => return other.replace('-', "_").into(),
        other => other,
    })
}

impl Prices {
    /// The list prices that come with this release, from LiteLLM's data.
    ///
    /// ```
    /// # use truetally::{Tokens, report::Prices};
    /// let mut tokens = Tokens::default();
    /// (tokens.input_tokens, tokens.output_tokens) = (Some(1000), Some(100));
    /// assert!(Prices::built_in().usd("gpt-5.5", tokens, 1000) > Some(0.0));
    /// assert_eq!(Prices::built_in().usd("no-such-model", tokens, 1000), None);
    /// ```
    pub fn built_in() -> Self {
        let listings = BUILT_IN.lines().skip(1).filter_map(|line| {
            let (name, rest) = line.split_once('\t')?;
            let (provider, json) = rest.split_once('\t')?;
            Some((name.into(), Listing { provider: provider.into(), json, model: OnceLock::new() }))
        });
        Self { is_built_in: true, ..Self::of(listings.collect()) }
    }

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
        let listings = entries.filter_map(|(name, entry)| {
            let targets = successors(Some(entry), |entry| file.get(entry["alias_of"].as_str()?));
            let target = targets.take(MAX_ALIAS_CHAIN).last()?;
            let provider = target["litellm_provider"].as_str().unwrap_or_default().to_owned();
            let model = Some(Model::read(target.as_object()?)?).into();
            Some((name.clone().into(), Listing { provider: provider.into(), json: "", model }))
        });
        let prices = Self::of(listings.collect());
        if prices.models.is_empty() { Err(PricesError::NoModels) } else { Ok(prices) }
    }

    fn of(models: HashMap<Cow<'static, str>, Listing>) -> Self {
        let providers = models.values().map(|listing| listing.provider.clone()).collect();
        Self { models, providers, ..Self::default() }
    }

    /// These prices, and those of `fallback` for the models that these do not list.
    #[must_use]
    pub fn or(mut self, fallback: Self) -> Self {
        let fallback = match self.fallback.take() {
            Some(first) => first.or(fallback),
            None => fallback,
        };
        Self { fallback: Some(fallback.into()), ..self }
    }

    /// The origin and date of the built-in prices, if they are among these.
    pub fn built_in_source(&self) -> Option<&'static str> {
        let own = BUILT_IN.lines().next().filter(|_| self.is_built_in);
        own.or_else(|| self.fallback.as_ref()?.built_in_source())
    }

    /// Whether a file's prices come before the built-in ones.
    pub(super) fn overrides_built_in(&self) -> bool {
        !self.is_built_in && self.built_in_source().is_some()
    }

    fn find(&self, provider: Option<&str>, name: &str) -> Option<&Model> {
        let own = self.listing(provider, name).and_then(Listing::model);
        own.or_else(|| self.fallback.as_ref()?.find(provider, name))
    }

    /// A similar name is another model, and so is the same name at another listed provider.
    fn listing(&self, provider: Option<&str>, name: &str) -> Option<&Listing> {
        let named = self.models.get(name);
        let Some(own_name) = provider else {
            return named.or_else(|| {
                let (provider, name) = name.split_once('/')?;
                self.listing(Some(provider), name)
                    .filter(|listing| listing.is_sold_by(&listed_provider(provider)))
            });
        };
        let provider = listed_provider(own_name);
        let prefixed = |prefix: &str| self.models.get(&*format!("{prefix}/{name}"));
        // A provider of no list is a proxy or a gateway, and the maker's price is the best estimate.
        let mut lists = successors(Some(self), |list| list.fallback.as_deref());
        let is_proxy =
            !lists.any(|list| list.providers.contains(&*provider)) && !name.contains('/');
        prefixed(own_name).or_else(|| prefixed(&provider)).or(named.filter(|listing| {
            is_proxy || listing.provider.is_empty() || listing.is_sold_by(&provider)
        }))
    }

    /// What `tokens` cost in US dollars, if `model` is listed and the input and output are known.
    /// `context` is the input of each request, which decides whether long-context rates apply.
    pub fn usd(&self, model: &str, tokens: Tokens, context: u64) -> Option<f64> {
        self.usd_from(None, model, None, tokens, context)
    }

    /// The same, from a provider and at a service tier.
    pub(crate) fn usd_from(
        &self,
        provider: Option<&str>,
        model: &str,
        tier: Option<&str>,
        tokens: Tokens,
        context: u64,
    ) -> Option<f64> {
        Some(dollars(self.find(provider, model)?.cost(tokens, context, tier)?))
    }

    /// The price of the `usage` of `entry`, at its provider and service tier.
    pub(super) fn of_entry(&self, entry: &Entry<'_>, model: Option<&str>, usage: Usage) -> Price {
        let Some(name) = model else { return Price::Unknown(None) };
        let Some(model) = self.find(entry.provider, name) else {
            return Price::Unknown(Some(name.to_owned()));
        };
        let cost = model.cost(usage.tokens(), context_size(entry, usage), entry.service_tier);
        cost.map(Price::Known).unwrap_or_else(|| {
            let tier = entry.service_tier.filter(|tier| !model::is_standard(tier));
            Price::Unknown(Some(tier.map_or(name.to_owned(), |tier| format!("{name} ({tier})"))))
        })
    }
}

/// What some usage costs, or else the model that has no price.
#[derive(Debug)]
pub(super) enum Price {
    Known(Money),
    Unknown(Option<String>),
}

fn dollars(money: Money) -> f64 {
    money as f64 / DOLLAR
}

/// The input of `entry` if it is one request. That of a whole turn says nothing about their size.
pub(crate) fn context_size(entry: &Entry<'_>, usage: Usage) -> u64 {
    usage.tokens().input_tokens.filter(|_| entry.is_one_request()).unwrap_or(0)
}

/// The list price of some usage, and the part of it that has none.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    cost: Option<Money>,
    /// The tokens that have no price, which is not a price of zero.
    pub unpriced_tokens: u64,
    /// The models of those tokens: the first 32 in sort order.
    pub unpriced_models: BTreeSet<String>,
}

impl Estimate {
    pub(super) fn add(&mut self, usage: Usage, price: &Price) {
        let model = match price {
            Price::Known(cost) => return *self.cost.get_or_insert(0) += cost,
            Price::Unknown(model) => model,
        };
        self.unpriced_tokens += usage.total();
        self.unpriced_models.extend(model.clone());
        self.trim();
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.cost = self.cost.into_iter().chain(other.cost).reduce(|ours, theirs| ours + theirs);
        self.unpriced_tokens += other.unpriced_tokens;
        self.unpriced_models.extend(other.unpriced_models.iter().cloned());
        self.trim();
    }

    fn trim(&mut self) {
        while self.unpriced_models.len() > MAX_UNPRICED_NAMES {
            self.unpriced_models.pop_last();
        }
    }

    /// The price of what could be priced, unless nothing could.
    pub fn usd(&self) -> Option<f64> {
        self.cost.map(dollars)
    }

    /// The price as a table shows it. `≥` marks one with an unpriced part.
    pub(super) fn cell(&self) -> String {
        let is_whole = self.unpriced_tokens == 0;
        let Some(usd) = self.usd() else { return if is_whole { "-" } else { "unpriced" }.into() };
        format!("{}{}", if is_whole { "" } else { "≥" }, super::text::dollars(usd))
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
