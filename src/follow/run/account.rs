//! Keeps a supervised run's row in the ledger up to date, and checks its shared budget.

use std::path::Path;
use std::time::Duration;

use crate::follow::{Dollars, Error, SharedBudget};
use crate::ledger::runs::log::RunLog;
use crate::ledger::{self, Ledger, Problem, RunStatus, Spent, StopReason};
use crate::report::{Estimate, Prices};
use crate::{Binding, EntryKind, Filter, Observation, State, Time};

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
        prices: &Prices,
    ) -> Result<Self, Error> {
        let mut ledger = Ledger::open_existing(path)?;
        let mut log = RunLog::new(&mut ledger, binding, budget.as_ref().map(|it| &*it.name))?;
        if let Some(budget) = &budget {
            charge_dead_runs(&mut ledger, &mut log, &budget.name, prices)?;
            let (spent, limit) = budget.measure(log.shared());
            if spent >= limit {
                return Err(Error::BudgetSpent { budget: budget.clone(), spent });
            }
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

    /// Whether the other runs have been told of `tokens`.
    pub fn has_published(&self, tokens: &crate::Tokens) -> bool {
        self.log.record.spent.map(|spent| spent.total_tokens) == tokens.total_tokens
    }

    /// Tells the other runs the total of `state`. Like every method here, it returns a failure to
    /// write as a notice.
    pub fn publish(&mut self, state: &mut State, cost: Dollars) -> Option<Error> {
        let spent = Spent::of(&state.tally().ok()?.tokens());
        let spent = spent.map(|spent| Spent { nanodollars: cost.0, ..spent });
        let threads = state.thread_tallies().ok()?.map(|(thread, _)| thread);
        self.log.record.threads = threads.filter(|id| !id.is_empty()).map(Into::into).collect();
        let published = self.log.publish(spent, &self.ledger);
        self.first_failure(published)
    }

    /// What the runs of the shared budget have spent, if that is more than it allows.
    pub fn excess(&mut self) -> Option<u64> {
        let (spent, limit) = self.budget.as_ref()?.measure(self.log.shared());
        (spent > limit).then_some(spent)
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

/// Charges `budget` with all that the ledger has of its dead runs, whose agents may have gone on.
///
/// A dead run is charged the work in its threads from its start until another run took them up.
fn charge_dead_runs(
    ledger: &mut Ledger,
    log: &mut RunLog,
    budget: &str,
    prices: &Prices,
) -> Result<(), Error> {
    let runs = ledger.runs()?.runs;
    let dead = runs.iter().filter(|run| run.status == RunStatus::Dead && !run.threads.is_empty());
    let dead: Vec<_> = dead.filter(|run| run.budget.as_deref() == Some(budget)).collect();
    if dead.is_empty() {
        return Ok(());
    }
    let mut state = ledger.state(Filter::default())?;
    for run in dead {
        let later = runs.iter().filter(|other| other.started_at > run.started_at);
        let next = later.filter(|other| !other.threads.is_disjoint(&run.threads));
        let end = next.map(|next| next.started_at.as_millisecond()).min().unwrap_or(i64::MAX);
        let period = run.started_at.as_millisecond()..end;
        let mut logged = Spent::default();
        let estimate = Estimate::of(&mut state, prices, |entry| {
            let is_its = entry.time.map(Time::millis).is_some_and(|time| period.contains(&time))
                && [entry.thread, entry.run].iter().flatten().any(|id| run.threads.contains(*id));
            if is_its && let EntryKind::Usage(Observation { counted: Some(usage), .. }) = entry.kind
            {
                logged = Spent::of(&usage.tokens()).into_iter().chain([logged]).sum();
            }
            is_its
        })?;
        logged.nanodollars = Dollars::new(estimate.usd().unwrap_or(0.0)).0;
        log.charge_late(run, logged);
    }
    Ok(())
}
