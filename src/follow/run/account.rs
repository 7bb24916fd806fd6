//! Keeps a supervised run's row in the ledger up to date, and checks its shared budget.

use std::path::Path;
use std::time::Duration;

use crate::follow::{Error, Follower, SharedBudget};
use crate::ledger::runs::log::RunLog;
use crate::ledger::{self, Ledger, Problem, Spent, StopReason};
use crate::{Binding, State};

/// How often the spending of the other runs under a shared budget is checked.
const SHARED_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// One run's connection to the ledger.
pub struct RunAccount {
    ledger: Ledger,
    log: RunLog,
    budget: Option<SharedBudget>,
    /// A write has failed and was reported. Later failures are not reported again.
    has_failed: bool,
}

impl RunAccount {
    /// Records the start of a run, unless its budget has nothing left.
    pub fn open(
        path: &Path,
        binding: &Binding,
        budget: Option<SharedBudget>,
    ) -> Result<Self, Error> {
        let mut ledger = Ledger::open_existing(path)?;
        let mut log = RunLog::new(&mut ledger, binding, budget.as_ref().map(|it| &*it.name))?;
        if let Some(budget) = &budget
            && let spent = budget.metric.of(log.shared())
            && spent >= budget.max_tokens
        {
            return Err(Error::BudgetSpent { budget: budget.clone(), spent });
        }
        log.begin(&mut ledger)?;
        ledger.wait_for_locks(false)?;
        Ok(Self { ledger, log, budget, has_failed: false })
    }

    /// How many earlier runs had the same task and attempt.
    pub fn earlier_runs(&self) -> usize {
        self.log.earlier_runs
    }

    /// How long the run may go without a call of [`publish`](Self::publish) and
    /// [`sync`](Self::sync).
    pub fn timeout(&self) -> Option<Duration> {
        self.budget.as_ref().map(|_| SHARED_CHECK_INTERVAL).or(self.log.sync_due())
    }

    /// Tells the other runs what this one has spent so far.
    pub fn publish(&mut self, follower: &mut Follower) -> Option<Error> {
        let tally = follower.state().tally().ok()?;
        if tally.may_include_earlier_usage() && Spent::of(&tally.tokens()) != self.log.record.spent
        {
            // A resumed `codex exec` reports the total of its whole thread. The rollout is read
            // first, so that the old usage does not stop the other runs.
            follower.catch_up().ok()?;
        }
        self.publish_state(follower.state())
    }

    /// Tells the other runs the total of `state`. Like every method here, it returns a failure to
    /// write as a notice.
    pub fn publish_state(&mut self, state: &mut State) -> Option<Error> {
        let spent = Spent::of(&state.tally().ok()?.tokens());
        let threads = state.thread_tallies().ok()?.map(|(thread, _)| thread);
        self.log.record.threads = threads.filter(|id| !id.is_empty()).map(Into::into).collect();
        let published = self.log.publish(spent, &self.ledger);
        self.first_failure(published)
    }

    /// What the runs of the shared budget have spent, if that is more than it allows.
    pub fn excess(&mut self) -> Option<u64> {
        let budget = self.budget.as_ref()?;
        Some(budget.metric.of(self.log.shared())).filter(|&spent| spent > budget.max_tokens)
    }

    /// Saves the run's row if that is due. If the ledger is locked, a later call tries again.
    pub fn sync(&mut self) -> Option<Error> {
        match self.log.sync(&mut self.ledger) {
            Err(ledger::Error::Ledger { problem: Problem::Locked, .. }) => None,
            synced => self.first_failure(synced),
        }
    }

    /// Records the end of the run. All three values are `None` if the agent could not be started.
    pub fn close(
        &mut self,
        exit_code: Option<i32>,
        signal: Option<String>,
        stopped_by: Option<StopReason>,
    ) -> Option<Error> {
        let run = &mut self.log.record;
        run.exit_code = exit_code;
        run.signal = signal;
        run.stopped_by = stopped_by;
        let ended = self.ledger.wait_for_locks(true).and_then(|()| self.log.end(&mut self.ledger));
        self.first_failure(ended)
    }

    fn first_failure(&mut self, result: Result<(), ledger::Error>) -> Option<Error> {
        let error = result.err()?;
        (!std::mem::replace(&mut self.has_failed, true)).then_some(Error::NotRecorded(error))
    }
}
