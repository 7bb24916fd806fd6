//! Reads a store that is a tree of JSON files: each session, then its messages, each with its
//! parts.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use super::choice::SessionChoice;
use crate::read::driver::feed::{self, FeedError};
use crate::read::encoding;
use crate::runtimes::Tree;
use crate::{Capture, Error, MAX_EVENT_BYTES};

/// How many of the sessions that changed last have all their files checked for changes in place.
const RECENT_SESSIONS: usize = 8;

/// One tree on disk.
#[derive(Clone, Copy)]
pub struct TreeFolder<'a> {
    pub root: &'a Path,
    pub spec: &'static Tree,
}

/// The entries of `folder` in order of name. A folder that is not there has none.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listed = match folder.read_dir() {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(Vec::new());
        }
        listed => listed?,
    };
    let mut paths = listed.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn json_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    // macOS puts a `._NAME` beside each file that it copies to another file system.
    let is_json = |path: &PathBuf| {
        path.extension().is_some_and(|last| last == "json")
            && !id(path).starts_with('.')
            && path.is_file()
    };
    Ok(entries(folder)?.into_iter().filter(is_json).collect())
}

fn id(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let file = fs::metadata(path).ok()?;
    Some((file.len(), file.modified().ok()?))
}

/// Whether a file under `folder` has a key that ends in `tokens` or `Tokens`.
fn holds_counts(folder: &Path) -> bool {
    let files =
        WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|entry| File::open(entry.path()).ok()).any(|file| {
        let mut text = Vec::new();
        let is_read =
            encoding::to_utf8(file).take(MAX_EVENT_BYTES as u64).read_to_end(&mut text).is_ok();
        is_read && memchr::memmem::find(&text, b"okens\":").is_some()
    })
}

impl TreeFolder<'_> {
    /// Whether the folder is laid out as its spec says.
    pub fn matches_spec(self) -> bool {
        let Tree { name, levels, session_prefix, .. } = self.spec;
        let has_session = || {
            self.sessions()
                .is_ok_and(|files| files.iter().any(|file| id(file).starts_with(session_prefix)))
        };
        self.root.join(levels[1]).is_dir()
            && self.root.join(levels[2]).is_dir()
            && self.root.ends_with(name)
            || self.root.join(levels[0]).is_dir() && has_session()
    }

    fn sessions(self) -> io::Result<Vec<PathBuf>> {
        let projects = entries(&self.root.join(self.spec.levels[0]))?;
        Ok(projects
            .iter()
            .map(|project| json_files(project))
            .collect::<io::Result<Vec<_>>>()?
            .concat())
    }

    /// The folder with the children of `file`. Level 0 is a session, 1 a message and 2 a part.
    fn children(self, file: &Path, level: usize) -> Option<PathBuf> {
        Some(self.root.join(self.spec.levels.get(level + 1)?).join(id(file)))
    }

    /// Adds `file` and then its descendants, in the order in which they are read.
    fn gather(self, file: PathBuf, level: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
        let children = self.children(&file, level).map(|folder| json_files(&folder)).transpose()?;
        files.push(file);
        children.into_iter().flatten().try_for_each(|child| self.gather(child, level + 1, files))
    }

    fn files_of(self, sessions: impl IntoIterator<Item = PathBuf>) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        sessions.into_iter().try_for_each(|session| self.gather(session, 0, &mut files))?;
        Ok(files)
    }

    /// Every file of every session.
    pub fn files(self) -> io::Result<Vec<PathBuf>> {
        self.files_of(self.sessions()?)
    }

    /// Feeds `capture` every session, and adds a gap if token counts lie in files that no session
    /// leads to.
    pub fn feed_all(self, capture: &mut Capture) -> Result<(), Error> {
        let mut work = || -> Result<(), FeedError> {
            let files = self.files()?;
            feed_files(&files, capture)?;
            // Usage whose session or message was deleted is not counted, since it may be a fork's
            // copy. It is a gap instead.
            let reached: HashSet<_> = files.iter().filter_map(|file| file.parent()).collect();
            for level in &self.spec.levels[1..] {
                let folders = entries(&self.root.join(level))?;
                if folders.iter().any(|folder| !reached.contains(&**folder) && holds_counts(folder))
                {
                    capture.mark_incomplete();
                }
            }
            let known = || self.spec.levels.iter().chain(self.spec.other_folders);
            let is_unknown =
                |path: &PathBuf| path.is_dir() && !known().any(|name| path.ends_with(name));
            if entries(self.root)?.iter().any(|folder| is_unknown(folder) && holds_counts(folder)) {
                capture.mark_unknown_usage();
            }
            Ok(())
        };
        work().map_err(|failure| failure.into_error(&capture.source().origin))
    }
}

