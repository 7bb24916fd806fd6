//! Says whether a file is the same as when it was read, or has grown, moved or been replaced.
//!
//! Inodes cannot: a rewrite keeps the inode and changes the text, and compression does the reverse.
//! So a [`Checkpoint`] describes the bytes that were read, and a [`Change`] is what has become of
//! them. A [`Stamp`] only spares the look, where nothing can have changed.

mod edges;
mod extent;
mod sample;
mod stamp;

use std::io;
use std::path::Path;

pub use self::edges::Edges;
pub use self::extent::{Extent, HashState, Hasher, Tap, prefixes, starts};
pub use self::sample::Sample;
pub use self::stamp::Stamp;

/// What has become of the bytes that were read from a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// They are there, and nothing follows them.
    Same,
    /// They are there, and more follows.
    Grown,
    /// They are not there, and this other file starts with them.
    Moved(&'a Path),
    /// Other bytes are there, or none.
    Replaced,
}

impl Change<'_> {
    /// Whether the bytes are still at their path.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::Same | Self::Grown)
    }
}

/// Evidence of the bytes that were read from the start of a capture.
///
/// [`Edges`] cost nothing to check and stay in memory. An [`Extent`] is a hash that can be stored.
pub trait Checkpoint {
    /// Whether more follows the bytes in the file at `path`, or `None` if it starts with others.
    fn is_followed_in(&self, path: &Path) -> io::Result<Option<bool>>;

    /// What has become of the bytes at `path`. They may have moved to any of the paths `elsewhere`.
    fn change<'a>(&self, path: &Path, elsewhere: impl IntoIterator<Item = &'a Path>) -> Change<'a> {
        let look = |path: &Path| path.is_file().then(|| self.is_followed_in(path).ok()?).flatten();
        match look(path) {
            Some(false) => Change::Same,
            Some(true) => Change::Grown,
            None => {
                let moved = elsewhere.into_iter().find(|other| look(other).is_some());
                moved.map_or(Change::Replaced, Change::Moved)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn both_kinds_of_checkpoint_tell_the_same_changes() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["a", "b"].map(|name| folder.path().join(name));
        let (mut edges, mut hasher) = (Edges::default(), Hasher::default());
        io::copy(&mut edges.extend_from(&b"one\ntwo\n"[..]), &mut hasher).unwrap();
        for (here, there, expected) in [
            ("one\ntwo\n", "one\ntwo\n", Change::Same),
            ("one\ntwo\nthree", "", Change::Grown),
            ("new\n", "one\ntwo\nthree", Change::Moved(&other)),
            ("one\n", "two\n", Change::Replaced),
            ("uno\ntwo\n", "", Change::Replaced),
        ] {
            fs::write(&path, here).unwrap();
            fs::write(&other, there).unwrap();
            assert_eq!(edges.change(&path, [&*other]), expected, "{here:?}");
            assert_eq!(hasher.extent().change(&path, [&*other]), expected, "{here:?}");
        }
    }
}
