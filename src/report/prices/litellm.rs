//! Reads a file in LiteLLM's format, and restates its models in the format of genai-prices.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::iter::successors;

use serde_json::{Map, Value, json};

use super::catalog::{Catalog, Listing};
use super::rates::MAX_RATE;

/// Aliases may form a circle.
const MAX_ALIAS_CHAIN: usize = 8;

const INPUT: &str = "input_mtok";
const OUTPUT: &str = "output_mtok";
const CACHE_WRITE: &str = "cache_write_mtok";
const CACHE_WRITE_1H: &str = "cache_write_1h_mtok";

/// How a field begins in LiteLLM's format, and the key of its price in that of genai-prices.
const PRICE_KEYS: [(&str, &str); 6] = [
    ("input_cost_per_token", INPUT),
    ("output_cost_per_token", OUTPUT),
    ("cache_read_input_token_cost", "cache_read_mtok"),
    ("cache_creation_input_token_cost_above_1hr", CACHE_WRITE_1H),
    ("cache_creation_input_token_cost", CACHE_WRITE),
    ("output_cost_per_reasoning_token", "output_reasoning_mtok"),
];

/// How a field ends, and the service tier that it is for. The first is the standard one.
const TIERS: [(&str, &str); 6] = [
    ("", ""),
    ("_priority", "priority"),
    ("_flex", "flex"),
    ("_batches", "batch"),
    ("_ultrafast", "ultrafast"),
    ("_balanced", "balanced"),
];

/// The dollars for one token, by the key of the price and the size of input above which it applies.
type RateTable = BTreeMap<(&'static str, u64), f64>;

#[derive(Debug)]
pub(super) struct LiteLlmFile {
    /// Each model's provider, which is empty if the file names none, and its prices.
    models: HashMap<String, (String, Value)>,
    providers: HashSet<String>,
    /// The names whose `alias_of` leads out of the file, with where it leads.
    aliases: HashMap<String, String>,
}

impl LiteLlmFile {
    /// `None` if the file has no usable model or alias.
    pub fn read(file: &Map<String, Value>) -> Option<Self> {
        let (mut models, mut aliases) = (HashMap::new(), HashMap::new());
        // `sample_spec` documents the format, with prices of zero.
        for (name, entry) in file.iter().filter(|(name, _)| *name != "sample_spec") {
            let chain = successors(Some(entry), |entry| file.get(entry["alias_of"].as_str()?));
            let target = chain.take(MAX_ALIAS_CHAIN).last()?;
            if let Some(model) = restate(name, target) {
                let provider = target["litellm_provider"].as_str().unwrap_or_default();
                models.insert(name.clone(), (provider.to_owned(), model));
            } else if let Some(other) = target["alias_of"].as_str() {
                aliases.insert(name.clone(), other.to_owned());
            }
        }
        let providers = models.values().map(|(provider, _)| provider.clone()).collect();
        (models.len() + aliases.len() > 0).then_some(Self { models, providers, aliases })
    }

    /// The built-in model that the file names as the one behind `model`.
    pub fn alias(&self, provider: Option<&str>, model: &str) -> Option<&str> {
        let prefixed = provider.and_then(|it| self.aliases.get(&format!("{it}/{model}")));
        prefixed.or_else(|| self.aliases.get(model)).map(String::as_str)
    }

    /// The listing of `model`. `is_built_in` says that the built-in list knows its provider.
    pub fn find(&self, provider: Option<&str>, model: &str, is_built_in: bool) -> Option<Listing> {
        let (_, entry) = self.entry(provider, model, is_built_in)?;
        let seller = json!({"id": "file", "name": "file", "api_pattern": "-", "models": [entry]});
        Catalog::new(vec![seller]).ok()?.find(Some("file"), model)
    }

    /// A similar name is another model, and so is the same name at another listed provider.
    fn entry(
        &self,
        provider: Option<&str>,
        model: &str,
        is_built_in: bool,
    ) -> Option<&(String, Value)> {
        let named = self.models.get(model);
        let Some(own_name) = provider else {
            return named.or_else(|| {
                let (provider, model) = model.split_once('/')?;
                let entry = self.entry(Some(provider), model, false);
                entry.filter(|(seller, _)| is_part_of(seller, &litellm_provider(provider)))
            });
        };
        let provider = litellm_provider(own_name);
        let prefixed = |prefix: &str| self.models.get(&format!("{prefix}/{model}"));
        // A provider of no list is a proxy or a gateway, and the maker's price is the best estimate.
        let is_proxy = !is_built_in && !self.providers.contains(&provider) && !model.contains('/');
        let applies = |(seller, _): &&(String, Value)| {
            is_proxy || seller.is_empty() || is_part_of(seller, &provider)
        };
        prefixed(own_name).or_else(|| prefixed(&provider)).or(named.filter(applies))
    }
}

/// LiteLLM splits some providers, as in `bedrock_converse` and `vertex_ai-language-models`.
fn is_part_of(seller: &str, provider: &str) -> bool {
    seller
        .strip_prefix(provider)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '_']))
}

