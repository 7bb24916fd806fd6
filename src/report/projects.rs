//! Gives one name to a repository that captures know by several remotes and folders.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use sha2::{Digest, Sha256};

use super::text::{name, plain};
use crate::model::{Id, hashed_folder};
use crate::{Entry, State};

/// A name that the user gives to a remote, or to a folder and all that is in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias {
    name: String,
    place: String,
}

impl Alias {
    /// An alias that renames nothing. It only spells out `folder` for captures that have its hash.
    #[cfg(all(feature = "follow", feature = "gate"))]
    pub(crate) fn of_known_folder(folder: &str) -> Self {
        Self { name: String::new(), place: canonical(folder) }
    }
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

/// A short name that several projects have, where only one of them may be chosen.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} is the last name of {}. Give the one that you mean in full.",
    name(wanted),
    listed(places)
)]
#[non_exhaustive]
pub struct AmbiguousProject {
    /// The name as it was given.
    pub wanted: String,
    /// The remotes or folders that have the name.
    pub places: Vec<String>,
}

fn listed(places: &[String]) -> String {
    places.iter().map(|place| plain(place)).collect::<Vec<_>>().join(" and ")
}

/// The project of each run.
#[derive(Debug, Default)]
pub(crate) struct Projects {
    /// Each remote or folder that a capture states, with what is known about it.
    stated: std::sync::Arc<BTreeMap<String, StatedPlace>>,
    /// The remote or folder of each thread that states one. A sub-agent that states none has that
    /// of its run's top thread.
    of_threads: BTreeMap<String, String>,
    /// The folder of each thread whose project is a remote.
    folders: BTreeMap<String, String>,
    /// Every folder that is known to be a checkout.
    checkouts: BTreeSet<String>,
}

#[derive(Debug)]
struct StatedPlace {
    /// The place in its canonical spelling. A hashed folder is spelt out if its path is known.
    place: String,
    /// The name of its project, which is an alias, a remote or the place itself.
    name: String,
}

/// The projects that a name given by the user stands for.
#[derive(Debug, Default)]
pub(crate) struct ProjectChoice {
    wanted: String,
    /// The chosen aliases, remotes and folders. A folder covers the folders inside it.
    places: BTreeSet<String>,
    /// Some folder has the same last name as the chosen project, and is not known to be part of it.
    pub(super) has_namesake: bool,
    /// No project has the name, and it is only that of a folder above some projects.
    pub(crate) is_folder_above: bool,
}

impl ProjectChoice {
    fn covers(&self, place: &str) -> bool {
        let depth = if is_folder(place) { usize::MAX } else { 1 };
        ancestors(place).take(depth).any(|place| self.places.contains(place))
    }

    /// Refuses a last name that stands for several projects. A pattern is meant to match several.
    pub(crate) fn check_unambiguous(&self) -> Result<(), AmbiguousProject> {
        if self.places.len() < 2 || self.wanted.ends_with('*') {
            return Ok(());
        }
        let places = self.places.iter().cloned().collect();
        Err(AmbiguousProject { wanted: self.wanted.clone(), places })
    }
}

impl Projects {
    pub fn of(state: &State, aliases: &[Alias]) -> Self {
        let mut stated = BTreeSet::new();
        let mut checkouts = BTreeSet::new();
        let mut projects = Self::default();
        for (thread, project) in state.projects() {
            stated.insert(project);
            projects.of_threads.insert(thread.to_owned(), project.to_owned());
        }
        for (thread, (folder, remote)) in state.checkouts() {
            checkouts.insert((&**folder, &**remote));
            projects.folders.insert(thread.to_owned(), canonical(folder));
        }
        for (project, folder) in &state.unread_projects {
            stated.insert(project);
            checkouts.extend(folder.as_deref().map(|folder| (folder, &**project)));
        }
        let checkouts: BTreeSet<_> = checkouts
            .iter()
            .map(|(folder, remote)| (canonical(folder), canonical(remote)))
            .collect();
        projects.stated = stated_places(&stated, &checkouts, aliases).into();
        projects.checkouts = checkouts.into_iter().map(|(folder, _)| folder).collect();
        projects
    }

    /// The same names, for the entries of `part`, whose projects are all among these.
    #[cfg(feature = "ledger")]
    pub fn for_threads_of(&self, part: &State) -> Self {
        let of_threads = part.projects().map(|(thread, it)| (thread.into(), it.into())).collect();
        Self { stated: self.stated.clone(), of_threads, ..Self::default() }
    }

    /// The name of the project for which a capture says `stated`.
    #[cfg(feature = "ledger")]
    pub fn name_of_stated(&self, stated: &str) -> Option<&str> {
        self.stated.get(stated).map(|known| &*known.name)
    }

    fn of_entry(&self, entry: &Entry<'_>) -> Option<&StatedPlace> {
        self.stated.get(entry.project.or_else(|| Some(self.of_threads.get(entry.run?)?))?)
    }

    pub fn name<'a>(&'a self, entry: &Entry<'a>) -> Option<&'a str> {
        self.of_entry(entry).map(|stated| &*stated.name)
    }

    /// The name of the project for which a capture says `stated`, unless that is the name already.
    pub(super) fn other_name(&self, stated: &str) -> Option<&str> {
        self.stated.get(stated).map(|known| &*known.name).filter(|name| *name != canonical(stated))
    }

