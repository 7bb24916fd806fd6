//! What Claude Code shows of a request's price besides its counts: who served it, how fast and where.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{Id, model_name};
use crate::runtimes::Emitter;

/// Who served a request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Provider {
    Anthropic,
    Bedrock,
    Vertex,
    Foundry,
    /// A gateway or another vendor, at `ANTHROPIC_BASE_URL`.
    CustomEndpoint,
}

impl Provider {
    /// The provider that Claude Code calls `name`, in a route or in a sum by model.
    pub(super) fn named(name: Value<'_>) -> Option<Self> {
        Some(match name.str()? {
            "firstParty" => Self::Anthropic,
            "bedrock" | "mantle" => Self::Bedrock,
            "vertex" => Self::Vertex,
            "foundry" => Self::Foundry,
            "customEndpoint" => Self::CustomEndpoint,
            _ => return None,
        })
    }

    /// The provider that the ids of a reply and of its request show.
    fn of_ids(reply: &str, request: Option<&str>) -> Option<Self> {
        if reply.starts_with("msg_bdrk_") {
            Some(Self::Bedrock)
        } else if reply.starts_with("msg_vrtx_") {
            Some(Self::Vertex)
        } else {
            request.filter(|id| id.starts_with("req_")).map(|_| Self::Anthropic)
        }
    }

    /// The provider's name in reports, which is OpenCode's name for it too.
    ///
    /// Claude Code takes any endpoint with Anthropic's interface for Anthropic, even one that serves
    /// GLM or Kimi. For such a `model` the provider is unknown.
    pub(super) fn name(self, model: Option<&str>) -> Option<&'static str> {
        Some(match self {
            Self::Anthropic => model.filter(|model| is_claude(model)).map(|_| "anthropic")?,
            Self::Bedrock => "amazon-bedrock",
            Self::Vertex => "google-vertex",
            Self::Foundry => "azure",
            Self::CustomEndpoint => "custom-endpoint",
        })
    }
}

fn is_claude(model: &str) -> bool {
    model.contains("claude")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) provider: Option<Provider>,
    pub(super) tier: Option<Id>,
    pub(super) region: Option<Id>,
}

impl Terms {
    /// The tier and the region in the API's `usage` object. The ordinary ones are left out.
    pub(super) fn of_usage(usage: Value<'_>) -> Self {
        let [speed, tier, region] = usage.pick(["speed", "service_tier", "inference_geo"]);
        let unless = |value: Value<'_>, ordinary: &[&str]| {
            value.str().filter(|name| !ordinary.contains(name)).and_then(|_| value.id())
        };
        Self {
            provider: None,
            tier: unless(speed, &["standard"]).or_else(|| unless(tier, &["standard"])),
            region: unless(region, &["", "global", "not_available"]),
        }
    }

    /// The terms of the reply with this `id`, which answers the `request` with that id.
    pub(super) fn of_reply(id: &str, request: Option<&str>, usage: Value<'_>) -> Self {
        Self { provider: Provider::of_ids(id, request), ..Self::of_usage(usage) }
    }

    /// Places the next facts under these terms, with the present model.
    pub(super) fn apply(&self, out: &mut Emitter) {
        out.use_provider(self.provider.and_then(|it| it.name(out.scope.model.as_deref())));
        out.scope.tier.clone_from(&self.tier);
        out.scope.region.clone_from(&self.region);
    }
}

/// The model of the member `key` of a sum by model.
///
/// The key is the name that was asked for, which may be `claude-opus-5[1m]` or the ARN of a profile.
/// Its `canonicalModel` has no date, whereas replies do, so that is used only if the key does not
/// name the model.
pub(super) fn model_of_sums(key: &str, sums: Value<'_>) -> Option<Id> {
    let canonical = sums.get("canonicalModel").id_str();
    let other = canonical.filter(|it| !it.is_empty() && !model_name::is_same_model(it, key));
    let name = model_name::without_context_size(other.unwrap_or(key));
    (1..=256).contains(&name.len()).then(|| name.into())
}

/// The `costUSD` in the `sums` of `model` on this `line`, unless it is a guess.
///
/// Claude Code prices a model that it does not know as if it were one of its own. Release 2.1 says
/// when it did. Release 2.0 does not, but it knows only Claude.
pub(super) fn recorded_usd(line: Value<'_>, model: Option<&str>, sums: Value<'_>) -> Option<f64> {
    let [usd, basis] = sums.pick(["costUSD", "costBasis"]);
    let has_unknown = line.get("hasUnknownModelCost");
    let is_known = match basis.str() {
        Some(basis) => basis != "unknown",
        None if has_unknown.exists() => !has_unknown.is_true(),
        None => model.is_some_and(is_claude),
    };
    usd.number().filter(|_| is_known)
}
