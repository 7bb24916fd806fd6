//! The work of `truetally run`: its files, its messages and its exit status.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Args;
use crate::Summary;
use crate::cli::{output, status};
use crate::follow::{Budget, Dollars, Error, Exit, Run};
use crate::read::{self, DistinctFiles, OutputKind};
use crate::report::text::{count, json_line, location, name};
use crate::report::{Estimate, headline};
use crate::request::{
    Environment, HistorySpec, LiveOptions, ReadingSpec, RequestSpec, load_prices,
};

/// These statuses are those that `timeout` and shells use for the same cases.
const OVER_BUDGET: u8 = 124;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How long the last messages wait for a stderr that nobody reads.
const STDERR_TIMEOUT: Duration = Duration::from_secs(2);

pub fn run(args: &Args) -> Result<u8> {
    let (run, summary_file) = prepare(args)?;
    // Messages are written on a thread of their own, because a stalled stderr must delay neither
    // the budget nor the summary.
    let ((messages, inbox), (done, written)) = (mpsc::channel::<String>(), mpsc::channel());
    thread::spawn(move || {
        inbox.iter().for_each(output::tell);
        done.send(())
    });
    let status = supervise(run, summary_file.as_deref(), &|text| drop(messages.send(text)));
    drop(messages);
    let _ = written.recv_timeout(STDERR_TIMEOUT);
    status
}

/// Sets up the run, and checks that every output can be written before the agent spends anything.
/// Also returns the absolute path of the summary.
fn prepare(args: &Args) -> Result<(Run, Option<PathBuf>)> {
    let (program, arguments) = args.command.split_first().context("no command")?;
    let max_event_bytes = Some(args.event_size.max_event_bytes);
    let spec = RequestSpec {
        reading: ReadingSpec { max_event_bytes, ..ReadingSpec::default() },
        live: LiveOptions { receives: args.telemetry, ..args.live.options()? },
        ..RequestSpec::default()
    };
    let request = spec.check()?;
    let mut run = Run::new(program, arguments);
    run.settings = request.follow_settings(args.live.start_metrics(None)?);
    run.budget = request.live.budget;
    run.max_cost = args.max_cost;
    let is_priced = args.max_cost.is_some() || args.budget.is_some();
    run.prices = load_prices(args.prices.as_deref(), is_priced, &Environment::of_process())?
        .unwrap_or_default();
    run.keeps_limits = HistorySpec::default().check()?;
    run.shares_terminal = true;
    run.forwards_signals = true;
    run.telemetry = args.telemetry;
    run.shared_budget.clone_from(&args.budget);
    if let Some(shared) = &mut run.shared_budget {
        shared.metric = run.budget.metric;
    }

    let mut files = DistinctFiles::default();
    files.standard_streams();
    if let Some(path) = &args.bindings.binding {
        files.input("--binding", path);
    }
    if let Some(path) = &args.prices {
        files.input("--prices", path);
    }
    let outputs = [
        ("--ledger", &run.settings.ledger),
        ("--capture", &args.capture),
        ("--summary", &args.summary),
    ];
    for (flag, path) in outputs {
        if let Some(path) = path {
            files.output(flag, path)?;
        }
    }
    if let Some(path) = &args.capture {
        let checked = OutputKind::Capture.check_replaceable(path);
        checked.with_context(|| format!("cannot write the capture to {}", path.display()))?;
    }
    let summary_file = args.summary.as_deref().map(|path| {
        clear_summary(path)
            .with_context(|| format!("cannot write the summary to {}", path.display()))
    });
    let summary_file = summary_file.transpose()?;
    run.settings.template.binding = Arc::new(args.bindings.resolve()?);
    if let Some(path) = &args.capture {
        let name = path.to_string_lossy().into_owned();
        let file =
            private_file(path).with_context(|| format!("cannot write the capture to {name}"))?;
        run.capture = Some((file, name));
    }
    Ok((run, summary_file))
}

