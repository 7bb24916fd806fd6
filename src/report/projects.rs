//! Gives one name to a repository that captures know by several remotes and folders.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::model::{Id, hashed_folder};
use crate::{Entry, State};

/// A name that the user gives to a remote, or to a folder and all that is in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias {
    name: String,
    place: String,
}

/// The text does not parse as an [`Alias`].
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
    /// The name of each project, by the remote or folder that a capture states.
    names: BTreeMap<String, String>,
    /// The remote or folder of each run's top thread, which its sub-agents inherit if they state
    /// none.
    of_runs: BTreeMap<String, String>,
}

impl Projects {
    pub fn of(state: &State, aliases: &[Alias]) -> Self {
        let (mut stated, mut of_runs) = (BTreeSet::new(), BTreeMap::new());
        for (thread, project) in state.projects() {
            stated.insert(project);
            of_runs.insert(thread.to_owned(), project.to_owned());
        }
        Self { names: names(&stated, &state.remarks.checkouts, aliases), of_runs }
    }

    pub fn name<'a>(&'a self, entry: &Entry<'a>) -> Option<&'a str> {
        let stated = entry.project.or_else(|| Some(self.of_runs.get(entry.run?)?))?;
        self.names.get(stated).map(String::as_str)
    }
}

/// The project's name for each `stated` remote or folder. `checkouts` are the pairs of folder and
/// remote that some thread stated together.
fn names(
    stated: &BTreeSet<&str>,
    checkouts: &BTreeSet<(Id, Id)>,
    aliases: &[Alias],
) -> BTreeMap<String, String> {
    let places: BTreeSet<_> = stated.iter().map(|place| canonical(place)).collect();
    let checkouts: BTreeSet<_> =
        checkouts.iter().map(|(folder, remote)| (canonical(folder), canonical(remote))).collect();
    let (mut by_name, mut by_folder, mut folders) = <(Places, Places, Places)>::default();
    for remote in places.iter().filter(|place| !is_folder(place)) {
        by_name.entry(short_name(remote)).or_default().push(remote);
    }
    for (folder, remote) in &checkouts {
        by_folder.entry(folder).or_default().push(remote);
        folders.entry(remote).or_default().push(folder);
        // A thread may have run in a subfolder. The nearest folder that is named like the remote is
        // taken for the checkout's root.
        let is_root = |above: &&str| short_name(above).eq_ignore_ascii_case(short_name(remote));
        if let Some(root) = ancestors(folder).find(is_root) {
            by_folder.entry(root).or_default().push(remote);
        }
    }
    // If no thread stated both, a folder such as `~/code/api` is matched to the one remote whose
    // name is `api`.
    let remote_of = |folder: &str| {
        let named = || by_name.get(&*short_name(folder).to_lowercase());
        let remotes = by_folder.get(folder).or_else(|| named().filter(|_| places.contains(folder)));
        unanimous(remotes?.iter().copied())
    };
    let alias_of = |place: &str| {
        let alias = |place| aliases.iter().find(|alias| alias.place == place);
        ancestors(place).find_map(alias).map(|alias| &*alias.name)
    };
    let name_of_remote = |remote: &str| {
        let of_checkouts = || unanimous(folders.get(remote)?.iter().filter_map(|it| alias_of(it)));
        alias_of(remote).or_else(of_checkouts).unwrap_or(remote).to_owned()
    };
    let name = |place: &str| {
        if !is_folder(place) {
            return name_of_remote(place);
        }
        let inferred = || ancestors(place).find_map(remote_of).map(name_of_remote);
        alias_of(place).map(str::to_owned).or_else(inferred).unwrap_or_else(|| place.to_owned())
    };
    let known = places.iter().chain(aliases.iter().map(|alias| &alias.place)).map(String::as_str);
    let known = known.chain(by_folder.keys().copied()).filter(|place| is_folder(place));
    let hashed: BTreeMap<_, _> =
        known.flat_map(ancestors).filter_map(|folder| Some((hashed(folder)?, folder))).collect();
    let named = stated.iter().map(|&place| {
        let known = hashed.get(place).copied().unwrap_or(place);
        (place.to_owned(), name(&canonical(known)))
    });
    named.collect()
}

type Places<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// The name that all of `names` are, unless they differ or there are none.
fn unanimous<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    names.next().filter(|first| names.all(|name| name == *first))
}

/// The name of `folder` in the captures of a runtime that records only its hash, as Gemini CLI
/// does.
fn hashed(folder: &str) -> Option<Id> {
    hashed_folder(&hex::encode(Sha256::digest(folder)))
}

/// `place` and then each folder that it is in.
pub(super) fn ancestors(place: &str) -> impl Iterator<Item = &str> {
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
