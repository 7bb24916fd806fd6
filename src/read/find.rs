//! Turns paths into a list of captures.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::{DirEntry, WalkDir};

use super::open::is_stdin;
use super::trial::Trial;
use super::trial_inputs::{self, Trials};
use super::{encoding, local, names, store};
use crate::{Code, Error, Origin};

/// One capture to read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Input {
    /// Where the capture is.
    pub(crate) location: Location,
    /// The capture's name, and what is declared about it.
    pub origin: Origin,
    /// The file was found in a folder and not named, so it is skipped if it is no capture.
    pub(crate) walked: bool,
    /// The trial of a Harbor job that the capture belongs to.
    pub(crate) trial: Option<Arc<Trial>>,
}

/// Where an [`Input`] is.
#[derive(Clone, Debug)]
pub enum Location {
    /// The capture comes on stdin.
    Stdin,
    /// The capture is this file or pipe, or the store in this folder.
    File(PathBuf),
    /// The path cannot be read for this reason, like a folder that may not be entered.
    Unreadable(String),
    /// The path must not be opened, like a pipe in a folder or a loop of links.
    Skipped,
    /// The path is that of the result of a Harbor trial which has not ended.
    Due,
}

/// Which captures to read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Search {
    /// The files and folders to read. `-` is stdin.
    pub paths: Vec<PathBuf>,
    /// Earlier captures, whose usage is left out.
    pub after: Vec<PathBuf>,
    /// This user's own [agent folders](super::local_paths) are read too.
    pub local: bool,
    /// What is declared about every capture. Its path is cited if there is no capture at all.
    pub template: Origin,
    /// Files among the paths that the caller reads in another way, such as states.
    pub(crate) set_apart: HashSet<PathBuf>,
}

impl Search {
    /// A search of these files and folders.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { paths: paths.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A search of this user's own agent folders.
    pub fn local() -> Self {
        Self { local: true, ..Self::default() }
    }

    /// Lists the captures, with those of each folder in order of name. Unless `strict` is set, an
    /// error in a file that was only found in a folder will be a gap.
    ///
    /// # Errors
    ///
    /// If only the user's own folders are searched, and none exists.
    pub fn inputs(&self, strict: bool) -> Result<Vec<Input>, Error> {
        let history = Origin { earlier: true, ..self.template.clone() };
        let mut inputs = find_all(&self.paths, &self.template, strict);
        if !self.set_apart.is_empty() {
            inputs.retain(|input| !self.set_apart.contains(Path::new(&input.origin.path)));
        }
        inputs.splice(..0, find_all(&self.after, &history, strict));
        if self.local {
            inputs.extend(self.local_inputs(strict)?);
        }
        let mut stdin_taken = false;
        inputs.retain(|input| {
            !matches!(input.location, Location::Stdin) || !std::mem::replace(&mut stdin_taken, true)
        });
        for (order, input) in (0..).zip(&mut inputs) {
            input.origin.order = order;
        }
        Ok(inputs)
    }

    fn local_inputs(&self, strict: bool) -> Result<Vec<Input>, Error> {
        let locations = local::locations();
        let mut template = self.template.clone();
        template.keep_going |= !strict;
        let mut inputs = local_faults(&template);
        let present: Vec<_> = locations.iter().filter(|location| location.path.exists()).collect();
        if present.is_empty() && self.paths.is_empty() {
            let fault = locations.iter().find_map(local::RecordLocation::fault);
            let paths: Vec<_> =
                locations.iter().map(|location| location.path.to_string_lossy()).collect();
            let (path, reason) = fault.map_or_else(
                || (paths.join(", "), "Nothing is there. Name a capture, or set CODEX_HOME".into()),
                |(path, reason)| (path.display().to_string(), reason),
            );
            return Err(Error::new(Code::UnreadableInput, &path, None).because(reason + "."));
        }
        inputs.extend(present.iter().flat_map(|location| find(&location.path, &template, strict)));
        Ok(inputs)
    }

    /// The path that the gap `empty-capture` cites if there is no capture at all.
    pub(crate) fn first_path(&self) -> String {
        let local = || self.local.then(local::local_paths)?.into_iter().find(|path| path.exists());
        let first = self.paths.first().cloned().or_else(local);
        first.map_or_else(|| self.template.path.clone(), |path| path.display().to_string())
    }
}

/// An unreadable input for each of the user's own folders that may hide records, such as one behind
/// a broken link.
pub(crate) fn local_faults(template: &Origin) -> Vec<Input> {
    let locations = local::locations();
    let mut faults: Vec<_> = locations.iter().filter_map(local::RecordLocation::fault).collect();
    faults.dedup();
    let input = |(path, reason)| Input::new(path, Location::Unreadable(reason), template, false);
    faults.into_iter().map(input).collect()
}

impl Input {
    /// The file or store to read, if there is one.
    #[cfg(feature = "ledger")]
    pub(crate) fn file(&self) -> Option<&Path> {
        if let Location::File(path) = &self.location { Some(path) } else { None }
    }

    pub(super) fn new(path: &Path, location: Location, template: &Origin, walked: bool) -> Self {
        let origin = Origin { path: path.to_string_lossy().into_owned(), ..template.clone() };
        Self { location, origin, walked, trial: None }
    }
}

/// The file at `path`, or the captures under it in order of name, each with a copy of `template`.
///
/// Each link is followed once, however many ways lead to it.
pub fn find(path: &Path, template: &Origin, strict: bool) -> Vec<Input> {
    find_all(&[path], template, strict)
}

