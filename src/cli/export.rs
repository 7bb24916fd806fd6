//! `truetally export`.

use anyhow::Result;

use super::args::Captures;
use super::sending::Sending;
use super::{output, status};
use crate::report::write_export;

/// Write content-free normalized records, which add up to the same usage and coverage
///
/// The exit status is that of `sum`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally export ~/.codex/sessions > usage.jsonl")]
pub struct Args {
    /// Add a record for each item, with its kind, status and exit code
    #[arg(long, conflicts_with_all = ["since", "until", "only", "no_paths"])]
    items: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    captures: Captures,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut request = args.captures.request(args.sending.spec())?;
    request.options.audit = args.items;
    let mut state = args.sending.state(&request, |reader| Ok(request.read(reader.clone())?))?;
    let summary = state.summary()?;
    output::to_stdout(|out| write_export(&mut state, out))?;
    Ok(status::of_summary(&summary, args.allow_partial))
}
