//! Narrows a report to some projects, branches, models, providers, runtimes or threads.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use super::Key;
use super::projects::{ProjectChoice, Projects};
use super::text::name;
use crate::reconcile::LeftOut;
use crate::{Entry, EntryKind, Error, Observation, Runtime, State};

const KEYS: [Key; 8] = [
    Key::Project,
    Key::Branch,
    Key::Model,
    Key::Provider,
    Key::Runtime,
    Key::Session,
    Key::Run,
    Key::Thread,
];

/// A condition on usage, such as `project=api` or `model=gpt-5*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Only {
    pub(super) key: Key,
    value: String,
    /// The usage that matches is left out, and all other usage stays.
    is_exception: bool,
}

/// Why a text does not parse as an [`Only`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OnlyError {
    /// The text has no known key, or no value.
    #[error(
        "expected KEY=VALUE, where KEY is project, branch, model, provider, runtime, session or thread"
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
        let only = Self {
            key: key.ok_or(OnlyError::NotACondition)?,
            value: value.to_owned(),
            is_exception: false,
        };
        let is_known = || Runtime::ALL.iter().any(|runtime| only.matches(runtime.name()));
        if only.key != Key::Runtime || is_known() {
            Ok(only)
        } else {
            Err(OnlyError::NoSuchRuntime)
        }
    }
}

impl Only {
    /// The opposite condition, which leaves out what this one selects. It wins over all others.
    #[must_use]
    pub fn except(self) -> Self {
        Self { is_exception: true, ..self }
    }

    fn matches(&self, name: &str) -> bool {
        let is = |name: &str| match self.value.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name.eq_ignore_ascii_case(&self.value),
        };
        match self.key {
            Key::Session | Key::Run | Key::Thread => is(name) || name.starts_with(&self.value),
            // Git tells `Fix` from `fix`.
            Key::Branch if !self.value.ends_with('*') => name == self.value,
            _ => is(name),
        }
    }
}

