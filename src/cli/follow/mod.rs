//! `truetally follow`.

pub mod budget;
pub mod engine;
mod screen;
mod stop;

use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use truetally::{Error, Origin, Summary, Turns, UsageSummary};

use self::budget::Budget;
use self::engine::{Engine, Extent, Reason, Watching};
use self::screen::Screen;
use super::args::{Bindings, Reading};
use super::{complain, ledger, output, status, sum, text, view};
use truetally::read::open::{self, Opened};
use truetally::read::{self as find, policy::unreadable};

/// Add up tokens as they are spent, and end with the summary that `sum` would give
///
/// It ends at the end of stdin, on SIGINT or SIGTERM, or by --idle-exit or --max-tokens.
///
/// Exit status: that of `sum`, or 1 if the budget was passed.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally follow --max-tokens 2000000 --metric uncached")]
#[command(mut_arg("jobs", |jobs| jobs.hide(true)))]
pub struct Args {
    /// Files or folders to follow from their start, or - for stdin
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Follow this user's Codex and OpenCode folders from now on (the default unless stdin is piped)
    #[arg(long, conflicts_with = "paths")]
    local: bool,
    /// Print one line of JSON per change, and the summary as the last line
    #[arg(long)]
    json: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    /// End when nothing has been written for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_exit: Option<Duration>,
    #[command(flatten)]
    budget: Budget,
    #[command(flatten)]
    watching: Watching,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    bindings: Bindings,
}

impl Args {
    fn is_local(&self) -> bool {
        self.local || self.paths.is_empty() && !stdin_is_piped()
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// The fields of the summary that can be had without listing every capture and gap.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    schema_version: u32,
    usage: UsageSummary,
    requests: Option<u64>,
    turns: Turns,
    may_include_earlier_usage: bool,
}

impl Change {
    fn of(engine: &mut Engine) -> Result<Self, Error> {
        let mut unreported: Vec<_> = engine.running().map(str::to_owned).collect();
        let state = engine.state();
        if !unreported.is_empty() && state.tally()?.turns().unfinished > 0 {
            // A rollout may show the same turn that an exec stream has not reported yet.
            for (thread, _) in state.thread_tallies()?.filter(|(_, its)| its.turns().unfinished > 0)
            {
                unreported.retain(|other| other != thread);
            }
        }
        let tally = state.tally()?;
        let mut turns = tally.turns();
        turns.unfinished += unreported.len() as u64;
        Ok(Self {
            schema_version: 1,
            usage: tally.into(),
            requests: tally.requests(),
            turns,
            may_include_earlier_usage: tally.may_include_earlier_usage(),
        })
    }

