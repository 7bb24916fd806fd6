//! `truetally report`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::args::{self, Captures};
use super::report::Selection;
use super::{output, status};
use crate::ledger::Ledger;
use crate::read::{self, DistinctFiles, Location, OutputKind};
use crate::report::{Page, headline};
use crate::request::{QuerySpec, RequestSpec};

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
    let query = QuerySpec { cost: true, ..args.selection.spec() };
    let mut files = DistinctFiles::default();
    files.standard_streams();
    for (flag, path) in [
        ("--prices", &args.selection.presentation.prices),
        ("--files-from", &args.captures.inputs.files_from),
        ("--binding", &args.captures.bindings.binding),
    ] {
        if let Some(path) = path {
            files.input(flag, path);
        }
    }
    let mut page = if let Some(path) = &args.ledger {
        let query = RequestSpec { query, ..RequestSpec::default() }.check()?.query;
        files.input("--ledger", path);
        let mut filter = query.window.filter();
        filter.task.clone_from(&args.captures.bindings.task);
        filter.attempt.clone_from(&args.captures.bindings.attempt);
        Page::new(&mut Ledger::open_existing(path)?.state(filter)?, &query)?
    } else {
        let mut request = args.captures.request(query)?;
        Page::prepare(&mut request.options);
        for input in request.search.inputs(false)? {
            if let Location::File(path) = &input.location {
                files.input("a capture", path);
            }
        }
        let mut state = request.read(args::reader(&request, request.cache())?)?;
        Page::new(&mut state, &request.query)?
    };
    page.made = Some(jiff::Timestamp::now());
    if read::is_stdin(&args.html) {
        output::to_stdout(|out| page.write_html(out))?;
    } else {
        files.output("--html", &args.html)?;
        let written = read::check_writable(&args.html, OutputKind::Page)
            .and_then(|()| read::replace_file(&args.html, |out| page.write_html(out)));
        written.with_context(|| format!("cannot write {}", args.html.display()))?;
        output::to_stdout(|out| writeln!(out, "{}", headline(&page.report.summary)))?;
    }
    Ok(status::of_summary(&page.report.summary, args.allow_partial))
}
