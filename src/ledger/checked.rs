//! Spares an import the check of a large ledger that nothing has touched since the last import.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::moved::ThreadIndex;
use crate::read::identity::Stamp;

/// A smaller ledger is checked in a few milliseconds.
const LARGE_BYTES: u64 = 1_000_000;

/// What the ledger's cache remembers of the file as an import left it, when it was known to be sound.
#[derive(Serialize, Deserialize)]
pub struct Checked<T = ThreadIndex> {
    pub stamp: Stamp,
    /// There are none if the import had nothing to write, and so decoded no record.
    pub threads: Option<T>,
}

/// The stamp of the ledger at `path`, if it is worth remembering.
pub fn stamp(path: &std::path::Path) -> Option<Stamp> {
    Stamp::of(path).filter(|stamp| stamp.len >= LARGE_BYTES)
}

/// A number that changes whenever another connection commits.
pub fn data_version(database: &Connection) -> Result<i64> {
    Ok(database.pragma_query_value(None, "data_version", |row| row.get(0))?)
}
