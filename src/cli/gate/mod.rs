//! `truetally gate`.
//!
//! Each [`side`] is read into attempts. Every [`task`] is judged alone, and the [`suite`] by the
//! [`stats`] of the tasks that both sides measured fully.

mod baseline;
mod junit;
mod limits;
mod markdown;
mod side;
#[cfg(test)]
mod simulation;
mod stats;
mod suite;
mod table;
mod task;
mod words;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::limits::{Limits, Percent};
use self::side::{Metric, Side};
use self::suite::Report;
use self::task::State;
use super::args::{Bindings, Reading};
use super::{output, status};

/// Fail when a suite of agent tasks uses more tokens than its baseline or its budget
///
/// In a folder, each entry that holds a capture is a task. A task that is a folder holds one entry
/// per attempt, and an attempt may be a folder of several sources.
///
/// Exit status: 0 if the suite passed, 1 if it failed, 3 if the gate cannot tell, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally gate --candidate runs/main --save tokens.json\n  \
    truetally gate --candidate runs/pr --baseline tokens.json --max-increase 10%")]
pub struct Args {
    /// The runs to judge: a folder of tasks, or a file written by --save
    #[arg(long, value_name = "PATH")]
    candidate: PathBuf,
    /// The runs to compare them with, in either form
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// What to compare, and what --max-tokens counts
    #[arg(long, default_value = "total")]
    metric: Metric,
    /// How far the suite may rise over the baseline
    #[arg(long, value_name = "PERCENT", default_value = "10%")]
    max_increase: Percent,
    /// Fail if any attempt at any task uses more than N
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// How many tasks may be left out because they did not run or were not measured fully
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_blocked: usize,
    /// Fail if any single task rises by more than --max-increase
    #[arg(long)]
    each: bool,
    /// Take limits for single tasks from a TOML file
    #[arg(long, value_name = "FILE")]
    limits: Option<PathBuf>,
    /// Write the candidate's counts to FILE, for use as a baseline
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Write the report as Markdown to FILE; - is stdout
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write the report as JUnit XML to FILE; - is stdout
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    /// The runtime's release: V, codex=V or opencode=V; may be repeated
    #[arg(long, value_name = "V")]
    runtime_version: Vec<String>,
}

type Render = fn(&mut dyn Write, &Report) -> io::Result<()>;

pub fn run(args: &Args) -> Result<u8> {
    let (printed, files) = args.outputs()?;
    let limits = Limits {
        metric: args.metric,
        max_increase: args.max_increase,
        max_tokens: args.max_tokens,
        max_blocked: args.max_blocked,
        each: args.each,
        tasks: args.limits.as_deref().map(limits::read).transpose()?.unwrap_or_default(),
    };
    let baseline = args.baseline.as_deref().map(|path| args.read("baseline", path, false));
    let baseline = baseline.transpose()?;
    // Against a baseline, an empty candidate is a result: no task was run.
    let may_be_empty = baseline.is_some() && args.save.is_none();
    let candidate = args.read("candidate", &args.candidate, may_be_empty)?;

    let report = Report::new(baseline.as_ref(), &candidate, limits);
    if let Some(path) = &args.save {
        to_file(path, |out| baseline::write(out, &candidate))?;
    }
    for (path, render) in files {
        to_file(path, |out| render(out, &report))?;
    }
    output::to_stdout(|out| printed(out, &report))?;
    Ok(match report.state {
        State::Passed => status::OK,
        State::Failed => status::FAILED,
        State::Blocked | State::NotRun => status::PARTIAL,
    })
}

impl Args {
    /// What goes to stdout, and what goes to files.
    fn outputs(&self) -> Result<(Render, Vec<(&Path, Render)>)> {
        let is_stdout = |path: &Path| path.as_os_str() == "-";
        ensure!(!self.save.as_deref().is_some_and(is_stdout), "--save needs a file");
        let outputs: [(Option<&Path>, Render); 3] = [
            (self.json.then_some(Path::new("-")), |out, report| output::json_line(out, report)),
            (self.markdown.as_deref(), markdown::write),
            (self.junit.as_deref(), junit::write),
        ];
        let wanted = outputs.into_iter().filter_map(|(path, render)| Some((path?, render)));
        let (printed, files): (Vec<_>, _) = wanted.partition(|(path, _)| is_stdout(path));
        ensure!(printed.len() <= 1, "only one of --json, --markdown and --junit can use stdout");
        Ok((printed.first().map_or(table::write, |&(_, render)| render), files))
    }

    fn read(&self, role: &str, path: &Path, may_be_empty: bool) -> Result<Side> {
        let runtime_version = self.runtime_version.clone();
        let binding = Bindings { runtime_version, ..Bindings::default() }.resolve()?;
        let side = if path.is_dir() {
            side::read_folder(path, &self.reading, binding)
        } else {
            baseline::read(path)
        };
        let name = || format!("{role} {}", path.display());
        let side = side.with_context(name)?;
        ensure!(may_be_empty || !side.tasks.is_empty(), "{}: no entry holds a capture", name());
        Ok(side)
    }
}

fn to_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut text = Vec::new();
    write(&mut text)
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}
