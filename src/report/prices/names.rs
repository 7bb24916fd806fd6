//! Turns the names that agents write into names that the library can match.
//!
//! The rules go by provider and model alone, so they serve every runtime.

use jiff::civil::Date;

use super::catalog::midnight;
use crate::model::model_name;

/// The name in the data for the provider that an agent calls `name`. The library knows most by itself.
pub(super) fn provider(name: &str) -> String {
    let name = name.to_lowercase();
    // A plan's tokens are estimated at the provider's API prices.
    match name.trim_end_matches("-coding-plan").trim_end_matches("-cn") {
        "fireworks-ai" | "fireworks_ai" => "fireworks",
        "google-vertex-anthropic" => "google",
        "novita-ai" => "novita",
        "togetherai" => "together",
        "z-ai" => "zai",
        name if name.starts_with("azure") => "azure",
        name if name.starts_with("openrouter") => "openrouter",
        name => name,
    }
    .to_owned()
}

/// `model` without what only routes a request: Claude Code's `[1m]`, Google's path to a model, or
/// OpenRouter's `:nitro`.
pub(super) fn without_routing(model: &str) -> &str {
    let model = model_name::without_context_size(model);
    let is_google_path = model.starts_with("models/") || model.contains("publishers/");
    let model = model.rsplit('/').next().filter(|_| is_google_path).unwrap_or(model);
    let mut routes = [":nitro", ":floor", ":exacto", ":online"].into_iter();
    routes.find_map(|route| model.strip_suffix(route)).unwrap_or(model)
}

/// The model and the tier in a name such as OpenCode's `gpt-5.5-fast`.
pub(super) fn split_tier(model: &str) -> Option<(&str, &str)> {
    let parts = without_routing(model).rsplit_once('-');
    parts.filter(|(_, tier)| matches!(*tier, "fast" | "flex" | "priority" | "ultrafast"))
}

/// Whether the provider is a server on the user's own machine, which no maker's price applies to.
pub(super) fn is_local(provider: &str) -> bool {
    matches!(provider, "ollama" | "ollama-chat" | "lmstudio" | "llama.cpp" | "oss" | "vllm")
}

/// The providers and names under which to look for a model whose own provider is unknown or does
/// not list it, with the likeliest first. With no provider, the library infers the maker.
pub(super) fn elsewhere(model: &str) -> Vec<(Option<String>, String)> {
    let at = |provider: &str, model: &str| (Some(self::provider(provider)), model.to_owned());
    // OpenRouter's `acme/model:free` must not get the price of `model`.
    if model.ends_with(":free") {
        return vec![at("openrouter", model)];
    }
    let mut places = Vec::new();
    if model_name::is_bedrock_id(model) {
        places.push(at("aws", model));
    } else if let Some((prefix, rest)) = model.split_once('/') {
        places.extend([at(prefix, rest), at("openrouter", model)]);
    }
    places.push((None, model.to_owned()));
    let base = model_name::base(model);
    if base != model {
        places.push((None, base.clone()));
    }
    // The library infers only Zhipu's Chinese list for GLM, and no list for Qwen.
    if base.starts_with("glm-") {
        places.push(at("zai", &base));
    } else if base.starts_with("qwen") {
        places.push(at("openrouter", &format!("qwen/{base}")));
    }
    places
}

/// The model that probably served a name which stands for no model of its own, and a note of that.
///
/// OpenAI does not publish what serves `codex-auto-review`. These are the models and the date that
/// ccusage assumes.
pub(super) fn likely_model(model: &str, seconds: i64) -> Option<(&'static str, &'static str)> {
    (model == "codex-auto-review").then(|| {
        if seconds < midnight(Date::constant(2026, 7, 30)) {
            ("gpt-5.4", "codex-auto-review as gpt-5.4")
        } else {
            ("gpt-5.6-luna", "codex-auto-review as gpt-5.6-luna")
        }
    })
}
