//! `truetally ledger`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::args::{self, Bindings, Inputs, Reading};
use super::output::{self, tell};
use super::{report, status};
use crate::ledger::{self, History, Ledger};
use crate::report::text::{count, json_line};
use crate::report::{TimeWindow, When};
use crate::request::RequestSpec;
use crate::{Binding, Label};

/// Keep a record that outlives the logs and counts nothing twice
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger import --local\n  truetally ledger show")]
pub struct Args {
    /// The ledger [default: truetally/ledger.db in $XDG_DATA_HOME or ~/.local/share]
    #[arg(long, global = true, value_name = "FILE")]
    ledger: Option<PathBuf>,
    /// Show, verify or forget in the history of this user's logs
    #[arg(long, global = true, conflicts_with = "ledger")]
    history: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Import(Box<Import>),
    Show(Box<Show>),
    Runs(Runs),
    Merge(Merge),
    Relabel(Relabel),
    Forget(Forget),
    Verify(Verify),
}

/// Add captures to the ledger; what it has already adds nothing
///
/// Exit status: 0 if every capture is in the ledger, 3 if some in a folder were refused or are
/// there under another name, 2 on an error. A named capture that is refused is an error, and then none is imported.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  truetally ledger import run.jsonl --task fix-login --attempt 2"
)]
struct Import {
    /// Files or folders of captures, states, exports or ledgers, or - for stdin
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read more paths from FILE, one per line or separated by NUL; - is stdin
    #[arg(long, value_name = "FILE")]
    files_from: Option<PathBuf>,
    /// Import the logs of this user's agents (the default when stdin is a terminal)
    #[arg(long)]
    local: bool,
    /// Move captures that the ledger has under another task, attempt or label to these
    #[arg(long)]
    relabel: bool,
    /// Print what was done as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    bindings: Bindings,
}

/// Add up what the ledger holds, as `sum` would over the captures
///
/// Exit status: 0 if the total is whole and no turn failed, 3 if not, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger show --task fix-login --attempt 2 --json")]
struct Show {
    /// Only what is charged to this task
    #[arg(long)]
    task: Option<String>,
    /// Only what is charged to this attempt
    #[arg(long)]
    attempt: Option<String>,
    /// Only this thread, which OpenCode calls a session
    #[arg(long)]
    thread: Option<String>,
    #[command(flatten)]
    report: report::Args,
}

/// List the runs that `run --ledger` recorded: running, dead, stopped, failed or done
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger runs --budget nightly --json")]
struct Runs {
    /// Only the runs of this task
    #[arg(long)]
    task: Option<String>,
    /// Only the runs of this attempt
    #[arg(long)]
    attempt: Option<String>,
    /// Only the runs under this shared budget
    #[arg(long, value_name = "NAME")]
    budget: Option<String>,
    /// Print the runs as JSON
    #[arg(long)]
    json: bool,
    /// Print one row per run as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

/// Add other ledgers to this one; what it has already adds nothing
///
/// Exit status: that of `ledger import`.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  truetally ledger merge ann.db --label person=ann --ledger team.db"
)]
struct Merge {
    /// The ledgers to add, which stay as they are
    #[arg(value_name = "LEDGER", required = true)]
    others: Vec<PathBuf>,
    /// Give this label to all that they hold; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// Print what was done as JSON, a line for each ledger
    #[arg(long)]
    json: bool,
}