/// The conditions in words, such as `Only project=api; except model=m`, if there are any.
pub(super) fn describe(conditions: &[Only]) -> Option<String> {
    let part = |(word, is_exception)| {
        let chosen = conditions.iter().filter(|only| only.is_exception == is_exception);
        let names: Vec<_> =
            chosen.map(|only| format!("{}={}", only.key.name(), name(&only.value))).collect();
        (!names.is_empty()).then(|| format!("{word} {}", names.join(", ")))
    };
    let except = if conditions.iter().all(|only| only.is_exception) { "Except" } else { "except" };
    let parts: Vec<_> = [("Only", false), (except, true)].into_iter().filter_map(part).collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// The projects that each condition which selects a project stands for.
pub(super) fn project_choices(conditions: &[Only], projects: &Projects) -> Vec<ProjectChoice> {
    let on_project =
        conditions.iter().filter(|only| only.key == Key::Project && !only.is_exception);
    on_project.map(|only| projects.choose(&only.value)).collect()
}

/// Whether `conditions` let any usage of `runtime` through.
pub(super) fn admits(conditions: &[Only], runtime: Runtime) -> bool {
    let on_runtime = conditions.iter().filter(|only| only.key == Key::Runtime);
    let (unwanted, wanted): (Vec<_>, Vec<_>) = on_runtime.partition(|only| only.is_exception);
    let is_among = |all: &[&Only]| all.iter().any(|only| only.matches(runtime.name()));
    !is_among(&unwanted) && (wanted.is_empty() || is_among(&wanted))
}

/// Tests entries against conditions.
struct Matcher<'a> {
    /// Each condition, with its projects if it is on the project.
    conditions: Vec<(&'a Only, Option<ProjectChoice>)>,
    default_model: Option<&'a str>,
    projects: &'a Projects,
}

impl Matcher<'_> {
    /// Whether `entry` matches `only`, or `None` if it does not state the value that is tested.
    fn matches(
        &self,
        (only, choice): &(&Only, Option<ProjectChoice>),
        entry: &Entry<'_>,
    ) -> Option<bool> {
        if let Some(choice) = choice {
            return self.projects.is_chosen(choice, entry);
        }
        let value = match only.key {
            Key::Branch => entry.branch(),
            Key::Model => entry.model.or(self.default_model),
            Key::Provider => entry.provider,
            Key::Runtime => (entry.runtime != Runtime::Unknown).then(|| entry.runtime.name()),
            Key::Thread => entry.thread,
            _ => entry.run,
        };
        Some(only.matches(value?))
    }

    /// Whether `entry` meets the conditions that are no exceptions, or `None` if it does not state a
    /// value that one of them tests.
    fn is_selected(&self, entry: &Entry<'_>) -> Option<bool> {
        let mut verdict = Some(true);
        for key in KEYS {
            let of_key = self.conditions.iter().filter(|(it, _)| it.key == key && !it.is_exception);
            match of_key.map(|condition| self.matches(condition, entry)).max() {
                Some(Some(false)) => return Some(false),
                Some(None) => verdict = None,
                Some(Some(true)) | None => {}
            }
        }
        verdict
    }

    /// Whether `entry` matches an exception, or `None` if it does not state a value that one tests.
    fn is_excepted(&self, entry: &Entry<'_>) -> Option<bool> {
        let mut verdict = Some(false);
        for condition in self.conditions.iter().filter(|(only, _)| only.is_exception) {
            match self.matches(condition, entry) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => verdict = None,
            }
        }
        verdict
    }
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
        others: BTreeSet<[Option<String>; 3]>,
    }
    let choice = |only: &Only| (only.key == Key::Project).then(|| projects.choose(&only.value));
    let conditions = conditions.iter().map(|only| (only, choice(only))).collect();
    let matcher = Matcher { conditions, default_model, projects };
    let (mut has_excepted, mut may_be_excepted) = (false, false);
    let (mut threads, mut has_unstated) = (BTreeMap::<_, ThreadSelection>::new(), false);
    state.entries(|entry| {
        let id = entry.thread.unwrap_or_default().to_owned();
        let thread = threads.entry((entry.runtime, id)).or_default();
        let is_usage = matches!(entry.kind, EntryKind::Usage(Observation { counted: Some(_), .. }));
        let mut verdict = matcher.is_selected(entry);
        match matcher.is_excepted(entry) {
            Some(true) => {
                has_excepted |= is_usage && verdict == Some(true);
                verdict = Some(false);
            }
            None if is_usage => may_be_excepted |= verdict == Some(true),
            // A turn that names no model does not keep a thread whose usage is all left out.
            None => verdict = verdict.filter(|is_selected| !is_selected),
            Some(false) => {}
        }
        has_unstated |= is_usage && verdict.is_none();
        match verdict {
            Some(true) => thread.has_selected = true,
            None if !is_usage => {}
            _ => {
                thread.has_other = true;
                let names = [entry.provider, entry.model, entry.branch()];
                thread.others.insert(names.map(|name| name.map(Into::into)));
            }
        }
    })?;
    let mut caveats = Vec::new();
    let selects = matcher.conditions.iter().any(|(only, _)| !only.is_exception);
    if selects && !has_excepted && !threads.values().any(|thread| thread.has_selected) {
        caveats.push("Nothing matches --only. --by lists the values that there are.");
    }
    if has_unstated {
        caveats
            .push("Usage that does not state what --only asks about is left out, and may match.");
    }
    if has_excepted {
        caveats.push("Some usage is left out by --except, or by `except` in config.toml.");
    }
    if may_be_excepted {
        caveats.push("Usage that does not state what --except asks about stays in, and may match.");
    }
    let has_namesake = |is_exception| {
        let chosen =
            matcher.conditions.iter().filter(|(only, _)| only.is_exception == is_exception);
        chosen.flat_map(|(_, choice)| choice).any(|choice| choice.has_namesake)
    };
    if has_namesake(true) {
        caveats.push(
            "A folder with the last name of an excepted project stays in, since no capture shows that it is a checkout. --alias joins them.",
        );
    }
    if has_namesake(false) {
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
