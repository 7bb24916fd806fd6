//! Says in words what tokens were spent on, and what to do about each cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::growth::ContextPart;
use super::{Amount, Finding, Why};
use crate::Purpose;
use crate::report::Estimate;
use crate::report::text::{brief, count, name};

/// Findings are listed until they explain this share of the whole.
const EXPLAINED_SHARE: f64 = 0.85;
const MAX_FINDINGS: usize = 4;
/// Among findings that are ranked by tokens, a lost cache is added from this share on.
const NOTABLE_SHARE: f64 = 0.1;
/// Findings are ranked by dollars if at most this share of the tokens has no price.
const MAX_UNPRICED_SHARE: f64 = 0.1;

/// Each cause, with its general description and its remedy.
const CAUSES: [(&str, &str, &str); 10] = [
    (
        "opening-context",
        "The opening context, sent with every request",
        "Trim the instruction files, and turn off unused tools and MCP servers.",
    ),
    (
        "earlier-context",
        "Context from before the part that is shown",
        "Start a new session for each new task.",
    ),
    (
        "tool-results",
        "Results of tools",
        "Ask for less output from this tool, such as a range or a filter.",
    ),
    (
        "earlier-answers",
        "The model's answers, sent back as context",
        "Compact or start a new session when a task is done.",
    ),
    (
        "prompts",
        "Later prompts, and growth with no known tool",
        "Name files in your prompts instead of pasting them.",
    ),
    (
        "kept-context",
        "What was kept when the context was cut",
        "Start a new session with a short note instead of compacting again.",
    ),
    (
        "output",
        "What the model wrote, with its reasoning",
        "Lower the reasoning effort, or use a smaller model for routine work.",
    ),
    ("sub-agents", "The work of sub-agents", "Give sub-agents a smaller model and narrower tasks."),
    (
        "undivided",
        "Usage known only as a turn's or session's total",
        "Add the agent's own logs or its telemetry, to see single requests.",
    ),
    (
        "cache-lost",
        "Sending the context again after the cache was lost",
        "Compact before a long pause, and keep to one model in a session.",
    ),
];
const SIDE_REMEDY: &str = "Turn off the agent's feature that sends these, if it is of no use.";

impl Finding {
    /// Whether the cause is the purpose of some side requests, such as `title`.
    pub(super) fn is_side_request(&self) -> bool {
        CAUSES.iter().all(|(known, ..)| *known != self.cause)
    }
}

/// The description of `cause` that holds for any session.
pub(super) fn general_text(cause: &str, tool: Option<&str>) -> String {
    match (tool, CAUSES.iter().find(|(known, ..)| *known == cause)) {
        (Some(tool), _) => format!("Results of {}, sent again with later requests", name(tool)),
        (None, Some((_, text, _))) => (*text).to_owned(),
        (None, None) => format!("Side requests: {cause}"),
    }
}

/// A cause of `why`, with its general description unless it has a `text` of its own.
fn finding(why: &Why, cause: &'static str, amount: Amount, text: Option<String>) -> Finding {
    let known = CAUSES.iter().find(|(known, ..)| *known == cause);
    Finding {
        cause,
        tool: None,
        tokens: amount.tokens,
        share: amount.tokens as f64 / why.usage.tokens.total_tokens.unwrap_or(0).max(1) as f64,
        usd: why.list_price_estimate.as_ref().and_then(Estimate::usd).map(|_| amount.usd.max(0.0)),
        text: text.unwrap_or_else(|| general_text(cause, None)),
        remedy: known.map_or(SIDE_REMEDY, |(.., remedy)| remedy),
    }
}

/// The amounts of a session that its [`Why`] does not hold.
pub(super) struct Spent {
    pub carried: BTreeMap<ContextPart, Amount>,
    pub output_usd: f64,
    pub delegated_usd: f64,
    pub undivided: Amount,
    pub side_requests: BTreeMap<Purpose, Amount>,
}

