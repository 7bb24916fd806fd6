//! How `sum`, `merge` and `ledger show` print a state.

use anyhow::Result;
use truetally::{Filter, State};

use super::{output, sum, view};

#[derive(Debug, clap::Args)]
#[group(id = "report")]
pub struct Args {
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
}

impl Args {
    /// The filter that a state needs before it is printed.
    pub fn filter(&self) -> Result<Filter> {
        Ok(Filter::default())
    }

    /// Prints the report, and returns the exit status.
    pub fn print(&self, state: &mut State) -> Result<u8> {
        let summary = state.summary()?;
        output::to_stdout(|out| {
            if self.json { output::json_line(out, &summary) } else { view::summary(out, &summary) }
        })?;
        Ok(sum::exit_status(&summary, self.allow_partial))
    }
}
