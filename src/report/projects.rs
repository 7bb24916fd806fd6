//! Gives one name to a repository that captures know by several remotes and folders.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use crate::{Entry, State};

/// A name that the user gives to a remote, or to a folder and all that is in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias {
    name: String,
    place: String,
}

/// Why a text is no [`Alias`].
#[derive(Debug, thiserror::Error)]
#[error("expected NAME=FOLDER or NAME=REMOTE")]
#[non_exhaustive]
pub struct AliasError;

impl FromStr for Alias {
    type Err = AliasError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').map(|(name, place)| (name.trim(), place.trim()));
        let parts = parts.filter(|(name, place)| !name.is_empty() && !place.is_empty());
        let (name, place) = parts.ok_or(AliasError)?;
        Ok(Self { name: name.to_owned(), place: canonical(place) })
    }
}

/// The project of each run.
#[derive(Debug, Default)]
pub(super) struct Projects {
    /// By the remote or folder that a capture states.
    names: BTreeMap<String, String>,
    /// What the top thread of each run states, for the sub-agents that state nothing.
    of_runs: BTreeMap<String, String>,
}

impl Projects {
    pub fn of(state: &State, aliases: &[Alias]) -> Self {
        let (mut stated, mut of_runs) = (BTreeSet::new(), BTreeMap::new());
        for (thread, project) in state.projects() {
            stated.insert(project);
            of_runs.insert(thread.to_owned(), project.to_owned());
        }
        Self { names: names(&stated, aliases), of_runs }
    }

    pub fn name<'a>(&'a self, entry: &Entry<'a>) -> Option<&'a str> {
        let stated = entry.project.or_else(|| Some(self.of_runs.get(entry.run?)?))?;
        self.names.get(stated).map(String::as_str)
    }
}

fn names(stated: &BTreeSet<&str>, aliases: &[Alias]) -> BTreeMap<String, String> {
    let places: BTreeSet<_> = stated.iter().map(|place| canonical(place)).collect();
    let mut remotes: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for remote in places.iter().filter(|place| !is_folder(place)) {
        remotes.entry(short_name(remote)).or_default().push(remote);
    }
    // A checkout is named after its repository. That decides only if one repository has the name.
    let remote_of = |folder: &str| match remotes.get(&*short_name(folder).to_lowercase())?[..] {
        [only] if places.contains(folder) => Some(only),
        _ => None,
    };
    let alias_of = |place: &str| {
        let alias = |place| aliases.iter().find(|alias| alias.place == place);
        ancestors(place).find_map(alias).map(|alias| alias.name.clone())
    };
    let name = |place: String| {
        let remote = ancestors(&place).filter(|_| is_folder(&place)).find_map(remote_of);
        let inferred = || remote.map(|remote| alias_of(remote).unwrap_or(remote.to_owned()));
        alias_of(&place).or_else(inferred).unwrap_or(place)
    };
    stated.iter().map(|&place| (place.to_owned(), name(canonical(place)))).collect()
}

/// `place` and then each folder that it is in.
fn ancestors(place: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(place), |place| Some(place.rsplit_once(['/', '\\'])?.0))
}

pub(super) fn is_folder(place: &str) -> bool {
    place.starts_with(['/', '.', '~', '\\']) || matches!(place.get(1..3), Some(":\\" | ":/"))
}

/// The last part of a remote or folder, which is what people call the project.
pub(super) fn short_name(project: &str) -> &str {
    project.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or(project)
}

/// A remote as `host/path`, whatever its protocol, user, port and suffix.
pub(super) fn canonical(place: &str) -> String {
    let place = place.strip_prefix("file://").unwrap_or(place);
    let trimmed = Some(place.trim_end_matches(['/', '\\'])).filter(|rest| !rest.is_empty());
    let place = trimmed.unwrap_or(place);
    if is_folder(place) {
        return place.to_owned();
    }
    let parts = match place.split_once("://") {
        Some((_, rest)) => rest.split_once('/'),
        None => place.split_once([':', '/']),
    };
    let Some((authority, path)) = parts else { return place.to_owned() };
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let path = path.trim_start_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);
    format!("{}/{path}", port.map_or(host, |(host, _)| host)).to_lowercase()
}

/// Whether `wanted` names the project that a capture `states`, in full or by its last part.
#[cfg(feature = "ledger")]
pub(crate) fn is_project(states: &str, wanted: &str) -> bool {
    let project = canonical(states);
    project == canonical(wanted) || short_name(&project).eq_ignore_ascii_case(wanted)
}
