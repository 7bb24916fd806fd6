//! Adds many captures to a ledger, reading on all cores while it writes.

use std::collections::HashSet;

use rayon::prelude::*;

use super::conflict;
use super::error::{Error, Result};
use super::file::Ledger;
use super::input::{ImportJob, ReadResult};
use super::receipt::Receipt;
use super::records::stated_tokens;
use super::write::StoreResult;
use crate::read::policy::HUGE_TOTAL;
use crate::read::{Input, Reader};

/// The least number of captures in one commit. A commit waits for the disk, so captures share one,
/// and a crash loses at most one batch.
const MIN_BATCH: usize = 64;

/// The most commits in one import. Each one rewrites much of the index, so a larger archive gets
/// larger batches.
const MAX_BATCHES: usize = 64;

/// The results of reading some inputs, each with whether the import goes on if that input is
/// refused.
type Batch = Vec<(ReadResult, bool)>;

impl Ledger {
    /// Adds `inputs`. What the ledger has already adds nothing.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written, or a capture that may not be set aside is bad or conflicts
    /// with it. After such a capture, none is imported.
    pub fn import(&mut self, inputs: Vec<Input>, reader: &Reader) -> Result<Receipt, Error> {
        self.import_into(Receipt::new(), inputs, reader)
    }

    /// Like [`import`](Self::import), and a capture that the ledger has under another task, attempt
    /// or value of a label moves to the new one.
    ///
    /// # Errors
    ///
    /// As for [`import`](Self::import).
    pub fn import_and_relabel(
        &mut self,
        inputs: Vec<Input>,
        reader: &Reader,
    ) -> Result<Receipt, Error> {
        let mut receipt = Receipt::new();
        receipt.relabels = true;
        // A checkpoint holds the binding under which its capture was read, so none is used or kept.
        let reader = reader.clone().with_cache(None);
        self.without_traces(|ledger| ledger.import_into(receipt, inputs, &reader))
    }

    fn import_into(
        &mut self,
        mut receipt: Receipt,
        inputs: Vec<Input>,
        reader: &Reader,
    ) -> Result<Receipt, Error> {
        let mut reader = reader.clone();
        reader.options.projects = true;
        reader.filter = crate::Filter::default();
        let all = distinct_jobs(inputs);
        let jobs = self.read(|database| {
            let mut jobs = Vec::new();
            let mut renewals = Vec::new();
            for job in all {
                let (job, more) = job.plan(database, &reader.options, receipt.relabels)?;
                receipt.unchanged += u64::from(job.is_none());
                jobs.extend(job);
                renewals.extend(more);
            }
            jobs.extend(renewals);
            Ok(jobs)
        })?;
        reader.progress.begin(jobs.len());
        let imported = reader.install(|| self.run(jobs, &reader, &mut receipt));
        if let Some(cache) = &reader.cache {
            cache.flush();
        }
        reader.progress.end();
        if imported.is_ok() && reader.cache.is_some() {
            self.remember_check();
        }
        imported.map(|()| receipt)
    }

    /// Writes each batch while the next is read.
    fn run(
        &mut self,
        jobs: Vec<ImportJob>,
        reader: &Reader,
        receipt: &mut Receipt,
    ) -> Result<(), Error> {
        let read = |job: ImportJob| {
            let keep_going = job.input.origin.keep_going;
            let result = job.read(reader);
            reader.progress.add_file();
            Ok((result?, keep_going))
        };
        let size = MIN_BATCH.max(jobs.len().div_ceil(MAX_BATCHES));
        // Every input that can stop the import is in the first batch, so that a refusal leaves the
        // ledger unchanged.
        let mut wanted = size.max(jobs.partition_point(|job| !job.input.origin.keep_going));
        let mut jobs = jobs.into_iter();
        let mut batch = Batch::new();
        let mut huge = Batch::new();
        while jobs.len() > 0 || !batch.is_empty() {
            let next: Vec<_> = jobs.by_ref().take(std::mem::replace(&mut wanted, size)).collect();
            let (written, next) = rayon::join(
                || self.write_batch(batch, receipt),
                || next.into_par_iter().with_max_len(1).map(read).collect::<Vec<Result<_>>>(),
            );
            written?;
            let next = next.into_iter().collect::<Result<_>>();
            batch = next.map_err(|failure| failure.at(self.path()))?;
            // Captures with absurd totals are written last, so that an overflow refuses them and
            // not the valid captures.
            huge.extend(batch.extract_if(.., |(result, keep_going)| {
                let ReadResult::Capture(incoming, _) = result else { return false };
                *keep_going && stated_tokens(&incoming.records) > HUGE_TOTAL
            }));
        }
        self.write_batch(huge, receipt)
    }

    fn write_batch(&mut self, batch: Batch, receipt: &mut Receipt) -> Result<(), Error> {
        let mut captures = Vec::new();
        for (result, keep_going) in batch {
            match result {
                ReadResult::Capture(incoming, error) => {
                    captures.push((incoming, error, keep_going))
                }
                ReadResult::NoCapture => receipt.skipped += 1,
                ReadResult::Nothing => {}
            }
        }
        if captures.is_empty() {
            return Ok(());
        }
        self.write(|writer| {
            for (incoming, set_aside, keep_going) in captures {
                if !writer.check_binding(&incoming.about, keep_going, receipt.relabels, receipt)? {
                    continue;
                }
                let rival = conflict::conflicting_export(
                    writer.database(),
                    &incoming.about,
                    &incoming.records,
                )?;
                receipt.conflicts.extend(rival);
                match (writer.store(*incoming)?, set_aside) {
                    (StoreResult::Refused(error), _) if !keep_going => return Err(error.into()),
                    (StoreResult::Refused(error), _) | (_, Some(error)) => {
                        receipt.refused.push(error)
                    }
                    (StoreResult::Stored { grown: false, .. }, None) => receipt.added += 1,
                    (StoreResult::Stored { grown: true, .. }, None) => receipt.updated += 1,
                    (StoreResult::Known(_), None) => receipt.unchanged += 1,
                }
            }
            Ok(())
        })
    }
}

/// Makes a job for each distinct input, with those that can stop the import first.
fn distinct_jobs(inputs: Vec<Input>) -> Vec<ImportJob> {
    let mut jobs: Vec<_> = inputs.into_iter().map(ImportJob::new).collect();
    jobs.sort_by_key(|job| job.input.origin.keep_going);
    let mut seen = HashSet::new();
    jobs.retain(|job| seen.insert(job.identity()));
    jobs
}
