//! Captures that are no stream of bytes: the stores in which a runtime keeps its sessions.
//!
//! Callers know a store only by its path and through this module. They never assume that it is
//! SQLite, or one file.

mod changes;
mod sqlite;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use self::changes::{Choice, Cursor, prompted};
use crate::{Capture, Error, Filter, Format, Options, Origin, State};

/// What SQLite adds to a database's name for the files that it keeps beside it.
const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// Whether the file or folder at `path` is a store, going by what it holds.
pub fn is_store(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut magic)).is_ok()
        && has_store_magic(&magic)
}

/// Whether a file with these first eight bytes is a store.
pub fn has_store_magic(magic: &[u8]) -> bool {
    magic == b"SQLite f"
}

/// Whether a runtime gives its store this name.
pub fn has_store_name(path: &Path) -> bool {
    super::names::format_by_name(path).is_some_and(is_store_format)
}

/// Whether the name is that of a renamed or packed store, such as `opencode.db.bak`.
pub fn looks_like_store(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let has_extension = |wanted| name.split('.').skip(1).any(|extension| extension == wanted);
    name.starts_with("opencode")
        && ["db", "sqlite", "sqlite3"].into_iter().any(has_extension)
        && !SIDE_FILES.iter().any(|suffix| name.ends_with(suffix))
        && !["sha256", "md5", "lock", "json", "txt", "log"].into_iter().any(has_extension)
}

/// The store of which the file at `path` is a part, going by its name.
pub fn owner(path: &Path) -> Option<PathBuf> {
    Some(path.with_file_name(path.file_name()?.to_str()?.strip_suffix("-wal")?))
}

/// The regular files that hold the store's content, in a fixed order. It changes only if they do.
pub fn files(path: &Path) -> Vec<PathBuf> {
    let log = sqlite::side_file(path, "-wal");
    [path.to_owned()].into_iter().chain(log.is_file().then_some(log)).collect()
}

/// The format of the store at `path`, even if it is empty.
pub fn format(_: &Path) -> Format {
    Format::OpenCodeStore
}

/// Whether captures of this format are stores.
pub fn is_store_format(format: Format) -> bool {
    !matches!(format.spec().container, crate::runtimes::Container::Lines)
}

/// Reads the whole store.
pub fn read(
    path: &Path,
    origin: &Origin,
    options: &Options,
    filter: &Filter,
) -> Result<State, Error> {
    let start = || start(path, origin, options).with_filter(filter.clone());
    sqlite::read(path, origin, options.strict, start)?.finish()
}

/// A capture that takes a store's rows as events.
fn start(path: &Path, origin: &Origin, options: &Options) -> Capture {
    let options = Options { format: Some(format(path)), pointer: None, ..options.clone() };
    Capture::new(origin.clone(), &options)
}
