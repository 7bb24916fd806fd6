//! `truetally gate`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::args::{self, Bindings, Reading};
use super::report::one_of;
use super::{output, status};
use crate::gate::{GateError, GateOutcome, GateReport, Limits, Metric, Percent, Saved, Side};
use crate::read::{self, DistinctFiles, OutputKind};
use crate::report::text::count;
use crate::request::{Environment, RequestSpec, load_prices};

/// Fail when a suite of agent tasks uses more tokens than its baseline or its budget
///
/// In a folder, each entry that holds a capture is a task. A task that is a folder holds one entry
/// per attempt, and an attempt may be a folder of several sources.
///
/// An attempt's `reward.txt` says whether it solved its task, and a fall in the solve rate fails
/// the suite too.
///
/// Exit status: 0 if the suite passed, 1 if it failed, 3 if the gate cannot tell, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally gate --candidate runs/main --save tokens.json\n  \
    truetally gate --candidate runs/pr --baseline tokens.json")]
pub struct Args {
    /// The runs to judge: a folder of tasks, a Harbor job, a saved baseline, an export, a state or a ledger
    #[arg(long, value_name = "PATH")]
    candidate: PathBuf,
    /// The runs to compare them with, in any of those forms
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// What to compare, separated by commas; --max-tokens counts the first that is not cost
    #[arg(long, default_value = "total", value_delimiter = ',')]
    #[arg(value_parser = one_of(Metric::ALL, Metric::name))]
    metric: Vec<Metric>,
    /// Fail if any task rises by more than this, and beyond what noise explains; or off [default: --max-increase]
    #[arg(long, value_name = "PERCENT", value_parser = task_limit)]
    max_task_increase: Option<TaskLimit>,
    /// How far the suite may rise over the baseline
    #[arg(long, value_name = "PERCENT", default_value = "10%")]
    max_increase: Percent,
    /// Fail if any attempt at any task uses more than N
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// How many tasks may be left out because they did not run or were not measured fully
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_blocked: usize,
    /// Set a task's partial attempts aside if at least N whole ones remain
    #[arg(long, value_name = "N")]
    min_attempts: Option<NonZeroUsize>,
    /// Fail if any single task rises by more than --max-increase, whatever its noise
    #[arg(long)]
    each: bool,
    /// Take limits for single tasks from a TOML file
    #[arg(long, value_name = "FILE")]
    limits: Option<PathBuf>,
    /// Add the prices of a file in the format of genai-prices or LiteLLM [default: $TRUETALLY_PRICES]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The model to price usage with whose source names none
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Write the candidate's counts to FILE, for use as a baseline
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// With --save, keep the tasks in FILE that the candidate does not have
    #[arg(long, requires = "save")]
    update: bool,
    /// With --save, replace the baseline even if the candidate has not passed against it
    #[arg(long, requires = "save")]
    accept: bool,
    /// Judge only this task, and with --save update only it; may be repeated
    #[arg(long, value_name = "NAME")]
    task: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Write the report as Markdown to FILE; - is stdout
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write the report as JUnit XML to FILE; - is stdout
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write annotations for GitHub Actions to FILE; - is stdout
    #[arg(long, value_name = "FILE")]
    annotations: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    /// The runtime's release: V or RUNTIME=V, as in codex=0.177.3; may be repeated
    #[arg(long, value_name = "V")]
    runtime_version: Vec<String>,
}

/// The value of `--max-task-increase`, which holds no percentage if it is `off`.
#[derive(Clone, Copy, Debug)]
struct TaskLimit(Option<Percent>);

fn task_limit(text: &str) -> Result<TaskLimit, GateError> {
    Ok(TaskLimit((text != "off").then(|| text.parse()).transpose()?))
}

/// A method that writes the report in one form, such as Markdown.
type Render = fn(&GateReport, &mut dyn Write) -> io::Result<()>;

pub fn run(args: &Args) -> Result<u8> {
    let (printed, files) = args.outputs()?;
    let mut limits = args.limits()?;
    let baseline = args.baseline.as_deref().map(|path| args.read("baseline", path, &[], false));
    let mut baseline = baseline.transpose()?;
    // Against a baseline, an empty candidate is no error: the report says that no task was run.
    let may_be_empty = baseline.is_some() && args.save.is_none();
    let (candidate, tasks) = args.candidate(may_be_empty)?;
    args.check_files(baseline.iter().chain([&candidate]).flat_map(Side::captures))?;
    if !tasks.is_empty() {
        baseline.iter_mut().for_each(|side| side.keep_tasks(&tasks));
        limits.tasks.retain(|name, _| tasks.contains(name));
    }
    if limits.prices.is_none() && baseline.iter().chain([&candidate]).any(Side::has_outcomes) {
        limits.prices = load_prices(args.prices.as_deref(), true, &Environment::of_process())?;
    }

    let judge = if args.save.is_some() { GateReport::for_saving } else { GateReport::new };
    let report = judge(baseline.as_ref(), &candidate, &limits);
    match &args.save {
        Some(path) if report.objects_to_saving(path) && !args.accept => output::tell(format!(
            "--save left {} as it was, since the gate has not passed. To accept the change, add --accept.",
            path.display()
        )),
        Some(path) => {
            let is_update = args.update || !tasks.is_empty();
            let saved = if is_update { candidate.update(path) } else { candidate.save(path) };
            announce(&saved.with_context(|| cannot_write(path))?, path);
        }
        None => {}
    }
    for (path, render) in files {
        read::replace_file(path, |out| render(&report, out)).with_context(|| cannot_write(path))?;
    }
    output::to_stdout(|out| printed(&report, out))?;
    Ok(match report.outcome() {
        GateOutcome::Passed => status::OK,
        GateOutcome::Failed => status::FAILED,
        _ => status::PARTIAL,
    })
}

