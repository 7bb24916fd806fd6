//! What an import or a merge reports.

use std::fmt;

use serde::Serialize;

use super::conflict::Conflict;
use crate::report::text::{count, number, plain};

/// What became of the inputs of an import.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Receipt {
    schema_version: u32,
    /// How many captures were new to the ledger.
    pub added: u64,
    /// How many captures had grown or moved, or had been read by an earlier release.
    pub updated: u64,
    /// How many captures the ledger already had as they are.
    pub unchanged: u64,
    /// How many files in a folder were no captures.
    pub skipped: u64,
    /// Why each capture that could be set aside was refused.
    pub refused: Vec<crate::Error>,
    /// Captures that the ledger has under another task, attempt or value of a label.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// How many such captures were moved to the new binding.
    #[serde(skip_serializing_if = "is_zero")]
    pub relabelled: u64,
    /// The import moves conflicting captures to the new binding instead of reporting them.
    #[serde(skip)]
    pub(super) relabels: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Receipt {
    pub(super) fn new() -> Self {
        Self { schema_version: 1, ..Self::default() }
    }

    /// Adds what became of more inputs.
    #[cfg(feature = "cli")]
    pub(crate) fn add(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.skipped += other.skipped;
        self.relabelled += other.relabelled;
        self.refused.extend(other.refused);
        self.conflicts.extend(other.conflicts);
    }

    /// Whether every capture is in the ledger as it was declared.
    pub fn is_whole(&self) -> bool {
        self.refused.is_empty() && self.conflicts.iter().all(|conflict| conflict.is_imported)
    }
}

/// Prints one line of counts, and a line for each conflict and refusal.
impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let updated = number(self.updated);
        let unchanged = number(self.unchanged);
        let added = count(self.added, "capture");
        write!(f, "{added} added, {updated} updated, {unchanged} unchanged")?;
        if !self.refused.is_empty() {
            write!(f, ", {} refused", number(self.refused.len() as u64))?;
        }
        if self.relabelled > 0 {
            write!(f, ", {} relabelled", number(self.relabelled))?;
        }
        if !self.conflicts.is_empty() {
            write!(f, ", {} in conflict", number(self.conflicts.len() as u64))?;
        }
        if self.skipped > 0 {
            write!(f, "; {} skipped", count(self.skipped, "other file"))?;
        }
        write!(f, ".")?;
        self.conflicts.iter().try_for_each(|conflict| write!(f, "\n  {conflict}"))?;
        self.refused.iter().try_for_each(|error| write!(f, "\n  {}", plain(&error.to_string())))
    }
}
