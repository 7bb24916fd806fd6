//! Finds the trials of a Harbor job, and marks each capture with its trial.
//!
//! A trial may hold its usage three times: in the agent's own logs, in a trajectory, and in its
//! result. All three are read. The mark lets the reconciler count one, however they were named and
//! whenever they were read.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::find::{Input, Location};
use super::trial::{LOG, RESULT, Trial, name_unfinished_tasks, tell_agents_apart};
use super::{names, store};
use crate::runtimes::harbor;
use crate::{Origin, Source, State};

/// The folder of an agent's logs, in a trial or in each of its [`STEPS`].
const LOGS: &str = "agent";
const STEPS: &str = "steps";

/// Harbor keeps an agent's stream among its logs, in a file such as `codex.txt`.
const STREAM_SUFFIX: &str = ".txt";

impl Trial {
    /// The input for the trial's result, which is a gap while there is none.
    fn result(&self, template: &Origin) -> Input {
        let path = self.folder.join(RESULT);
        let location = if self.has_result { Location::File(path.clone()) } else { Location::Due };
        Input::new(&path, location, template, true)
    }

    /// Whether `path` lies among the agent's logs. The trial's other files belong to its task.
    fn has_among_logs(&self, path: &Path) -> bool {
        let within = path.strip_prefix(&self.folder).unwrap_or(path);
        within.starts_with(LOGS)
            || within.starts_with(STEPS) && within.iter().nth(2) == Some(LOGS.as_ref())
    }
}

/// The state of a result that is [due](Location::Due).
pub(super) fn awaited_result(origin: &Origin) -> State {
    let origin = Arc::new(origin.clone());
    let (thread, place, gap) = harbor::awaited_result(origin.clone());
    let mut state = State::new();
    state.insert(&thread, place, gap);
    state.add_source(Source::new(origin));
    state
}

/// Whether a walk must pass the file at `path` to [`Trials::add`], even if it is no capture.
pub(super) fn is_clue(path: &Path) -> bool {
    has_suffix(path, RESULT) || has_suffix(path, LOG) || is_stream(path)
}

/// Other agents, such as Cursor, print events that only look like those of a known one.
fn is_stream(path: &Path) -> bool {
    let agent = || harbor::runtime_named(path.file_stem()?.to_str()?);
    has_suffix(path, STREAM_SUFFIX) && agent().is_some()
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes())
}

/// Whether a file among an agent's logs is a capture. Most of Harbor's agents write formats of
/// their own, which must not become gaps.
fn is_capture(input: &Input) -> bool {
    let Location::File(path) = &input.location else { return true };
    names::is_named_by_runtime(path)
        || store::is_store(path)
        || path.is_file() && names::sniff_format(path).is_ok_and(|format| format.is_some())
}

/// Collects the inputs of one search, with the trial of each.
#[derive(Default)]
pub(super) struct Trials {
    inputs: Vec<Input>,
    list: Vec<Trial>,
    /// For each folder that was looked at, its index in `list` if it is a trial.
    indexes: HashMap<PathBuf, Option<usize>>,
    /// The index of each input that is in a trial, and the index of that trial.
    members: Vec<(usize, usize)>,
    /// The folder of the last named path, and its real path. A long list names many files in each.
    last_folder: Option<(PathBuf, PathBuf)>,
}

