//! Adds one ledger to another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rusqlite::Connection;

use super::captures::{self, CaptureRow, Provenance};
use super::error::{Error, Result};
use super::records::{self, EncodedRecord};
use super::write::{NewCapture, PrefixSource, StoreResult};
use super::{Ledger, Receipt};
use crate::Binding;
use crate::read::identity::Extent;

impl Ledger {
    /// Adds the captures and runs of `other`. Each value that `declared` has, such as a label,
    /// replaces theirs. What this ledger has already adds nothing, and a capture in conflict with
    /// it is refused.
    ///
    /// # Errors
    ///
    /// If either ledger is damaged, or this one cannot be written. Nothing is added then.
    pub fn merge(&mut self, other: &mut Self, declared: &Binding) -> Result<Receipt, Error> {
        let runs = other.runs()?.runs;
        let captures = other.read(|database| {
            let with_records = |row: CaptureRow| {
                let records = row.records(database)?;
                let records =
                    records.iter().map(|stored| Ok(EncodedRecord::of(&stored.decode()?)?));
                Ok((row.about, records.collect::<Result<Vec<_>>>()?))
            };
            let is_empty = super::file::format(database)?.is_none();
            let rows = if is_empty { Vec::new() } else { captures::all_intact(database)? };
            rows.into_iter().map(with_records).collect::<Result<Vec<_>>>()
        })?;
        self.write(|writer| {
            let mut receipt = Receipt::new();
            for (mut about, records) in captures {
                let origin = Arc::make_mut(&mut about.source.origin);
                origin.binding = Arc::new(origin.binding.overlaid_with(declared));
                // The stamp describes a file on the other machine, so it means nothing here.
                about.stamp = None;
                if !writer.check_binding(&about, true, false, &mut receipt)? {
                    continue;
                }
                let bytes = PrefixSource {
                    prefixes: nested_extents(writer.database(), &about, &records)?,
                    file: None,
                };
                match writer.store(NewCapture { about, records, bytes, continues: None })? {
                    StoreResult::Refused(error) => receipt.refused.push(error),
                    StoreResult::Stored { grown: false, .. } => receipt.added += 1,
                    StoreResult::Stored { grown: true, .. } => receipt.updated += 1,
                    StoreResult::Known(_) => receipt.unchanged += 1,
                }
            }
            let own = super::RunRecord::all(writer.database())?;
            let own: HashMap<_, _> =
                own.iter().map(|run| (&run.id, (run.ended_at, run.spent))).collect();
            for mut run in runs {
                if own.get(&run.id).is_none_or(|&known| known < (run.ended_at, run.spent)) {
                    run.binding = run.binding.overlaid_with(declared);
                    run.save(writer.database())?;
                }
            }
            Ok(receipt)
        })
    }
}

/// The extents of the stored readings that are the start of `new`, or that `new` is the start of.
///
/// The bytes are on another machine, so the facts must decide: all the threads and ids of the
/// shorter reading are in the longer one. Turns without ids are taken for the same only if the
/// binding names an attempt.
fn nested_extents(
    database: &Connection,
    new: &Provenance,
    records: &[EncodedRecord],
) -> Result<Vec<Extent>> {
    let threads: HashSet<_> = records.iter().map(|record| record.thread.clone()).collect();
    let keys: HashSet<_> = records.iter().flat_map(|record| &record.keys).copied().collect();
    let has_ids = !new.source.format.is_some_and(crate::read::names::has_anonymous_turns);
    let mut extents = vec![new.extent.clone()];
    for row in CaptureRow::with_name(database, new.origin())? {
        let mut old_threads = HashSet::new();
        let mut old_keys = HashSet::new();
        for stored in row.records(database)? {
            let record = stored.decode()?;
            old_threads.insert(record.thread().to_owned());
            old_keys.extend(records::keys(&record));
        }
        let is_nested = match row.about.extent.bytes.cmp(&new.extent.bytes) {
            std::cmp::Ordering::Less => {
                old_threads.is_subset(&threads) && old_keys.is_subset(&keys)
            }
            std::cmp::Ordering::Equal => false,
            std::cmp::Ordering::Greater => {
                threads.is_subset(&old_threads) && keys.is_subset(&old_keys)
            }
        };
        if is_nested && (has_ids || new.origin().binding.attempt_id.is_some()) {
            extents.push(row.about.extent);
        }
    }
    Ok(extents)
}
