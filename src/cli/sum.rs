//! `truetally sum`.

use anyhow::Result;

use super::args::{self, Captures};
use super::report;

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
    let mut request = args.captures.request(args.report.spec())?.for_report();
    let reader = args::reader(&request, request.cache())?;
    request.query.jobs = reader.threads();
    request.query.is_for_people = args.report.is_for_people();
    let (state, report) = request.answer(reader)?;
    let status = args.report.write(&report);
    // The state is leaked, because the process is about to end and freeing an archive's facts one
    // by one is slow.
    std::mem::forget(state);
    status
}