/// Checks that `path` can be written, and removes the summary of an earlier run.
fn clear_summary(path: &Path) -> Result<PathBuf> {
    ensure!(!path.exists() || path.is_file(), "it is not a regular file");
    read::check_writable(path, OutputKind::Summary)?;
    // The path is resolved now, because the agent may later change what a relative path or a link
    // leads to.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if path.exists() {
        fs::remove_file(&path)?;
    }
    Ok(path)
}

/// Opens an empty file that only this user may read, even if it was there with another mode.
#[cfg(unix)]
fn private_file(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(fs::Permissions::from_mode(0o600))?;
    }
    Ok(file)
}

/// Opens an empty file. On Windows, the file inherits its permissions from its folder.
#[cfg(windows)]
fn private_file(path: &Path) -> io::Result<File> {
    File::create(path)
}

fn supervise(run: Run, summary_file: Option<&Path>, say: &dyn Fn(String)) -> Result<u8> {
    let (budget, max_cost, shared) = (run.budget, run.max_cost, run.shared_budget.clone());
    let outcome = match run.supervise(|notice| say(notice.to_string())) {
        Ok(outcome) => outcome,
        Err(error @ Error::BudgetSpent { .. }) => {
            say(error.to_string());
            return Ok(OVER_BUDGET);
        }
        Err(error) => {
            let Error::NotStarted { reason, .. } = &error else { return Err(error.into()) };
            say(error.to_string());
            return Ok(if reason.kind() == io::ErrorKind::NotFound {
                NOT_FOUND
            } else {
                NOT_EXECUTABLE
            });
        }
    };
    match &outcome.summary {
        Ok(summary) => short_form(summary, &budget).into_iter().for_each(say),
        Err(error) => say(format!("there is no summary: {error}")),
    }
    outcome.estimate.iter().flat_map(|estimate| cost_lines(estimate, max_cost)).for_each(say);
    if let Some(shared) = shared {
        if let Some(spent) = outcome.shared_excess {
            say(shared.complaint(spent));
        }
        if outcome.summary.as_ref().is_ok_and(|it| it.usage.tokens.total_tokens.is_none()) {
            say("--budget had nothing to go by in this run".to_owned());
        }
    }
    if let Some((path, report)) = summary_file.zip(outcome.report())
        && let Err(error) = read::replace_file(path, |out| json_line(out, &report))
    {
        say(format!("cannot write the summary to {}: {error}", path.display()));
    }
    Ok(match outcome.exit {
        _ if outcome.is_over_budget => OVER_BUDGET,
        // Windows has exit codes above 255, and 256 must not wrap to 0.
        Exit::Code(code) => code.try_into().unwrap_or(u8::MAX),
        Exit::Signal(signal) => 128 + signal as u8,
        _ => status::ERROR,
    })
}

/// The lines that tell the summary on stderr.
fn short_form(summary: &Summary, budget: &Budget) -> Vec<String> {
    let mut lines: Vec<_> = headline(summary).lines().map(str::to_owned).collect();
    lines.extend(summary.issues.iter().map(|issue| {
        format!("{} at {}. {}", issue.code, location(&issue.source, issue.line), issue.next)
    }));
    lines.extend(budget.complaint(&summary.usage.tokens));
    if budget.max_tokens.is_some() && summary.usage.tokens.total_tokens.is_none() {
        lines.push("--max-tokens had nothing to go by".to_owned());
    }
    lines
}

/// The lines that tell the cost of a run with a budget in dollars.
fn cost_lines(estimate: &Estimate, limit: Option<Dollars>) -> Vec<String> {
    let mut lines = Vec::from_iter(estimate.usd().map(Dollars::new).map(|cost| match limit {
        Some(limit) if cost > limit => format!("over budget: {cost} of {limit}"),
        _ => format!("{cost} at list prices"),
    }));
    if estimate.unpriced_tokens > 0 {
        let model =
            estimate.unpriced_models.first().map_or("an unknown model".into(), |it| name(it));
        let tokens = count(estimate.unpriced_tokens, "token");
        lines.push(format!("a budget in dollars cannot hold: no price for {tokens} of {model}."));
        lines.push("Pass --prices FILE, or limit tokens instead.".into());
    } else if lines.is_empty() {
        lines.push("the budget in dollars had nothing to go by".into());
    }
    lines
}
