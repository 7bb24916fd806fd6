//! `truetally ledger verify`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use rusqlite::Connection;
use serde::Serialize;

use super::capture::{self, Stored};
use super::file::{self, Damage, Ledger};
use super::part;
use crate::cli::text::{count, plain};
use crate::cli::{output, status};

/// Recompute the ledger from its observations, and name what disagrees
///
/// Exit status: 0 if all agrees, 1 if not, 2 if the file cannot be read as a ledger.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger verify --ledger team.db")]
pub struct Args {
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    schema_version: u32,
    pub ok: bool,
    captures: u64,
    /// This and the digest are unknown if anything disagrees.
    total_tokens: Option<u64>,
    digest: Option<String>,
    disagreements: Vec<String>,
}

pub fn run(args: &Args, path: &Path) -> Result<u8> {
    let verdict = Ledger::open_existing(path)?.read(verify)?;
    output::to_stdout(|out| {
        if args.json { output::json_line(out, &verdict) } else { verdict.write(out) }
    })?;
    Ok(if verdict.ok { status::OK } else { status::FAILED })
}

pub fn verify(database: &Connection) -> Result<Verdict> {
    file::check_pages(database, "integrity_check")?;
    let mut verdict = Verdict { schema_version: 1, ..Verdict::default() };
    let mut keys = 0;
    for row in Stored::all(database)? {
        verdict.captures += 1;
        match row.and_then(|row| recompute(database, &row)) {
            Ok(count) => keys += count,
            Err(error) => verdict.disagreements.push(error.downcast::<Damage>()?.0),
        }
    }
    verdict.disagreements.extend(capture::lost(database)?.into_iter().map(|damage| damage.0));
    if !verdict.disagreements.is_empty() {
        return Ok(verdict);
    }

    let indexed: i64 = database.query_one("SELECT count(*) FROM identity", [], |row| row.get(0))?;
    if indexed.unsigned_abs() != keys {
        verdict.disagreements.push(format!("the index has {indexed} ids, and the records {keys}"));
        return Ok(verdict);
    }
    match capture::load(database, &[])?.summary() {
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
fn recompute(database: &Connection, row: &Stored) -> Result<u64> {
    let (mut stated, mut keys) = (0_u64, 0);
    for part in row.parts(database)? {
        let record = part.record()?;
        stated = stated.saturating_add(record.stated_tokens());
        for key in part::keys(&record) {
            let is_indexed = part::holders(database, key)?.contains(&part.id);
            ensure!(is_indexed, row.damage("one of its ids is not in the index"));
            keys += 1;
        }
    }
    let written = row.stated_tokens;
    ensure!(
        stated.min(i64::MAX.unsigned_abs()) == written,
        row.damage(&format!("its observations state {stated} tokens, and its row {written}")),
    );
    Ok(keys)
}

impl Verdict {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let captures = count(self.captures, "capture");
        if let Some(digest) = &self.digest {
            let total = self.total_tokens.map_or("no usage".into(), |total| count(total, "token"));
            return writeln!(out, "The ledger is sound: {captures}, {total}.\n{digest}");
        }
        writeln!(out, "{} in {captures}:", count(self.disagreements.len() as u64, "disagreement"))?;
        self.disagreements.iter().try_for_each(|what| writeln!(out, "  {}", plain(what)))
    }
}