/// Change the task, attempt or labels of captures, which need not exist any more
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger relabel --task fix-logni --to-task fix-login")]
#[command(group = clap::ArgGroup::new("old").multiple(true))]
#[command(group = clap::ArgGroup::new("new").multiple(true).required(true))]
struct Relabel {
    /// Change the captures of this task
    #[arg(long, group = "old")]
    task: Option<String>,
    /// Change the captures of this attempt
    #[arg(long, group = "old")]
    attempt: Option<String>,
    /// Change the captures with this label
    #[arg(long, group = "old", value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// Change every capture
    #[arg(long, conflicts_with = "old", required_unless_present = "old")]
    all: bool,
    /// Their new task
    #[arg(long, group = "new", value_name = "TASK")]
    to_task: Option<String>,
    /// Their new attempt
    #[arg(long, group = "new", value_name = "ATTEMPT")]
    to_attempt: Option<String>,
    /// A label to add or change; may be repeated
    #[arg(long, group = "new", value_name = "KEY=VALUE")]
    to_label: Vec<Label>,
}

/// Remove a session, a project, a label's value or old usage, and leave no trace of it in the file
///
/// Without --yes it only shows what it would remove.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger forget --label person=ann --yes")]
#[command(group = clap::ArgGroup::new("what").required(true))]
struct Forget {
    /// This session and its sub-agents: its id, or the start of that
    #[arg(long, group = "what", value_name = "ID")]
    session: Option<String>,
    /// This project: its remote or folder, or the last part of that
    #[arg(long, group = "what")]
    project: Option<String>,
    /// What is charged to this value of a label
    #[arg(long, group = "what", value_name = "KEY=VALUE")]
    label: Option<Label>,
    /// What happened before this date or time in the system's zone, or this long ago
    #[arg(long, group = "what", value_name = "WHEN")]
    before: Option<When>,
    /// Remove it, which cannot be undone
    #[arg(long)]
    yes: bool,
    /// Print what goes as JSON
    #[arg(long)]
    json: bool,
}

/// Recompute the ledger from its observations, and name what disagrees
///
/// Exit status: 0 if all agrees, 1 if not, 2 if the file cannot be read as a ledger.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger verify --ledger team.db")]
struct Verify {
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut path = args.ledger.clone().map_or_else(default_path, Ok)?;
    if args.history {
        let adds =
            matches!(args.command, Command::Import(_) | Command::Merge(_) | Command::Relabel(_));
        ensure!(!adds, "the history fills itself. To update it now: truetally sum --local");
        let history = History::of_user().filter(History::exists);
        path = history
            .context("there is no history yet. Any report on your logs starts it.")?
            .path()
            .into();
    }
    match &args.command {
        Command::Import(args) => import(args, &path),
        Command::Show(args) => show(args, &path),
        Command::Runs(args) => runs(args, &path),
        Command::Merge(args) => merge(args, &path),
        Command::Relabel(args) => relabel(args, &path),
        Command::Forget(what) => {
            let has_history = History::of_user().is_some_and(|history| history.exists());
            if has_history && !args.history && args.ledger.is_none() {
                tell("the history is a file of its own: `ledger forget --history`.");
            }
            forget(what, &path)
        }
        Command::Verify(args) => {
            let verification = Ledger::open_existing(&path)?.verify()?;
            print(&verification, args.json)?;
            Ok(if verification.ok { status::OK } else { status::FAILED })
        }
    }
}

pub fn default_path() -> Result<PathBuf> {
    Ledger::default_path().context("there is no home folder. Pass --ledger FILE.")
}

fn import(args: &Import, path: &Path) -> Result<u8> {
    let (paths, files_from) = (args.paths.clone(), args.files_from.clone());
    let inputs = Inputs { paths, files_from, local: args.local, ..Inputs::default() };
    let spec = RequestSpec {
        inputs: inputs.spec(),
        reading: args.reading.spec(),
        binding: args.bindings.resolve()?,
        ..RequestSpec::default()
    };
    let request = spec.check()?;
    let inputs = request.search.inputs(args.reading.strict)?;
    let mut ledger = Ledger::open(path)?;
    let reader = args::reader(&request, request.cache_or(|| Some(ledger.cache())))?;
    let receipt = request.import(&mut ledger, inputs, &reader, args.relabel)?;
    print(&receipt, args.json)?;
    Ok(if receipt.is_whole() { status::OK } else { status::PARTIAL })
}

