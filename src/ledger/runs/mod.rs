//! The `run` table: when each supervised agent ran, how it ended and what it spent.

#[cfg(feature = "follow")]
pub(crate) mod log;
mod meter;
mod record;
mod render;

use rusqlite::Connection;

use self::meter::Meters;
pub use self::record::{RunRecord, RunStatus, Spent, StopReason};
pub use self::render::Runs;
use super::error::{Error, Result};
use super::file::Ledger;

impl Ledger {
    /// Every run that was recorded here, oldest first.
    ///
    /// # Errors
    ///
    /// If the ledger is damaged.
    pub fn runs(&mut self) -> Result<Runs, Error> {
        let meters = Meters::beside(self.path());
        // No run can record its end during this read, so a run with no end and an unlocked meter is
        // dead.
        self.read(|database| {
            let mut runs = RunRecord::all(database)?;
            runs.iter_mut().for_each(|run| meters.bring_up_to_date(run));
            Ok(Runs::new(runs))
        })
    }
}

/// Copies the last reading of each dead run from its meter into its row. The meter is removed by a
/// later call.
pub(super) fn record_dead_runs(database: &Connection, ledger: &std::path::Path) -> Result<()> {
    let meters = Meters::beside(ledger);
    for mut run in RunRecord::all(database)? {
        match run.status {
            RunStatus::Running => {
                meters.bring_up_to_date(&mut run);
                if run.status == RunStatus::Dead {
                    run.save(database)?;
                }
            }
            // The row already says that the run is dead, so it was committed and the meter can go.
            RunStatus::Dead => meters.remove(&run),
            _ => {}
        }
    }
    Ok(())
}

/// Removes the meters of the deleted `runs` that are dead, so that they no longer count in a shared
/// budget.
pub(super) fn remove_meters(ledger: &std::path::Path, runs: &[RunRecord]) {
    let meters = Meters::beside(ledger);
    runs.iter().filter(|run| run.status == RunStatus::Dead).for_each(|run| meters.remove(run));
}
