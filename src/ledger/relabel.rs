//! Changes the task, attempt or labels of stored captures and runs.

use rusqlite::Connection;

use super::captures::CaptureRow;
use super::error::{Error, Failure, Problem, Result};
use super::file::Ledger;
use super::records::EncodedRecord;
use super::runs::{RunRecord, RunStatus};
use crate::Binding;

impl Ledger {
    /// Relabels each capture and run whose binding has every value of `old`, by giving it the
    /// values of `new`. Returns how many captures were changed. Their files are not needed, and
    /// no trace of the old values stays.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written, no capture is bound like `old`, or such a run is running.
    pub fn relabel(&mut self, old: &Binding, new: &Binding) -> Result<u64, Error> {
        // A run that is still running would write its old binding back.
        let is_live =
            |run: &RunRecord| run.status == RunStatus::Running && has_values(&run.binding, old);
        if self.runs()?.runs.iter().any(is_live) {
            return Err(Failure::from(Problem::StillRunning).at(self.path()));
        }
        self.drop_write_index();
        self.without_traces(|ledger| ledger.change(|database| relabel(database, old, new)))
    }
}

fn has_values(binding: &Binding, wanted: &Binding) -> bool {
    binding.overlaid_with(wanted) == *binding
}

fn relabel(database: &Connection, old: &Binding, new: &Binding) -> Result<u64> {
    let mut changed = 0;
    for row in CaptureRow::all(database)? {
        let mut row = row?;
        let declared = row.about.origin().binding.clone();
        let mut is_changed = false;
        // The records of an export, and those that `forget` rewrote, state bindings of their own.
        for stored in row.records(database)? {
            let mut record = stored.decode()?;
            let change = |stated: &Binding| {
                has_values(&stated.overlaid_with(&declared), old).then(|| stated.overlaid_with(new))
            };
            if record.rebind(change) {
                stored.delete(database)?;
                EncodedRecord::of(&record)?.insert(database, row.id)?;
                is_changed = true;
            }
        }
        if has_values(&declared, old) {
            row.rebind(database, declared.overlaid_with(new))?;
            is_changed = true;
        }
        changed += u64::from(is_changed);
    }
    for mut run in RunRecord::all(database)?.into_iter().filter(|it| has_values(&it.binding, old)) {
        run.binding = run.binding.overlaid_with(new);
        run.save(database)?;
    }
    if changed == 0 { Err(Problem::NothingSelected.into()) } else { Ok(changed) }
}
