//! Remembers how far each capture was read. An unchanged file then costs a `stat`, and a grown one
//! costs a checksum of its old bytes and the parsing of its new ones.
//!
//! An [`CacheEntry`] holds a [paused](crate::Capture::pause) capture, and the proof by which its
//! file is recognised. After any fault here the caller reads the file as if there were no cache, so
//! functions return `None` in place of an error.

mod database;
mod entry;
#[cfg(feature = "ledger")]
mod notes;
mod reading;

use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::database::{Database, Key};
use self::entry::CacheEntry;
#[cfg(feature = "ledger")]
pub(crate) use self::notes::{Notes, hash};
pub(crate) use self::reading::{CachedFile, RESUMED_BYTES};

/// Where a [`Reader`](super::Reader) keeps what it has read. It changes no answer, holds no
/// content, and may be deleted at any time. Any number of threads and processes may share one.
///
/// ```
/// use truetally::Options;
/// use truetally::read::{Cache, Reader, Search};
///
/// let folder = tempfile::tempdir()?;
/// let reader = Reader::new(Options::default()).with_cache(Some(Cache::in_folder(folder.path())));
/// let search = Search::new(["corpus/codex/0.177.3/resume"]);
/// let (first, again) = (reader.read(&search)?.summary()?, reader.read(&search)?.summary()?);
/// assert_eq!(first.digest, again.digest);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cache(Arc<Mutex<Database>>);

impl Cache {
    /// The cache in `folder`. The folder and the file are made when they are first needed.
    pub fn in_folder(folder: &Path) -> Self {
        Self::in_file(folder.join("truetally-cache.db"))
    }

    /// The cache in the platform's cache folder, if the user has one.
    pub fn of_user() -> Option<Self> {
        Some(Self::in_folder(&dirs::cache_dir()?.join("truetally")))
    }

    pub(crate) fn in_file(path: PathBuf) -> Self {
        // SQLite gives some relative names a meaning, such as `file:`.
        Self(Arc::new(Mutex::new(Database::new(path::absolute(&path).unwrap_or(path)))))
    }

    /// Deletes everything in the cache.
    ///
    /// # Errors
    ///
    /// If the cache's file cannot be deleted.
    pub fn clear(&self) -> io::Result<()> {
        self.lock().clear()
    }

    /// Writes the entries that are still queued.
    pub(crate) fn flush(&self) {
        self.lock().flush();
    }

    /// Stores a `note` about a file that is no capture. A ledger notes in this way that its own
    /// file was checked.
    #[cfg(feature = "ledger")]
    pub(crate) fn remember(&self, path: &Path, note: &impl serde::Serialize) {
        let mut database = self.lock();
        if let Some((key, value)) = Key::new(path, "").zip(rmp_serde::to_vec_named(note).ok())
            && database.is_writable()
        {
            database.put(key, value);
            database.flush();
        }
    }

    /// Returns the note that was last [remembered](Self::remember) about `path`. This never creates
    /// the cache's file.
    #[cfg(feature = "ledger")]
    pub(crate) fn recall<T: serde::de::DeserializeOwned>(&self, path: &Path) -> Option<T> {
        let mut database = Some(self.lock()).filter(|database| database.exists())?;
        let key = Key::new(path, "")?;
        let row = database.get(&key);
        database.release();
        rmp_serde::from_slice(&row?.checked(&key)?).ok()
    }

    /// Looks up an entry. Other processes cannot write until the next [`release`](Self::release) or
    /// flush.
    fn get(&self, key: &Key) -> Option<CacheEntry> {
        let row = self.lock().get(key)?;
        CacheEntry::decode(row.checked(key)?)
    }

    /// Lets other processes write again. Call this before work that may take long, such as parsing
    /// a file.
    pub(crate) fn release(&self) {
        self.lock().release();
    }

    fn put(&self, key: Key, entry: &CacheEntry) {
        if let Some(value) = entry.encode() {
            self.lock().put(key, value);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Database> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
