//! One side of the comparison: tasks, their attempts, and how a folder is read into them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::attempt::Attempt;
use super::baseline::{self, Baseline};
use super::error::GateError;
use super::{layout, reward, stored};
use crate::read::{self, Input, Reader};
use crate::{Code, Origin};

/// The attempts at each task of a suite.
#[derive(Clone, Debug, Default)]
pub struct Side {
    /// The attempts by the name of their task. Each task has at least one.
    pub(super) tasks: BTreeMap<String, Vec<Attempt>>,
    /// The entries that are named like captures but hold none. Such an entry is a task with an
    /// unreadable capture if the other side has that task, and otherwise an unrelated file.
    pub(super) skipped: BTreeSet<String>,
    /// The folder or baseline file that the side was read from.
    pub(super) path: PathBuf,
    pub(super) captures: Vec<PathBuf>,
    /// The usage in an export, a state or a ledger that names no task.
    pub(super) tokens_of_no_task: u64,
}

/// What a save did with the tasks that the baseline file had and the saved side lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// The tasks that are no longer in the file.
    pub removed: Vec<String>,
    /// The tasks that are still in the file, unchanged.
    pub kept: Vec<String>,
}

impl Side {
    /// Reads a folder of tasks, a file that [`save`](Self::save) wrote, or an export, a state or a
    /// ledger that names tasks. Each attempt in a folder is reconciled on its own, with what
    /// `template` declares.
    pub fn read(path: &Path, reader: &Reader, template: &Origin) -> Result<Self, GateError> {
        if path.is_dir() {
            return read_folder(path, path, reader, template);
        }
        if let Some(stored::Stored { tasks, tokens_of_no_task }) =
            stored::read(path, reader, template)?
        {
            return Ok(Self { tasks, tokens_of_no_task, path: path.to_owned(), ..Self::default() });
        }
        let Baseline { tasks, skipped } = baseline::read(path)?;
        Ok(Self { tasks, skipped, path: path.to_owned(), ..Self::default() })
    }

    /// Reads only the tasks with these `names`, all of which the side must have. For a single task,
    /// `path` may be the task's own folder.
    pub fn read_tasks(
        path: &Path,
        names: &[String],
        reader: &Reader,
        template: &Origin,
    ) -> Result<Self, GateError> {
        let mut side = Self::read(path, reader, template)?;
        if let [name] = names
            && let Some(suite) = path.parent()
            && path.is_dir()
            && layout::entry_name(path) == *name
            && !side.tasks.contains_key(name)
        {
            side = read_folder(suite, path, reader, template)?;
        }
        side.keep_tasks(names);
        match names.iter().find(|name| !side.tasks.contains_key(*name)) {
            Some(name) => Err(GateError::UnknownTask(name.clone())),
            None => Ok(side),
        }
    }

    /// Drops every task but those with these `names`.
    pub fn keep_tasks(&mut self, names: &[String]) {
        let is_kept = |entry: &str| names.iter().any(|name| name == entry);
        self.tasks.retain(|task, _| is_kept(task));
        self.skipped.retain(|entry| is_kept(entry.split('/').next().unwrap_or(entry)));
    }

    /// The task of the baseline at `path` whose own folder this side was read from, if it was. Its
    /// attempts were then taken for tasks, and must not [update](Self::update) the baseline.
    ///
    /// # Errors
    ///
    /// If the side's tasks are numbered like attempts, unlike any of the baseline's, and the
    /// baseline has no task with the folder's name.
    pub fn mistaken_task(&self, path: &Path) -> Result<Option<String>, GateError> {
        if !(self.path.is_dir() && path.is_file()) {
            return Ok(None);
        }
        // A file that is no baseline is refused when it is about to be written.
        let Ok(Baseline { tasks: known, .. }) = baseline::read(path) else { return Ok(None) };
        let name = layout::entry_name(&self.path);
        let is_number = |task: &String| task.parse::<u64>().is_ok();
        if self.tasks.keys().any(|task| known.contains_key(task)) {
            Ok(None)
        } else if known.contains_key(&name) {
            Ok(Some(name))
        } else if self.tasks.keys().all(is_number) && !known.keys().any(is_number) {
            Err(GateError::AttemptsAsTasks(name))
        } else {
            Ok(None)
        }
    }

