//! `truetally follow`.

mod screen;
mod stop;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use self::screen::Screen;
use self::stop::{Reason, Stop};
use super::args::{Bindings, Reading};
use super::report::{KeyParser, Selection};
use super::{complain, ledger, output, status, sum};
use crate::follow::{Budget, Feed, Follower, GroupTotals, Metric, Settings, Totals};
use crate::metrics::{Address, Collector, Metrics, Outlets};
use crate::report::text::{count, json_line};
use crate::report::{Key, Query, Report, write_summary};
use crate::{Options, Origin, State, gate, read};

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
    /// End when nothing has been written for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_exit: Option<Duration>,
    /// Serve /metrics for Prometheus on this port of loopback, or on ADDRESS:PORT
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,
    #[command(flatten)]
    live: Live,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    bindings: Bindings,
}

/// The flags that `follow` and `run` share.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("limit").multiple(true))]
pub struct Live {
    /// Stop once the total passes N tokens
    #[arg(long, value_name = "N", group = "limit")]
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

impl Live {
    pub fn budget(&self) -> Budget {
        Budget::new(self.max_tokens, self.metric)
    }

    pub fn settings(
        &self,
        template: Origin,
        options: Options,
        listen: Option<Address>,
    ) -> Result<Settings> {
        let mut settings = Settings::default();
        (settings.template, settings.options, settings.poll) = (template, options, self.poll);
        let ledger = self.ledger.clone().map(|path| path.map_or_else(ledger::default_path, Ok));
        settings.ledger = ledger.transpose()?;
        if listen.is_some() || self.otlp.is_some() {
            let mut outlets = Outlets::default();
            (outlets.listen, outlets.push) =
                (listen, self.otlp.clone().map(Option::unwrap_or_default));
            let metrics = Metrics::start(&outlets)?;
            metrics
                .address()
                .iter()
                .for_each(|at| complain(&anyhow!("serving http://{at}/metrics")));
            settings.observer = Some(Arc::new(metrics));
        }
        Ok(settings)
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(args: &Args) -> Result<u8> {
    let signals = stop::Signals::catch()?;
    let (mut query, mut feed) = (Selection::default().query(false)?, Feed::default());
    query.by.clone_from(&args.by);
    let (mut follower, budget) = (start(args, &query)?, args.live.budget());
    let stop = Stop::new(follower.waker());
    signals.tell(stop.clone());
    let has_screen =
        !args.json && args.by.is_empty() && io::stdout().is_terminal() && !console::is_dumb();
    let mut screen = has_screen.then(Screen::new);
    let mut shown = None;
    loop {
        for notice in follower.notices() {
            screen.iter_mut().for_each(Screen::clear);
            complain(&notice.into());
        }
        let totals = follower.totals()?;
        let is_new = shown.replace(totals) != Some(totals);
        let written = match &mut screen {
            Some(screen) => screen.update(&mut follower, &budget),
            None if is_new && !args.by.is_empty() => {
                let groups = feed.changes(&split(args, &query, follower.state())?);
                print_groups(&totals, &groups, args.json)
            }
            None if is_new => print(&totals, args.json),
            None => Ok(()),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(status::OK),
            written => written.context("cannot write to stdout")?,
        }
        let left = args.idle_exit.map(|limit| limit.saturating_sub(follower.idle()));
        if stop.reason() == Some(Reason::OutputClosed) {
            return Ok(status::OK);
        }
        if stop.reason().is_some()
            || follower.streams_ended()
            || follower.is_over(&budget)?
            || left == Some(Duration::ZERO) && !follower.catch_up()?
        {
            break;
        }
        let waits = [left, screen.as_ref().map(Screen::patience)];
        follower.step(waits.into_iter().flatten().min().unwrap_or(Duration::MAX))?;
    }
    drop(screen);
    let mut finished = follower.finish()?;
    finished.notices.drain(..).for_each(|notice| complain(&notice.into()));
    let summary = finished.summary()?;
    let report =
        (!args.by.is_empty()).then(|| split(args, &query, &mut finished.state)).transpose()?;
    output::to_stdout(|out| {
        match (report.filter(|report| !report.groups.is_empty()), args.json) {
            (Some(report), true) => report.write_json(out),
            (Some(report), false) => report.write_text(out, output::terminal()),
            (None, true) => json_line(out, &summary),
            (None, false) => write_summary(out, &summary),
        }
    })?;
    Ok(match budget.complaint(&summary.usage.tokens) {
        Some(complaint) => {
            complain(&anyhow!(complaint));
            status::FAILED
        }
        None if !finished.is_recorded => status::ERROR,
        None => sum::exit_status(&summary, args.allow_partial),
    })
}

/// `--by task` reads each folder as the gate does.
fn split(args: &Args, query: &Query, state: &mut State) -> Result<Report> {
    let mut query = query.clone();
    if args.by.contains(&Key::Task) {
        query.labels.extend(args.paths.iter().flat_map(|folder| gate::labels(folder, state)));
    }
    Ok(query.run(state)?)
}

fn print_groups(totals: &Totals, groups: &[GroupTotals], json: bool) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Change<'a> {
        #[serde(flatten)]
        totals: &'a Totals,
        groups: &'a [GroupTotals],
    }
    let mut out = io::stdout().lock();
    if json {
        json_line(&mut out, &Change { totals, groups })?;
    } else {
        groups.iter().try_for_each(|group| writeln!(out, "{group}"))?;
    }
    out.flush()
}

fn start(args: &Args, query: &Query) -> Result<Follower> {
    let template = args.reading.origin(args.bindings.resolve()?);
    let mut settings = args.live.settings(template, args.reading.options(), args.metrics)?;
    query.prepare(&mut settings.options);
    let is_local = args.local || args.paths.is_empty() && !stdin_is_piped();
    settings.cache = args.reading.caching.or(|| is_local.then(read::Cache::of_user)?);
    if is_local {
        let paths = read::local_paths();
        if !paths.iter().any(|path| path.exists()) {
            let places: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            complain(&anyhow!(
                "nothing at {} yet. Does the agent keep its logs elsewhere?",
                places.join(", ")
            ));
        }
        return Ok(Follower::local(&settings)?);
    }
    let stdin = [PathBuf::from("-")];
    Ok(Follower::start(if args.paths.is_empty() { &stdin } else { &args.paths }, &settings)?)
}

fn print(totals: &Totals, json: bool) -> io::Result<()> {
    let mut line = Vec::new();
    if json {
        json_line(&mut line, totals)?;
    } else if let Some(total) = totals.usage.tokens.total_tokens {
        let running = count(totals.turns.unfinished, "turn");
        writeln!(line, "{} so far, {running} running", count(total, "token"))?;
    }
    let mut out = io::stdout().lock();
    out.write_all(&line).and_then(|()| out.flush())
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
