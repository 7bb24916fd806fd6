//! Recomputes a ledger from its observations.

use std::fmt;

use rusqlite::Connection;
use serde::Serialize;

use super::captures::{self, CaptureRow};
use super::error::{Error, Failure, Problem, Result};
use super::{Ledger, RunRecord, file, records};
use crate::report::text::{count, plain};

/// Whether all that a ledger stores agrees with its observations.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Verification {
    schema_version: u32,
    /// Nothing disagrees.
    pub ok: bool,
    /// How many captures the ledger holds.
    pub captures: u64,
    /// The total, unless something disagrees or no usage was measured.
    pub total_tokens: Option<u64>,
    /// The digest of the summary, unless something disagrees.
    pub digest: Option<String>,
    /// A sentence for each thing that disagrees.
    pub disagreements: Vec<String>,
}

impl Ledger {
    /// Checks the file's structure, every checksum and the index, and adds everything up.
    ///
    /// # Errors
    ///
    /// If the file cannot be read as a ledger at all.
    pub fn verify(&mut self) -> Result<Verification, Error> {
        self.read(verify)
    }
}

fn verify(database: &Connection) -> Result<Verification> {
    file::format(database)?.ok_or(Problem::Empty)?;
    file::check_pages(database, "integrity_check")?;
    let mut verdict = Verification { schema_version: 1, ..Verification::default() };
    let mut keys = 0;
    for row in CaptureRow::all(database)? {
        verdict.captures += 1;
        match row.and_then(|row| recompute(database, &row)) {
            Ok(count) => keys += count,
            Err(failure) => verdict.add_damage(failure)?,
        }
    }
    captures::lost(database)?.into_iter().try_for_each(|lost| verdict.add_damage(lost))?;
    RunRecord::all(database).map(drop).or_else(|failure| verdict.add_damage(failure))?;
    if !verdict.disagreements.is_empty() {
        return Ok(verdict);
    }

    let indexed: i64 = database.query_one("SELECT count(*) FROM identity", [], |row| row.get(0))?;
    if indexed.unsigned_abs() != keys {
        verdict.disagreements.push(format!("the index has {indexed} ids, and the records {keys}"));
        return Ok(verdict);
    }
    match captures::load(database, &[])?.summary() {
        Ok(summary) => {
            verdict.ok = true;
            verdict.total_tokens = summary.usage.tokens.total_tokens;
            verdict.digest = Some(summary.digest);
        }
        Err(error) => verdict.disagreements.push(error.to_string()),
    }
    Ok(verdict)
}

/// Checks all that is stored about one capture against its facts. Returns how many ids it has.
fn recompute(database: &Connection, row: &CaptureRow) -> Result<u64> {
    let mut stated = 0_u64;
    let mut keys = 0;
    for stored in row.records(database)? {
        let record = stored.decode()?;
        stated = stated.saturating_add(record.stated_tokens());
        for key in records::keys(&record) {
            if !records::holders(database, key)?.contains(&stored.id) {
                return Err(row.damage("one of its ids is not in the index"));
            }
            keys += 1;
        }
    }
    let written = row.stated_tokens;
    if stated.min(i64::MAX.unsigned_abs()) != written {
        return Err(
            row.damage(&format!("its observations state {stated} tokens, and its row {written}"))
        );
    }
    Ok(keys)
}

impl Verification {
    /// Lists `failure` as a disagreement if it is damage. Any other failure is returned, and ends
    /// the check.
    fn add_damage(&mut self, failure: Failure) -> Result<()> {
        let Failure::Problem(Problem::Damaged(what)) = failure else { return Err(failure) };
        self.disagreements.push(what);
        Ok(())
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let captures = count(self.captures, "capture");
        if let Some(digest) = &self.digest {
            let total = self.total_tokens.map_or("no usage".into(), |total| count(total, "token"));
            return write!(f, "The ledger is sound: {captures}, {total}.\n{digest}");
        }
        write!(f, "{} in {captures}:", count(self.disagreements.len() as u64, "disagreement"))?;
        self.disagreements.iter().try_for_each(|what| write!(f, "\n  {}", plain(what)))
    }
}
