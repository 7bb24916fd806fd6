//! The prices that come with this release, which are the data of the genai-prices package.
//!
//! The library takes tens of milliseconds to decode all of that data, which is longer than a report
//! takes from the cache. So each lookup gives it only the few lines that could match the name.

use std::sync::LazyLock;

use jiff::civil::Date;
use serde_json::Value;

use super::catalog::{Catalog, Listing, midnight};

/// `renew.py` writes this file and describes its lines.
const LIST: &str = include_str!("list.tsv");

/// A provider or a model.
struct Line {
    hints: &'static str,
    json: &'static str,
}

static PROVIDERS: LazyLock<Vec<(Line, Vec<Line>)>> = LazyLock::new(|| {
    let mut providers: Vec<(Line, Vec<Line>)> = Vec::new();
    for (kind, rest) in LIST.lines().filter_map(|line| line.split_once('\t')) {
        let (hints, json) = rest.split_once('\t').unwrap_or_default();
        match providers.last_mut() {
            Some((_, models)) if kind == "model" => models.push(Line { hints, json }),
            _ => providers.push((Line { hints, json }, Vec::new())),
        }
    }
    providers
});

/// The origin and the date of the prices, such as `genai-prices 0.4.2, 2026-12-31`.
pub(super) fn source() -> &'static str {
    LIST.lines().next().unwrap_or_default()
}

/// The start of the day on which the prices were taken, in seconds since 1970.
pub(super) fn date() -> i64 {
    static DATE: LazyLock<Option<Date>> =
        LazyLock::new(|| source().rsplit(' ').next()?.parse().ok());
    DATE.map_or(0, midnight)
}

/// The listing of `model` at `provider`. With no provider, the library infers the model's maker.
pub(super) fn find(provider: Option<&str>, model: &str) -> Option<Listing> {
    let providers = excerpt(provider.unwrap_or(model), model);
    let has_models = |provider: &Value| provider["models"].get(0).is_some();
    providers.iter().any(has_models).then_some(())?;
    Catalog::new(providers).ok()?.find(provider, model)
}

/// Whether the list has a provider of this name.
pub(super) fn has_provider(provider: &str) -> bool {
    Catalog::new(excerpt(provider, "")).is_ok_and(|catalog| catalog.has_provider(provider))
}

/// The providers that `selector` could choose, each with those of its models that could be `model`.
fn excerpt(selector: &str, model: &str) -> Vec<Value> {
    let [selector, model] = [selector, model].map(|name| name.to_lowercase().replace('-', ""));
    let decode_if_hinted = |line: &Line, name: &str| -> Option<Value> {
        line.hints.split('|').find(|hint| name.contains(hint))?;
        serde_json::from_str(line.json).ok()
    };
    let with_models = |(provider, models): &(Line, Vec<Line>)| {
        let mut provider = decode_if_hinted(provider, &selector)?;
        provider["models"] =
            models.iter().filter_map(|line| decode_if_hinted(line, &model)).collect();
        Some(provider)
    };
    PROVIDERS.iter().filter_map(with_models).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_finds_what_the_whole_list_finds() {
        let decode = |line: &Line| serde_json::from_str::<Value>(line.json).unwrap();
        let with_models = |(provider, models): &(Line, Vec<Line>)| {
            let mut provider = decode(provider);
            provider["models"] = models.iter().map(decode).collect();
            provider
        };
        let providers: Vec<_> = PROVIDERS.iter().map(with_models).collect();
        let whole = Catalog::new(providers.clone()).unwrap();
        let mut rng = fastrand::Rng::with_seed(29);
        let mut found = 0;
        for _ in 0..200 {
            let provider = rng.choice(&providers).unwrap();
            let model = rng.choice(provider["models"].as_array().unwrap()).unwrap();
            let suffix = rng.choice(["", "", "-20260423", "@20260101", "-latest"]).unwrap();
            let model = format!("{}{suffix}", model["id"].as_str().unwrap());
            let sellers = [provider["id"].as_str(), provider["id"].as_str(), Some("azure"), None];
            let seller = rng.choice(sellers).unwrap();
            let ids = |listing: Option<Listing>| listing.map(|it| (it.provider_id, it.model_id));
            let expected = ids(whole.find(seller, &model));
            found += usize::from(expected.is_some());
            assert_eq!(ids(find(seller, &model)), expected, "{seller:?} {model}");
        }
        assert!(found > 40 && date() > 0, "{found}");
    }
}
