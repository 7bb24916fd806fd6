//! Bare `truetally`, and `truetally statusline`.

use anyhow::Result;
use truetally::read::{self, Reader, Search};
use truetally::report::{Overview, When, text};
use truetally::{Options, State};

use super::progress::Spinner;
use super::report::Selection;
use super::{output, status};

/// Print today's tokens, estimated cost and rate limits in one short line
///
/// It is for a shell prompt, tmux or Claude Code's status line, and ignores stdin.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally statusline --since monday --only runtime=codex")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

/// `None` if this user has no captures at all.
fn overview(selection: &Selection, days: u16, mut reader: Reader) -> Result<Option<Overview>> {
    let since = selection.since.clone().unwrap_or(When::DaysAgo(days - 1));
    let mut query = selection.terms.query([Some(&since), selection.until.as_ref()], true)?;
    query.only.clone_from(&selection.only);
    Overview::prepare(&mut reader.options);
    reader.filter = query.window.filter();
    let mut state = reader.read(&Search::local())?;
    let has_history = has_history(&mut state)?;
    Ok(has_history.then_some(Overview::new(&mut state, &query, jiff::Timestamp::now())?))
}

fn has_history(state: &mut State) -> Result<bool> {
    let is_measured = state.tally()?.tokens().total_tokens.is_some();
    Ok(is_measured || !Search::local().inputs(false)?.is_empty())
}

pub fn recent_days() -> Result<u8> {
    let mut reader = Reader::new(Options::default());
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
    let overview = overview(&args.selection, 1, Reader::new(Options::default()))?;
    let line = overview.map_or("no agent history".into(), |overview| overview.status_line());
    output::to_stdout(|out| writeln!(out, "{line}"))?;
    Ok(status::OK)
}
