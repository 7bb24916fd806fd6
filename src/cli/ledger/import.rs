//! `truetally ledger import`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use truetally::Error;

use super::file::Ledger;
use super::read::{Finding, Job};
use super::write::Outcome;
use crate::cli::args::{Bindings, Inputs, Reading};
use crate::cli::text::{count, number, plain};
use crate::cli::{output, status};
use truetally::read::{Input, Reader};

/// A commit waits for the disk, so captures share one. A crash costs at most one batch's work.
const MIN_BATCH: usize = 64;

/// Each commit rewrites much of the index, so a larger archive gets larger batches, not more.
const MAX_BATCHES: usize = 64;

/// Add captures to the ledger; what it has already adds nothing
///
/// Exit status: 0 if every capture is in the ledger, 3 if some in a folder were refused, 2 on an
/// error. A named capture that is refused is an error, and then none is imported.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  truetally ledger import run.jsonl --task fix-login --attempt 2"
)]
pub struct Args {
    /// Files or folders of captures, or - for stdin
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read more paths from FILE, one per line or separated by NUL; - is stdin
    #[arg(long, value_name = "FILE")]
    files_from: Option<PathBuf>,
    /// Import this user's Codex and OpenCode folders (the default when stdin is a terminal)
    #[arg(long)]
    local: bool,
    /// Print what was done as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    bindings: Bindings,
}

/// What became of the inputs.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    schema_version: u32,
    added: u64,
    updated: u64,
    unchanged: u64,
    skipped: u64,
    pub refused: Vec<Error>,
}

/// A finding, and whether the import goes on if it is refused.
type Batch = Vec<(Finding, bool)>;

pub fn run(args: &Args, path: &Path) -> Result<u8> {
    let inputs = Inputs {
        paths: args.paths.clone(),
        files_from: args.files_from.clone(),
        local: args.local,
        ..Inputs::default()
    };
    let template = args.reading.origin(args.bindings.resolve()?);
    let found = inputs.search(template)?.inputs(args.reading.strict)?;
    let receipt = captures(found, &args.reading, path)?;
    output::to_stdout(|out| {
        if args.json { output::json_line(out, &receipt) } else { receipt.write(out) }
    })?;
    Ok(if receipt.refused.is_empty() { status::OK } else { status::PARTIAL })
}

/// Imports `inputs` into the ledger at `path`.
pub fn captures(inputs: Vec<Input>, reading: &Reading, path: &Path) -> Result<Receipt> {
    let mut reader = reading.reader()?;
    reader.options.projects = true;
    let jobs = jobs(inputs);
    let mut ledger = Ledger::open(path)?;
    let mut receipt = Receipt { schema_version: 1, ..Receipt::default() };
    let jobs = ledger.read(|database| {
        let mut changed = Vec::new();
        for mut job in jobs {
            if job.prepare(database, &reader.options)? {
                changed.push(job);
            } else {
                receipt.unchanged += 1;
            }
        }
        Ok(changed)
    })?;
    reader.progress.begin(jobs.len());
    let imported = reader.install(|| import(jobs, &reader, &mut ledger, &mut receipt));
    reader.progress.end();
    imported?;
    Ok(receipt)
}

/// The inputs, each once, with those that can stop the import first.
fn jobs(inputs: Vec<Input>) -> Vec<Job> {
    let mut jobs: Vec<_> = inputs.into_iter().map(Job::new).collect();
    jobs.sort_by_key(|job| job.input.origin.keep_going);
    let mut seen = HashSet::new();
    jobs.retain(|job| seen.insert(job.identity()));
    jobs
}

/// Writes each batch while the next is read.
fn import(
    jobs: Vec<Job>,
    reader: &Reader,
    ledger: &mut Ledger,
    receipt: &mut Receipt,
) -> Result<()> {
    let read = |job: Job| {
        let keep_going = job.input.origin.keep_going;
        let finding = job.read(reader);
        reader.progress.add_file();
        Ok((finding?, keep_going))
    };
    let size = MIN_BATCH.max(jobs.len().div_ceil(MAX_BATCHES));
    // All that can stop the import shares the first batch, so that a refusal changes nothing.
    let mut wanted = size.max(jobs.partition_point(|job| !job.input.origin.keep_going));
    let (mut jobs, mut batch) = (jobs.into_iter(), Batch::new());
    while jobs.len() > 0 || !batch.is_empty() {
        let next: Vec<_> = jobs.by_ref().take(std::mem::replace(&mut wanted, size)).collect();
        let (written, next) = rayon::join(
            || write(batch, ledger, receipt),
            || next.into_par_iter().with_max_len(1).map(read).collect::<Vec<Result<_>>>(),
        );
        written?;
        batch = next.into_iter().collect::<Result<_>>()?;
    }
    Ok(())
}

fn write(batch: Batch, ledger: &mut Ledger, receipt: &mut Receipt) -> Result<()> {
    if batch.iter().all(|(finding, _)| matches!(finding, Finding::NoCapture)) {
        receipt.skipped += batch.len() as u64;
        return Ok(());
    }
    ledger.write(|writer| {
        for (finding, keep_going) in batch {
            let Finding::Capture(incoming, set_aside) = finding else {
                receipt.skipped += 1;
                continue;
            };
            match (writer.store(*incoming)?, set_aside) {
                (Outcome::Refused(error), _) if !keep_going => return Err(error.into()),
                (Outcome::Refused(error), _) | (_, Some(error)) => receipt.refused.push(error),
                (Outcome::Stored { grown: false, .. }, None) => receipt.added += 1,
                (Outcome::Stored { grown: true, .. }, None) => receipt.updated += 1,
                (Outcome::Known(_), None) => receipt.unchanged += 1,
            }
        }
        Ok(())
    })
}

impl Receipt {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (updated, unchanged) = (number(self.updated), number(self.unchanged));
        write!(
            out,
            "{} added, {updated} updated, {unchanged} unchanged",
            count(self.added, "capture")
        )?;
        if !self.refused.is_empty() {
            write!(out, ", {} refused", number(self.refused.len() as u64))?;
        }
        if self.skipped > 0 {
            write!(out, "; {} skipped", count(self.skipped, "other file"))?;
        }
        writeln!(out, ".")?;
        self.refused.iter().try_for_each(|error| writeln!(out, "  {}", plain(&error.to_string())))
    }
}
