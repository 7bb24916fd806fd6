//! `truetally explain`.

use anyhow::Result;

use super::args::{self, Captures};
use super::{output, status};
use crate::report::{Explanation, headline};
use crate::request::QuerySpec;

/// List every usage observation with its file, line and verdict
///
/// The counted amounts add up to the total of `sum`, and the exit status is the same.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally explain run.jsonl ~/.codex/sessions --gaps")]
pub struct Args {
    /// List every open gap instead
    #[arg(long)]
    gaps: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    #[command(flatten)]
    captures: Captures,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut request = args.captures.request(QuerySpec::default())?;
    request.options.audit = !args.gaps;
    let mut state = request.read(args::reader(&request, request.cache())?)?;
    let summary = state.summary()?;
    let explanation = Explanation { gaps: args.gaps, json: args.json };
    output::to_stdout(|out| {
        explanation.write(&mut state, out)?;
        if args.json { Ok(()) } else { writeln!(out, "\n{}", headline(&summary)) }
    })?;
    Ok(status::of_summary(&summary, args.allow_partial))
}
