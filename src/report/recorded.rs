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
    /// The tokens of each run that have no price of their own, and their row if they share one.
    runs: HashMap<(Runtime, Id), (u64, Option<usize>)>,
    total: Sum,
    rows: HashMap<usize, Sum>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    /// Billionths of a dollar, which add up alike in any order.
    nanodollars: u128,
    tokens: u64,
}

impl Sum {
    fn cost(self) -> Option<RecordedCost> {
        let Self { nanodollars, tokens } = self;
        (tokens > 0).then(|| RecordedCost { usd: nanodollars as f64 / 1e9, tokens })
    }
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

    /// Takes in the usage `id`, which is in `row` if the total is split.
    pub fn add(&mut self, entry: &Entry<'_>, id: &str, tokens: u64, row: Option<usize>) {
        if let Some(&usd) = self.requests.get(id) {
            self.count(usd, tokens, row);
        } else if let Some(run) = entry.run.filter(|_| !self.sessions.is_empty()) {
            let (sum, shared) = self.runs.entry((entry.runtime, run.into())).or_insert((0, row));
            (*sum, *shared) = (*sum + tokens, row.filter(|_| *shared == row));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.sessions.is_empty()
    }

    fn count(&mut self, usd: f64, tokens: u64, row: Option<usize>) {
        let row = row.map(|row| self.rows.entry(row).or_default());
        for sum in [&mut self.total].into_iter().chain(row) {
            sum.nanodollars = sum.nanodollars.saturating_add((usd * 1e9).round() as u128);
            sum.tokens += tokens;
        }
    }

    /// Returns the total, and gives `each_row` the share of every row that has one.
    ///
    /// A session's price counts only if it is for just the tokens that were counted. That of a fork
    /// includes its parent's, and a window may hold half a session.
    pub fn finish(mut self, mut each_row: impl FnMut(usize, RecordedCost)) -> Option<RecordedCost> {
        for ((runtime, run), (tokens, row)) in std::mem::take(&mut self.runs) {
            if let Some(&usd) = self.sessions.get(&(runtime, run, tokens)) {
                self.count(usd, tokens, row);
            }
        }
        for (row, sum) in self.rows {
            sum.cost().into_iter().for_each(|cost| each_row(row, cost));
        }
        self.total.cost()
    }
}