    /// Whether some thread of `state` has a project that is no remote. Only the name of such a
    /// project can depend on other captures.
    #[cfg(feature = "read")]
    pub fn may_be_renamed(state: &State) -> bool {
        state.projects().any(|(_, project)| is_folder(project) || !project.contains([':', '/']))
    }

    /// Finds the projects that the user means by `wanted`.
    ///
    /// A full name or an alias comes first, then the last name of a remote, then that of a project's
    /// folder, and last that of a folder above one. So `infra` is `github.com/acme/infra` if there is
    /// such a remote, and then never `~/job-hunt/infra`. A pattern such as `infra*` takes them all.
    pub fn choose(&self, wanted: &str) -> ProjectChoice {
        let known = self.stated.values().flat_map(|stated| [&*stated.name, &*stated.place]);
        let known = known.chain(self.checkouts.iter().map(String::as_str));
        let (folders, others): (BTreeSet<_>, BTreeSet<_>) = known.partition(|it| is_folder(it));
        let above: BTreeSet<_> = folders.iter().flat_map(|folder| ancestors(folder)).collect();
        let mut choice = ProjectChoice { wanted: wanted.to_owned(), ..ProjectChoice::default() };
        if let Some(start) = wanted.strip_suffix('*') {
            let fits = |it: &&&str| it.starts_with(start) || short_name(it).starts_with(start);
            choice.places = others.iter().chain(&above).filter(fits).map(|&it| it.into()).collect();
            return choice;
        }
        let full = canonical(wanted);
        let alias = others.iter().find(|other| other.eq_ignore_ascii_case(wanted));
        let has_name = |place: &&&str| short_name(place).eq_ignore_ascii_case(wanted);
        let named = |places: &BTreeSet<&str>| -> BTreeSet<String> {
            let all: BTreeSet<_> = places.iter().filter(has_name).copied().collect();
            let is_outermost = |it: &&&str| !ancestors(it).skip(1).any(|above| all.contains(above));
            all.iter().filter(is_outermost).map(|&place| place.into()).collect()
        };
        choice.places = if is_folder(&full) || others.contains(&*full) {
            [full].into()
        } else {
            alias.map_or_else(|| named(&others), |&alias| [alias.to_owned()].into())
        };
        if choice.places.is_empty() {
            choice.places = named(&folders);
        }
        if choice.places.is_empty() {
            choice.places = named(&above);
            choice.is_folder_above = true;
        }
        let mut left_out = self.stated.values().filter(|it| !self.covers(&choice, it, None));
        choice.has_namesake = left_out.any(|it| is_folder(&it.name) && has_name(&&&*it.name));
        choice
    }

    fn covers(&self, choice: &ProjectChoice, stated: &StatedPlace, thread: Option<&str>) -> bool {
        let folder = thread.and_then(|thread| self.folders.get(thread));
        [&stated.name, &stated.place].into_iter().chain(folder).any(|place| choice.covers(place))
    }

    /// Whether `entry` belongs to a chosen project, or `None` if its project is unknown.
    pub fn is_chosen(&self, choice: &ProjectChoice, entry: &Entry<'_>) -> Option<bool> {
        let thread = if entry.project.is_some() { entry.thread } else { entry.run };
        Some(self.covers(choice, self.of_entry(entry)?, thread))
    }

    /// Whether the project that `thread` itself states is chosen, or `None` if it states none.
    #[cfg(feature = "ledger")]
    pub fn is_thread_chosen(&self, choice: &ProjectChoice, thread: &str) -> Option<bool> {
        Some(self.covers(choice, self.stated.get(self.of_threads.get(thread)?)?, Some(thread)))
    }

    /// The folders that are known to belong to the chosen projects.
    #[cfg(feature = "ledger")]
    pub fn chosen_folders<'a>(&'a self, choice: &'a ProjectChoice) -> BTreeSet<&'a str> {
        let stated = self.stated.values().filter(|stated| self.covers(choice, stated, None));
        let is_chosen = |thread: &str| self.is_thread_chosen(choice, thread) == Some(true);
        let checkouts = self.folders.iter().filter(|(thread, _)| is_chosen(thread));
        let places = stated.map(|stated| &stated.place).chain(checkouts.map(|(_, folder)| folder));
        places.chain(&choice.places).map(String::as_str).filter(|it| is_folder(it)).collect()
    }
}

/// What is known about each `stated` remote or folder. `checkouts` are the pairs of folder and
/// remote that some thread stated together. Nothing else joins a folder to a remote, since two
/// projects may well have one last name.
fn stated_places(
    stated: &BTreeSet<&str>,
    checkouts: &BTreeSet<(String, String)>,
    aliases: &[Alias],
) -> BTreeMap<String, StatedPlace> {
    let places: BTreeSet<_> = stated.iter().map(|place| canonical(place)).collect();
    let (mut by_folder, mut folders) = <(Places, Places)>::default();
    for (folder, remote) in checkouts {
        by_folder.entry(folder).or_default().push(remote);
        folders.entry(remote).or_default().push(folder);
    }
    let remote_of = |folder: &str| unanimous(by_folder.get(folder)?.iter().copied());
    let alias_of = |place: &str| {
        let alias =
            |place| aliases.iter().find(|alias| alias.place == place && !alias.name.is_empty());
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
    let described = stated.iter().map(|&stated| {
        let place = canonical(hashed.get(stated).copied().unwrap_or(stated));
        (stated.to_owned(), StatedPlace { name: name(&place), place })
    });
    described.collect()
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
