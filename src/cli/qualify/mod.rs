//! `truetally qualify`.

mod agreement;
mod basis;
mod check;
mod evidence;
mod mapping;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Serialize;
use truetally::read::{Input, Location, Reader};
use truetally::{Format, State, Summary};

use self::check::{Check, Outcome};
use self::evidence::Evidence;
use super::args::Captures;
use super::text::{count, name, plain};
use super::{output, status};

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Qualification {
    state: Outcome,
    runtime_version: Option<String>,
    checks: Vec<Check>,
}

pub fn run(args: &Args) -> Result<u8> {
    let (search, reading) = (args.captures.search()?, &args.captures.reading);
    let (mut inputs, template) = (search.inputs(reading.strict)?, search.template);
    for input in &inputs {
        ensure!(
            can_be_replayed(input),
            "unreadable-input: {}: qualify reads each capture more than once. Save it to a file.",
            input.origin.path
        );
    }
    let mut reader = reading.reader()?;
    reader.options.audit = true;
    let mut state = read(&reader, &mut inputs)?;
    let summary = state.summary()?;
    let evidence = Evidence::gather(&mut state, &template)?;
    reader.options.audit = false;
    let checks = vec![
        mapping::version(&evidence),
        mapping::event_types(&evidence, &summary),
        mapping::usage_shape(&evidence),
        basis::check(&evidence),
        agreement::check(&evidence),
        replay(&reader, &inputs, &summary),
    ];
    let result = Qualification {
        state: checks.iter().map(|check| check.state).fold(Outcome::Passed, Outcome::max),
        runtime_version: template.binding.runtime_version.clone(),
        checks,
    };
    output::to_stdout(|out| {
        if args.json { output::json_line(out, &result) } else { table(out, &result) }
    })?;
    Ok(match result.state {
        Outcome::Passed => status::OK,
        Outcome::Failed => status::FAILED,
        Outcome::NotRun | Outcome::Blocked => status::PARTIAL,
    })
}

fn can_be_replayed(input: &Input) -> bool {
    match &input.location {
        Location::Stdin => false,
        Location::File(path) => path.is_file() || !path.exists(),
        _ => true,
    }
}

/// Reads the `inputs` that are evidence, and leaves only those in the list.
fn read(reader: &Reader, inputs: &mut Vec<Input>) -> Result<State> {
    let state = reader.read_all(inputs.clone())?;
    // Normalized records are our own words, not the runtime's.
    let exports = state.sources().filter(|source| source.format == Some(Format::Normalized));
    let exports: Vec<_> = exports.map(|source| &source.origin.path).collect();
    if exports.is_empty() && state.conflict().is_none() {
        return Ok(state);
    }
    inputs.retain(|input| !exports.contains(&&input.origin.path));
    // Sources that disagree are a finding here, not an error.
    inputs.iter_mut().for_each(|input| input.origin.keep_going = true);
    Ok(reader.read_all(inputs.clone())?)
}

fn replay(reader: &Reader, inputs: &[Input], first: &Summary) -> Check {
    let check = Check::named("replay");
    if first.usage.tokens.total_tokens.is_none() {
        return check
            .not_run("No usage was counted.", "Add a capture of a finished turn.")
            .unknown("Whether usage that is replayed counts once.");
    }
    let twice = inputs.iter().rev().chain(inputs).cloned().collect();
    let next = "Qualify copies that nothing is writing to. If it still fails, report a bug.";
    match reader.read_all(twice).and_then(|mut state| state.summary()) {
        Ok(again) if again.digest == first.digest => check.passed(format!(
            "{} read twice more, once in reverse order, gave the same digest.",
            count(first.sources.len() as u64 + first.more_sources, "capture")
        )),
        Ok(again) => check.failed(format!("{} became {}.", first.digest, again.digest), next),
        Err(error) => check.failed(format!("The replay stopped at {}.", error.code), next),
    }
}

fn table(out: &mut dyn Write, result: &Qualification) -> io::Result<()> {
    let version = result.runtime_version.as_deref().map_or("An undeclared version".into(), name);
    let passed = result.checks.iter().filter(|check| check.state == Outcome::Passed).count();
    let verdict = match result.state {
        Outcome::Passed => "is qualified",
        Outcome::Failed => "failed",
        Outcome::NotRun | Outcome::Blocked => "is not qualified yet",
    };
    writeln!(out, "{version} {verdict}: {passed} of {} checks passed\n", result.checks.len())?;
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_content_arrangement(comfy_table::ContentArrangement::Dynamic)
        .set_header(["CHECK", "STATE", "EVIDENCE"]);
    for Check { check, state, seen, unknown, next } in &result.checks {
        let mut lines = vec![plain(seen)];
        lines.extend(unknown.iter().map(|unknown| format!("Unknown: {}", plain(unknown))));
        lines.extend(next.map(|next| format!("Next: {next}")));
        table.add_row([check, state.name(), &lines.join("\n")]);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    for column in table.column_iter_mut().take(2) {
        column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
    }
    writeln!(out, "{}", table.trim_fmt())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::args::Reading;

    #[test]
    fn a_replay_that_reads_something_else_fails() {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            reading: Reading,
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |total: u64| {
            let part = serde_json::json!({"id": "p", "tokens": {"total": total}});
            let event = serde_json::json!({"type": "step_finish", "sessionID": "s", "part": part});
            std::fs::write(file.path(), event.to_string()).unwrap();
        };
        let reader = Flags::parse_from(["qualify"]).reading.reader().unwrap();
        let mut inputs = truetally::read::find(file.path(), &truetally::Origin::default(), false);
        write(10);
        let first = read(&reader, &mut inputs).unwrap().summary().unwrap();
        assert_eq!(replay(&reader, &inputs, &first).state, Outcome::Passed);
        write(11);
        assert_eq!(replay(&reader, &inputs, &first).state, Outcome::Failed);
    }
}
