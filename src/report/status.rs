//! One line on how a session and the day are going.

use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;

use super::limits::Limit;
use super::text::{brief, dollars, name};
use super::{Estimate, Report};
use crate::runtimes::StatusInput;
use crate::{Coverage, Runtime};

/// The most limits of other agents that a line shows.
const MAX_OTHER_LIMITS: usize = 2;

const FIELDS: [&str; 9] = [
    "model",
    "session_cost",
    "context",
    "context_tokens",
    "tokens",
    "cost",
    "limits",
    "own_limits",
    "other_limits",
];

/// What a status line can show. Its serialized form is that of `statusline --json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status<'a> {
    schema_version: u32,
    session: Option<Session<'a>>,
    total_tokens: Option<u64>,
    coverage: Option<Coverage>,
    #[serde(rename = "listPriceEstimate")]
    estimate: Option<&'a Estimate>,
    limits: Vec<ShownLimit>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Session<'a> {
    runtime: Runtime,
    id: &'a str,
    model: Option<&'a str>,
    usd: Option<f64>,
    context_tokens: Option<u64>,
    context_percent: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownLimit {
    #[serde(flatten)]
    limit: Limit,
    full_at: Option<Timestamp>,
}

/// A line with fields such as `{cost}` in it.
#[derive(Clone, Debug)]
pub(crate) struct Template(String);

/// The error for a template with an unknown field.
#[derive(Debug, thiserror::Error)]
#[error("{{{}}} is none of the fields {}", name(.0), FIELDS.join(", "))]
pub(crate) struct TemplateError(String);

impl Template {
    /// Replaces each word in braces. Other braces stay, as in tmux's `#{pane id}`.
    fn fill<E>(&self, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        let mut parts = self.0.split('{');
        let mut line = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let is_word = |word: &str| word.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
            line += &match part.split_once('}').filter(|(it, _)| !it.is_empty() && is_word(it)) {
                Some((field, rest)) => value(field)? + rest,
                None => format!("{{{part}"),
            };
        }
        Ok(line)
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let template = Self(text.into());
        let check = |field: &str| {
            FIELDS.contains(&field).then(String::new).ok_or_else(|| TemplateError(field.into()))
        };
        template.fill(check).map(|_| template)
    }
}

impl<'a> Status<'a> {
    /// The status of the session that sent `input`, and of the `usage` of all agents.
    pub fn new(
        input: Option<&'a StatusInput>,
        usage: Option<&'a Report>,
        limits: Vec<Limit>,
        now: Timestamp,
    ) -> Self {
        let in_force = limits.into_iter().filter(|limit| limit.is_in_force(now));
        Self {
            schema_version: 1,
            session: input.map(|input| Session {
                runtime: StatusInput::RUNTIME,
                id: &input.session_id,
                model: input.model(),
                usd: input.usd(),
                context_tokens: input.context_tokens(),
                context_percent: input.context_percent(),
            }),
            total_tokens: usage.and_then(|it| it.summary.usage.tokens.total_tokens),
            coverage: usage.map(|it| it.summary.usage.coverage),
            estimate: usage.and_then(|it| it.estimate.as_ref()),
            limits: in_force
                .map(|limit| ShownLimit { full_at: limit.full_at(now), limit })
                .collect(),
        }
    }

    /// The usual line. `period` is what the usage covers, such as `today`.
    pub fn line(&self, period: &str) -> String {
        let parts: &[_] = match self.session {
            Some(_) => &[("session_cost", "session"), ("context", "context"), ("cost", period)],
            None => &[("tokens", "tokens"), ("cost", "est.")],
        };
        let parts =
            parts.iter().filter_map(|(it, word)| Some(format!("{} {word}", self.field(it)?)));
        let parts: Vec<_> = parts.chain(self.field("limits")).collect();
        if parts.is_empty() { "no agent history".into() } else { parts.join(" · ") }
    }

    /// The line of a `template`, in which a field with no value is empty.
    pub fn fill(&self, template: &Template) -> String {
        let value = |field: &str| Ok(self.field(field).unwrap_or_default());
        let Ok(line) = template.fill::<std::convert::Infallible>(value);
        line
    }

    fn field(&self, field: &str) -> Option<String> {
        let session = self.session.as_ref();
        match field {
            "model" => session?.model.map(name),
            "session_cost" => session?.usd.map(dollars),
            "context" => session?.context_percent.map(|used| format!("{used:.0}%")),
            "context_tokens" => session?.context_tokens.map(brief),
            "tokens" => {
                let least = if self.coverage? == Coverage::Partial { "≥" } else { "" };
                Some(format!("{least}{}", self.total_tokens.map_or("?".into(), brief)))
            }
            "cost" => self.estimate.filter(|it| it.usd().is_some()).map(Estimate::cell),
            "own_limits" => joined(self.limits(true)),
            "other_limits" => joined(self.limits(false)),
            _ => joined([self.limits(true), self.limits(false)].concat()),
        }
    }

    /// The limits of the session's own agent, or else the fullest of the others.
    fn limits(&self, are_own: bool) -> Vec<String> {
        let own = self.session.as_ref().map(|session| session.runtime);
        let mut limits: Vec<_> = self.limits.iter().map(|shown| &shown.limit).collect();
        limits.retain(|limit| (Some(limit.runtime) == own) == are_own);
        if !are_own {
            limits.sort_by(|a, b| b.used_percent.total_cmp(&a.used_percent));
            // Beside a session there is room for one.
            limits.truncate(if own.is_some() { 1 } else { MAX_OTHER_LIMITS });
            limits.sort_by_key(|limit| (limit.runtime, limit.window_minutes));
        }
        limits.iter().map(|it| format!("{} {:.0}%", it.label(own), it.used_percent)).collect()
    }
}

fn joined(parts: Vec<String>) -> Option<String> {
    (!parts.is_empty()).then(|| parts.join(" · "))
}
