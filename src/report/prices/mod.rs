//! List prices: the built-in ones, and those of a user's file, which come first.
//!
//! ```text
//! provider, model -> listing -> tariff (at a tier and region) -> rates (of a period and size) -> price
//! ```
//!
//! The genai-prices library matches a name and chooses the rates, once for each such key. A request
//! then only multiplies its counts.

mod built_in;
mod catalog;
mod estimate;
mod litellm;
mod names;
mod pricer;
mod rates;
mod tariff;

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;

use self::catalog::{Catalog, Listing};
pub(super) use self::estimate::RECORDED_MARK;
#[cfg(feature = "ledger")]
pub(super) use self::estimate::SavedEstimate;
pub use self::estimate::{Estimate, RecordedCost};
use self::litellm::LiteLlmFile;
use self::pricer::TariffKey;
pub(crate) use self::pricer::{Price, Pricer, Terms, context_size};
use self::tariff::Tariff;
use crate::{Tokens, Usage};

/// LiteLLM's own file is under 6 MiB.
const MAX_FILE_BYTES: u64 = 32 << 20;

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
    /// It is an array, as in the format of genai-prices, and breaks this rule of that format.
    #[error("not in the format of genai-prices: {0}")]
    Invalid(String),
    /// It is JSON of another kind.
    #[error(
        "no model has numbers for input_cost_per_token and output_cost_per_token, or an alias_of, as \
         in LiteLLM's format, and it is no list of providers and models, as in that of genai-prices"
    )]
    NoModels,
}

/// The list prices of models. The default is the built-in ones.
#[derive(Debug, Default)]
pub struct Prices {
    file: Option<PriceFile>,
    /// The answer to every lookup so far.
    tariffs: Mutex<HashMap<TariffKey, Option<Arc<Tariff>>>>,
}

#[derive(Debug)]
enum PriceFile {
    GenaiPrices(Catalog),
    LiteLlm(LiteLlmFile),
}

/// A listing, and whether it is from another provider than the one that served the model.
struct Match {
    listing: Listing,
    is_borrowed: bool,
}

impl Prices {
    /// The list prices that come with this release, from the data of genai-prices.
    ///
    /// ```
    /// # use truetally::{Tokens, report::Prices};
    /// let mut tokens = Tokens::default();
    /// (tokens.input_tokens, tokens.output_tokens) = (Some(1000), Some(100));
    /// assert!(Prices::built_in().usd("gpt-5.5", tokens, 1000) > Some(0.0));
    /// assert_eq!(Prices::built_in().usd("no-such-model", tokens, 1000), None);
    /// ```
    pub fn built_in() -> Self {
        Self::default()
    }

    /// The prices of a file, and the built-in ones for the models that it does not list.
    ///
    /// The file is UTF-8 text in the format of genai-prices' `data.json`, or of LiteLLM's
    /// `model_prices_and_context_window.json`.
    pub fn from_json(json: impl Read) -> Result<Self, PricesError> {
        let mut text = Vec::new();
        if json.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_FILE_BYTES {
            return Err(PricesError::TooLarge);
        }
        let json = serde_json::from_slice(&text).map_err(|it| PricesError::NotJson(it.into()))?;
        let file = match json {
            Value::Array(providers) => {
                let catalog =
                    Catalog::new(providers).map_err(|it| PricesError::Invalid(it.to_string()))?;
                catalog.has_models().then_some(PriceFile::GenaiPrices(catalog))
            }
            Value::Object(models) => LiteLlmFile::read(&models).map(PriceFile::LiteLlm),
            _ => None,
        };
        Ok(Self { file: Some(file.ok_or(PricesError::NoModels)?), ..Self::default() })
    }

