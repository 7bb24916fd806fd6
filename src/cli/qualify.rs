//! `truetally qualify`.

use anyhow::Result;

use super::args::{self, Captures};
use super::{output, status};
use crate::qualify::{CheckOutcome, Qualification};
use crate::report::text::json_line;
use crate::request::QuerySpec;

/// Check the captures of one runtime version against truetally's mappings
///
/// Declare the version with --runtime-version. A check that had no evidence is never passed.
///
/// Exit status: 0 if every check passed, 1 if any failed, 3 otherwise, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  truetally qualify --runtime-version 0.177.3 first.jsonl resumed.jsonl sessions/"
)]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    captures: Captures,
}

pub fn run(args: &Args) -> Result<u8> {
    let request = args.captures.request(QuerySpec::default())?;
    let reader = args::reader(&request, request.cache_or(|| None))?;
    let result = Qualification::of(&request.search, reader)?;
    output::to_stdout(|out| {
        if args.json {
            json_line(out, &result)
        } else {
            result.write_text(out, output::measured_terminal())
        }
    })?;
    Ok(match result.state {
        CheckOutcome::Passed => status::OK,
        CheckOutcome::Failed => status::FAILED,
        CheckOutcome::NotRun | CheckOutcome::Blocked => status::PARTIAL,
    })
}
