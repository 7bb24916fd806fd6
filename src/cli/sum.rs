//! `truetally sum`.

use anyhow::Result;

use super::args::Captures;
use super::{report, status};
use crate::Summary;

/// Add up the tokens in files, folders or stdin, and say what is missing
///
/// Exit status: 0 if the total is whole and no turn failed, 3 if not, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  truetally sum run.jsonl ~/.codex/sessions --json\n  \
    truetally sum --local --since 7d --by day,model --cost\n  \
    truetally sum --local --since monday --by session --top 10 --only project=api")]
pub struct Args {
    #[command(flatten)]
    report: report::Args,
    #[command(flatten)]
    captures: Captures,
}

pub fn run(args: &Args) -> Result<u8> {
    let (query, mut jobs) = (args.report.query()?, 1);
    let mut state = args.captures.read(|reader| {
        (reader.filter, jobs) = (query.window.filter(), reader.threads());
        query.prepare(&mut reader.options);
    })?;
    let status = args.report.print_suites(&mut state, &args.captures.inputs.paths, jobs);
    // The process is about to end, and freeing an archive's facts one by one takes time.
    std::mem::forget(state);
    status
}

pub fn exit_status(summary: &Summary, allow_partial: bool) -> u8 {
    if summary.ok || allow_partial { status::OK } else { status::PARTIAL }
}