fn binding(task: &Option<String>, attempt: &Option<String>, labels: &[Label]) -> Binding {
    Binding {
        task_id: task.clone(),
        attempt_id: attempt.clone(),
        labels: args::labels(labels),
        ..Binding::default()
    }
}

fn merge(args: &Merge, path: &Path) -> Result<u8> {
    let others = args.others.iter().map(|other| Ledger::open_existing(other));
    let (others, mut is_whole) = (others.collect::<Result<Vec<_>, _>>()?, true);
    let mut ledger = Ledger::open(path)?;
    for mut other in others {
        let receipt = ledger.merge(&mut other, &binding(&None, &None, &args.label))?;
        print(&receipt, args.json)?;
        is_whole &= receipt.is_whole();
    }
    Ok(if is_whole { status::OK } else { status::PARTIAL })
}

fn relabel(args: &Relabel, path: &Path) -> Result<u8> {
    let old = binding(&args.task, &args.attempt, &args.label);
    let new = binding(&args.to_task, &args.to_attempt, &args.to_label);
    let changed = Ledger::open_existing(path)?.relabel(&old, &new)?;
    output::to_stdout(|out| writeln!(out, "{} relabelled.", count(changed, "capture")))?;
    Ok(status::OK)
}

fn forget(args: &Forget, path: &Path) -> Result<u8> {
    let (zone, now) = (jiff::tz::TimeZone::system(), jiff::Timestamp::now());
    let before = TimeWindow::new(args.before.as_ref(), None, zone, now)?.filter().since;
    let what = (args.project.clone().map(ledger::Forget::Project))
        .or(args.session.clone().map(ledger::Forget::Session))
        .or(args.label.clone().map(ledger::Forget::Label))
        .or(before.map(ledger::Forget::Before));
    let forget = if args.yes { Ledger::forget } else { Ledger::preview_forget };
    let what = what.context("say what to forget")?;
    print(&forget(&mut Ledger::open_existing(path)?, &what)?, args.json)?;
    Ok(status::OK)
}

fn show(args: &Show, path: &Path) -> Result<u8> {
    let request = args.report.request()?;
    let mut filter = request.query.window.filter();
    filter.task.clone_from(&args.task);
    filter.attempt.clone_from(&args.attempt);
    filter.thread.clone_from(&args.thread);
    let mut ledger = Ledger::open_existing(path)?;
    let status = args.report.print(request, &mut ledger.state(filter)?)?;
    for reused in runs_of(&mut ledger, &args.task, &args.attempt)?.reused_attempts() {
        tell(format!("{reused} `truetally ledger runs` shows each."));
    }
    Ok(status)
}

fn runs(args: &Runs, path: &Path) -> Result<u8> {
    let mut runs = runs_of(&mut Ledger::open_existing(path)?, &args.task, &args.attempt)?;
    runs.runs.retain(|run| matches_filter(&args.budget, &run.budget));
    if args.csv {
        output::to_stdout(|out| runs.write_csv(out))?;
    } else {
        print(&runs, args.json)?;
    }
    Ok(status::OK)
}

fn runs_of(
    ledger: &mut Ledger,
    task: &Option<String>,
    attempt: &Option<String>,
) -> Result<ledger::Runs> {
    let mut runs = ledger.runs()?;
    runs.runs.retain(|run| {
        matches_filter(task, &run.binding.task_id)
            && matches_filter(attempt, &run.binding.attempt_id)
    });
    Ok(runs)
}

/// Whether a run's `own` value passes a flag such as `--task`. Every value passes a flag that is
/// not given.
fn matches_filter(wanted: &Option<String>, own: &Option<String>) -> bool {
    wanted.is_none() || wanted == own
}

fn print(result: &(impl Serialize + Display), json: bool) -> Result<()> {
    output::to_stdout(|out| if json { json_line(out, result) } else { writeln!(out, "{result}") })
}
