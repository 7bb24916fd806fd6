//! A ledger's proof: the length and the SHA-256 of the bytes that were read.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest, Sha256};

use super::change::{Change, Proof};
use crate::read::file_range::FileRange;
use crate::read::open;

/// The length and hash of the first `bytes` of a capture, as they lie on disk. Ledgers store this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub bytes: u64,
    pub sha256: String,
}

impl Proof for Extent {
    fn compare(&self, path: &Path) -> io::Result<Change<'static>> {
        let is_prefix = || prefixes(path, &[self.bytes]).is_ok_and(|found| found.contains(self));
        Ok(Change::between(self.bytes, path.metadata()?.len(), is_prefix))
    }
}

/// The known prefixes of the file or stream that a new reading came from. With them, a ledger
/// compares that reading with any number of stored ones after one pass over the bytes.
pub struct Prefixes {
    /// The length of the new reading. A prefix may be longer, if the file has grown since.
    len: u64,
    known: Vec<Extent>,
}

impl Prefixes {
    /// The prefixes that were `noted` while the bytes of `whole` were read. A stream has no others,
    /// since it cannot be read again.
    pub fn noted(whole: &Extent, noted: Vec<Extent>) -> Self {
        Self { len: whole.bytes, known: noted }
    }

    /// The prefixes at `lengths` of the file at `path`, from which `whole` was read. The file is
    /// hashed again only if some length was not `noted` during that reading.
    pub fn of_file(path: &Path, whole: &Extent, mut noted: Vec<Extent>, lengths: &[u64]) -> Self {
        noted.push(whole.clone());
        if lengths.iter().all(|&len| noted.iter().any(|prefix| prefix.bytes == len)) {
            return Self::noted(whole, noted);
        }
        // If the file has been replaced or deleted since it was read, only `whole` is known.
        let found = prefixes(path, &[lengths, &[whole.bytes]].concat()).ok();
        let found = found.filter(|found| found.contains(whole));
        Self::noted(whole, found.unwrap_or_else(|| vec![whole.clone()]))
    }

    /// Those of the stored readings `old` that the file at `path` starts with, either as it lies on
    /// disk or once it is decompressed. There are none if the file no longer starts with `whole`.
    pub fn moved_into(path: &Path, whole: &Extent, old: &[&Extent]) -> Vec<Extent> {
        let lengths: Vec<_> = old.iter().map(|extent| extent.bytes).collect();
        let mut found = raw_and_text_prefixes(path, whole, &lengths).unwrap_or_default();
        found.retain(|prefix| old.contains(&prefix));
        found
    }

    /// Says what has become of the stored reading `old` in the new reading.
    pub fn change_since(&self, old: &Extent) -> Change<'static> {
        Change::between(old.bytes, self.len, || self.known.contains(old))
    }

    /// Whether the stored reading `old` went further into the same bytes than the new one.
    pub fn is_behind(&self, old: &Extent) -> bool {
        old.bytes > self.len && self.known.contains(old)
    }
}

/// Hashes a capture, and notes the hash so far at certain lengths, called marks. A ledger sets a
/// mark at the length of each stored reading, to learn whether the capture starts with it.
#[derive(Debug, Default)]
pub struct Hasher {
    sha256: Sha256,
    bytes: u64,
    /// The marks that have not been reached yet.
    marks: BTreeSet<u64>,
    prefixes: Vec<Extent>,
}

/// The state of a hash, from which another process can go on. It is taken at the end of a 64-byte
/// block, when the hasher's buffer holds none of the file's bytes.
#[derive(Serialize, Deserialize)]
pub struct HashState {
    bytes: u64,
    sha256: Vec<u8>,
}

impl Hasher {
    /// Hashes the first `len` bytes of `file`, starting `from` the state of an earlier hash.
    /// `marks` that lie before that state are passed over. Also returns a state for the next time,
    /// which covers at most `resumable_len` bytes.
    pub fn resume(
        from: Option<&HashState>,
        marks: &[u64],
        file: &File,
        resumable_len: u64,
        len: u64,
    ) -> io::Result<(Self, HashState)> {
        const BLOCK_BYTES: u64 = 64;
        let restore = |state: &HashState| {
            Some((Sha256::deserialize(state.sha256.as_slice().try_into().ok()?).ok()?, state.bytes))
        };
        let (sha256, bytes) = from.and_then(restore).unwrap_or_default();
        let marks = marks.iter().copied().filter(|&mark| mark >= bytes).collect();
        let mut hasher = Self { sha256, bytes, marks, prefixes: Vec::new() };
        let hash_to = |hasher: &mut Self, end| {
            let slice = FileRange { file, range: hasher.bytes..end };
            io::copy(&mut io::BufReader::with_capacity(64 * 1024, slice), hasher)
        };
        hash_to(&mut hasher, resumable_len - resumable_len % BLOCK_BYTES)?;
        let state = HashState { bytes: hasher.bytes, sha256: hasher.sha256.serialize().to_vec() };
        hash_to(&mut hasher, len)?;
        Ok((hasher, state))
    }

