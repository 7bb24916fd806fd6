//! `truetally follow`.

mod screen;
mod stop;
mod view;

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use self::screen::Screen;
use self::stop::{Reason, Stop};
use super::args::{Bindings, Reading, Remembering};
use super::output::{self, tell};
use super::report::KeyParser;
use super::{ledger, status};
use crate::follow::{Budget, Finished, Metric, Observer};
use crate::metrics::{Address, Collector, Metrics, Outlets};
use crate::read;
use crate::report::text::{count, json_line};
use crate::report::{Key, Overview, When, write_summary};
use crate::request::{
    Change, Environment, FollowLoop, InputSpec, LiveOptions, QuerySpec, Request, RequestSpec,
};

/// Add up tokens as they are spent, and end with the summary that `sum` would give
///
/// It ends at the end of stdin, on SIGINT, SIGTERM or the key q, or by --idle-exit or --max-tokens.
///
/// Exit status: that of `sum`, or 1 if the budget was passed.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally follow --max-tokens 2000000 --metric uncached")]
#[command(mut_arg("jobs", |jobs| jobs.hide(true)))]
pub struct Args {
    /// Files or folders to follow from their start, or - for stdin
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Follow the logs of this user's agents from now on (the default unless stdin is piped)
    #[arg(long, conflicts_with = "paths")]
    local: bool,
    /// Print one line of JSON per change, and the summary as the last line
    #[arg(long)]
    json: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    /// Also give the totals of each group that changed, such as each task or thread
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = KeyParser)]
    by: Vec<Key>,
    /// Also estimate the cost in the summary at the end. The screen on a terminal always does
    #[arg(long)]
    cost: bool,
    /// Count from this on: 2026-09-01, today, yesterday, monday, a time, or an age (2h)
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// End when nothing has been written for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_exit: Option<Duration>,
    /// Serve /metrics for Prometheus on this port of loopback, or on ADDRESS:PORT
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,
    /// Also count the telemetry that agents post here, as OTLP over HTTP [default ADDR: port 4318 of loopback]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "4318")]
    receive: Option<Address>,
    #[command(flatten)]
    remembering: Remembering,
    #[command(flatten)]
    live: LiveFlags,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    bindings: Bindings,
}

/// The flags that `follow` and `run` share.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("limit").multiple(true))]
pub struct LiveFlags {
    /// Stop once the total passes N tokens, such as 250000 or 2M
    #[arg(long, value_name = "N", group = "limit", value_parser = crate::follow::parse_tokens)]
    max_tokens: Option<u64>,
    /// What a budget counts
    #[arg(long, default_value = "total", requires = "limit")]
    metric: Metric,
    /// Ask for no notifications, and look at every file twice a second however many there are
    #[arg(long)]
    poll: bool,
    /// Record in this ledger as the captures grow [default FILE: that of `ledger`]
    #[arg(long, value_name = "FILE")]
    ledger: Option<Option<PathBuf>>,
    /// Push metrics as OTLP over HTTP [default URL: $OTEL_EXPORTER_OTLP_ENDPOINT, or localhost:4318]
    #[arg(long, value_name = "URL")]
    otlp: Option<Option<Collector>>,
}

impl LiveFlags {
    pub fn options(&self) -> Result<LiveOptions> {
        let ledger = self.ledger.clone().map(|path| path.map_or_else(ledger::default_path, Ok));
        Ok(LiveOptions {
            poll: self.poll,
            idle_exit: None,
            budget: Budget::new(self.max_tokens, self.metric),
            ledger: ledger.transpose()?,
            receives: false,
        })
    }

    /// Starts to serve metrics on `listen` and to push them for `--otlp`, if either is wanted.
    pub fn start_metrics(&self, listen: Option<Address>) -> Result<Option<Arc<dyn Observer>>> {
        let push = self.otlp.clone().map(Option::unwrap_or_default);
        if listen.is_none() && push.is_none() {
            return Ok(None);
        }
        let metrics = Metrics::start(&Outlets { listen, push })?;
        if let Some(address) = metrics.address() {
            tell(format!("serving http://{address}/metrics"));
        }
        Ok(Some(Arc::new(metrics)))
    }
}

impl Args {
    fn has_screen(&self) -> bool {
        !self.json && self.by.is_empty() && io::stdout().is_terminal() && !console::is_dumb()
    }