/// Feeds `files` to `capture`. A report cites a file by its position in this list, in place of a
/// line.
fn feed_files(files: &[PathBuf], capture: &mut Capture) -> Result<(), FeedError> {
    for (number, file) in (1..).zip(files) {
        let file = File::open(file)?;
        capture.begin_file(number);
        if file.metadata()?.len() == 0 {
            capture.mark_incomplete();
        }
        feed::from_reader(capture, encoding::to_utf8(file), |_| {})?;
        capture.end_file()?;
    }
    Ok(())
}

/// The length and modification time of each of some paths.
type Stamps = Vec<Option<(u64, SystemTime)>>;

/// How far a tree has been read. A session that has changed is read again as a whole.
#[derive(Default)]
pub struct Cursor {
    /// For each session, its [`shallow_stamps`] and the stamps of all its files.
    sessions: HashMap<PathBuf, (Stamps, Stamps)>,
    /// The sessions that changed last, oldest first.
    recent: Vec<PathBuf>,
    /// The parent of each session, by their ids.
    parents: HashMap<String, Option<String>>,
}

/// The stamps of a session's own file and of its folder of messages. They change when a message is
/// added, but not when one is rewritten.
fn shallow_stamps(tree: TreeFolder<'_>, session: &Path) -> Stamps {
    vec![stamp(session), tree.children(session, 0).as_deref().and_then(stamp)]
}

impl Cursor {
    pub fn at_end(tree: TreeFolder<'_>) -> Self {
        let sessions = tree.sessions().unwrap_or_default().into_iter();
        let sessions =
            sessions.map(|session| (session.clone(), (shallow_stamps(tree, &session), Vec::new())));
        Self { sessions: sessions.collect(), ..Self::default() }
    }

    pub fn advance(
        &mut self,
        tree: TreeFolder<'_>,
        choice: SessionChoice<'_>,
        capture: &mut Capture,
    ) -> Result<(), Error> {
        self.try_advance(tree, choice, capture)
            .map_err(|failure| failure.into_error(&capture.source().origin))
    }

    fn try_advance(
        &mut self,
        tree: TreeFolder<'_>,
        choice: SessionChoice<'_>,
        capture: &mut Capture,
    ) -> Result<(), FeedError> {
        let mut sessions = tree.sessions()?;
        if let SessionChoice::Families(roots) = choice {
            self.keep_families(&mut sessions, roots, tree.spec);
        }
        for session in sessions {
            let present = shallow_stamps(tree, &session);
            let known = self.sessions.get(&session);
            let is_watched = match choice {
                SessionChoice::Recent => self.recent.contains(&session),
                SessionChoice::Known => known.is_some_and(|(_, all)| !all.is_empty()),
                SessionChoice::Families(_) => true,
            };
            if !is_watched && known.is_some_and(|(shallow_stamps, _)| *shallow_stamps == present) {
                continue;
            }
            let files = tree.files_of([session.clone()])?;
            let all: Stamps = files.iter().map(|file| stamp(file)).collect();
            // A file that the agent is rewriting is empty for a moment, so its session waits for
            // the next reading.
            let is_torn = all.iter().flatten().any(|&(len, _)| len == 0)
                && !matches!(choice, SessionChoice::Known);
            if is_torn || known.is_some_and(|(_, known)| *known == all) {
                continue;
            }
            feed_files(&files, capture)?;
            self.recent.retain(|other| *other != session);
            self.recent.push(session.clone());
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_SESSIONS));
            self.sessions.insert(session, (present, all));
        }
        Ok(())
    }

    /// Keeps only those of `sessions` that are in `roots` or descend from one of them.
    fn keep_families(
        &mut self,
        sessions: &mut Vec<PathBuf>,
        roots: &BTreeSet<String>,
        spec: &Tree,
    ) {
        for session in sessions
            .iter()
            .filter(|session| !self.parents.contains_key(&id(session)))
            .collect::<Vec<_>>()
        {
            let info = fs::read(session)
                .ok()
                .and_then(|text| serde_json::from_slice::<serde_json::Value>(&text).ok());
            self.parents.extend(
                info.map(|info| (id(session), info[spec.parent_key].as_str().map(str::to_owned))),
            );
        }
        sessions.retain(|session| {
            let lineage =
                std::iter::successors(Some(id(session)), |id| self.parents.get(id)?.clone());
            lineage.take(self.parents.len() + 1).any(|id| roots.contains(&id))
        });
    }
}
