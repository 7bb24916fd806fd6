//! `truetally merge`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use truetally::{Code, Origin, State};
use walkdir::WalkDir;

use super::scan::state_file;
use super::{report, status};
use truetally::read::{
    is_stdin,
    open::{self, Opened},
    require_capture,
};

/// Add up the states that `scan` wrote, in any order and however often each is given
///
/// The summary and the exit status are those of `sum`. A state that is damaged or cut short is an
/// error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally merge host-1.state host-2.state --json")]
pub struct Args {
    /// State files, folders that hold nothing else, or - for stdin
    #[arg(value_name = "STATE", default_value = "-")]
    paths: Vec<PathBuf>,
    /// Write one state for a later merge, instead of the summary
    #[arg(long, conflicts_with = "report")]
    state: bool,
    #[command(flatten)]
    report: report::Args,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut state = State::new();
    state.set_filter(args.report.filter()?);
    for path in files(&args.paths)? {
        read(&path, &mut state).with_context(|| unreadable(&path))?;
    }
    if args.state {
        state_file::print(&mut state)?;
        return Ok(status::OK);
    }
    let first = args.paths.first().map(|path| path.to_string_lossy()).unwrap_or_default();
    require_capture(&mut state, &Origin::default(), &first);
    args.report.print(&mut state)
}

/// No file in a folder is passed over, since a state left out would make the total smaller.
fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if is_stdin(path) || !path.is_dir() {
            // Stdin can be read only once.
            if !(is_stdin(path) && files.contains(path)) {
                files.push(path.clone());
            }
            continue;
        }
        let before = files.len();
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let entry = entry.with_context(|| unreadable(path))?;
            if entry.file_type().is_file() {
                files.push(entry.into_path());
            }
        }
        ensure!(files.len() > before, "{}: The folder holds no state.", unreadable(path));
    }
    Ok(files)
}

fn read(path: &Path, state: &mut State) -> Result<()> {
    ensure!(!(is_stdin(path) && io::stdin().is_terminal()), "Name a state, or pipe one in.");
    match open::file_or_stdin(path)? {
        Opened::Text(text) => state_file::read(text, state),
        Opened::Large(file, _) => state_file::read(open::text(file), state),
        Opened::Store(_) => bail!("This is a database. Make a state of it with `truetally scan`."),
    }
}

fn unreadable(path: &Path) -> String {
    format!("{}: {}", Code::UnreadableInput, path.display())
}
