//! What the runtimes themselves say that the usage cost.

use std::collections::HashMap;

use serde::Serialize;

use crate::model::{Id, Remark};
use crate::{Entry, Runtime, State};

/// A runtime's own figure for part of the usage. It too is worked out from list prices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RecordedCost {
    /// The sum in US dollars.
    pub usd: f64,
    /// The tokens that it is for.
    pub tokens: u64,
}

/// Adds up the recorded prices of the usage that is counted, each once.
#[derive(Default)]
pub(super) struct Recorder {
    requests: HashMap<Id, f64>,
    /// By a session's id and its tokens at the time.
    sessions: HashMap<(Runtime, Id, u64), f64>,
    /// The tokens of each run that have no price of their own.
    runs: HashMap<(Runtime, Id), u64>,
    /// In billionths of a dollar, which add up alike in any order.
    sum: u128,
    tokens: u64,
}

impl Recorder {
    pub fn new(state: &State) -> Self {
        let mut recorder = Self::default();
        for (thread, _, remark) in &state.remarks.all {
            match remark {
                Remark::Cost(id, usd) => recorder.requests.insert(id.clone(), *usd),
                Remark::SessionCost(tokens, usd) => {
                    recorder.sessions.insert((thread.runtime, thread.id.clone(), *tokens), *usd)
                }
                _ => None,
            };
        }
        recorder
    }

    pub fn add(&mut self, entry: &Entry<'_>, id: &str, tokens: u64) {
        if let Some(&usd) = self.requests.get(id) {
            self.count(usd, tokens);
        } else if let Some(run) = entry.run.filter(|_| !self.sessions.is_empty()) {
            *self.runs.entry((entry.runtime, run.into())).or_default() += tokens;
        }
    }

    fn count(&mut self, usd: f64, tokens: u64) {
        self.sum += (usd * 1e9).round() as u128;
        self.tokens += tokens;
    }

    /// A session's price counts only if it is for just the tokens that were counted. That of a fork
    /// includes its parent's, and a window may hold half a session.
    pub fn finish(mut self) -> Option<RecordedCost> {
        for ((runtime, run), tokens) in std::mem::take(&mut self.runs) {
            if let Some(&usd) = self.sessions.get(&(runtime, run, tokens)) {
                self.count(usd, tokens);
            }
        }
        (self.tokens > 0).then(|| RecordedCost { usd: self.sum as f64 / 1e9, tokens: self.tokens })
    }
}
