//! The trials of a Harbor job. A trial may hold its usage three times, under different ids: in the
//! agent's own logs, in a trajectory, and in its result. The first that it has is read, and the
//! result then checks it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::find::{Input, Location};
use super::{encoding, names};
use crate::{Code, EntryKind, Error, Filter, Origin, Runtime, State};

const RESULT: &str = "result.json";

/// Harbor opens this file when a trial starts, and writes the result only at its end.
const LOG: &str = "trial.log";

const MAX_RESULT_BYTES: u64 = 256 << 20;

/// One attempt at a task, as its result describes it.
#[derive(Debug, Default)]
pub(crate) struct Trial {
    pub folder: PathBuf,
    pub name: String,
    /// The task's name, followed by the agent and model if the trials do not all have the same.
    pub task: String,
    pub checksum: Option<String>,
    pub rewards: Value,
    /// The agent and its model.
    agent: Option<String>,
    /// Why the trial is partial, whatever its logs say.
    gap: Option<Code>,
    /// The tokens that the result states.
    tokens: u64,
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
    agent_result: Option<Counts>,
    exception_info: Option<serde::de::IgnoredAny>,
    step_results: Option<Vec<StepResult>>,
}

#[derive(Deserialize)]
struct StepResult {
    #[serde(default)]
    verifier_result: Value,
    agent_result: Option<Counts>,
    exception_info: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Counts {
    n_input_tokens: Option<u64>,
    n_output_tokens: Option<u64>,
}

/// Whether the folder of the file at `path` may be a trial.
pub(super) fn is_sign(path: &Path) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    path.ends_with(RESULT.as_bytes()) || path.ends_with(LOG.as_bytes())
}

impl Trial {
    fn at(folder: &Path) -> Option<Self> {
        let path = folder.join(RESULT);
        let file = path.is_file().then(|| File::open(&path).ok()).flatten();
        let text = file.map(|file| BufReader::new(encoding::settings(file, MAX_RESULT_BYTES)));
        let Some(result) =
            text.and_then(|text| serde_json::from_reader::<_, TrialResult>(text).ok())
        else {
            let name = folder.file_name()?.to_string_lossy().into_owned();
            let task = name.rsplit_once("__")?.0.to_owned();
            let (folder, gap) = (folder.to_owned(), Some(Code::UnfinishedTurn));
            return folder.join(LOG).is_file().then(|| Self {
                folder,
                name,
                task,
                gap,
                ..Self::default()
            });
        };
        let steps = result.step_results.unwrap_or_default();
        let has_failed =
            result.exception_info.is_some() || steps.iter().any(|it| it.exception_info.is_some());
        let of_steps = steps.iter().flat_map(|step| &step.agent_result).collect();
        let counts = result.agent_result.as_ref().map_or(of_steps, |counts| vec![counts]);
        let counts = counts.into_iter().flat_map(|it| [it.n_input_tokens, it.n_output_tokens]);
        let mut rewards = result.verifier_result["rewards"].clone();
        if rewards.is_null() && !steps.is_empty() {
            let of_step = |step: &StepResult| step.verifier_result["rewards"].clone();
            rewards = steps
                .iter()
                .map(of_step)
                .enumerate()
                .map(|(at, it)| (at.to_string(), it))
                .collect();
        }
        let agent = [&result.agent_info["name"], &result.agent_info["model_info"]["name"]];
        Some(Self {
            folder: folder.to_owned(),
            name: result.trial_name,
            task: result.task_name,
            checksum: Some(result.task_checksum),
            rewards,
            agent: Some(Vec::from_iter(agent.into_iter().filter_map(Value::as_str)).join(", ")),
            gap: has_failed.then_some(Code::FailedTurn),
            tokens: counts.flatten().fold(0, u64::saturating_add),
        })
    }

