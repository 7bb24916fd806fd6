//! `truetally why`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::args::{self, Reading, Remembering};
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
    remembering: Remembering,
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
        inputs: InputSpec {
            local: paths.is_empty(),
            paths,
            history: args.remembering.spec(),
            ..InputSpec::default()
        },
        reading: args.reading.spec(),
        query: QuerySpec { cost: true, ..args.presentation.spec() },
        ..RequestSpec::default()
    };
    let request = spec.check()?;
    let search = &request.search;
    let mut reader = args::reader(&request, request.cache())?;
    reader.options.projects = true;
    // The session is found among the user's logs at full speed, and only its files are read in detail.
    let mut detailed = reader.clone();
    detailed.options.remarks.activity = true;
    let prefix = ids.first().map(|id| id.to_string_lossy());
    let (mut state, mut inputs) = match search.local {
        true => request.read_session(&reader, prefix.as_deref())?,
        false => (detailed.read(search)?, Vec::new()),
    };
    let session = Session::find(&mut state, prefix.as_deref())?;
    if search.local {
        inputs.retain(|input| session.paths.contains(&input.origin.path));
        state.merge(detailed.read_all(inputs)?);
    }
    let why = session.why(&mut state, &request.query)?;
    output::to_stdout(|out| {
        if args.json { why.write_json(out) } else { why.write_text(out, output::terminal()) }
    })?;
    Ok(status::OK)
}
