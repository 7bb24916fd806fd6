//! Prices a run while it lasts.

use std::sync::Arc;

use crate::follow::Dollars;
use crate::report::{Estimate, Prices};
use crate::{State, Tally};

/// What a run's usage costs, which is worked out again only when its tally has changed.
pub struct RunCost {
    prices: Arc<Prices>,
    tally: Option<Tally>,
    pub estimate: Estimate,
}

impl RunCost {
    pub fn new(prices: Arc<Prices>) -> Self {
        Self { prices, tally: None, estimate: Estimate::default() }
    }

    /// Prices `state`. After a conflict or an overflow, the last estimate stays.
    pub fn update(&mut self, state: &mut State) {
        let Some(tally) = state.tally().ok().filter(|&now| self.tally.as_ref() != Some(now)) else {
            return;
        };
        self.tally = Some(tally.clone());
        if let Ok(estimate) = Estimate::of(state, &self.prices, |_| true) {
            self.estimate = estimate;
        }
    }

    pub fn dollars(&self) -> Dollars {
        Dollars::new(self.estimate.usd().unwrap_or(0.0))
    }

    pub fn has_unpriced_usage(&self) -> bool {
        self.estimate.unpriced_tokens > 0
    }
}