    /// Whether an independent check says of any attempt whether it solved its task.
    pub fn has_outcomes(&self) -> bool {
        self.tasks.values().flatten().any(|attempt| attempt.solved.is_some())
    }

    /// Replaces the file at `path` with a baseline of this side, whole or not at all.
    pub fn save(&self, path: &Path) -> Result<Saved, GateError> {
        // Only a regular file is read, since reading a pipe would wait for ever.
        let old = path.is_file().then(|| baseline::read(path).ok()).flatten().unwrap_or_default();
        baseline::save(
            path,
            &Baseline { tasks: self.tasks.clone(), skipped: self.skipped.clone() },
        )?;
        Ok(Saved { removed: self.tasks_only_in(&old), ..Saved::default() })
    }

    /// Replaces this side's tasks in the baseline at `path`, and keeps the file's other tasks. The
    /// file is made if there is none.
    pub fn update(&self, path: &Path) -> Result<Saved, GateError> {
        let mut all = if path.is_file() { baseline::read(path)? } else { Baseline::default() };
        let kept = self.tasks_only_in(&all);
        all.skipped
            .retain(|entry| !self.tasks.contains_key(entry.split('/').next().unwrap_or(entry)));
        all.tasks.extend(self.tasks.clone());
        all.skipped.extend(self.skipped.iter().filter(|name| !kept.contains(name)).cloned());
        baseline::save(path, &all)?;
        Ok(Saved { kept, ..Saved::default() })
    }

    /// The tasks that `baseline` has and this side lacks.
    fn tasks_only_in(&self, baseline: &Baseline) -> Vec<String> {
        baseline.tasks.keys().filter(|task| !self.tasks.contains_key(*task)).cloned().collect()
    }

    /// Whether there is no task.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// The captures that were read, which no output may replace. A baseline file has none.
    pub fn captures(&self) -> &[PathBuf] {
        &self.captures
    }

    /// The attempts at `task`, which one of the sides or the limits name. A skipped entry of that
    /// name counts as one unreadable attempt.
    pub(super) fn attempts(&self, task: &str) -> Option<Vec<Attempt>> {
        let unreadable = || {
            let is_it = |path: &&PathBuf| {
                path.parent() == Some(&self.path) && layout::entry_name(path) == task
            };
            let path = self.captures.iter().find(is_it).cloned();
            let path = path.or_else(|| self.path.is_dir().then(|| self.path.join(task)));
            let path = path.map(|path| path.display().to_string());
            vec![Attempt { path, ..Attempt::unreadable(Code::UnrecognisedFormat) }]
        };
        self.tasks.get(task).cloned().or_else(|| self.skipped.contains(task).then(unreadable))
    }
}