    fn print(&self, json: bool) -> io::Result<()> {
        let mut line = Vec::new();
        if json {
            output::json_line(&mut line, self)?;
        } else if let Some(total) = self.usage.tokens.total_tokens {
            let running = text::count(self.turns.unfinished, "turn");
            writeln!(line, "{} so far, {running} running", text::count(total, "token"))?;
        }
        let mut out = io::stdout().lock();
        out.write_all(&line).and_then(|()| out.flush())
    }
}

pub fn run(args: &Args) -> Result<u8> {
    let stop = stop::Signals::catch()?;
    let mut engine = start(args)?;
    stop.tell(engine.sender());
    let has_screen = !args.json && io::stdout().is_terminal() && !console::is_dumb();
    let mut screen = has_screen.then(Screen::new);
    let mut shown = None;
    loop {
        let change = Change::of(&mut engine)?;
        let is_new = shown.replace(change) != Some(change);
        let written = match &mut screen {
            Some(screen) => screen.update(&mut engine, &args.budget),
            None if is_new => change.print(args.json),
            None => Ok(()),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(status::OK),
            written => written.context("cannot write to stdout")?,
        }
        let left = args.idle_exit.map(|limit| limit.saturating_sub(engine.idle()));
        if engine.stopped() == Some(Reason::OutputClosed) {
            return Ok(status::OK);
        }
        if engine.stopped().is_some()
            || engine.streams_ended()
            || is_over(&mut engine, &args.budget)?
        {
            break;
        }
        if left == Some(Duration::ZERO) && !engine.catch_up()? {
            break;
        }
        let waits = [left, screen.as_ref().map(Screen::patience)];
        engine.step(waits.into_iter().flatten().min().unwrap_or(Duration::MAX))?;
    }
    drop(screen);
    let (mut state, is_recorded) = engine.finish()?;
    let mut summary = state.summary()?;
    if args.is_local() {
        zero_if_idle(&mut summary);
    }
    output::to_stdout(|out| {
        if args.json { output::json_line(out, &summary) } else { view::summary(out, &summary) }
    })?;
    Ok(match args.budget.complaint(&summary.usage.tokens) {
        Some(complaint) => {
            complain(&complaint);
            status::FAILED
        }
        None if !is_recorded => status::ERROR,
        None => sum::exit_status(&summary, args.allow_partial),
    })
}

/// A time in which nothing happened is a true zero, as a window of `sum` is.
fn zero_if_idle(summary: &mut Summary) {
    let tokens = &mut summary.usage.tokens;
    if tokens.total_tokens.is_none() && summary.issues.is_empty() {
        for count in [
            &mut tokens.total_tokens,
            &mut tokens.input_tokens,
            &mut tokens.output_tokens,
            &mut tokens.cached_input_tokens,
            &mut tokens.cache_write_input_tokens,
            &mut tokens.reasoning_output_tokens,
            &mut summary.requests,
        ] {
            *count = Some(0);
        }
    }
}

/// Whether the budget is passed.
pub fn is_over(engine: &mut Engine, budget: &Budget) -> Result<bool, Error> {
    let tally = engine.state().tally()?;
    if budget.is_passed(&tally.tokens()) && tally.may_include_earlier_usage() {
        // A resumed stream reports its whole thread, and may be ahead of the rollout that says so.
        engine.catch_up()?;
    }
    Ok(budget.is_passed(&engine.state().tally()?.tokens()))
}

fn start(args: &Args) -> Result<Engine> {
    let (template, options) =
        (args.reading.origin(args.bindings.resolve()?), args.reading.options());
    if args.is_local() {
        let mut template = template;
        template.keep_going |= !options.strict;
        let paths = find::local_paths();
        if !paths.iter().any(|path| path.exists()) {
            let places: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            complain(&anyhow!("nothing at {} yet. Is CODEX_HOME set?", places.join(", ")));
        }
        let engine =
            Engine::start(&paths, Extent::FromNow, &args.watching, template.clone(), options)?;
        if let Some(ledger) = args.watching.ledger()? {
            // Whatever was written while nothing followed.
            let (template, mut inputs) = (engine::unbound(&template), Vec::new());
            for path in paths.iter().filter(|path| path.exists()) {
                inputs.extend(find::find(path, &template, args.reading.strict));
            }
            let receipt = ledger::import::captures(inputs, &args.reading, &ledger)?;
            receipt.refused.into_iter().for_each(|error| complain(&error.into()));
        }
        return Ok(engine);
    }
    let (mut files, mut pipes) = (Vec::new(), Vec::new());
    let stdin = [PathBuf::from("-")];
    for path in if args.paths.is_empty() { &stdin[..] } else { &args.paths } {
        let is_pipe = find::is_stdin(path) || {
            let origin = Origin::new(path.to_string_lossy());
            let found = path.metadata().map_err(|error| unreadable(&origin, &error))?;
            !found.is_file() && !found.is_dir()
        };
        let kind = if is_pipe { &mut pipes } else { &mut files };
        if !kind.contains(path) {
            kind.push(path.clone());
        }
    }
    let mut engine = Engine::start(&files, Extent::Whole, &args.watching, template, options)?;
    for path in pipes {
        let (number, sender) = (engine.add_stream(&path.to_string_lossy()), engine.sender());
        thread::spawn(move || engine::relay(|| open_pipe(&path), number, &sender));
    }
    Ok(engine)
}

fn open_pipe(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    match open::file_or_stdin(path)? {
        Opened::Text(text) => Ok(Box::new(text)),
        Opened::Large(..) | Opened::Store(_) => Err(io::Error::other("A store must be a file")),
    }
}

/// A service's stdin is the null device, and it too means the local folders.
#[cfg(unix)]
fn stdin_is_piped() -> bool {
    use nix::sys::stat::{SFlag, fstat};
    let kind = |mode| SFlag::from_bits_truncate(mode) & SFlag::S_IFMT;
    fstat(io::stdin()).is_ok_and(|stdin| kind(stdin.st_mode) != SFlag::S_IFCHR)
}

#[cfg(not(unix))]
fn stdin_is_piped() -> bool {
    !io::stdin().is_terminal()
}
