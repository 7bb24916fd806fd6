//! One side of the comparison: tasks, their attempts, and how a folder is read into them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use truetally::read::{self, Input, Reader};
use truetally::{Binding, Code, Summary};

use crate::cli::args::Reading;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// Input plus output tokens
    Total,
    /// Input tokens, cached or not
    Input,
    /// The total without cached input
    Uncached,
    /// Output tokens, reasoning included
    Output,
    /// Requests to the model
    Requests,
}

/// Its serialized form is the body of a baseline file.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Side {
    /// Each task has at least one attempt.
    pub tasks: BTreeMap<String, Vec<Attempt>>,
    /// Entries that are named like captures and hold none. Only the other side can show whether
    /// one is a ruined task or somebody else's file.
    pub skipped: BTreeSet<String>,
}

/// What one try at a task used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub total: Option<u64>,
    pub input: Option<u64>,
    pub uncached: Option<u64>,
    pub output: Option<u64>,
    pub requests: Option<u64>,
    pub gaps: Vec<Code>,
    /// Turns that failed or were interrupted.
    pub stopped_turns: u64,
    pub may_include_earlier_usage: bool,
}

impl Attempt {
    fn new(summary: &Summary) -> Self {
        let tokens = summary.usage.tokens;
        Self {
            total: tokens.total_tokens,
            input: tokens.input_tokens,
            uncached: tokens.uncached_tokens(),
            output: tokens.output_tokens,
            requests: summary.requests,
            gaps: summary.issues.iter().map(|issue| issue.code).collect(),
            stopped_turns: summary.turns.failed + summary.turns.interrupted,
            may_include_earlier_usage: summary.may_include_earlier_usage,
        }
    }

    fn unreadable(code: Code) -> Self {
        Self { gaps: vec![code], ..Self::default() }
    }

    pub fn value(&self, metric: Metric) -> Option<u64> {
        match metric {
            Metric::Total => self.total,
            Metric::Input => self.input,
            Metric::Uncached => self.uncached,
            Metric::Output => self.output,
            Metric::Requests => self.requests,
        }
    }

    /// Whether the run went to its end, and nothing of it is missing.
    pub fn is_whole(&self) -> bool {
        self.gaps.is_empty() && self.stopped_turns == 0
    }

    /// The least that the attempt can be charged with.
    pub fn floor(&self, metric: Metric) -> u64 {
        let is_bound = self.is_whole() || !self.may_include_earlier_usage;
        self.value(metric).filter(|_| is_bound).unwrap_or(0)
    }
}

impl Side {
    /// The attempts at a task that is known to exist, so that a skipped entry is its ruined capture.
    pub fn attempts(&self, task: &str) -> Option<Vec<Attempt>> {
        let ruined = || vec![Attempt::unreadable(Code::UnrecognisedFormat)];
        self.tasks.get(task).cloned().or_else(|| self.skipped.contains(task).then(ruined))
    }
}

/// Reconciles each attempt under `folder` on its own.
pub fn read_folder(folder: &Path, reading: &Reading, binding: Binding) -> Result<Side> {
    // Within the folder, what cannot be listed blocks one task. The folder itself is an error.
    folder.read_dir()?;
    let reader = reading.reader()?;
    let inputs = read::find(folder, &reading.origin(binding), reading.strict);

    let mut side = Side::default();
    let mut entry_of = BTreeMap::new();
    for (entry, captures) in group(folder, inputs) {
        let name = task_name(&folder.join(&entry));
        let (mut attempts, mut skipped, mut crashed) = (Vec::new(), Vec::new(), 0);
        for (attempt, inputs) in captures {
            match read_attempt(&reader, inputs)? {
                Found::Attempt(attempt) => attempts.push(attempt),
                Found::Text => crashed += 1,
                Found::Other => skipped.push(format!("{name}/{}", attempt.display())),
            }
        }
        if attempts.is_empty() {
            side.skipped.insert(name);
        } else if let Some(other) = entry_of.insert(name.clone(), entry.clone()) {
            bail!(
                "{} and {} are both the task {name}. Rename one, or move both into its folder.",
                other.display(),
                entry.display(),
            );
        } else {
            attempts.extend(vec![Attempt::unreadable(Code::EmptyCapture); crashed]);
            side.tasks.insert(name, attempts);
            side.skipped.extend(skipped);
        }
    }
    side.skipped.retain(|name| !side.tasks.contains_key(name));
    Ok(side)
}

/// Sorts inputs by their task's entry, and then by their attempt's.
fn group(folder: &Path, inputs: Vec<Input>) -> BTreeMap<PathBuf, BTreeMap<PathBuf, Vec<Input>>> {
    let depth = folder.components().count();
    let mut tasks: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for (order, mut input) in (0..).zip(inputs) {
        input.origin.order = order;
        let mut entries = Path::new(&input.origin.path).iter().skip(depth).map(PathBuf::from);
        let [task, attempt] = [entries.next(), entries.next()].map(Option::unwrap_or_default);
        tasks.entry(task).or_default().entry(attempt).or_default().push(input);
    }
    // A runtime's own record is never one attempt among others: its folder is that of a single run.
    for attempts in tasks.values_mut() {
        if ["sessions", "opencode.db"].iter().any(|name| attempts.contains_key(Path::new(name))) {
            let inputs = std::mem::take(attempts).into_values().flatten().collect();
            attempts.insert(PathBuf::new(), inputs);
        }
    }
    tasks
}

/// What the entry of an attempt holds.
enum Found {
    Attempt(Attempt),
    /// Plain text under a capture's name, which is all that an agent leaves if it fails to start.
    Text,
    Other,
}

fn read_attempt(reader: &Reader, inputs: Vec<Input>) -> Result<Found> {
    let read = reader.read_all(inputs).and_then(|mut state| Ok((state.summary()?, state)));
    Ok(match read {
        Ok((summary, _)) if !summary.sources.is_empty() => Found::Attempt(Attempt::new(&summary)),
        Ok((_, state)) if state.sources().any(|source| source.noise > 0) => Found::Text,
        Ok(_) => Found::Other,
        Err(error) if reader.options.strict => return Err(error.into()),
        Err(error) => Found::Attempt(Attempt::unreadable(error.code)),
    })
}

/// Only a capture's extensions go, so `upgrade-1.2.jsonl.gz` is the task `upgrade-1.2`.
fn task_name(entry: &Path) -> String {
    let mut name = entry.file_name().map_or(entry, Path::new);
    if !entry.is_dir() && read::has_capture_name(name) {
        let stem = |name| Path::new(Path::file_stem(name).unwrap_or(OsStr::new("")));
        let is_compressed = ["gz", "zst", "zstd"]
            .iter()
            .any(|suffix| name.extension().is_some_and(|last| last.eq_ignore_ascii_case(suffix)));
        name = if is_compressed { stem(stem(name)) } else { stem(name) };
    }
    name.to_string_lossy().into_owned()
}
