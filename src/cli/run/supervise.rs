//! One run, from the checks before it to the summary after it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::Signal;
use serde::Serialize;
use truetally::{Code, Options, Origin, Summary};

use super::Args;
use super::agent::{Agent, Exit};
use super::outputs::{self, SummaryFile};
use crate::cli::follow::budget::Budget;
use crate::cli::follow::engine::{Engine, Extent};
use crate::cli::follow::is_over;
use crate::cli::{complain, status, text, view};
use truetally::read as find;

/// The statuses of `timeout` and of shells.
const OVER_BUDGET: u8 = 124;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How long an interrupted agent has to record its last request and end.
const GRACE: Duration = Duration::from_secs(5);
/// Nothing announces that a process group is empty.
const GROUP_CHECK: Duration = Duration::from_millis(20);

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    run: Outcome,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    exit_code: Option<i32>,
    signal: Option<String>,
    stopped_by: Option<&'static str>,
}

pub fn run(args: &Args) -> Result<u8> {
    let (program, arguments) = args.command.split_first().context("no command")?;
    outputs::check_distinct(args)?;
    let summary_file = args.summary.as_deref().map(SummaryFile::prepare).transpose()?;
    let mut template = Origin::default();
    template.binding = Arc::new(args.bindings.resolve()?);
    // No fault in a capture may end the counting, for the budget depends on it.
    template.keep_going = true;
    let capture = args.capture.as_deref().map(outputs::capture).transpose()?;
    let (paths, options) = (find::local_paths(), Options::default());
    let mut engine = Engine::start(&paths, Extent::OwnRun, &args.watching, template, options)?;
    let name = args.capture.as_ref().map_or("stdout".into(), |path| path.to_string_lossy());
    let stream = engine.add_stream(&name);
    // Neither the agent's output nor its budget may depend on another process.
    engine.never_wait_for_ledger();
    let agent = match Agent::start(program, arguments, capture, stream, engine.sender()) {
        Ok(agent) => agent,
        Err(error) => {
            complain(&anyhow!("cannot start {}: {error}", program.display()));
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            return Ok(if is_missing { NOT_FOUND } else { NOT_EXECUTABLE });
        }
    };

    let (exit, was_stopped) = watch(&agent, &mut engine, &args.budget);
    let (exit_code, signal, status) = match exit {
        Exit::Code(code) => (Some(code), None, code as u8),
        Exit::Signal(signal) => (None, Some(signal_name(signal)), 128 + signal as u8),
        Exit::Unknown => (None, None, status::ERROR),
    };
    // A client that is attached to a server may print nothing at all for a quick reply.
    let is_attached = |word: &OsString| word.as_encoded_bytes().starts_with(b"--attach");
    if exit_code == Some(0)
        && arguments.iter().any(is_attached)
        && let Err(error) = engine.claim_by_prompt(|prompt| is_among(prompt, arguments))
    {
        complain(&error.into());
    }
    let mut is_over_budget = was_stopped;
    let reported = engine.finish().and_then(|(mut state, _)| state.summary());
    let reported = reported.context("there is no summary").and_then(|summary| {
        is_over_budget |= args.budget.is_passed(&summary.usage.tokens);
        tell(&summary, &args.budget);
        let run = Outcome { exit_code, signal, stopped_by: was_stopped.then_some("max-tokens") };
        summary_file.map_or(Ok(()), |file| file.write(&Report { summary: &summary, run }))
    });
    reported.unwrap_or_else(|error| complain(&error));
    Ok(if is_over_budget { OVER_BUDGET } else { status })
}

/// Counts until the agent and its output have ended. Also says whether the budget stopped it.
fn watch(agent: &Agent, engine: &mut Engine, budget: &Budget) -> (Exit, bool) {
    let mut interrupted: Option<Instant> = None;
    let mut is_killed = false;
    loop {
        let is_ending = interrupted.is_some() && !is_killed && agent.has_processes();
        if let Some(exit) = agent.exit().filter(|_| engine.streams_ended() && !is_ending) {
            return (exit, interrupted.is_some());
        }
        if is_ending && interrupted.is_some_and(|since| since.elapsed() >= GRACE) {
            agent.signal(Signal::SIGKILL);
            is_killed = true;
            continue;
        }
        let stepped = engine.step(if is_ending { GROUP_CHECK } else { Duration::MAX });
        engine.faults().into_iter().chain(stepped.err()).for_each(|fault| complain(&fault.into()));
        // A sum that is too large to state is past any budget.
        let is_over = budget.is_set()
            && is_over(engine, budget).unwrap_or_else(|error| error.code == Code::Overflow);
        if is_over && interrupted.is_none() && agent.has_processes() {
            agent.signal(Signal::SIGINT);
            interrupted = Some(Instant::now());
        }
    }
}

/// Real-time signals have only numbers.
fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("SIG{number}"), |signal| signal.to_string())
}

/// Whether `prompt` is some of the `arguments`, which OpenCode quotes and joins with spaces.
fn is_among(prompt: &str, arguments: &[OsString]) -> bool {
    let bare = |text: &str| text.replace(['"', '\\'], "").trim().to_owned();
    let words: Vec<_> = arguments.iter().map(|word| bare(&word.to_string_lossy())).collect();
    let prompt = bare(prompt);
    !prompt.is_empty()
        && (0..words.len())
            .any(|start| (start..words.len()).any(|end| words[start..=end].join(" ") == prompt))
}

/// The short form of the summary, on stderr.
fn tell(summary: &Summary, budget: &Budget) {
    let mut lines = vec![view::headline(summary)];
    lines.extend(summary.issues.iter().map(|issue| {
        format!("{} at {}. {}", issue.code, text::location(&issue.source, issue.line), issue.next)
    }));
    lines.extend(budget.complaint(&summary.usage.tokens).map(|complaint| complaint.to_string()));
    if budget.is_set() && summary.usage.tokens.total_tokens.is_none() {
        lines.push("--max-tokens had nothing to go by".to_owned());
    }
    // There is nowhere left to report a failure to write to stderr.
    let _ = lines.iter().try_for_each(|line| writeln!(io::stderr(), "truetally: {line}"));
}
