//! Bare `truetally`.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;

use super::args::{self, Caching, Remembering};
use super::report::Selection;
use super::{output, status};
use crate::read::{self, Cache, Reader};
use crate::report::{Overview, When, text};
use crate::request::{HistorySpec, InputSpec, QuerySpec, ReadingSpec, Request, RequestSpec};

/// The overview of the last `days` days, unless `selection` has a window. It is `None` if this
/// user has no captures at all.
pub(super) fn overview(
    selection: &Selection,
    caching: &Caching,
    history: HistorySpec,
    days: u16,
    shows_projects: bool,
    new_reader: fn(&Request, Option<Cache>) -> Result<Reader>,
) -> Result<Option<Overview>> {
    let recent = selection.until.is_none().then_some(When::DaysAgo(days - 1));
    let since = selection.since.clone().or(recent);
    let spec = RequestSpec {
        inputs: InputSpec { local: true, history, ..InputSpec::default() },
        reading: ReadingSpec { cache: caching.choice(), ..ReadingSpec::default() },
        query: QuerySpec { since, cost: true, ..selection.spec() },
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
    let mut answers = request.answers(new_reader(&request, request.cache())?);
    let (state, reports) = match answers.to(Overview::queries(&request.query)) {
        // The history has nothing from these folders either.
        Err(_) if !has_logs => return Ok(None),
        answer => answer?,
    };
    let now = jiff::Timestamp::now();
    let mut overview = Overview::of_reports(reports, &state, &request.query, now);
    if !history.is_hurried {
        overview.previous = answers.previous();
        overview.shown_limits = request.limits(overview.limits.clone(), Overview::MAX_LIMITS, now);
        answers.add_usage_to(&mut overview.shown_limits, now);
    }
    Ok(Some(overview))
}

pub fn recent_days(
    selection: &Selection,
    caching: &Caching,
    remembering: &Remembering,
) -> Result<u8> {
    let overview = overview(selection, caching, remembering.spec(), 7, true, args::reader)?;
    output::to_stdout(|out| match overview {
        Some(overview) if overview.is_empty() => {
            let scope = if selection.is_given() { "matches" } else { "in the last 7 days" };
            writeln!(
                out,
                "No usage {scope}.\nFor all of it: truetally sum --local --by month --cost"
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
