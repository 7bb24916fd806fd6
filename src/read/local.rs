//! Where this user's agents keep their records.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::store;
use crate::runtimes::{Files, Runtime};

/// One file or folder in which a runtime may keep records.
pub(crate) struct Place {
    pub path: PathBuf,
    /// The runtime's own variable that chose the place, with its value.
    chosen_by: Option<(&'static str, PathBuf)>,
}

impl Place {
    /// The path at fault and the reason, if records may be hidden here. A place that is merely
    /// absent hides nothing: its runtime was never used.
    pub fn fault(&self) -> Option<(&Path, String)> {
        if let Some((_, folder)) = pattern(&self.path).filter(|_| !self.path.exists())
            && let Err(error) = folder.read_dir()
            && error.kind() == ErrorKind::PermissionDenied
        {
            return Some((folder, error.to_string()));
        }
        let error = self.path.metadata().err()?;
        if error.kind() != ErrorKind::NotFound {
            return Some((&self.path, error.to_string()));
        }
        if let Some(link) = self.path.ancestors().find(|path| path.is_symlink() && !path.exists()) {
            return Some((link, "This is a broken link".into()));
        }
        let (variable, value) = self.chosen_by.as_ref().filter(|(_, value)| !value.exists())?;
        Some((value, format!("{variable} names this, and nothing is there")))
    }
}

/// Where this user's runtimes keep their records, whether or not anything is there.
pub fn local_paths() -> Vec<PathBuf> {
    places().into_iter().map(|place| place.path).collect()
}

pub(crate) fn places() -> Vec<Place> {
    Runtime::agents().flat_map(|runtime| places_of(&runtime.files)).collect()
}

fn places_of(files: &Files) -> Vec<Place> {
    let chosen = |name: &'static str| Some((name, variable(name)?));
    let chosen_folder = files.variable.and_then(chosen);
    let folders: Vec<_> = match &chosen_folder {
        Some((_, folder)) => vec![folder.clone()],
        None => {
            files.defaults.iter().filter_map(|name| Some(env::home_dir()?.join(name))).collect()
        }
    };
    let chosen_by = chosen_folder.filter(|_| !files.is_variable_shared);
    let mut places = Vec::new();
    for folder in &folders {
        let paths = files.entries.iter().flat_map(|entry| matching(folder.join(entry)));
        for path in paths {
            if places.iter().all(|place: &Place| place.path != path) {
                places.push(Place { path, chosen_by: chosen_by.clone() });
            }
        }
        if let Some((name, base)) = files.file_variable
            && let Some((name, value)) = chosen(name)
        {
            let path = folder.join(base).join(value);
            places.retain(|place| place.path != path);
            places.push(Place { chosen_by: Some((name, path.clone())), path });
        }
    }
    places
}

/// If the name of `path` has a `*`, what comes before and after that, and its folder.
fn pattern(path: &Path) -> Option<((&str, &str), &Path)> {
    path.file_name()?.to_str()?.split_once('*').zip(path.parent())
}

/// The folders and stores that match `path`, or `path` itself if it is no pattern or its folder is
/// closed to us.
fn matching(path: PathBuf) -> Vec<PathBuf> {
    let Some(((start, end), folder)) = pattern(&path) else { return vec![path] };
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return vec![path],
        entries => entries.into_iter().flatten().flatten(),
    };
    let matches = |name: &str| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
    let found = entries.filter(|entry| entry.file_name().to_str().is_some_and(matches));
    let mut paths: Vec<_> = found.map(|entry| entry.path()).collect();
    // A broken link stays, to be reported.
    paths.retain(|path| path.is_dir() || !path.exists() || store::looks_like_store(path));
    paths.sort();
    paths
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
