//! `truetally why`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::args::{self, Reading, Remembering};
use super::report::Selection;
use super::{output, status};
use crate::read;
use crate::report::{Session, Spending};
use crate::request::{InputSpec, QuerySpec, RequestSpec};

/// Explain what a session, a week or a project cost, and what to change
///
/// With a time or a filter and no id, it explains all the sessions that those select.
///
/// Exit status: 0 if there is an explanation, 2 if not.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  truetally why\n  truetally why 019b5a3c\n  truetally why --since monday --only project=api\n  truetally why runs/7 --json"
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
    selection: Selection,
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
    // One session is explained even if `config.toml` leaves it out of totals.
    let is_narrow = args.selection.is_given();
    let query =
        QuerySpec { cost: true, takes_default_exceptions: is_narrow, ..args.selection.spec() };
    let spec = RequestSpec {
        inputs: InputSpec {
            local: paths.is_empty(),
            paths,
            history: args.remembering.spec(),
            ..InputSpec::default()
        },
        reading: args.reading.spec(),
        query,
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
    let is_quick = search.local && !is_narrow;
    let (mut state, mut inputs) = match is_quick {
        true => request.read_session(&reader, prefix.as_deref())?,
        false => (request.read(detailed.clone())?, Vec::new()),
    };
    if is_narrow && prefix.is_none() {
        let all = Spending::new(&mut state, &request.query)?;
        output::to_stdout(|out| {
            if args.json { all.write_json(out) } else { all.write_text(out, output::terminal()) }
        })?;
        return Ok(status::OK);
    }
    if is_narrow {
        request.query.run(&mut state)?;
    }
    let session = Session::find(&mut state, prefix.as_deref())?;
    if is_quick {
        inputs.retain(|input| session.paths.contains(&input.origin.path));
        state.merge(detailed.read_all(inputs)?);
    }
    let why = session.why(&mut state, &request.query)?;
    output::to_stdout(|out| {
        if args.json { why.write_json(out) } else { why.write_text(out, output::terminal()) }
    })?;
    Ok(status::OK)
}