/// Reads the tasks of `folder` that lie `within` it or one of its entries.
fn read_folder(
    folder: &Path,
    within: &Path,
    reader: &Reader,
    template: &Origin,
) -> Result<Side, GateError> {
    // If the suite's folder cannot be listed, that is an error. A subfolder that cannot be listed
    // only blocks its task.
    within.read_dir()?;
    let mut inputs = read::find(within, template, reader.options.strict);
    inputs.extend(empty_documents(folder, &inputs, template));
    for (order, input) in (0..).zip(&mut inputs) {
        input.origin.order = order;
    }
    let captures = inputs.iter().map(|input| input.origin.path.clone().into()).collect();
    let mut side = Side { path: folder.to_owned(), captures, ..Side::default() };
    let inputs = read_trials(inputs, reader, &mut side)?;
    let mut entry_of = BTreeMap::new();
    let mut entries = layout::by_task(folder, inputs.into_iter(), |input| &input.origin.path);
    layout::add_empty_attempts(folder, within, &mut entries);
    for (entry, inputs) in entries {
        let task = layout::entry_name(&folder.join(&entry));
        let (mut attempts, mut crashed, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        for (name, inputs) in inputs {
            let path: PathBuf = folder.join(&entry).join(&name).components().collect();
            let placed = |attempt| -> Result<_, GateError> {
                let name = Some(name.display().to_string()).filter(|name| !name.is_empty());
                let solved = reward::of_attempt(&path)?;
                Ok(Attempt { name, solved, path: Some(path.display().to_string()), ..attempt })
            };
            let crash = || placed(Attempt::unreadable(Code::EmptyCapture));
            if inputs.is_empty() {
                attempts.push(crash()?);
                continue;
            }
            match read_attempt(reader, inputs)? {
                AttemptEntry::Attempt(attempt) => attempts.push(placed(*attempt)?),
                AttemptEntry::Text => crashed.push(crash()?),
                AttemptEntry::Other => skipped.push(format!("{task}/{}", name.display())),
            }
        }
        if attempts.is_empty() {
            side.skipped.insert(task);
        } else if let Some(other) = entry_of.insert(task.clone(), entry.clone()) {
            return Err(GateError::RepeatedTask { task, entries: [other, entry] });
        } else {
            attempts.append(&mut crashed);
            side.tasks.entry(task).or_default().append(&mut attempts);
            side.skipped.extend(skipped);
        }
    }
    side.skipped.retain(|name| !side.tasks.contains_key(name));
    Ok(side)
}

/// Adds the trials of Harbor's jobs to `side`, and returns the `inputs` that belong to none.
fn read_trials(
    inputs: Vec<Input>,
    reader: &Reader,
    side: &mut Side,
) -> Result<Vec<Input>, GateError> {
    let (mut trials, mut others) = (BTreeMap::new(), Vec::new());
    for input in inputs {
        match input.trial.clone() {
            Some(trial) => {
                trials.entry(trial.folder.clone()).or_insert((trial, Vec::new())).1.push(input)
            }
            None => others.push(input),
        }
    }
    for (trial, inputs) in trials.into_values() {
        let attempt = match read_attempt(reader, inputs)? {
            AttemptEntry::Attempt(attempt) => *attempt,
            AttemptEntry::Text | AttemptEntry::Other => Attempt::unreadable(Code::EmptyCapture),
        };
        side.tasks.entry(trial.task.clone()).or_default().push(Attempt {
            name: Some(trial.name.to_string()),
            path: Some(trial.folder.display().to_string()),
            solved: reward::is_solved(&trial.rewards),
            task_checksum: trial.checksum.clone(),
            ..attempt
        });
    }
    Ok(others)
}

/// The empty `.json` files in tasks whose other attempts are `.json` files. A search of a folder
/// skips them, but each is an attempt in which the agent failed and printed nothing.
fn empty_documents(folder: &Path, inputs: &[Input], template: &Origin) -> Vec<Input> {
    let is_json = |path: &Path| path.extension().is_some_and(|extension| extension == "json");
    let documents = inputs
        .iter()
        .filter(|input| input.trial.is_none())
        .map(|input| Path::new(&input.origin.path));
    let tasks = documents.filter(|path| is_json(path)).filter_map(Path::parent);
    let tasks: BTreeSet<_> = tasks.filter(|task| task.parent() == Some(folder)).collect();
    let entries = tasks.into_iter().flat_map(Path::read_dir).flatten().flatten();
    let is_empty = |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
    let empty = entries.map(|entry| entry.path()).filter(|path| is_json(path) && is_empty(path));
    empty.flat_map(|path| read::find(&path, template, false)).collect()
}

/// What the entry of an attempt holds.
enum AttemptEntry {
    Attempt(Box<Attempt>),
    /// The entry is plain text under a capture's name, which is all that an agent leaves if it
    /// fails to start.
    Text,
    Other,
}

fn read_attempt(reader: &Reader, inputs: Vec<Input>) -> Result<AttemptEntry, crate::Error> {
    let read = || -> Result<_, crate::Error> {
        let mut state = reader.read_all(inputs)?;
        let summary = state.summary()?;
        Ok(if !summary.sources.is_empty() {
            AttemptEntry::Attempt(Attempt::new(&summary, &mut state)?.into())
        } else if state.sources().any(|source| source.noise > 0) {
            AttemptEntry::Text
        } else {
            AttemptEntry::Other
        })
    };
    match read() {
        Err(error) if !reader.options.strict => {
            Ok(AttemptEntry::Attempt(Attempt::unreadable(error.code).into()))
        }
        found => found,
    }
}
