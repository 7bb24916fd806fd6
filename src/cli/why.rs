//! `truetally why`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::args::Reading;
use super::report::Terms;
use super::{output, status};
use crate::read::{self, Search};
use crate::report::Session;
use crate::{Binding, Origin};

/// Explain where a session's tokens went, from its counts alone
///
/// Exit status: 0 if there is an explanation, 2 if not.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  truetally why\n  truetally why 019b5a3c\n  truetally why runs/7 --json"
)]
pub struct Args {
    /// The start of a session's id [default: the latest], and captures [default: this user's]
    #[arg(value_name = "ID-PREFIX|PATH")]
    targets: Vec<PathBuf>,
    /// Print the explanation as JSON, with every request
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    reading: Reading,
}

fn is_path(target: &Path) -> bool {
    let has_parts = target.components().count() > 1 || target.extension().is_some();
    has_parts || target.exists() || read::is_stdin(target)
}

pub fn run(args: &Args) -> Result<u8> {
    let (paths, ids): (Vec<_>, Vec<_>) = args.targets.iter().partition(|target| is_path(target));
    ensure!(ids.len() < 2, "name at most one session; neither of these is a file: {ids:?}");
    let query = args.terms.query([None, None], true)?;
    let template: Origin = args.reading.origin(Binding::default());
    let mut search = Search::new(paths);
    (search.local, search.template) = (search.paths.is_empty(), template);
    let mut reader = args.reading.reader_for(&search)?;
    // A whole history is read at full speed, and then only the session's files in detail.
    let mut detailed = reader.clone();
    (detailed.options.remarks.activity, detailed.options.remarks.costs) = (true, true);
    (reader.options.projects, detailed.options.projects) = (true, true);
    let mut state = if search.local { &reader } else { &detailed }.read(&search)?;
    let session = Session::find(&mut state, ids.first().map(|id| id.to_string_lossy()).as_deref())?;
    if search.local {
        let mut inputs = search.inputs(false)?;
        inputs.retain(|input| session.paths.contains(&input.origin.path));
        state.merge(detailed.read_all(inputs)?);
    }
    let why = session.why(&mut state, &query)?;
    output::to_stdout(|out| {
        if args.json { why.write_json(out) } else { why.write_text(out, output::terminal()) }
    })?;
    Ok(status::OK)
}
