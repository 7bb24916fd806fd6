//! `truetally statusline`.

use std::io::{self, IsTerminal, Read};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::args::{self, Caching, Remembering};
use super::overview::overview;
use super::report::Selection;
use super::{output, status};
use crate::report::text::json_line;
use crate::report::{Limit, Limits, Status, Template};
use crate::request::HistorySpec;
use crate::runtimes::StatusInput;

/// How long after the start a session's JSON may come. The usage is read in the meantime.
const INPUT_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_INPUT_BYTES: u64 = 1 << 20;

/// Print today's tokens, estimated cost and rate limits in one short line
///
/// It is for a shell prompt, tmux or Claude Code's status line. Given Claude Code's JSON on stdin,
/// it shows that session's cost, context and limits.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally statusline --template '{model} {context} {limits}'")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print TEXT with these filled in: {model} {session_cost} {context} {context_tokens} {tokens} {cost} {limits} {own_limits} {other_limits}
    #[arg(long, value_name = "TEXT", conflicts_with = "json")]
    template: Option<Template>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten, next_help_heading = "Reading")]
    caching: Caching,
    #[command(flatten)]
    remembering: Remembering,
}

pub fn run(args: &Args) -> Result<u8> {
    let (deadline, inputs) = (Instant::now() + INPUT_TIMEOUT, read_input());
    let spec = HistorySpec { is_hurried: true, ..args.remembering.spec() };
    let overview = overview(&args.selection, &args.caching, spec, 1, false, args::quiet_reader)?;
    let input = inputs.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();

    let now = Timestamp::now();
    let sent = input.iter().flat_map(StatusInput::limits);
    let sent: Vec<_> = sent.map(|limit| Limit::new(StatusInput::RUNTIME, now, &limit)).collect();
    let mut limits = Limits::default();
    if let Some(history) = spec.check()? {
        // The line is still right if the readings cannot be kept, and it has no room for an error.
        let _ = history.keep_limits(sent.clone());
        limits = history.limits();
    }
    limits.add(overview.iter().flat_map(|it| it.limits.clone()).chain(sent));
    let limits = limits.fullest(usize::MAX, &args.selection.only, now);

    let status = Status::new(input.as_ref(), overview.as_ref().map(|it| it.total()), limits, now);
    let is_today = args.selection.since.is_none() && args.selection.until.is_none();
    output::to_stdout(|out| match &args.template {
        _ if args.json => json_line(out, &status),
        Some(template) => writeln!(out, "{}", status.fill(template)),
        None => writeln!(out, "{}", status.line(if is_today { "today" } else { "in all" })),
    })?;
    Ok(status::OK)
}

/// Reads one object from stdin on a thread of its own, since a pipe may stay open and silent.
fn read_input() -> mpsc::Receiver<StatusInput> {
    let (sender, inputs) = mpsc::channel();
    if !io::stdin().is_terminal() {
        thread::spawn(move || {
            let text =
                serde_json::Deserializer::from_reader(io::stdin().lock().take(MAX_INPUT_BYTES));
            sender.send(text.into_iter().next()?.ok()?).ok()
        });
    }
    inputs
}
