//! Bare `truetally`, and `truetally statusline`.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;

use super::args::{self, Caching, Remembering};
use super::report::Selection;
use super::{output, status};
use crate::read::{self, Cache, Reader};
use crate::report::{Overview, When, text};
use crate::request::{HistorySpec, InputSpec, QuerySpec, ReadingSpec, Request, RequestSpec};

/// Print today's tokens, estimated cost and rate limits in one short line
///
/// It is for a shell prompt, tmux or Claude Code's status line, and ignores stdin.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally statusline --since monday --only runtime=codex")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten, next_help_heading = "Reading")]
    caching: Caching,
    #[command(flatten)]
    remembering: Remembering,
}

/// The overview of the last `days` days, unless `selection` has another start. It is `None` if this
/// user has no captures at all.
fn overview(
    selection: &Selection,
    caching: &Caching,
    history: HistorySpec,
    days: u16,
    shows_projects: bool,
    new_reader: fn(&Request, Option<Cache>) -> Result<Reader>,
) -> Result<Option<Overview>> {
    let since = selection.since.clone().unwrap_or(When::DaysAgo(days - 1));
    let spec = RequestSpec {
        inputs: InputSpec { local: true, history, ..InputSpec::default() },
        reading: ReadingSpec { cache: caching.choice(), ..ReadingSpec::default() },
        query: QuerySpec { since: Some(since), cost: true, ..selection.spec() },
        ..RequestSpec::default()
    };
    let mut request = spec.check()?;
    Overview::prepare(&mut request.options);
    // Naming projects costs a look into every old file, and a status line shows no project.
    request.options.projects = shows_projects;
    request.query.prepare(&mut request.options);
    // A folder that cannot be listed may hold captures, so it is read and reported as a gap.
    let is_empty = |path: &PathBuf| match path.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    let has_history = request.history.as_ref().is_some_and(|history| history.exists());
    let has_logs = !read::local_paths().iter().all(is_empty);
    if !has_logs && !has_history {
        return Ok(None);
    }
    let reader = new_reader(&request, request.cache())?;
    let (state, reports) = match request.answer_all(reader, Overview::queries(&request.query)) {
        // The history has nothing from these folders either.
        Err(_) if !has_logs => return Ok(None),
        answer => answer?,
    };
    Ok(Some(Overview::of_reports(reports, &state, &request.query, jiff::Timestamp::now())))
}

pub fn recent_days(caching: &Caching, remembering: &Remembering) -> Result<u8> {
    let overview =
        overview(&Selection::default(), caching, remembering.spec(), 7, true, args::reader)?;
    output::to_stdout(|out| match overview {
        Some(overview) if overview.is_empty() => {
            writeln!(
                out,
                "No usage in the last 7 days. For all of it: truetally sum --local --by month --cost"
            )
        }
        Some(overview) => overview.write_text(out, output::terminal()),
        None => {
            writeln!(out, "No agent's history was found in:")?;
            for path in read::local_paths() {
                writeln!(out, "  {}", text::plain(&path.to_string_lossy()))?;
            }
            writeln!(
                out,
                "To read other files: truetally sum PATH. For all commands: truetally --help"
            )
        }
    })?;
    Ok(status::OK)
}

pub fn status_line(args: &Args) -> Result<u8> {
    let history = HistorySpec { is_hurried: true, ..args.remembering.spec() };
    let overview = overview(&args.selection, &args.caching, history, 1, false, args::quiet_reader)?;
    let line = overview.map_or("no agent history".into(), |overview| overview.status_line());
    output::to_stdout(|out| writeln!(out, "{line}"))?;
    Ok(status::OK)
}