/// LiteLLM's name for the provider that an agent calls `name`.
fn litellm_provider(name: &str) -> String {
    match name.trim_end_matches("-coding-plan") {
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
        other => other,
    }
    .replace('-', "_")
}

/// An entry as a model that matches any name. It is `None` without rates for input and output, or
/// with a rate that is stated and unusable, since that must not fall back to another.
fn restate(name: &str, entry: &Value) -> Option<Value> {
    let mut tiers = BTreeMap::new();
    add_rates(&mut tiers, entry, 0)?;
    for range in entry["tiered_pricing"].as_array().into_iter().flatten() {
        if let Some(start) = range["range"][0].as_f64() {
            add_rates(&mut tiers, range, start as u64)?;
        }
    }
    let mut standard = tiers.remove("")?;
    let input = *standard.get(&(INPUT, 0)).filter(|_| standard.contains_key(&(OUTPUT, 0)))?;
    // The library refuses a rate for hour-long writes without one for writes.
    if standard.contains_key(&(CACHE_WRITE_1H, 0)) {
        standard.entry((CACHE_WRITE, 0)).or_insert(input);
    }
    let factor = entry["provider_specific_entry"]["fast"].as_f64().filter(|factor| *factor >= 0.0);
    let fast = factor.map(|factor| RateTable::from([((INPUT, 0), input * factor)]));
    tiers.extend(fast.or_else(|| tiers.get("priority").cloned()).map(|rates| ("fast", rates)));
    let variants = tiers.into_iter().map(|(tier, rates)| {
        json!({"when": {"service_tier": tier}, "prices": prices(&completed(rates, &standard))})
    });
    let mut standard_prices = prices(&standard);
    if let Some(dollars) = entry["search_context_cost_per_query"]["search_context_size_medium"]
        .as_f64()
        .filter(|dollars| (0.0..=MAX_RATE).contains(dollars))
    {
        standard_prices.insert("web_searches_kcount".into(), (dollars * 1e3).into());
    }
    Some(json!({
        "id": name,
        "match": {"contains": ""},
        "prices": standard_prices,
        "price_variants": variants.collect::<Value>(),
    }))
}

fn add_rates(tiers: &mut BTreeMap<&str, RateTable>, entry: &Value, start: u64) -> Option<()> {
    for (field, value) in entry.as_object()?.iter().filter(|(_, value)| !value.is_null()) {
        let Some((tier, key, size)) = parse_field(field) else { continue };
        let dollars = value.as_f64().filter(|dollars| (0.0..=MAX_RATE).contains(dollars))?;
        tiers.entry(tier).or_default().insert((key, size.max(start)), dollars);
    }
    Some(())
}

/// The tier, the key and the size of input that a field such as
/// `input_cost_per_token_above_200k_tokens_priority` gives a rate for.
fn parse_field(field: &str) -> Option<(&'static str, &'static str, u64)> {
    let (mut rest, key) =
        PRICE_KEYS.into_iter().find_map(|(start, key)| Some((field.strip_prefix(start)?, key)))?;
    let mut size = 0;
    if let Some(after) = rest.strip_prefix("_above_") {
        let (thousands, after) = after.split_once("k_tokens")?;
        size = thousands.parse::<u64>().ok()?.checked_mul(1000)?;
        rest = after;
    }
    let (_, tier) = TIERS.into_iter().find(|(end, _)| *end == rest)?;
    Some((tier, key, size))
}

/// A file often gives a tier only some of its rates. The others then stand to the `standard` rates
/// as those do.
fn completed(mut tier: RateTable, standard: &RateTable) -> RateTable {
    let stated = tier.clone();
    let ratio = |key| Some(stated.get(&(key, 0))? / standard.get(&(key, 0))?);
    for (&(key, size), dollars) in standard {
        if let Some(ratio) = ratio(key).or_else(|| ratio(INPUT)).filter(|it| it.is_finite()) {
            tier.entry((key, size)).or_insert(dollars * ratio);
        }
    }
    tier
}

/// The rates as prices for a million tokens. A rate only for long requests is left out.
fn prices(rates: &RateTable) -> Map<String, Value> {
    let price = |(_, key): (&str, &'static str)| {
        let steps = rates.range((key, 1)..=(key, u64::MAX));
        let tiers =
            steps.map(|((_, size), dollars)| json!({"start": size, "price": dollars * 1e6}));
        let base = rates.get(&(key, 0))? * 1e6;
        Some((key.to_owned(), json!({"base": base, "tiers": tiers.collect::<Value>()})))
    };
    PRICE_KEYS.into_iter().filter_map(price).collect()
}
