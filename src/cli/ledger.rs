//! `truetally ledger`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use truetally::ledger::Ledger;
use truetally::report::text::json_line;

use super::args::{Bindings, Inputs, Reading};
use super::{output, report, status};

/// Keep a record that outlives the logs and counts nothing twice
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger import --local\n  truetally ledger show")]
pub struct Args {
    /// The ledger [default: truetally/ledger.db in $XDG_DATA_HOME or ~/.local/share]
    #[arg(long, global = true, value_name = "FILE")]
    ledger: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Import(Box<Import>),
    Show(Box<Show>),
    Verify(Verify),
}

/// Add captures to the ledger; what it has already adds nothing
///
/// Exit status: 0 if every capture is in the ledger, 3 if some in a folder were refused, 2 on an
/// error. A named capture that is refused is an error, and then none is imported.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  truetally ledger import run.jsonl --task fix-login --attempt 2"
)]
struct Import {
    /// Files or folders of captures, or - for stdin
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read more paths from FILE, one per line or separated by NUL; - is stdin
    #[arg(long, value_name = "FILE")]
    files_from: Option<PathBuf>,
    /// Import the logs of this user's agents (the default when stdin is a terminal)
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

/// Add up what the ledger holds, as `sum` would over the captures
///
/// Exit status: 0 if the total is whole and no turn failed, 3 if not, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger show --task fix-login --attempt 2 --json")]
struct Show {
    /// Only what is charged to this task
    #[arg(long)]
    task: Option<String>,
    /// Only what is charged to this attempt
    #[arg(long)]
    attempt: Option<String>,
    /// Only this thread, which OpenCode calls a session
    #[arg(long)]
    thread: Option<String>,
    #[command(flatten)]
    report: report::Args,
}

/// Recompute the ledger from its observations, and name what disagrees
///
/// Exit status: 0 if all agrees, 1 if not, 2 if the file cannot be read as a ledger.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger verify --ledger team.db")]
struct Verify {
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    let path = args.ledger.clone().map_or_else(default_path, Ok)?;
    match &args.command {
        Command::Import(args) => import(args, &path),
        Command::Show(args) => show(args, &path),
        Command::Verify(args) => {
            let verification = Ledger::open_existing(&path)?.verify()?;
            print(&verification, args.json)?;
            Ok(if verification.ok { status::OK } else { status::FAILED })
        }
    }
}

pub fn default_path() -> Result<PathBuf> {
    Ledger::default_path().context("there is no home folder. Pass --ledger FILE.")
}

fn import(args: &Import, path: &Path) -> Result<u8> {
    let (paths, files_from) = (args.paths.clone(), args.files_from.clone());
    let inputs = Inputs { paths, files_from, local: args.local, after: Vec::new() };
    let search = inputs.search(args.reading.origin(args.bindings.resolve()?))?;
    let inputs = search.inputs(args.reading.strict)?;
    let receipt = Ledger::open(path)?.import(inputs, &args.reading.reader()?)?;
    print(&receipt, args.json)?;
    Ok(if receipt.refused.is_empty() { status::OK } else { status::PARTIAL })
}

fn show(args: &Show, path: &Path) -> Result<u8> {
    let mut filter = args.report.filter()?;
    filter.task.clone_from(&args.task);
    filter.attempt.clone_from(&args.attempt);
    filter.thread.clone_from(&args.thread);
    args.report.print(&mut Ledger::open_existing(path)?.state(filter)?)
}

fn print(result: &(impl Serialize + Display), json: bool) -> Result<()> {
    output::to_stdout(|out| if json { json_line(out, result) } else { writeln!(out, "{result}") })
}
