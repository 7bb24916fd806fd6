//! Lets an import skip the integrity check of a large ledger that nothing has touched since the
//! last import.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::moved::ThreadIndex;
use crate::read::identity::Stamp;

/// The least size at which the check is worth skipping. A smaller ledger is checked in a few
/// milliseconds.
const LARGE_BYTES: u64 = 1_000_000;

/// The note in the ledger's cache which says that the file with this stamp was intact.
#[derive(Serialize, Deserialize)]
pub struct CheckNote<T = ThreadIndex> {
    pub stamp: Stamp,
    /// The ledger's index of threads. It is `None` if the import had nothing to write, and so
    /// decoded no record.
    pub threads: Option<T>,
}

/// The stamp of the ledger at `path`, if the ledger is large enough for a note.
pub fn stamp(path: &std::path::Path) -> Option<Stamp> {
    Stamp::of(path).filter(|stamp| stamp.len >= LARGE_BYTES)
}

/// A number that changes whenever another connection commits.
pub fn data_version(database: &Connection) -> Result<i64> {
    Ok(database.pragma_query_value(None, "data_version", |row| row.get(0))?)
}
