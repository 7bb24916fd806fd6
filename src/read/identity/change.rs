//! The answer that every proof gives.

use std::io;
use std::path::Path;

/// What has become of the bytes that were read from a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// The file holds exactly those bytes.
    Same,
    /// The file starts with those bytes, and has more after them.
    Grown,
    /// The file no longer has those bytes, and the file at this other path starts with them.
    Moved(&'a Path),
    /// The file is gone, was cut or edited, or is another file.
    Replaced,
}

impl Change<'_> {
    /// The change in a file that had `old_len` bytes and now has `new_len`. `starts_alike` checks
    /// whether it still starts with the old bytes, and is not called for a file that has shrunk.
    pub(super) fn between(old_len: u64, new_len: u64, starts_alike: impl FnOnce() -> bool) -> Self {
        if new_len < old_len || !starts_alike() {
            Self::Replaced
        } else if new_len == old_len {
            Self::Same
        } else {
            Self::Grown
        }
    }

    /// Whether the bytes are still at their path.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::Same | Self::Grown)
    }
}

/// Evidence of the bytes that were read from the start of a file, by which they can be found again.
pub trait Proof {
    /// Compares the file at `path` with the bytes. The answer is never [`Change::Moved`].
    fn compare(&self, path: &Path) -> io::Result<Change<'static>>;

    /// Says what has become of the bytes that were at `path`. If they are no longer there, the
    /// files `elsewhere` are searched for them.
    fn change<'a>(&self, path: &Path, elsewhere: impl IntoIterator<Item = &'a Path>) -> Change<'a> {
        // Opening a pipe would block.
        let compare = |path: &Path| match path.is_file() {
            true => self.compare(path).unwrap_or(Change::Replaced),
            false => Change::Replaced,
        };
        let change = compare(path);
        if change.is_in_place() {
            return change;
        }
        let moved = elsewhere.into_iter().find(|other| compare(other).is_in_place());
        moved.map_or(Change::Replaced, Change::Moved)
    }
}
