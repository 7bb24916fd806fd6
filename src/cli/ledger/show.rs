//! `truetally ledger show`.

use std::path::Path;

use anyhow::{Result, ensure};
use truetally::{Code, Error, Filter, Origin, State};

use super::capture;
use super::file::Ledger;
use crate::cli::report;

/// Add up what the ledger holds, as `sum` would over the captures
///
/// Exit status: 0 if the total is whole and no turn failed, 3 if not, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger show --task fix-login --attempt 2 --json")]
pub struct Args {
    /// Only what is charged to this task
    #[arg(long)]
    task: Option<String>,
    /// Only what is charged to this attempt
    #[arg(long)]
    attempt: Option<String>,
    /// Only this thread, which OpenCode calls a session
    #[arg(long)]
    thread: Option<String>,
    #[command(flatten)]
    report: report::Args,
}

pub fn run(args: &Args, path: &Path) -> Result<u8> {
    let filter = args.narrow(args.report.filter()?);
    let mut state = Ledger::open_existing(path)?.read(|database| capture::load(database, &[]))?;
    // A misspelt name must not pass for work that cost nothing.
    ensure!(
        args.selects_anything(&mut state)?,
        "ledger {}: nothing in it has that task, attempt or thread.",
        path.display(),
    );
    if state.sources().next().is_none() {
        let origin = Origin::new(path.to_string_lossy());
        let error = Error::new(Code::EmptyCapture, &origin.path, None);
        state = State::set_aside(origin, &error);
    }
    state.set_filter(filter);
    args.report.print(&mut state)
}

impl Args {
    fn narrow(&self, mut filter: Filter) -> Filter {
        filter.task.clone_from(&self.task);
        filter.attempt.clone_from(&self.attempt);
        filter.thread.clone_from(&self.thread);
        filter
    }

    fn selects_anything(&self, state: &mut State) -> Result<bool> {
        let selection = self.narrow(Filter::default());
        let fits =
            |wanted: &Option<String>, bound: &Option<String>| wanted.is_none() || wanted == bound;
        // An attempt whose capture is all charged to another is known, and cost nothing.
        let is_bound = state.sources().map(|source| &source.origin.binding).any(|binding| {
            fits(&self.task, &binding.task_id) && fits(&self.attempt, &binding.attempt_id)
        });
        let mut found = selection == Filter::default() || is_bound && self.thread.is_none();
        if !found {
            state.set_filter(selection);
            state.entries(|_| found = true)?;
        }
        Ok(found)
    }
}
