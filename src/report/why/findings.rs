//! Says in words what a session's tokens were spent on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::growth::ContextPart;
use super::{Finding, Why};
use crate::Purpose;
use crate::report::text::{brief, count, name};

/// Findings are listed until they explain this share of the tokens.
const EXPLAINED_SHARE: f64 = 0.85;
const MAX_FINDINGS: usize = 4;
/// A lost cache is a finding if it accounts for at least this share of the tokens.
const NOTABLE_SHARE: f64 = 0.1;

fn finding(why: &Why, cause: &'static str, tokens: u64, text: String) -> Finding {
    let share = tokens as f64 / why.usage.tokens.total_tokens.unwrap_or(0).max(1) as f64;
    Finding { cause, tool: None, tokens, share, text }
}

/// The causes of the session's tokens, with the largest first. Each token is under exactly one
/// cause.
pub(super) fn causes(
    why: &Why,
    carried: &BTreeMap<ContextPart, u64>,
    undivided: u64,
    side_requests: &BTreeMap<Purpose, u64>,
) -> Vec<Finding> {
    let added: BTreeMap<_, _> = why.tools.iter().map(|it| (&*it.name, it.added_tokens)).collect();
    let of_part = |(part, &tokens): (&ContextPart, &u64)| {
        let found = |cause, text: &str| finding(why, cause, tokens, text.to_owned());
        match part {
            ContextPart::Opening => {
                let size = brief(why.requests[0].input_tokens);
                let times = count(why.requests.len() as u64, "request");
                found(
                    "opening-context",
                    &format!("The opening context ({size} at first), sent with {times}"),
                )
            }
            ContextPart::Tool(tool) => {
                let added = brief(added.get(&**tool).copied().unwrap_or(0));
                let text =
                    format!("Results of {}: {added}, sent again with later requests", name(tool));
                Finding { tool: Some(tool.to_string()), ..found("tool-results", &text) }
            }
            ContextPart::Answers => {
                found("earlier-answers", "The model's answers, sent back as context")
            }
            ContextPart::Prompts => {
                found("prompts", "Later prompts, and growth with no known tool")
            }
            ContextPart::Summary => found("kept-context", "What was kept when the context was cut"),
        }
    };
    let output = why.requests.iter().map(|request| request.output_tokens).sum();
    let delegated = why.sub_agents.iter().map(|agent| agent.tokens).sum();
    let agents = count(why.sub_agents.len() as u64, "sub-agent");
    let others = [
        finding(why, "output", output, "What the model wrote, with its reasoning".into()),
        finding(why, "sub-agents", delegated, format!("The work of {agents}")),
        finding(
            why,
            "undivided",
            undivided,
            "Usage known only as a turn's or session's total".into(),
        ),
    ];
    let side = side_requests.iter().map(|(purpose, &tokens)| {
        finding(why, purpose.name(), tokens, format!("Side requests: {}", purpose.name()))
    });
    let mut causes: Vec<_> = carried.iter().map(of_part).chain(others).chain(side).collect();
    causes.retain(|cause| cause.tokens > 0);
    causes.sort_by_key(|cause| Reverse(cause.tokens));
    causes
}

/// The few causes that explain most of the tokens. A lost cache is added if it is notable, although
/// its tokens are under other causes too.
pub(super) fn chief(why: &Why) -> Vec<Finding> {
    let (mut findings, mut explained) = (Vec::new(), 0.0);
    for cause in why.causes.iter().take(MAX_FINDINGS) {
        if explained < EXPLAINED_SHARE {
            explained += cause.share;
            findings.push(cause.clone());
        }
    }
    let losses = why.requests.iter().filter_map(|request| Some(request.cache_loss?.tokens));
    let times = count(losses.clone().count() as u64, "time");
    let text = format!("Of all these, sent uncached when the cache was lost ({times})");
    let lost = finding(why, "cache-lost", losses.sum(), text);
    findings.extend((lost.share >= NOTABLE_SHARE).then_some(lost));
    findings
}
