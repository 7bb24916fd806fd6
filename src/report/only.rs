//! Narrows a report to some projects, models, providers, runtimes or threads.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use super::Key;
use super::projects::{ProjectChoice, Projects};
use crate::reconcile::LeftOut;
use crate::{Entry, EntryKind, Error, Observation, Runtime, State};

const KEYS: [Key; 7] =
    [Key::Project, Key::Model, Key::Provider, Key::Runtime, Key::Session, Key::Run, Key::Thread];

/// A condition on usage, such as `project=api` or `model=gpt-5*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Only {
    pub(super) key: Key,
    value: String,
}

/// Why a text does not parse as an [`Only`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OnlyError {
    /// The text has no known key, or no value.
    #[error(
        "expected KEY=VALUE, where KEY is project, model, provider, runtime, session or thread"
    )]
    NotACondition,
    /// The text names a runtime that this release does not know.
    #[error("the runtimes are {}", Runtime::ALL.iter().map(|runtime| runtime.name()).collect::<Vec<_>>().join(", "))]
    NoSuchRuntime,
}

impl FromStr for Only {
    type Err = OnlyError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or(OnlyError::NotACondition)?;
        let key = KEYS.into_iter().find(|key| key.name() == name && !value.is_empty());
        let only = Self { key: key.ok_or(OnlyError::NotACondition)?, value: value.to_owned() };
        let is_known = || Runtime::ALL.iter().any(|runtime| only.matches(runtime.name()));
        if only.key != Key::Runtime || is_known() {
            Ok(only)
        } else {
            Err(OnlyError::NoSuchRuntime)
        }
    }
}

impl Only {
    fn matches(&self, name: &str) -> bool {
        let is = |name: &str| match self.value.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name.eq_ignore_ascii_case(&self.value),
        };
        match self.key {
            Key::Session | Key::Run | Key::Thread => is(name) || name.starts_with(&self.value),
            _ => is(name),
        }
    }
}

/// The projects that each condition on the project stands for.
pub(super) fn project_choices(conditions: &[Only], projects: &Projects) -> Vec<ProjectChoice> {
    let on_project = conditions.iter().filter(|only| only.key == Key::Project);
    on_project.map(|only| projects.choose(&only.value)).collect()
}

/// Whether `conditions` let any usage of `runtime` through.
pub(super) fn admits(conditions: &[Only], runtime: Runtime) -> bool {
    let mut named = conditions.iter().filter(|only| only.key == Key::Runtime).peekable();
    named.peek().is_none() || named.any(|only| only.matches(runtime.name()))
}

/// Whether `entry` meets the conditions, or `None` if it does not state a value that one of them
/// tests, such as its model.
fn is_selected(
    all: &[Only],
    default_model: Option<&str>,
    projects: &Projects,
    choices: &[ProjectChoice],
    entry: &Entry<'_>,
) -> Option<bool> {
    let mut verdict = Some(true);
    for key in KEYS {
        let mut conditions = all.iter().filter(|only| only.key == key).peekable();
        let value = match key {
            _ if conditions.peek().is_none() => continue,
            Key::Project => projects.name(entry),
            Key::Model => entry.model.or(default_model),
            Key::Provider => entry.provider,
            Key::Runtime => (entry.runtime != Runtime::Unknown).then(|| entry.runtime.name()),
            Key::Thread => entry.thread,
            _ => entry.run,
        };
        let is_chosen = |choice| projects.is_chosen(choice, entry) == Some(true);
        match value {
            None => verdict = None,
            Some(_) if key == Key::Project && choices.iter().any(is_chosen) => {}
            Some(name) if key != Key::Project && conditions.any(|only| only.matches(name)) => {}
            Some(_) => return Some(false),
        }
    }
    verdict
}

/// Leaves out of `state` what the `conditions` do not select, and returns the caveats for the
/// report.
///
/// A gap stays if it may belong to the selection, which is so in a thread that has selected usage
/// or no usage at all.
pub(super) fn apply(
    conditions: &[Only],
    default_model: Option<&str>,
    projects: &Projects,
    state: &mut State,
) -> Result<Vec<&'static str>, Error> {
    state.leave_out(LeftOut::default());
    if conditions.is_empty() {
        return Ok(Vec::new());
    }
    #[derive(Default)]
    struct ThreadSelection {
        has_selected: bool,
        has_other: bool,
        others: BTreeSet<(Option<String>, Option<String>)>,
    }
    let choices = project_choices(conditions, projects);
    let (mut threads, mut has_unstated) = (BTreeMap::<_, ThreadSelection>::new(), false);
    state.entries(|entry| {
        let id = entry.thread.unwrap_or_default().to_owned();
        let thread = threads.entry((entry.runtime, id)).or_default();
        let is_usage = matches!(entry.kind, EntryKind::Usage(Observation { counted: Some(_), .. }));
        let verdict = is_selected(conditions, default_model, projects, &choices, entry);
        has_unstated |= is_usage && verdict.is_none();
        match verdict {
            Some(true) => thread.has_selected = true,
            None if !is_usage => {}
            _ => {
                thread.has_other = true;
                thread.others.insert((entry.provider.map(Into::into), entry.model.map(Into::into)));
            }
        }
    })?;
    let mut caveats = Vec::new();
    if !threads.values().any(|thread| thread.has_selected) {
        caveats.push("Nothing matches --only. --by lists the values that there are.");
    }
    if has_unstated {
        caveats
            .push("Usage that does not state what --only asks about is left out, and may match.");
    }
    if choices.iter().any(|choice| choice.has_namesake) {
        caveats.push(
            "A folder with the project's last name is left out, since no capture shows that it is a checkout. --alias joins them.",
        );
    }
    let mut left_out = LeftOut::default();
    for ((runtime, id), thread) in threads.into_iter().filter(|(_, thread)| thread.has_other) {
        let models = thread.has_selected.then(|| thread.others.into_iter().collect());
        left_out.entry(runtime).or_default().insert(id, models);
    }
    state.leave_out(left_out);
    Ok(caveats)
}
