//! Bare `truetally`, and `truetally statusline`.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;

use super::args::Caching;
use super::progress::Spinner;
use super::report::Selection;
use super::{output, status};
use crate::Options;
use crate::read::{self, Cache, Reader, Search};
use crate::report::{Overview, When, text};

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
}

/// `None` if this user has no captures at all.
fn overview(selection: &Selection, days: u16, mut reader: Reader) -> Result<Option<Overview>> {
    let since = selection.since.clone().unwrap_or(When::DaysAgo(days - 1));
    let mut query = selection.terms.query([Some(&since), selection.until.as_ref()], true)?;
    query.only.clone_from(&selection.only);
    Overview::prepare(&mut reader.options);
    reader.filter = query.window.filter();
    // A place that cannot be looked at may hold captures, and reading it says so.
    let is_bare = |path: &PathBuf| match path.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    if read::local_paths().iter().all(is_bare) {
        return Ok(None);
    }
    let mut state = reader.read(&Search::local())?;
    Ok(Some(Overview::new(&mut state, &query, jiff::Timestamp::now())?))
}

fn reader(caching: &Caching) -> Reader {
    Reader::new(Options::default()).with_cache(caching.or(Cache::of_user))
}

pub fn recent_days(caching: &Caching) -> Result<u8> {
    let mut reader = reader(caching);
    if console::user_attended_stderr() {
        reader = reader.with_progress(Spinner::default());
    }
    let overview = overview(&Selection::default(), 7, reader)?;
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
    let overview = overview(&args.selection, 1, reader(&args.caching))?;
    let line = overview.map_or("no agent history".into(), |overview| overview.status_line());
    output::to_stdout(|out| writeln!(out, "{line}"))?;
    Ok(status::OK)
}
