//! Finds the trials of a Harbor job, and marks each capture with its trial.
//!
//! A trial may hold its usage three times: in the agent's own logs, in a trajectory, and in its
//! result. All three are read. The mark lets the reconciler count one, however they were named and
//! whenever they were read.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::find::{Input, Location};
use super::{encoding, names, store};
use crate::model::Id;
use crate::runtimes::harbor;
use crate::{Origin, Source, State};

const RESULT: &str = "result.json";

/// Harbor opens this file when a trial starts, and writes the result only at its end.
const LOG: &str = "trial.log";

/// The folder of an agent's logs, in a trial or in each of its [`STEPS`].
const LOGS: &str = "agent";
const STEPS: &str = "steps";

/// Harbor keeps an agent's stream among its logs, in a file such as `codex.txt`.
const STREAM_SUFFIX: &str = ".txt";

const MAX_RESULT_BYTES: u64 = 256 << 20;

/// One attempt at a task, as its result describes it.
#[derive(Debug, Default)]
pub(crate) struct Trial {
    pub folder: PathBuf,
    pub name: Id,
    /// The task's name, followed by the agent and model if the trials do not all have the same.
    pub task: String,
    pub checksum: Option<String>,
    pub rewards: Value,
    /// The agent and its model.
    agent: Option<String>,
    has_result: bool,
}

#[derive(Deserialize)]
struct TrialResult {
    task_name: String,
    trial_name: String,
    task_checksum: String,
    #[serde(default)]
    agent_info: Value,
    #[serde(default)]
    verifier_result: Value,
    step_results: Option<Vec<StepResult>>,
}

#[derive(Deserialize)]
struct StepResult {
    #[serde(default)]
    verifier_result: Value,
}

impl Trial {
    fn at(folder: &Path) -> Option<Self> {
        let path = folder.join(RESULT);
        let file = path.is_file().then(|| File::open(&path).ok()).flatten();
        let text = file.map(|file| BufReader::new(encoding::settings(file, MAX_RESULT_BYTES)));
        match text.and_then(|text| serde_json::from_reader(text).ok()) {
            Some(result) => Some(Self::finished(folder, result)),
            None if folder.join(LOG).is_file() => Self::unfinished(folder),
            None => None,
        }
    }

    fn finished(folder: &Path, result: TrialResult) -> Self {
        let steps = result.step_results.unwrap_or_default();
        let mut rewards = result.verifier_result["rewards"].clone();
        if rewards.is_null() && !steps.is_empty() {
            let of_steps = steps.iter().map(|step| step.verifier_result["rewards"].clone());
            rewards = of_steps.enumerate().map(|(nth, it)| (nth.to_string(), it)).collect();
        }
        let agent = [&result.agent_info["name"], &result.agent_info["model_info"]["name"]];
        Self {
            folder: folder.to_owned(),
            name: result.trial_name.into(),
            task: result.task_name,
            checksum: Some(result.task_checksum),
            rewards,
            agent: Some(Vec::from_iter(agent.into_iter().filter_map(Value::as_str)).join(", ")),
            has_result: true,
        }
    }

    /// A trial with no result is known only by its folder, which Harbor names `TASK__XXXXXXX`.
    fn unfinished(folder: &Path) -> Option<Self> {
        let real = folder.canonicalize().ok()?;
        let name = real.file_name()?.to_string_lossy();
        let task = name.rsplit_once("__")?.0.to_owned();
        Some(Self { folder: folder.to_owned(), name: (*name).into(), task, ..Self::default() })
    }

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
    [RESULT, LOG, STREAM_SUFFIX].iter().any(|suffix| has_suffix(path, suffix))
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

        let (streams, signs): (Vec<_>, Vec<_>) =
            clues.iter().partition(|clue| has_suffix(clue, STREAM_SUFFIX));
        let folders: BTreeSet<_> = signs.iter().filter_map(|sign| sign.parent()).collect();
        let mut whole: Vec<_> = folders.into_iter().filter_map(|it| self.index_of(it)).collect();
        if around.is_none() && whole.is_empty() {
            return self.inputs.extend(found);
        }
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
        let agents: BTreeSet<_> = self.list.iter().flat_map(|trial| &trial.agent).collect();
        if agents.len() > 1 {
            for Trial { task, agent, .. } in &mut self.list {
                task.extend(agent.as_ref().map(|agent| format!(" ({agent})")));
            }
        }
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