impl Args {
    fn limits(&self) -> Result<Limits> {
        let wants_cost = self.metric.contains(&Metric::Cost);
        let mut limits = Limits {
            metrics: self.metric.clone(),
            max_increase: self.max_increase,
            max_task_increase: self.max_task_increase.and_then(|limit| limit.0),
            tests_each_task: self.max_task_increase.is_none_or(|limit| limit.0.is_some()),
            max_tokens: self.max_tokens,
            max_blocked: self.max_blocked,
            min_attempts: self.min_attempts,
            each: self.each,
            prices: load_prices(self.prices.as_deref(), wants_cost, &Environment::of_process())?,
            model: self.model.clone(),
            ..Limits::default()
        };
        if let Some(path) = &self.limits {
            limits.read_tasks(path).map_err(|error| match error {
                GateError::BadLimits { line, .. } => {
                    anyhow!("limits {}:{line}: {error}", path.display())
                }
                _ => anyhow!("limits {}: {error}", path.display()),
            })?;
        }
        Ok(limits)
    }

    /// The form of the report for stdout, and the path and form of each report that goes to a file.
    fn outputs(&self) -> Result<(Render, Vec<(&Path, Render)>)> {
        ensure!(!self.save.as_deref().is_some_and(read::is_stdin), "--save needs a file");
        let outputs: [(Option<&Path>, Render); 4] = [
            (self.json.then_some(Path::new("-")), GateReport::write_json),
            (self.markdown.as_deref(), GateReport::write_markdown),
            (self.junit.as_deref(), GateReport::write_junit),
            (self.annotations.as_deref(), GateReport::write_annotations),
        ];
        let wanted = outputs.into_iter().filter_map(|(path, render)| Some((path?, render)));
        let (printed, files): (Vec<_>, _) = wanted.partition(|(path, _)| read::is_stdin(path));
        ensure!(
            printed.len() <= 1,
            "only one of --json, --markdown, --junit and --annotations can use stdout"
        );
        let table: Render = |report, out| report.write_text(out, output::terminal());
        Ok((printed.first().map_or(table, |&(_, render)| render), files))
    }

    /// Refuses, before anything is written, an output that is an input, is another output, or
    /// cannot be written.
    fn check_files<'a>(&self, captures: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let mut files = DistinctFiles::default();
        files.standard_streams();
        captures.for_each(|path| files.input(&format!("the capture {}", path.display()), path));
        for (flag, path) in [("--limits", &self.limits), ("--prices", &self.prices)] {
            if let Some(path) = path {
                files.input(flag, path);
            }
        }
        let add_output = |files: &mut DistinctFiles, flag, kind, path: &Option<PathBuf>| {
            let Some(path) = path.as_deref().filter(|path| !read::is_stdin(path)) else {
                return Ok(());
            };
            files.output(flag, path)?;
            read::check_writable(path, kind).with_context(|| cannot_write(path))
        };
        // `--save` is checked before the baseline is listed as an input, because it may replace the
        // baseline after the comparison.
        add_output(&mut files, "--save", OutputKind::Baseline, &self.save)?;
        files.input("--candidate", &self.candidate);
        if let Some(path) = &self.baseline {
            files.input("--baseline", path);
        }
        add_output(&mut files, "--markdown", OutputKind::Markdown, &self.markdown)?;
        add_output(&mut files, "--annotations", OutputKind::Annotations, &self.annotations)?;
        add_output(&mut files, "--junit", OutputKind::Junit, &self.junit)
    }

    /// The candidate, and the tasks to which the gate is confined, if any.
    fn candidate(&self, may_be_empty: bool) -> Result<(Side, Vec<String>)> {
        let read = |tasks: &[String]| self.read("candidate", &self.candidate, tasks, may_be_empty);
        let side = read(&self.task)?;
        let updated = self.save.as_deref().filter(|_| self.update && self.task.is_empty());
        let task = updated.map_or(Ok(None), |path| side.mistaken_task(path));
        Ok(match task.with_context(|| format!("candidate {}", self.candidate.display()))? {
            Some(task) => (read(std::slice::from_ref(&task))?, vec![task]),
            None => (side, self.task.clone()),
        })
    }

    /// Reads the `tasks` of a side, or all of them if none is named.
    fn read(&self, role: &str, path: &Path, tasks: &[String], may_be_empty: bool) -> Result<Side> {
        let runtime_version = self.runtime_version.clone();
        let binding = Bindings { runtime_version, ..Bindings::default() }.resolve()?;
        let spec = RequestSpec { reading: self.reading.spec(), binding, ..RequestSpec::default() };
        let request = spec.check()?;
        let reader = args::reader(&request, request.cache())?;
        let name = || format!("{role} {}", path.display());
        let side = match tasks {
            [] => Side::read(path, &reader, &request.search.template),
            _ => Side::read_tasks(path, tasks, &reader, &request.search.template),
        };
        let side = side.with_context(name)?;
        ensure!(may_be_empty || !side.is_empty(), "{}: no entry holds a capture", name());
        Ok(side)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Tells the user which tasks `--save` removed or kept because the candidate lacks them.
fn announce(saved: &Saved, path: &Path) {
    let hint = " To keep them, restore the file and save with --update.";
    for (tasks, verb, place, hint) in
        [(&saved.removed, "removed", "from", hint), (&saved.kept, "kept", "in", "")]
    {
        if !tasks.is_empty() {
            let (path, number) = (path.display(), count(tasks.len() as u64, "task"));
            output::tell(format!(
                "--save {verb} {number} {place} {path}: {}.{hint}",
                tasks.join(", ")
            ));
        }
    }
}