impl Trials {
    /// Adds the inputs that were `found` at or under `named`, where a walk also met the `clues`.
    pub fn add(&mut self, named: &Path, found: Vec<Input>, clues: &[PathBuf], template: &Origin) {
        let real = self.real_path(named).unwrap_or_default();
        let parts = real
            .ancestors()
            .filter(|it| [LOGS, STEPS, RESULT].iter().any(|part| it.ends_with(part)));
        let around = parts.filter_map(|part| self.index_of(part.parent()?)).next();
        let is_logs = |folder: &Path| if folder == named { &real } else { folder }.ends_with(LOGS);

        let (streams, signs): (Vec<_>, Vec<_>) = clues.iter().partition(|clue| is_stream(clue));
        let folders: BTreeSet<_> = signs.iter().filter_map(|sign| sign.parent()).collect();
        let mut whole: Vec<_> = folders.into_iter().filter_map(|it| self.index_of(it)).collect();
        if around.is_none() && whole.is_empty() {
            return self.inputs.extend(found);
        }
        whole.extend(self.add_trials_with_no_files(named, &whole));
        let within: HashMap<_, _> =
            whole.iter().map(|&trial| (self.list[trial].folder.clone(), trial)).collect();
        let streams = streams.into_iter().filter(|path| path.parent().is_some_and(is_logs));
        let streams = streams.map(|it| Input::new(it, Location::File(it.clone()), template, true));
        let found = found.into_iter().map(|input| (input, false));
        for (input, needs_trial) in found.chain(streams.map(|stream| (stream, true))) {
            let path = Path::new(&input.origin.path);
            let inner = path.ancestors().find_map(|folder| within.get(folder)).copied();
            if inner.is_some_and(|trial| !self.list[trial].has_among_logs(path)) {
                continue;
            }
            match inner.or(around) {
                Some(trial) if !input.walked || is_capture(&input) => self.add_member(input, trial),
                None if !needs_trial => self.inputs.push(input),
                _ => {}
            }
        }
        // The folder of logs stands for its whole trial, so the result checks it too.
        whole.extend(around.filter(|&trial| real == self.list[trial].folder.join(LOGS)));
        for trial in whole {
            self.add_member(self.list[trial].result(template), trial);
        }
    }

    /// Adds the folders under `named` that lie beside the trials `known` and are named as those are,
    /// but have neither a log nor a result. Returns their indexes.
    fn add_trials_with_no_files(&mut self, named: &Path, known: &[usize]) -> Range<usize> {
        let jobs = known.iter().filter_map(|&trial| self.list[trial].folder.parent());
        let jobs: BTreeSet<_> = jobs.filter(|job| job.starts_with(named)).collect();
        let entries = jobs.into_iter().flat_map(Path::read_dir).flatten().flatten();
        let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
        folders.retain(|folder| {
            self.indexes.get(folder).is_none_or(Option::is_none) && folder.is_dir()
        });
        folders.sort();
        let first = self.list.len();
        let trials = folders.iter().filter_map(|folder| Trial::unfinished(folder));
        for trial in trials.filter(Trial::has_generated_name) {
            self.indexes.insert(trial.folder.clone(), Some(self.list.len()));
            self.list.push(trial);
        }
        first..self.list.len()
    }

    fn add_member(&mut self, input: Input, trial: usize) {
        self.members.push((self.inputs.len(), trial));
        self.inputs.push(input);
    }

    fn index_of(&mut self, folder: &Path) -> Option<usize> {
        *self.indexes.entry(folder.to_owned()).or_insert_with(|| {
            self.list.push(Trial::at(folder)?);
            Some(self.list.len() - 1)
        })
    }

    /// Resolves the folders above `path`. Its last part stays, since that may link out of a trial.
    fn real_path(&mut self, path: &Path) -> Option<PathBuf> {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else {
            return path.canonicalize().ok();
        };
        if self.last_folder.as_ref().is_none_or(|(last, _)| last != folder) {
            let real = Path::new(".").join(folder).canonicalize().ok()?;
            self.last_folder = Some((folder.to_owned(), real));
        }
        self.last_folder.as_ref().map(|(_, real)| real.join(name))
    }

    /// All the inputs. Those in a trial are charged to its task and name, unless others were declared.
    pub fn finish(mut self) -> Vec<Input> {
        tell_agents_apart(&mut self.list);
        name_unfinished_tasks(&mut self.list);
        let trials: Vec<_> = self.list.into_iter().map(Arc::new).collect();
        for (input, trial) in self.members {
            let (input, trial) = (&mut self.inputs[input], &trials[trial]);
            let binding = Arc::make_mut(&mut input.origin.binding);
            binding.task_id.get_or_insert_with(|| trial.task.clone());
            binding.attempt_id.get_or_insert_with(|| trial.name.to_string());
            input.origin.trial = Some(trial.name.clone());
            input.trial = Some(trial.clone());
        }
        self.inputs
    }
}
