//! Adds one ledger to another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rusqlite::Connection;

use super::captures::{self, CaptureRow, Provenance};
use super::error::{Error, Result};
use super::records::{self, Encoded};
use super::write::{Bytes, Incoming, Outcome};
use super::{Ledger, Receipt};
use crate::Binding;
use crate::read::identity::Extent;

impl Ledger {
    /// Adds the captures and runs of `other`, each with what `declared` states in place of its own.
    /// What this ledger has already adds nothing, and a capture in conflict with it is refused.
    ///
    /// # Errors
    ///
    /// If either ledger is damaged, or this one cannot be written. Nothing is added then.
    pub fn merge(&mut self, other: &mut Self, declared: &Binding) -> Result<Receipt, Error> {
        let runs = other.runs()?.runs;
        let captures = other.read(|database| {
            let with_records = |row: CaptureRow| {
                let records = row.records(database)?;
                let records = records.iter().map(|stored| Ok(Encoded::of(&stored.decode()?)?));
                Ok((row.about, records.collect::<Result<Vec<_>>>()?))
            };
            let is_empty = super::file::format(database)?.is_none();
            let rows = if is_empty { Vec::new() } else { captures::sound(database)? };
            rows.into_iter().map(with_records).collect::<Result<Vec<_>>>()
        })?;
        self.write(|writer| {
            let mut receipt = Receipt::new();
            for (mut about, records) in captures {
                let origin = Arc::make_mut(&mut about.source.origin);
                origin.binding = Arc::new(origin.binding.overlaid_with(declared));
                // A stamp describes a file of the other machine.
                about.stamp = None;
                if !writer.admits(&about, true, false, &mut receipt)? {
                    continue;
                }
                let bytes = Bytes {
                    prefixes: readings_of_the_same(writer.database(), &about, &records)?,
                    file: None,
                };
                match writer.store(Incoming { about, records, bytes, continues: None })? {
                    Outcome::Refused(error) => receipt.refused.push(error),
                    Outcome::Stored { grown: false, .. } => receipt.added += 1,
                    Outcome::Stored { grown: true, .. } => receipt.updated += 1,
                    Outcome::Known(_) => receipt.unchanged += 1,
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
/// The bytes are on another machine, so the facts must tell: all the threads and ids of the shorter
/// reading are in the longer one. Turns without ids need an attempt to say that they are the same.
fn readings_of_the_same(
    database: &Connection,
    new: &Provenance,
    records: &[Encoded],
) -> Result<Vec<Extent>> {
    let threads: HashSet<_> = records.iter().map(|record| record.thread.clone()).collect();
    let keys: HashSet<_> = records.iter().flat_map(|record| &record.keys).copied().collect();
    let has_ids = !new.source.format.is_some_and(crate::read::names::has_anonymous_turns);
    let mut extents = vec![new.extent.clone()];
    for row in CaptureRow::with_name(database, new.origin())? {
        let (mut old_threads, mut old_keys) = (HashSet::new(), HashSet::new());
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
