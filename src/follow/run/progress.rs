//! The count, cost and row in the ledger of a run that is under way.

use super::account::RunAccount;
use super::cost::RunCost;
use super::search::Search;
use crate::follow::{Error, Follower};

/// What is kept up to date while the agent runs.
pub(super) struct Progress {
    pub(super) follower: Follower,
    pub(super) account: Option<RunAccount>,
    pub(super) search: Search,
    /// This is `None` if no budget needs dollars.
    pub(super) cost: Option<RunCost>,
}

impl Progress {
    /// Prices what has been counted, and tells the other runs.
    pub(super) fn publish(&mut self) -> Option<Error> {
        let tally = self.follower.state().tally().ok()?;
        let is_news = self.account.as_ref().is_some_and(|it| !it.has_published(&tally.tokens()));
        if tally.may_include_earlier_usage() && is_news {
            // A resumed `codex exec` reports the total of its whole thread. The rollout is read
            // first, so that the old usage does not stop the other runs.
            self.follower.catch_up().ok()?;
        }
        publish(self.follower.state(), &mut self.cost, &mut self.account)
    }
}

/// Prices `state`, and writes its total to the run's row in the ledger.
pub(super) fn publish(
    state: &mut crate::State,
    cost: &mut Option<RunCost>,
    account: &mut Option<RunAccount>,
) -> Option<Error> {
    if let Some(cost) = cost {
        cost.update(state);
    }
    account.as_mut()?.publish(state, cost.as_ref().map(RunCost::dollars).unwrap_or_default())
}
