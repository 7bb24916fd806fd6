//! `truetally report`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::args::Captures;
use super::report::Selection;
use super::{output, sum};
use crate::ledger::Ledger;
use crate::read::{self, DistinctFiles, Location};
use crate::report::{Page, headline};

/// Write one web page with charts of tokens and cost, the sessions, and the gaps
///
/// Exit status: 0 if the total is whole and no turn failed, 3 if not, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally report --html usage.html --local --since 90d")]
pub struct Args {
    /// The page to write, or - for stdout
    #[arg(long, value_name = "FILE")]
    html: PathBuf,
    /// Report on this ledger instead of captures
    #[arg(long, value_name = "FILE", conflicts_with_all = ["paths", "files_from", "local", "after"])]
    ledger: Option<PathBuf>,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    captures: Captures,
}

pub fn run(args: &Args) -> Result<u8> {
    let query = args.selection.query(true)?;
    let mut filter = query.window.filter();
    let mut files = DistinctFiles::default();
    files.standard_streams();
    for (flag, path) in [
        ("--prices", &args.selection.terms.prices),
        ("--files-from", &args.captures.inputs.files_from),
        ("--binding", &args.captures.bindings.binding),
    ] {
        path.iter().for_each(|path| files.input(flag, path));
    }
    let mut state = if let Some(path) = &args.ledger {
        files.input("--ledger", path);
        filter.task.clone_from(&args.captures.bindings.task);
        filter.attempt.clone_from(&args.captures.bindings.attempt);
        Ledger::open_existing(path)?.state(filter)?
    } else {
        let (search, mut reader) = args.captures.prepare()?;
        for input in search.inputs(false)? {
            if let Location::File(path) = &input.location {
                files.input("a capture", path);
            }
        }
        reader.filter = filter;
        Page::prepare(&mut reader.options);
        reader.read(&search)?
    };
    let page = Page::new(&mut state, &query)?;
    if read::is_stdin(&args.html) {
        output::to_stdout(|out| page.write_html(out))?;
    } else {
        files.output("--html", &args.html)?;
        let written = read::replace_file(&args.html, |out| page.write_html(out));
        written.with_context(|| format!("cannot write {}", args.html.display()))?;
        output::to_stdout(|out| writeln!(out, "{}", headline(&page.report.summary)))?;
    }
    Ok(sum::exit_status(&page.report.summary, args.allow_partial))
}