/// The causes of the session's tokens, with the most tokens first. Each token is under exactly one
/// cause.
pub(super) fn causes(why: &Why, spent: &Spent) -> Vec<Finding> {
    let added: BTreeMap<_, _> = why.tools.iter().map(|it| (&*it.name, it.added_tokens)).collect();
    let of_part = |(part, &amount): (&ContextPart, &Amount)| {
        let found = |cause, text| finding(why, cause, amount, text);
        match part {
            ContextPart::Opening => {
                let size = brief(why.requests[0].input_tokens);
                let times = count(why.requests.len() as u64, "request");
                let text = format!("The opening context ({size} at first), sent with {times}");
                found("opening-context", Some(text))
            }
            ContextPart::Tool(tool) => {
                let added = brief(added.get(&**tool).copied().unwrap_or(0));
                let text =
                    format!("Results of {}: {added}, sent again with later requests", name(tool));
                Finding { tool: Some(tool.to_string()), ..found("tool-results", Some(text)) }
            }
            ContextPart::Earlier => found("earlier-context", None),
            ContextPart::Answers => found("earlier-answers", None),
            ContextPart::Prompts => found("prompts", None),
            ContextPart::Summary => found("kept-context", None),
        }
    };
    let output = why.requests.iter().map(|request| request.output_tokens).sum();
    let delegated = why.sub_agents.iter().map(|agent| agent.tokens).sum();
    let agents = format!("The work of {}", count(why.sub_agents.len() as u64, "sub-agent"));
    let others = [
        finding(why, "output", Amount { tokens: output, usd: spent.output_usd }, None),
        finding(
            why,
            "sub-agents",
            Amount { tokens: delegated, usd: spent.delegated_usd },
            Some(agents),
        ),
        finding(why, "undivided", spent.undivided, None),
    ];
    let side =
        spent.side_requests.iter().map(|(purpose, &it)| finding(why, purpose.name(), it, None));
    let mut causes: Vec<_> = spent.carried.iter().map(of_part).chain(others).chain(side).collect();
    causes.retain(|cause| cause.tokens > 0);
    causes.sort_by_key(|cause| Reverse(cause.tokens));
    causes
}

/// The session's lost caches, which cost `usd` more than reading them would have.
pub(super) fn cache_lost(why: &Why, usd: f64) -> Finding {
    let losses = why.requests.iter().filter_map(|request| Some(request.cache_loss?.tokens));
    let times = count(losses.clone().count() as u64, "time");
    let text = format!("{} ({times})", general_text("cache-lost", None));
    finding(why, "cache-lost", Amount { tokens: losses.sum(), usd }, Some(text))
}

/// What findings are shares of: the dollars if there are enough prices, or else the tokens.
#[derive(Clone, Copy)]
pub(in crate::report) struct Whole {
    tokens: u64,
    pub usd: Option<f64>,
}

impl Whole {
    pub fn of(tokens: Option<u64>, estimate: Option<&Estimate>) -> Self {
        let tokens = tokens.unwrap_or(0);
        let is_priced =
            |it: &&Estimate| it.unpriced_tokens as f64 <= tokens as f64 * MAX_UNPRICED_SHARE;
        let usd = estimate.filter(is_priced).and_then(Estimate::usd).filter(|&usd| usd > 0.0);
        Self { tokens, usd }
    }

    pub fn share(self, finding: &Finding) -> f64 {
        match self.usd {
            Some(usd) => finding.usd.unwrap_or(0.0) / usd,
            None => finding.tokens as f64 / self.tokens.max(1) as f64,
        }
    }

    /// The few causes that explain most of the whole. In dollars, the lost cache is a cause like any
    /// other. In tokens it cuts across the others, so it is added if it is notable.
    pub(super) fn chief(self, causes: &[Finding], cache_lost: &Finding) -> Vec<Finding> {
        let mut ranked: Vec<_> = causes.iter().chain(self.usd.map(|_| cache_lost)).collect();
        ranked.sort_by(|a, b| self.share(b).total_cmp(&self.share(a)));
        let (mut findings, mut explained) = (Vec::new(), 0.0);
        for cause in ranked.into_iter().take(MAX_FINDINGS) {
            if explained < EXPLAINED_SHARE && cause.tokens > 0 {
                explained += self.share(cause);
                findings.push(cause.clone());
            }
        }
        if self.usd.is_none() && self.share(cache_lost) >= NOTABLE_SHARE {
            findings.push(cache_lost.clone());
        }
        findings
    }
}
