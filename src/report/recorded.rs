//! What the runtimes themselves say that the usage cost.

use std::collections::HashMap;

use serde::Serialize;

use crate::model::{Id, Remark};
use crate::{Entry, Runtime, State};

/// A runtime's own price for part of the usage. Like an estimate, it comes from list prices and is
/// no bill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RecordedCost {
    /// The sum in US dollars.
    pub usd: f64,
    /// The tokens that the sum pays for.
    pub tokens: u64,
}

/// Adds up the recorded prices of the usage that is counted, each once.
#[derive(Default)]
pub(super) struct RecordedCosts {
    /// The recorded price of each request, by its id.
    requests: HashMap<Id, f64>,
    /// The recorded price of each session, by its id and by its total of tokens when the price was
    /// recorded.
    sessions: HashMap<(Runtime, Id, u64), f64>,
    /// For each run, the tokens that have no price of their own, and their row if they are all in
    /// one.
    runs: HashMap<(Runtime, Id), (u64, Option<usize>)>,
    total: Sum,
    rows: HashMap<usize, Sum>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    /// The sum in billionths of a dollar. Unlike floats, whole numbers give the same sum in any
    /// order.
    nanodollars: u128,
    tokens: u64,
}

impl Sum {
    fn cost(self) -> Option<RecordedCost> {
        let Self { nanodollars, tokens } = self;
        (tokens > 0).then(|| RecordedCost { usd: nanodollars as f64 / 1e9, tokens })
    }
}

impl RecordedCosts {
    pub fn new(state: &State) -> Self {
        let mut costs = Self::default();
        for (thread, _, remark) in &state.remarks.all {
            match remark {
                Remark::Cost(id, usd) => costs.requests.insert(id.clone(), *usd),
                Remark::SessionCost(tokens, usd) => {
                    costs.sessions.insert((thread.runtime, thread.id.clone(), *tokens), *usd)
                }
                _ => None,
            };
        }
        costs
    }

    /// Adds the usage with this `id`, which is in `row` if the total is split.
    pub fn add(&mut self, entry: &Entry<'_>, id: &str, tokens: u64, row: Option<usize>) {
        if let Some(&usd) = self.requests.get(id) {
            self.count(usd, tokens, row);
        } else if let Some(run) = entry.run.filter(|_| !self.sessions.is_empty()) {
            let (sum, shared) = self.runs.entry((entry.runtime, run.into())).or_insert((0, row));
            *sum += tokens;
            if *shared != row {
                *shared = None;
            }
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
    /// A session's price counts only if it is for exactly the tokens that were counted. A fork's
    /// price includes its parent's tokens, and a time window may hold only half a session.
    pub fn finish(mut self, mut each_row: impl FnMut(usize, RecordedCost)) -> Option<RecordedCost> {
        for ((runtime, run), (tokens, row)) in std::mem::take(&mut self.runs) {
            if let Some(&usd) = self.sessions.get(&(runtime, run, tokens)) {
                self.count(usd, tokens, row);
            }
        }
        for (row, sum) in self.rows {
            if let Some(cost) = sum.cost() {
                each_row(row, cost);
            }
        }
        self.total.cost()
    }
}
