//! Keeps one run's row and meter up to date, and reads those of the runs that share its budget.

#![cfg_attr(not(unix), allow(dead_code, reason = "only Unix supervises runs"))]

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::meter::Meters;
use super::{RunRecord, RunStatus, Spent, record_dead_runs};
use crate::Binding;
use crate::ledger::error::Failure;
use crate::ledger::{Error, Ledger};

/// How often the rows of runs are written and read. Spending normally travels through the meters,
/// and the rows are the fallback if a meter is lost.
const ROW_INTERVAL: Duration = Duration::from_secs(1);

/// The writer of one run's row and meter.
pub struct RunLog {
    pub record: RunRecord,
    /// How many runs had this task and attempt before.
    pub earlier_runs: usize,
    meters: Meters,
    /// This run's own meter, which stays locked while the run lives.
    meter: Option<File>,
    /// What the other runs of the budget spent, by the name of their meters.
    others: HashMap<String, Spent>,
    /// What the logs of dead runs show, by the name of their meters.
    logged: HashMap<String, Spent>,
    /// The spending and the number of threads that the run's row has.
    saved: (Option<Spent>, usize),
    synced_at: Instant,
}

impl RunLog {
    /// Prepares a run, and reads what the other runs under `budget` have spent. Nothing is written
    /// yet.
    pub fn new(
        ledger: &mut Ledger,
        binding: &Binding,
        budget: Option<&str>,
    ) -> Result<Self, Error> {
        let record = RunRecord {
            id: format!("{:016x}", RandomState::new().hash_one(Timestamp::now())),
            status: RunStatus::Running,
            binding: binding.clone(),
            budget: budget.map(Into::into),
            started_at: Timestamp::now(),
            ended_at: None,
            exit_code: None,
            signal: None,
            stopped_by: None,
            spent: None,
            threads: Default::default(),
        };
        let mut log = Self {
            record,
            earlier_runs: 0,
            meters: Meters::beside(ledger.path()),
            meter: None,
            others: HashMap::new(),
            logged: HashMap::new(),
            saved: (None, 0),
            synced_at: Instant::now(),
        };
        // The meters are read before the rows. A run that ends writes its row before it removes its
        // meter, so it is not missed in between.
        log.shared();
        log.read_rows(ledger)?;
        Ok(log)
    }

    /// Records the start of the run, and counts the earlier runs of its attempt.
    pub fn begin(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let path = ledger.path().to_owned();
        self.meter =
            Some(self.meters.create(&self.record).map_err(|e| Failure::from(e).at(&path))?);
        let begun = ledger.change(|database| {
            record_dead_runs(database, &path)?;
            let attempt = self.record.attempt();
            let is_same_attempt = |run: &&RunRecord| attempt.is_some() && run.attempt() == attempt;
            self.earlier_runs = RunRecord::all(database)?.iter().filter(is_same_attempt).count();
            self.record.save(database)
        });
        begun.inspect_err(|_| self.meters.remove(&self.record))
    }

    /// Tells the other runs what this one has spent.
    pub fn publish(&mut self, spent: Option<Spent>, ledger: &Ledger) -> Result<(), Error> {
        let is_new = std::mem::replace(&mut self.record.spent, spent) != spent;
        let Some((meter, spent)) = self.meter.as_ref().zip(spent).filter(|_| is_new) else {
            return Ok(());
        };
        Meters::append(meter, spent).map_err(|error| Failure::from(error).at(ledger.path()))
    }

    /// What all the runs of the budget have spent, this one included. It takes no lock.
    pub fn shared(&mut self) -> Spent {
        let own = Meters::name(&self.record);
        let readings = self.record.budget.iter().flat_map(|budget| self.meters.readings(budget));
        self.others.extend(readings.filter(|(name, _)| *name != own));
        let most = |(name, spent): (_, &Spent)| *self.logged.get(name).unwrap_or(spent).max(spent);
        self.others.iter().map(most).chain(self.record.spent).sum()
    }

    /// Charges the budget with what the logs of a `dead` run show, if that is more than it counted.
    pub fn charge_late(&mut self, dead: &RunRecord, logged: Spent) {
        self.logged.insert(Meters::name(dead), logged);
    }

    fn progress(&self) -> (Option<Spent>, usize) {
        (self.record.spent, self.record.threads.len())
    }

    /// How long until [`sync`](Self::sync) has something to write.
    pub fn sync_due(&self) -> Option<Duration> {
        let wait = ROW_INTERVAL.saturating_sub(self.synced_at.elapsed());
        (self.saved != self.progress()).then_some(wait)
    }

    /// Writes this run's row and reads the others', if it is time.
    pub fn sync(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        if self.synced_at.elapsed() < ROW_INTERVAL {
            return Ok(());
        }
        self.synced_at = Instant::now();
        if self.saved != self.progress() {
            ledger.change(|database| self.record.save(database))?;
            self.saved = self.progress();
        }
        self.read_rows(ledger)
    }

    fn read_rows(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let Some(budget) = &self.record.budget else { return Ok(()) };
        let runs = ledger.read(|rows| RunRecord::select(rows, "WHERE budget = ?", [budget]))?;
        for run in runs.iter().filter(|run| run.id != self.record.id) {
            let known = self.others.entry(Meters::name(run)).or_default();
            let stated = run.spent.unwrap_or_default();
            *known = if run.ended_at.is_some() { stated } else { stated.max(*known) };
        }
        Ok(())
    }

    /// Records the end of the run, as `record` describes it.
    pub fn end(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let run = &mut self.record;
        run.ended_at = Some(Timestamp::now());
        run.status = match (run.stopped_by, run.exit_code) {
            (Some(_), _) => RunStatus::Stopped,
            (None, Some(0)) => RunStatus::Done,
            (None, _) => RunStatus::Failed,
        };
        ledger.change(|database| run.save(database))?;
        self.meters.remove(run);
        self.read_rows(ledger)
    }
}
