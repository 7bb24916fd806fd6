//! Reads the stores in which a runtime keeps its sessions: a database, or a tree of JSON files.
//!
//! Callers know a store only by its path and through this module. They never assume that it is
//! SQLite, or one file.

mod changes;
mod choice;
mod sqlite;
mod tree;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use self::choice::SessionChoice;
use self::sqlite::SIDE_FILES;
pub use self::sqlite::{has_irregular_side_file, side_file};
use self::tree::TreeFolder;
use crate::runtimes::{Container, Tree};
use crate::{Capture, Error, Filter, Format, Options, Origin, State};

/// Whether the file or folder at `path` is a store, going by what it holds.
pub fn is_store(path: &Path) -> bool {
    if path.is_dir() {
        return tree(path).is_some();
    }
    let mut magic = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut magic)).is_ok()
        && has_store_magic(&magic)
}

/// Whether a file with these first eight bytes is a store.
pub fn has_store_magic(magic: &[u8]) -> bool {
    magic == b"SQLite f"
}

/// Whether `path` has the name that a runtime gives its store, such as `opencode.db`.
pub fn has_store_name(path: &Path) -> bool {
    Format::by_name(path).is_some_and(is_store_format)
}

/// The format that the name of `path` implies, unless that format is a store's.
pub fn text_format_by_name(path: &Path) -> Option<Format> {
    Format::by_name(path).filter(|&format| !is_store_format(format))
}

/// Whether the name is that of a renamed or packed store, such as `opencode.db.bak`.
pub fn looks_like_store(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let has_extension = |wanted| name.split('.').skip(1).any(|extension| extension == wanted);
    let mut stores = Format::ALL.iter().filter(|&&format| is_store_format(format));
    (stores.any(|format| name.starts_with(format.runtime().name())) || has_store_name(path))
        && ["db", "sqlite", "sqlite3"].into_iter().any(has_extension)
        && !SIDE_FILES.iter().any(|suffix| name.ends_with(suffix))
        && !["sha256", "md5", "lock", "json", "txt", "log"].into_iter().any(has_extension)
}

/// The store to which the file at `path` belongs, going by its name. For `opencode.db-wal` that is
/// `opencode.db`.
pub fn owner(path: &Path) -> Option<PathBuf> {
    if let Some(name) = path.file_name()?.to_str()?.strip_suffix("-wal") {
        return Some(path.with_file_name(name));
    }
    // A file of a tree lies at `ROOT/LEVEL/PARENT/FILE`, so its level is at most two folders up.
    let is_level = |folder: &&Path| {
        trees().flat_map(|(_, spec)| spec.levels).any(|level| folder.ends_with(level))
    };
    let root = path
        .ancestors()
        .take(3)
        .filter(is_level)
        .filter_map(Path::parent)
        .find(|root| tree(root).is_some());
    root.map(Path::to_owned)
}

/// The regular files that hold the store's content, in a fixed order. The content changes only if
/// one of them does.
pub fn files(path: &Path) -> Vec<PathBuf> {
    if let Some((_, tree)) = tree(path) {
        return tree.files().unwrap_or_default();
    }
    let log = sqlite::side_file(path, "-wal");
    [path.to_owned()].into_iter().chain(log.is_file().then_some(log)).collect()
}

/// The format of the store at `path`, even if it is empty.
pub fn format(path: &Path) -> Format {
    tree(path).map_or_else(|| sqlite::format(path), |(format, _)| format)
}

fn trees() -> impl Iterator<Item = (Format, &'static Tree)> {
    Format::ALL.iter().filter_map(|&format| match format.spec().container {
        Container::Tree(spec) => Some((format, spec)),
        _ => None,
    })
}

/// Whether a tree may have a folder of this name. A folder with no such folder in it is no store.
#[cfg(feature = "ledger")]
pub fn is_level_of_tree(name: &std::ffi::OsStr) -> bool {
    trees().flat_map(|(_, spec)| spec.levels).any(|level| Path::new(level).starts_with(name))
}

/// The tree at `root` with its format, if the folder is laid out like one.
fn tree(root: &Path) -> Option<(Format, TreeFolder<'_>)> {
    trees()
        .map(|(format, spec)| (format, TreeFolder { root, spec }))
        .find(|(_, tree)| tree.matches_spec())
}

/// Whether captures of this format are stores.
pub fn is_store_format(format: Format) -> bool {
    matches!(format.spec().container, Container::Database(_) | Container::Tree(_))
}

/// Starts a capture, and feeds it the whole store.
pub fn read(
    path: &Path,
    origin: &Origin,
    options: &Options,
    filter: &Filter,
) -> Result<Capture, Error> {
    let start = || start(path, origin, options).with_filter(filter.clone());
    let Some((_, tree)) = tree(path) else {
        return sqlite::read(path, origin, options.strict, start);
    };
    let mut capture = start();
    tree.feed_all(&mut capture)?;
    Ok(capture)
}

/// How far a store has been read.
#[derive(Default)]
pub struct Cursor {
    rows: changes::Cursor,
    files: tree::Cursor,
}

impl Cursor {
    /// A cursor past what is there now.
    pub fn at_end(path: &Path) -> Self {
        match tree(path) {
            Some((_, tree)) => Self { files: tree::Cursor::at_end(tree), ..Self::default() },
            None => Self { rows: changes::Cursor::at_end(path), ..Self::default() },
        }
    }

    /// Reads the sessions that have changed and returns their facts, or `None` if there are none.
    pub fn advance(
        &mut self,
        path: &Path,
        origin: &Origin,
        options: &Options,
        choice: SessionChoice<'_>,
    ) -> Result<Option<State>, Error> {
        let start = || start(path, origin, options);
        let mut capture = match tree(path) {
            Some((_, tree)) => {
                let mut capture = start();
                self.files.advance(tree, choice, &mut capture)?;
                capture
            }
            None => self.rows.advance(path, origin, choice, start)?,
        };
        if capture.source().events > 0 {
            return capture.finish().map(Some);
        }
        // No row was read, but the capture may hold a gap for usage in an unknown table.
        let gaps = capture.take();
        let has_gaps = gaps.records().next().is_some();
        Ok(has_gaps.then_some(gaps))
    }
}

/// The top-level sessions that were given a prompt which satisfies `matches`, at the time `since`
/// or later. A tree gives none, since only the releases with a database have a client that may
/// print nothing.
pub fn prompted(
    path: &Path,
    origin: &Origin,
    since: i64,
    matches: impl Fn(&str) -> bool,
) -> Result<HashSet<String>, Error> {
    if path.is_dir() { Ok(HashSet::new()) } else { changes::prompted(path, origin, since, matches) }
}

/// Starts a capture that takes a store's rows as events.
fn start(path: &Path, origin: &Origin, options: &Options) -> Capture {
    let options = Options { format: Some(format(path)), pointer: None, ..options.clone() };
    Capture::new(origin.clone(), &options)
}
