//! `truetally why`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::args::{self, Reading};
use super::report::Presentation;
use super::{output, status};
use crate::read;
use crate::report::Session;
use crate::request::{InputSpec, QuerySpec, RequestSpec};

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
    presentation: Presentation,
    #[command(flatten)]
    reading: Reading,
}

/// Whether `target` names a capture, such as `runs/7`, and not the start of a session's id, such as
/// `019b5a3c`.
fn is_path(target: &Path) -> bool {
    let has_parts = target.components().count() > 1 || target.extension().is_some();
    has_parts || target.exists() || read::is_stdin(target)
}

pub fn run(args: &Args) -> Result<u8> {
    let (paths, ids): (Vec<_>, Vec<_>) =
        args.targets.iter().cloned().partition(|target| is_path(target));
    ensure!(ids.len() < 2, "name at most one session; neither of these is a file: {ids:?}");
    let spec = RequestSpec {
        inputs: InputSpec { local: paths.is_empty(), paths, ..InputSpec::default() },
        reading: args.reading.spec(),
        query: QuerySpec { cost: true, ..args.presentation.spec() },
        ..RequestSpec::default()
    };
    let request = spec.check()?;
    let search = &request.search;
    let mut reader = args::reader(&request, request.cache())?;
    reader.options.projects = true;
    // The user's whole history is read at full speed, and then only the session's files in detail.
    let mut detailed = reader.clone();
    detailed.options.remarks.activity = true;
    let mut state = if search.local { &reader } else { &detailed }.read(search)?;
    let session = Session::find(&mut state, ids.first().map(|id| id.to_string_lossy()).as_deref())?;
    if search.local {
        let mut inputs = search.inputs(false)?;
        inputs.retain(|input| session.paths.contains(&input.origin.path));
        state.merge(detailed.read_all(inputs)?);
    }
    let why = session.why(&mut state, &request.query)?;
    output::to_stdout(|out| {
        if args.json { why.write_json(out) } else { why.write_text(out, output::terminal()) }
    })?;
    Ok(status::OK)
}
