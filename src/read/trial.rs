//! What a trial of a Harbor job says about itself: its task, its agent and its outcome.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::encoding;
use crate::model::Id;

pub(super) const RESULT: &str = "result.json";

/// Harbor opens this file when a trial starts, and writes the result only at its end.
pub(super) const LOG: &str = "trial.log";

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
    /// The same, with the model's provider and the agent's release if the job asked for one.
    exact_agent: Option<String>,
    pub(super) has_result: bool,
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
    /// It is false if the trial failed through no fault of the agent, as in a provider's outage.
    reward_valid: Option<bool>,
    #[serde(default)]
    config: Value,
}

#[derive(Deserialize)]
struct StepResult {
    #[serde(default)]
    verifier_result: Value,
}

impl Trial {
    pub(super) fn at(folder: &Path) -> Option<Self> {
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
        let (name, model) = (&result.agent_info["name"], &result.agent_info["model_info"]);
        // The release in `agent_info` is unknown wherever a trial failed before the agent started.
        let release = &result.config["agent"]["kwargs"]["version"];
        let label =
            |parts: &[&Value]| Vec::from_iter(parts.iter().filter_map(|it| it.as_str())).join(", ");
        Self {
            folder: folder.to_owned(),
            name: result.trial_name.into(),
            task: result.task_name,
            checksum: Some(result.task_checksum),
            rewards: if result.reward_valid == Some(false) { Value::Null } else { rewards },
            agent: Some(label(&[name, &model["name"]])),
            exact_agent: Some(label(&[name, release, &model["name"], &model["provider"]])),
            has_result: true,
        }
    }

    /// A trial with no result is known only by the name of its folder.
    pub(super) fn unfinished(folder: &Path) -> Option<Self> {
        let real = folder.canonicalize().ok()?;
        let name = real.file_name()?.to_string_lossy();
        let task = task_prefix(&name)?.to_owned();
        Some(Self { folder: folder.to_owned(), name: (*name).into(), task, ..Self::default() })
    }

    /// Whether the trial's name ends in as many characters as Harbor's random suffix has.
    pub(super) fn has_generated_name(&self) -> bool {
        self.name.rsplit_once("__").is_some_and(|(_, suffix)| suffix.len() == 7)
    }
}

/// Harbor names a trial `TASK__XXXXXXX`, where the task's name may be cut short.
fn task_prefix(trial: &str) -> Option<&str> {
    Some(trial.rsplit_once("__")?.0)
}

/// If the `trials` do not all have the same agent and model, gives each of those its own tasks.
pub(super) fn tell_agents_apart(trials: &mut [Trial]) {
    let agents = BTreeSet::from_iter(trials.iter().flat_map(|it| &it.agent)).len();
    let exact_agents = BTreeSet::from_iter(trials.iter().flat_map(|it| &it.exact_agent)).len();
    if exact_agents > 1 {
        for Trial { task, agent, exact_agent, .. } in trials {
            let label = if exact_agents > agents { exact_agent } else { agent };
            task.extend(label.as_ref().map(|label| format!(" ({label})")));
        }
    }
}

/// Gives a trial with no result the task of the finished trials that are named like it, if they agree.
pub(super) fn name_unfinished_tasks(trials: &mut [Trial]) {
    let (finished, unfinished): (Vec<_>, Vec<_>) = trials.iter_mut().partition(|it| it.has_result);
    let mut tasks = HashMap::<_, BTreeSet<_>>::new();
    for trial in &finished {
        tasks.entry(task_prefix(&trial.name)).or_default().insert(&trial.task);
    }
    for trial in unfinished {
        let agreed = tasks.get(&Some(&*trial.task)).filter(|tasks| tasks.len() == 1);
        if let Some(task) = agreed.and_then(BTreeSet::first).map(|task| (*task).clone()) {
            trial.task = task;
        }
    }
}