    /// The origin and date of the built-in prices.
    pub fn built_in_source() -> &'static str {
        built_in::source()
    }

    pub(super) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// What `tokens` cost in US dollars on the date of the built-in prices, if `model` is listed and
    /// the input and output are known. `context_size` is the input of each request, which decides
    /// whether long-context rates apply.
    pub fn usd(&self, model: &str, tokens: Tokens, context_size: u64) -> Option<f64> {
        let terms = Terms { model: Some(model), context_size, ..Terms::default() };
        Pricer::new(self).price(terms, Usage::new(tokens)?).usd()
    }

    fn tariff(&self, key: &TariffKey) -> Option<Arc<Tariff>> {
        let mut tariffs = self.tariffs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = tariffs.get(key) {
            return known.clone();
        }
        tariffs.entry(key.clone()).or_insert(self.new_tariff(key).map(Arc::new)).clone()
    }

    fn new_tariff(&self, key: &TariffKey) -> Option<Tariff> {
        let [model, provider, mut tier, region] = key.each_ref().map(Option::as_deref);
        let model = model?;
        let mut found = self.find(provider, model);
        // `gpt-5.5-fast` is `gpt-5.5` at a tier, whereas `grok-4-fast` has a listing of its own. The
        // library may also match a name with a tier by its start alone, as if it had no tier.
        if let Some((stem, named_tier)) = names::split_tier(model)
            && let Some(of_stem) = self.find(provider, stem)
            && found.as_ref().is_none_or(|it| it.listing.model_id == of_stem.listing.model_id)
        {
            found = Some(of_stem);
            tier = Some(named_tier);
        }
        let Match { listing, is_borrowed } = found?;
        let assumption =
            is_borrowed.then(|| format!("{model} at the rates of {}", listing.provider_id));
        Tariff::new(listing, tier, region, assumption)
    }

    fn find(&self, provider: Option<&str>, model: &str) -> Option<Match> {
        let bare = names::without_routing(model);
        let mut spellings = [model].into_iter().chain((bare != model).then_some(bare));
        let in_file = spellings.find_map(|model| self.find_in_file(provider, model));
        in_file.or_else(|| find_built_in(provider, bare)).or_else(|| match &self.file {
            Some(PriceFile::GenaiPrices(catalog)) => {
                Some(Match { listing: catalog.find_anywhere(bare)?, is_borrowed: true })
            }
            _ => None,
        })
    }

    fn find_in_file(&self, provider: Option<&str>, model: &str) -> Option<Match> {
        let file = self.file.as_ref()?;
        let listed = provider.map(names::provider).filter(|name| built_in::has_provider(name));
        let listing = match file {
            PriceFile::GenaiPrices(catalog) => {
                let mut providers = provider.into_iter().chain(listed.as_deref());
                let at_provider = providers.find_map(|it| catalog.find(Some(it), model));
                at_provider.or_else(|| listed.is_none().then(|| catalog.find_anywhere(model))?)
            }
            PriceFile::LiteLlm(file) => match file.alias(provider, model) {
                // An alias such as `azure/gpt-5.5` names its own provider.
                Some(target) => {
                    let provider = listed.as_deref().filter(|_| !target.contains('/'));
                    find_built_in(provider, target).map(|found| found.listing)
                }
                None => file.find(provider, model, listed.is_some()),
            },
        };
        Some(Match { listing: listing?, is_borrowed: false })
    }
}

fn find_built_in(provider: Option<&str>, model: &str) -> Option<Match> {
    let provider = provider.map(names::provider);
    if let Some(provider) = &provider {
        if let Some(listing) = built_in::find(Some(provider), model) {
            return Some(Match { listing, is_borrowed: false });
        }
        if names::is_local(provider) {
            return None;
        }
    }
    let mut places = names::elsewhere(model).into_iter();
    let listing =
        places.find_map(|(provider, model)| built_in::find(provider.as_deref(), &model))?;
    // A provider that the list lacks is a proxy or a gateway, which passes the maker's price on.
    Some(Match { listing, is_borrowed: provider.is_some_and(|it| built_in::has_provider(&it)) })
}
