//! Says whether a file is the same as when it was read, or has grown, moved or been replaced.
//!
//! An inode cannot say that: a rewrite keeps the inode and changes the text, and compression does
//! the reverse. So each user keeps a proof of the bytes that it read, and gets a [`Change`] from
//! it.
//!
//! | Proof | User | Why that one |
//! |---|---|---|
//! | [`Snapshot`] | The cache | Its CRC-32 of every byte costs little beside parsing |
//! | [`Extent`] | A ledger | Its SHA-256 is part of the ledger's format, and is valid on any machine |
//! | [`Edges`] | A follower | It is checked ten times a second, so its cost must not grow with the file |
//!
//! A [`Stamp`] proves nothing about bytes. It only spares the check when a file is untouched.

mod change;
mod edges;
mod extent;
mod snapshot;
mod stamp;

pub use self::change::{Change, Proof};
pub use self::edges::Edges;
pub use self::extent::{Extent, HashState, Hasher, HashingReader, Prefixes};
pub use self::snapshot::{Checksum, Snapshot};
pub use self::stamp::Stamp;

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn all_proofs_tell_the_same_changes() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["a", "b"].map(|name| folder.path().join(name));
        let (mut edges, mut hasher) = (Edges::default(), Hasher::default());
        let text = b"one\ntwo\n";
        edges.extend(text);
        hasher.update(text);
        let checksum = Checksum { len: text.len() as u64, crc32: crc32fast::hash(text) };
        let snapshot = Snapshot { checksum: Some(checksum), ..Snapshot::default() };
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
            // The cache does not look for a moved file.
            let in_place =
                snapshot.change_in(&File::open(&path).unwrap(), &Stamp::of(&path).unwrap());
            assert_eq!(in_place, edges.change(&path, []), "{here:?}");
        }
    }
}
