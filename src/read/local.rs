//! Where this user's agents keep their records.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::store;
use crate::runtimes::{Files, Runtime};

/// One file or folder in which a runtime may keep records.
pub(crate) struct RecordLocation {
    pub path: PathBuf,
    /// The runtime's environment variable that chose this location, such as `CODEX_HOME`, with its
    /// value.
    chosen_by: Option<(&'static str, PathBuf)>,
}

impl RecordLocation {
    /// Returns the path at fault and the reason, if records may be hidden here, as behind a broken
    /// link. A location that simply does not exist hides nothing, since its runtime was never used.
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
    locations().into_iter().map(|location| location.path).collect()
}

pub(crate) fn locations() -> Vec<RecordLocation> {
    Runtime::agents().flat_map(|runtime| locations_of(&runtime.files)).collect()
}

/// The folder that a runtime's variable names, or else its default folders.
pub(crate) fn folders(files: &Files) -> Vec<PathBuf> {
    match files.variable.and_then(variable) {
        Some(folder) => vec![folder],
        None => {
            files.defaults.iter().filter_map(|name| Some(env::home_dir()?.join(name))).collect()
        }
    }
}

/// The locations of one runtime's records, under the folder that its variable names or else under
/// its default folders.
fn locations_of(files: &Files) -> Vec<RecordLocation> {
    let chosen = |name: &'static str| Some((name, variable(name)?));
    let chosen_folder = files.variable.and_then(chosen);
    let folders = folders(files);
    let chosen_by = chosen_folder.filter(|_| !files.is_variable_shared);
    let mut locations = Vec::new();
    for folder in &folders {
        let paths = files.entries.iter().flat_map(|entry| expand(folder, entry));
        for path in paths {
            if locations.iter().all(|location: &RecordLocation| location.path != path) {
                locations.push(RecordLocation { path, chosen_by: chosen_by.clone() });
            }
        }
        if let Some((name, base)) = files.file_variable
            && let Some((name, value)) = chosen(name)
        {
            let path = folder.join(base).join(value);
            locations.retain(|location| location.path != path);
            locations.push(RecordLocation { chosen_by: Some((name, path.clone())), path });
        }
    }
    if let Some(folder) = dirs::config_dir() {
        let paths = files.config_entries.iter().flat_map(|entry| expand(&folder, entry));
        locations.extend(paths.map(|path| RecordLocation { path, chosen_by: None }));
    }
    locations
}

/// The paths under `folder` that match `entry`, which may have a `*` in each of its parts. A pattern
/// whose folder may not be listed is returned as far as it got, so that it is reported.
fn expand(folder: &Path, entry: &str) -> Vec<PathBuf> {
    entry.split('/').fold(vec![folder.to_owned()], |paths, part| {
        let descend = |path: PathBuf| {
            let is_unlisted = path != folder && pattern(&path).is_some() && !path.exists();
            if is_unlisted { vec![path] } else { matching(path.join(part)) }
        };
        paths.into_iter().flat_map(descend).collect()
    })
}

/// If the last name in `path` has a `*`, returns the text before and after the `*`, and the folder.
fn pattern(path: &Path) -> Option<((&str, &str), &Path)> {
    path.file_name()?.to_str()?.split_once('*').zip(path.parent())
}

/// The folders and stores that match the pattern `path`. Returns `path` itself if it is no pattern,
/// or if its folder may not be listed.
fn matching(path: PathBuf) -> Vec<PathBuf> {
    let Some(((start, end), folder)) = pattern(&path) else { return vec![path] };
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return vec![path],
        entries => entries.into_iter().flatten().flatten(),
    };
    let matches = |name: &str| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
    let found = entries.filter(|entry| entry.file_name().to_str().is_some_and(matches));
    let mut paths: Vec<_> = found.map(|entry| entry.path()).collect();
    // A broken link is kept, so that it is reported.
    paths.retain(|path| path.is_dir() || !path.exists() || store::looks_like_store(path));
    paths.sort();
    paths
}

/// Each folder in which a runtime may keep records, with their path in it before any `*` is matched.
#[cfg(feature = "ledger")]
pub(crate) fn patterns() -> Vec<(PathBuf, PathBuf)> {
    let mut patterns = Vec::new();
    for files in Runtime::agents().map(|runtime| &runtime.files) {
        for folder in folders(files) {
            patterns.extend(files.entries.iter().map(|entry| (folder.clone(), entry.into())));
            if let Some((name, base)) = files.file_variable
                && let Some(path) = variable(name).map(|value| folder.join(base).join(value))
            {
                patterns
                    .extend(path.parent().zip(path.file_name()).map(|(a, b)| (a.into(), b.into())));
            }
        }
        let entries = files.config_entries.iter();
        patterns.extend(entries.filter_map(|entry| Some((dirs::config_dir()?, entry.into()))));
    }
    patterns
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The projects' folders that agents have noted beside their records, in the `named` folders of
/// records and, if `is_local`, in the user's own. Gemini CLI's chats have only a hash of theirs.
#[cfg(all(feature = "follow", feature = "gate"))]
pub(crate) fn noted_folders(named: &[PathBuf], is_local: bool) -> Vec<String> {
    use std::io::Read;
    const MAX_PATH_BYTES: u64 = 4096;
    let own = if is_local { local_paths() } else { Vec::new() };
    let mut folders = Vec::new();
    for files in Runtime::agents().map(|runtime| &runtime.files) {
        let Some(note) = files.project_note else { continue };
        let is_entry = |path: &&PathBuf| files.entries.iter().any(|entry| path.ends_with(entry));
        let listings = named.iter().chain(&own).filter(is_entry).flat_map(|path| path.read_dir());
        let notes = listings.flatten().flatten().map(|project| project.path().join(note));
        for file in notes.filter(|path| path.is_file()).flat_map(std::fs::File::open) {
            let mut text = String::new();
            if file.take(MAX_PATH_BYTES).read_to_string(&mut text).is_ok() {
                folders.push(text.trim().to_owned());
            }
        }
    }
    folders
}