    /// The inputs that count, of those that were `found` in the trial's folder.
    fn sources(&self, found: Vec<Input>, template: &Origin) -> Vec<Input> {
        let steps = self.folder.join("steps").read_dir().into_iter().flatten().flatten();
        let mut steps: Vec<_> = steps.map(|step| step.path()).collect();
        steps.sort();
        let runtime = |path: &Path| Some(names::sniff_format(path).ok()??.runtime());
        let is_own = |path: &Path| {
            names::is_named_by_runtime(path)
                || path.is_file() && runtime(path).is_some_and(|it| !it.is_harness())
                || super::store::is_store(path)
        };
        let file = |path: &Path| Input::new(path, Location::File(path.to_owned()), template, true);
        let mut sources = Vec::new();
        for logs in [self.folder.clone()].into_iter().chain(steps).map(|it| it.join("agent")) {
            // Harbor keeps an agent's stream in a file such as `codex.txt`.
            let files = logs.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let streams = files.filter(|path| path.extension().is_some_and(|it| it == "txt"));
            let streams: BTreeSet<_> = streams.filter(|path| is_own(path)).collect();
            let within = found.iter().filter(|it| Path::new(&it.origin.path).starts_with(&logs));
            let (trajectories, others): (Vec<_>, Vec<_>) = within.cloned().partition(|input| {
                let path = Path::new(&input.origin.path);
                path.is_file() && runtime(path).is_some_and(Runtime::is_harness)
            });
            if streams.is_empty() && !others.iter().any(|it| is_own(it.origin.path.as_ref())) {
                sources.extend(trajectories);
            } else {
                sources.extend(others.into_iter().chain(streams.iter().map(|path| file(path))));
            }
        }
        if sources.is_empty() {
            sources.push(file(&self.folder.join(RESULT)));
        }
        sources
    }
}

/// Keeps only the `inputs` that count in each of the `folders` that is a trial, and charges them to
/// the trial's task.
pub(super) fn choose(folders: BTreeSet<PathBuf>, inputs: &mut Vec<Input>, template: &Origin) {
    let mut trials: Vec<_> = folders.iter().filter_map(|folder| Trial::at(folder)).collect();
    if trials.is_empty() {
        return;
    }
    if trials.iter().flat_map(|trial| &trial.agent).collect::<BTreeSet<_>>().len() > 1 {
        for Trial { task, agent, .. } in &mut trials {
            task.extend(agent.as_ref().map(|agent| format!(" ({agent})")));
        }
    }
    let mut found: HashMap<_, _> =
        trials.iter().map(|it| (it.folder.clone(), Vec::new())).collect();
    for input in std::mem::take(inputs) {
        let folder = Path::new(&input.origin.path).ancestors().find(|it| found.contains_key(*it));
        folder.and_then(|folder| found.get_mut(folder)).unwrap_or(&mut *inputs).push(input);
    }
    for trial in trials.into_iter().map(Arc::new) {
        let mut binding = (*template.binding).clone();
        binding.task_id.get_or_insert_with(|| trial.task.clone());
        binding.attempt_id.get_or_insert_with(|| trial.name.clone());
        let binding = Arc::new(binding);
        for mut input in trial.sources(found.remove(&trial.folder).unwrap_or_default(), template) {
            input.origin.binding = binding.clone();
            input.trial = Some(trial.clone());
            inputs.push(input);
        }
    }
}

/// The trials among some inputs, by their attempt and name.
pub(super) struct Checks(BTreeMap<(String, String), (Arc<Trial>, Origin)>);

impl Checks {
    pub fn of(inputs: &[Input]) -> Self {
        let check = |input: &Input| {
            let (trial, origin) = (input.trial.clone()?, &input.origin);
            let path = trial.folder.join(RESULT).to_string_lossy().into_owned();
            let key = (origin.binding.attempt_id.clone()?, trial.name.clone());
            Some((key, (trial, Origin { path, ..origin.clone() })))
        };
        Self(inputs.iter().filter_map(check).collect())
    }

    /// Adds a gap for each trial that was cut short, or whose result states more than was counted.
    pub fn apply(self, state: &mut State, filter: &Filter) {
        if self.0.is_empty() {
            return;
        }
        let mut counted = HashMap::<String, u64>::new();
        let read = state.entries(|entry| {
            if let (EntryKind::Usage(it), Some(attempt)) = (entry.kind, entry.attempt) {
                let tokens = it.counted.map_or(0, |usage| usage.total());
                *counted.entry(attempt.to_owned()).or_default() += tokens;
            }
        });
        // A part of a trial cannot be checked against the whole.
        let is_whole = read.is_ok()
            && filter.since.or(filter.until).is_none()
            && filter.thread.is_none()
            && filter.left_out.is_empty()
            && !state.sources().any(|source| source.origin.earlier);
        for ((attempt, _), (trial, origin)) in self.0 {
            let is_short = is_whole && counted.get(&attempt).copied().unwrap_or(0) < trial.tokens;
            if let Some(code) = trial.gap.or(is_short.then_some(Code::SourceGap)) {
                let error = Error::new(code, &origin.path, None);
                state.merge(State::set_aside(origin, &error));
            }
        }
    }
}
