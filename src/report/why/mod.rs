//! Explains a session from its counts alone.

mod findings;
mod gather;
mod growth;
mod spending;
mod text;

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;

pub(super) use self::findings::Whole;
pub(super) use self::gather::sessions;
pub use self::spending::Spending;
use super::{Estimate, Query, RecordedCost, Terminal};
use crate::{EntryKind, Error, Observation, Runtime, State, UsageSummary};

/// Why there is no [`Why`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WhyError {
    /// The state has no total.
    #[error(transparent)]
    State(#[from] Error),
    /// No session that has usage matches the id.
    #[error("no such session has usage; `truetally sum --by session` lists them")]
    NoSession,
    /// The ids of several sessions start with the prefix. The list has the first few.
    #[error("several sessions fit: {}", .0.join(", "))]
    Ambiguous(Vec<String>),
}

/// One session of a state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Session {
    /// The id of the session's top thread.
    pub id: String,
    /// The captures in which the session's usage was seen.
    pub paths: BTreeSet<String>,
}

impl Session {
    /// The session with a thread whose id starts with `prefix`, or else the most recently active.
    pub fn find(state: &mut State, prefix: Option<&str>) -> Result<Self, WhyError> {
        let (mut fitting, mut exact, mut latest) = (BTreeSet::new(), None, None);
        state.entries(|entry| {
            let EntryKind::Usage(Observation { counted: Some(_), .. }) = entry.kind else { return };
            let (run, thread) = (entry.run.unwrap_or_default(), entry.thread.unwrap_or_default());
            match prefix {
                Some(prefix) if run == prefix || thread == prefix => exact = Some(run.to_owned()),
                Some(prefix) if run.starts_with(prefix) || thread.starts_with(prefix) => {
                    fitting.insert(run.to_owned());
                }
                None if latest.as_ref().is_none_or(|(time, _)| entry.time >= *time) => {
                    latest = Some((entry.time, run.to_owned()));
                }
                _ => {}
            }
        })?;
        if exact.is_none() && fitting.len() > 1 {
            return Err(WhyError::Ambiguous(fitting.into_iter().take(5).collect()));
        }
        let id = exact.or(fitting.pop_first()).or(latest.map(|(_, run)| run));
        let mut session = Self { id: id.ok_or(WhyError::NoSession)?, paths: BTreeSet::new() };
        state.entries(|entry| {
            if entry.run.unwrap_or_default() == session.id && !session.paths.contains(entry.path) {
                session.paths.insert(entry.path.to_owned());
            }
        })?;
        Ok(session)
    }

    /// Explains the session with the prices, aliases and zone of `query`. Tools and compactions are
    /// named if its captures were read with [`Remarks::activity`](crate::Remarks).
    pub fn why(&self, state: &mut State, query: &Query) -> Result<Why, WhyError> {
        sessions(state, query, Some(&self.id))?.pop().ok_or(WhyError::NoSession)
    }
}

/// Where a session's tokens went. `docs/why.md` describes its JSON.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Why {
    schema_version: u32,
    pub(super) session: String,
    pub(super) runtime: Runtime,
    pub(super) project: Option<String>,
    pub(super) model: Option<String>,
    started: Option<String>,
    /// The query's window or conditions leave out some of the session.
    pub(super) is_cut: bool,
    #[serde(skip)]
    pub(super) local_start: Option<String>,
    /// The session's tokens, including those of its sub-agents.
    pub usage: UsageSummary,
    pub(super) request_count: Option<u64>,
    pub(super) list_price_estimate: Option<Estimate>,
    recorded_cost: Option<RecordedCost>,
    /// The requests of the top thread.
    pub(super) requests: Vec<RequestRow>,
    compactions: u64,
    lost_requests: u64,
    likely_lost_tokens: u64,
    sub_agents: Vec<SubAgent>,
    tools: Vec<Tool>,
    /// Every cause of the session's tokens. The causes add up to the total.
    causes: Vec<Finding>,
    /// The few causes that the text shows.
    pub(super) findings: Vec<Finding>,
    /// The lost caches, whose tokens are under the causes too, and whose dollars are not.
    #[serde(skip)]
    cache_lost: Finding,
}

/// Tokens, and the list price of those that have one.
#[derive(Clone, Copy, Debug, Default)]
struct Amount {
    tokens: u64,
    usd: f64,
}

impl Amount {
    fn add(&mut self, tokens: u64, usd: f64) {
        self.tokens += tokens;
        self.usd += usd;
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RequestRow {
    time: Option<String>,
    pub input_tokens: u64,
    pub cached_input_tokens: Option<u64>,
    output_tokens: u64,
    /// How many tokens the input gained since the previous request.
    growth: i64,
    /// The tools whose results arrived since the previous request.
    tools: Vec<String>,
    after_compaction: bool,
    pub cache_loss: Option<CacheLoss>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CacheLoss {
    tokens: u64,
    after_model_change: bool,
    idle_seconds: Option<i64>,
}

#[derive(Debug, Serialize)]
struct SubAgent {
    thread: String,
    requests: u64,
    tokens: u64,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Tool {
    name: String,
    calls: u64,
    result_bytes: u64,
    /// The tokens that the tool's results added to the context.
    added_tokens: u64,
    /// The same tokens, counted again for every request that sent them.
    carried_tokens: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Finding {
    cause: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    pub tokens: u64,
    share: f64,
    /// The list price, if the session has one.
    pub usd: Option<f64>,
    pub text: String,
    pub remedy: &'static str,
}

impl Why {
    /// Writes the explanation as one line of JSON.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        super::text::json_line(out, self)
    }

    /// Writes the explanation for people.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        text::write(out, self, terminal)
    }
}
