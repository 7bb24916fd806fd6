//! `truetally merge`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{report, scan};
use crate::read::{self, state_file};
use crate::{Origin, State};

/// The flags that conflict with `--state`. They are listed one by one, because clap makes no group
/// for a struct that has another flattened into it.
const REPORT_FLAGS: [&str; 13] = [
    "json",
    "csv",
    "allow_partial",
    "by",
    "cost",
    "since",
    "until",
    "only",
    "except",
    "timezone",
    "prices",
    "model",
    "alias",
];

/// Add up the states that `scan` wrote, in any order and however often each is given
///
/// The summary and the exit status are those of `sum`. A state that is damaged or cut short is an
/// error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally merge host-1.state host-2.state --json")]
pub struct Args {
    /// State files, folders of them, or - for stdin
    #[arg(value_name = "STATE", default_value = "-")]
    paths: Vec<PathBuf>,
    /// Write one state for a later merge, instead of the summary
    #[arg(long, conflicts_with_all = REPORT_FLAGS)]
    state: bool,
    #[command(flatten)]
    report: report::Args,
}

pub fn run(args: &Args) -> Result<u8> {
    let request = args.report.request()?;
    let mut state = State::new();
    state.set_filter(request.query.window.filter());
    ensure!(
        !(args.paths.iter().any(|path| read::is_stdin(path)) && io::stdin().is_terminal()),
        "unreadable-input: -: Name a state, or pipe one in."
    );
    state_file::read_paths(&args.paths, &mut state)?;
    if args.state {
        return scan::print(&mut state);
    }
    let first = args.paths.first().map(|path| path.to_string_lossy()).unwrap_or_default();
    read::require_capture(&mut state, &Origin::default(), &first);
    args.report.print(request, &mut state)
}