    fn request(&self) -> Result<Request> {
        let local =
            self.local || self.paths.is_empty() && (self.receive.is_some() || !stdin_is_piped());
        let is_stdin = !local && self.paths.is_empty();
        let paths = if is_stdin { vec!["-".into()] } else { self.paths.clone() };
        let environment = Environment::of_process();
        let spec = RequestSpec {
            inputs: InputSpec {
                paths,
                local,
                history: self.remembering.spec(),
                ..InputSpec::default()
            },
            reading: self.reading.spec(),
            binding: self.bindings.resolve()?,
            query: QuerySpec {
                by: self.by.clone(),
                cost: self.cost || self.has_screen(),
                since: self.since.clone(),
                environment,
                ..QuerySpec::default()
            },
            live: LiveOptions {
                idle_exit: self.idle_exit,
                receives: self.receive.is_some(),
                ..self.live.options()?
            },
        };
        let mut request = spec.check()?.for_report();
        if self.has_screen() {
            Overview::prepare(&mut request.options);
        }
        Ok(request)
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(args: &Args) -> Result<u8> {
    let signals = stop::Signals::catch()?;
    let request = Arc::new(args.request()?);
    let observer = args.live.start_metrics(args.metrics)?;
    if request.search.local && args.receive.is_none() {
        warn_if_no_logs();
    }
    let mut live = FollowLoop::start(request.clone(), observer)?;
    if let Some(address) = args.receive {
        let address = live.follower.receive(address)?;
        tell(format!("receiving telemetry at http://{address}"));
    }
    let stop = Stop::new(live.follower.waker());
    signals.forward_to(stop.clone());
    if show_changes(args, &mut live, &request, &stop)? == Some(Reason::OutputClosed) {
        return Ok(status::OK);
    }
    print_summary(args, &request, live.finish()?)
}

fn warn_if_no_logs() {
    let paths = read::local_paths();
    if !paths.iter().any(|path| path.exists()) {
        let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let paths = paths.join(", ");
        tell(format!("nothing at {paths} yet. Does the agent keep its logs elsewhere?"));
    }
}

/// Shows each change until the request is over, or until there is another reason to stop, which
/// it returns.
fn show_changes(
    args: &Args,
    live: &mut FollowLoop,
    request: &Request,
    stop: &Stop,
) -> Result<Option<Reason>> {
    let mut screen = args.has_screen().then(|| Screen::new(request, stop)).transpose()?;
    let timeout = if screen.is_some() { screen::FRAME_INTERVAL } else { Duration::MAX };
    live.run(|live| {
        if screen.is_none() {
            for notice in live.follower.notices() {
                tell(anyhow::Error::from(notice));
            }
        }
        let written = match (&mut screen, live.take_change()?) {
            (Some(screen), _) => screen.update(&mut live.follower, &request.live.budget),
            (None, Some(change)) => print_change(&change, args.json),
            (None, None) => Ok(()),
        };
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Ok(ControlFlow::Break(Reason::OutputClosed));
        }
        written.context("cannot write to stdout")?;
        Ok(match stop.reason() {
            Some(reason) => ControlFlow::Break(reason),
            None => ControlFlow::Continue(timeout),
        })
    })
}

fn print_change(change: &Change, json: bool) -> io::Result<()> {
    let mut text = Vec::new();
    if json {
        json_line(&mut text, change)?;
    } else if let Some(groups) = &change.groups {
        groups.iter().try_for_each(|group| writeln!(text, "{group}"))?;
    } else if let Some(total) = change.totals.usage.tokens.total_tokens {
        let running = count(change.totals.turns.unfinished, "turn");
        writeln!(text, "{} so far, {running} running", count(total, "token"))?;
    }
    let mut out = io::stdout().lock();
    out.write_all(&text)?;
    out.flush()
}

/// Prints the final summary, split into groups for `--by`, and returns the exit status.
fn print_summary(args: &Args, request: &Request, mut finished: Finished) -> Result<u8> {
    for notice in finished.notices.drain(..) {
        tell(anyhow::Error::from(notice));
    }
    let summary = finished.summary()?;
    let report = (!args.by.is_empty() || args.cost)
        .then(|| request.report(&mut finished.state))
        .transpose()?;
    output::to_stdout(|out| {
        match (
            report.filter(|report| {
                !report.groups.is_empty() || args.cost && summary.requests != Some(0)
            }),
            args.json,
        ) {
            (Some(report), true) => report.write_json(out),
            (Some(report), false) => report.write_text(out, output::terminal()),
            (None, true) => json_line(out, &summary),
            (None, false) => write_summary(out, &summary),
        }
    })?;
    Ok(match request.live.budget.complaint(&summary.usage.tokens) {
        Some(complaint) => {
            tell(complaint);
            status::FAILED
        }
        None if !finished.is_recorded => status::ERROR,
        None => status::of_summary(&summary, args.allow_partial),
    })
}

/// Whether stdin is a pipe or a file. The stdin of a service is the null device, which means the
/// user's own folders just as a terminal does.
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