/// Like [`find`], for several `paths`, which may name the parts of one Harbor job.
fn find_all(paths: &[impl AsRef<Path>], template: &Origin, strict: bool) -> Vec<Input> {
    let of_walked = Origin { keep_going: template.keep_going || !strict, ..template.clone() };
    let mut trials = Trials::default();
    for path in paths.iter().map(AsRef::as_ref) {
        let named = |location| (vec![Input::new(path, location, template, false)], Vec::new());
        let (found, clues) = if is_stdin(path) {
            named(Location::Stdin)
        } else if !path.is_dir() || store::is_store(path) {
            named(Location::File(path.to_owned()))
        } else {
            walk(path, template, strict)
        };
        trials.add(path, found, &clues, &of_walked);
    }
    trials.finish()
}

/// The captures under the folder `path`, and the files there that are [clues](trial_inputs::is_clue).
fn walk(path: &Path, template: &Origin, strict: bool) -> (Vec<Input>, Vec<PathBuf>) {
    let (mut inputs, mut clues) = (Vec::new(), Vec::new());
    let mut links = FollowedLinks::default();
    // Entries of one folder differ only in their names, and comparing whole paths is faster than
    // extracting the names.
    let by_name = |a: &DirEntry, b: &DirEntry| a.path().as_os_str().cmp(b.path().as_os_str());
    let mut entries = WalkDir::new(path).follow_links(true).sort_by(by_name).into_iter();
    while let Some(entry) = entries.next() {
        let (at, location) = match &entry {
            Ok(entry) if entry.file_type().is_dir() => {
                let is_store = store::is_store(entry.path());
                if is_store || !links.is_first_visit(entry) {
                    entries.skip_current_dir();
                }
                (entry.path(), is_store.then(|| Location::File(entry.path().to_owned())))
            }
            Ok(entry) => (entry.path(), locate(entry.path(), entry.file_type().is_file())),
            Err(error) => {
                let at = error.path().unwrap_or(path);
                (at, Some(error.io_error().map_or(Location::Skipped, |why| out_of_reach(at, why))))
            }
        };
        if trial_inputs::is_clue(at) {
            clues.push(at.to_owned());
        }
        if let Some(location) = location {
            let mut input = Input::new(at, location, template, at != path);
            input.origin.keep_going |= input.walked && !strict;
            inputs.push(input);
        }
    }
    (inputs, clues)
}

/// Decides what to do with an entry of a folder that is not a folder itself. `None` ignores it. A
/// side file such as `opencode.db-wal` without its database is reported as unreadable.
pub(super) fn locate(path: &Path, is_file: bool) -> Option<Location> {
    if names::is_worth_opening(path) {
        return Some(if is_file { Location::File(path.to_owned()) } else { Location::Skipped });
    }
    let is_orphan = store::owner(path).is_some_and(|store| !store.exists());
    is_orphan.then(|| Location::Unreadable("The store that this belongs to is missing".into()))
}

/// Decides whether an entry that the walk could not read may hide usage. A denied permission always
/// may. A broken link may only if it is named like a capture or a folder of records.
fn out_of_reach(path: &Path, reason: &io::Error) -> Location {
    let is_denied = reason.kind() == io::ErrorKind::PermissionDenied;
    if is_denied || path.is_dir() || names::is_worth_opening(path) || names::is_record_folder(path)
    {
        Location::Unreadable(reason.to_string())
    } else {
        Location::Skipped
    }
}

/// The links to folders that a walk has followed. Without this set, a chain of folders that each
/// have two links to the next would take exponential time.
#[derive(Default)]
pub(crate) struct FollowedLinks(HashSet<PathBuf>);

impl FollowedLinks {
    pub fn is_first_visit(&mut self, folder: &DirEntry) -> bool {
        let link = folder.path_is_symlink().then(|| folder.path().parent()?.canonicalize().ok());
        link.flatten().is_none_or(|parent| self.0.insert(parent.join(folder.file_name())))
    }
}

/// A list of this size holds about two million paths.
const MAX_LIST_BYTES: u64 = 256 << 20;

/// The paths in the file `list`, one per line or separated by NUL. `-` is stdin.
///
/// # Errors
///
/// If the list cannot be read, or is a capture that was given by mistake.
pub fn listed_paths(list: &Path) -> io::Result<Vec<PathBuf>> {
    let source: Box<dyn Read> =
        if is_stdin(list) { Box::new(io::stdin()) } else { Box::new(fs::File::open(list)?) };
    let mut text = Vec::new();
    encoding::settings(source, MAX_LIST_BYTES).read_to_end(&mut text)?;
    let separator = if text.contains(&0) { 0 } else { b'\n' };
    let names =
        text.split(|&byte| byte == separator).map(|name| name.strip_suffix(b"\r").unwrap_or(name));
    // An error would print the entry as a path, and a line of a capture must never be printed.
    if let Some(index) = names.clone().position(|name| name.windows(2).any(|pair| pair == b"{\"")) {
        return Err(io::Error::other(format!("entry {} is JSON, not a path", index + 1)));
    }
    Ok(names.filter(|name| !name.trim_ascii().is_empty()).map(path_from_bytes).collect())
}

#[cfg(unix)]
fn path_from_bytes(name: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name).into()
}

#[cfg(not(unix))]
fn path_from_bytes(name: &[u8]) -> PathBuf {
    String::from_utf8_lossy(name).into_owned().into()
}
