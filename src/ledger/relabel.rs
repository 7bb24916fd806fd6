//! Changes the task, attempt or labels of stored captures and runs.

use super::captures::CaptureRow;
use super::error::{Error, Failure, Problem};
use super::file::Ledger;
use super::runs::{RunRecord, RunStatus};
use crate::Binding;

impl Ledger {
    /// Relabels each capture and run whose binding has every value of `old`, by giving it the
    /// values of `new`. Returns how many captures were changed. Their files are not needed.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written, no capture is bound like `old`, or such a run is running.
    pub fn relabel(&mut self, old: &Binding, new: &Binding) -> Result<u64, Error> {
        let is_chosen = |binding: &Binding| binding.overlaid_with(old) == *binding;
        // A run that is still running would write its old binding back.
        let is_live = |run: &RunRecord| run.status == RunStatus::Running && is_chosen(&run.binding);
        if self.runs()?.runs.iter().any(is_live) {
            return Err(Failure::from(Problem::StillRunning).at(self.path()));
        }
        self.drop_write_index();
        self.change(|database| {
            let mut changed = 0;
            for row in CaptureRow::all(database)? {
                let mut row = row?;
                if is_chosen(&row.about.origin().binding) {
                    row.rebind(database, row.about.origin().binding.overlaid_with(new))?;
                    changed += 1;
                }
            }
            for mut run in RunRecord::all(database)?.into_iter().filter(|it| is_chosen(&it.binding))
            {
                run.binding = run.binding.overlaid_with(new);
                run.save(database)?;
            }
            if changed == 0 { Err(Problem::NothingSelected.into()) } else { Ok(changed) }
        })
    }
}