    pub fn with_marks(marks: impl IntoIterator<Item = u64>) -> Self {
        let mut hasher = Self { marks: marks.into_iter().collect(), ..Self::default() };
        // A mark at length 0 is reached before any byte comes.
        hasher.update(&[]);
        hasher
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        while let Some(ahead) = self.marks.first().map(|mark| mark - self.bytes)
            && ahead <= bytes.len() as u64
        {
            let (before, after) = bytes.split_at(ahead as usize);
            self.take_in(before);
            self.prefixes.push(self.extent());
            self.marks.pop_first();
            bytes = after;
        }
        self.take_in(bytes);
    }

    fn take_in(&mut self, bytes: &[u8]) {
        self.sha256.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    /// The extent of all the bytes so far.
    pub fn extent(&self) -> Extent {
        Extent { bytes: self.bytes, sha256: hex::encode(self.sha256.clone().finalize()) }
    }

    /// The extent at each mark that was reached.
    pub fn prefixes(&self) -> &[Extent] {
        &self.prefixes
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hashes the file at `path`, and returns its extent at each of `lengths` that it reaches.
fn prefixes(path: &Path, lengths: &[u64]) -> io::Result<Vec<Extent>> {
    let mut hasher = Hasher::with_marks(lengths.iter().copied());
    let longest = lengths.iter().copied().max().unwrap_or(0);
    io::copy(&mut File::open(path)?.take(longest), &mut hasher)?;
    Ok(hasher.prefixes)
}

/// The extents at `lengths` of the file at `path`, both as it lies on disk and decompressed.
/// Returns none if the file no longer starts with `whole`.
fn raw_and_text_prefixes(path: &Path, whole: &Extent, lengths: &[u64]) -> io::Result<Vec<Extent>> {
    let hasher = || Hasher::with_marks(lengths.iter().copied());
    let mut hashing = HashingReader::new(File::open(path)?.take(whole.bytes), hasher());
    let mut text = hasher();
    let decoded = open::bytes(hashing.clone())?;
    if decoded.is_compressed {
        // If the compressed data breaks off, the prefixes before the break are still valid.
        let _ = io::copy(&mut decoded.take(lengths.iter().copied().max().unwrap_or(0)), &mut text);
    }
    io::copy(&mut hashing, &mut io::sink())?;
    let raw = hashing.into_hasher();
    Ok(if raw.extent() == *whole { [raw.prefixes, text.prefixes].concat() } else { Vec::new() })
}

/// A reader that hashes every byte read through it. Clones share the hash, so the caller can still
/// get it after a decompressor has taken ownership of the reader.
pub struct HashingReader<R>(Arc<Mutex<(R, Hasher)>>);

impl<R> HashingReader<R> {
    pub fn new(source: R, hasher: Hasher) -> Self {
        Self(Arc::new(Mutex::new((source, hasher))))
    }

    pub fn into_hasher(self) -> Hasher {
        std::mem::take(&mut self.lock().1)
    }

    fn lock(&self) -> MutexGuard<'_, (R, Hasher)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R> Clone for HashingReader<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (source, hasher) = &mut *self.lock();
        let count = source.read(buffer)?;
        hasher.update(&buffer[..count]);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_has_its_own_hash_however_the_bytes_are_cut() {
        let text = b"0123456789";
        let alone = |len: usize| {
            let mut hasher = Hasher::default();
            hasher.update(&text[..len]);
            hasher.extent()
        };
        for chunk in 1..=text.len() {
            let mut hasher = Hasher::with_marks([10, 0, 4, 3, 11]);
            text.chunks(chunk).for_each(|bytes| hasher.update(bytes));
            assert_eq!(hasher.prefixes(), [0, 3, 4, 10].map(alone));
        }
    }
}
