//! Stores the cache's entries in one SQLite file. Any part of the file may be lost at any time, and
//! that costs only time.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior};

/// Names this build. It is part of every checksum, so an entry that another build wrote is never
/// used. See `build.rs`.
const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("TRUETALLY_READER"));

/// Writes are not synced, so a power cut may damage the file, which is then made anew. SQLite's
/// page cache is small because most entries fit in one page and each is read once.
const SCHEMA: &str = "
    PRAGMA synchronous = OFF;
    PRAGMA page_size = 32768;
    PRAGMA cache_size = 16;
    CREATE TABLE IF NOT EXISTS entry (
        path TEXT NOT NULL,
        variant INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        value BLOB NOT NULL,
        UNIQUE (path, variant)
    ) STRICT;
    CREATE TABLE IF NOT EXISTS note (
        name INTEGER PRIMARY KEY,
        day INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        value BLOB NOT NULL
    ) STRICT;";

/// Pruning drops the notes that have not been written for this many days.
const NOTE_DAYS: i32 = 30;

/// How long to wait for another process's lock. A writer holds it for milliseconds, so after one
/// timeout this process does without the cache.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// New entries share a transaction up to this size.
const BATCH_BYTES: usize = 1 << 20;

/// One file has an entry for each set of flags that it was read with. Pruning keeps this many of
/// the newest.
const MAX_VARIANTS: u32 = 16;

/// The key of an entry: a capture's path, and a hash of the options and the binding with which it
/// was read.
#[derive(Debug)]
pub struct Key {
    path: String,
    variant: i64,
}

impl Key {
    pub fn new(path: &Path, variant: impl Hash) -> Option<Self> {
        let absolute = path.is_relative().then(|| std::path::absolute(path)).transpose().ok()?;
        let path = absolute.as_deref().unwrap_or(path).to_string_lossy().into_owned();
        Some(Self {
            path,
            variant: BuildHasherDefault::<DefaultHasher>::new().hash_one(variant).cast_signed(),
        })
    }

    #[cfg(feature = "ledger")]
    fn of_note(name: u64) -> Self {
        Self { path: String::new(), variant: name.cast_signed() }
    }

    fn checksum(&self, value: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for part in [BUILD.as_bytes(), self.path.as_bytes(), &self.variant.to_le_bytes(), value] {
            hasher.update(part);
        }
        hasher.finalize()
    }
}

/// The bytes that are stored under a key. The caller verifies them after releasing the mutex, so
/// that other threads need not wait for that.
pub struct Row {
    checksum: u32,
    value: Vec<u8>,
}

impl Row {
    /// Returns the value if it matches its checksum.
    pub fn checked(self, key: &Key) -> Option<Vec<u8>> {
        (self.checksum == key.checksum(&self.value)).then_some(self.value)
    }
}

/// The cache's file, which is opened when it is first needed.
#[derive(Debug)]
pub struct Database {
    path: PathBuf,
    access: Access,
    /// The entries that wait to be written in one transaction.
    pending: Vec<(Key, Vec<u8>)>,
}

#[derive(Debug)]
enum Access {
    NotOpened,
    Open {
        connection: Connection,
        is_writable: bool,
    },
    /// An error has occurred, and this process no longer uses the cache.
    GivenUp,
}

impl Database {
    pub fn new(path: PathBuf) -> Self {
        Self { path, access: Access::NotOpened, pending: Vec::new() }
    }

    #[cfg(feature = "ledger")]
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Looks up `key`. Consecutive lookups share one read lock, which keeps writers out until
    /// [`release`](Self::release).
    pub fn get(&mut self, key: &Key) -> Option<Row> {
        let query = "SELECT checksum, value FROM entry WHERE path = ? AND variant = ?";
        let connection = self.connection()?;
        let began =
            if connection.is_autocommit() { connection.execute_batch("BEGIN") } else { Ok(()) };
        let found = began.and_then(|()| connection.prepare_cached(query)).and_then(|mut query| {
            query.query_row((&key.path, key.variant), |row| row.try_into()).optional()
        });
        let (checksum, value) = found.map_err(|error| self.give_up(&error)).ok()??;
        Some(Row { checksum, value })
    }

    /// The intact notes among those with these `names`.
    #[cfg(feature = "ledger")]
    pub fn notes(&mut self, names: impl Iterator<Item = u64>) -> Vec<Vec<u8>> {
        self.release();
        let Some(connection) = self.connection() else { return Vec::new() };
        let read = || -> rusqlite::Result<_> {
            let snapshot = connection.unchecked_transaction()?;
            let mut query = snapshot.prepare("SELECT checksum, value FROM note WHERE name = ?")?;
            let mut notes = Vec::new();
            for key in names.map(Key::of_note) {
                let found = query.query_row([key.variant], |row| row.try_into()).optional()?;
                notes.extend(
                    found.and_then(|(checksum, value)| Row { checksum, value }.checked(&key)),
                );
            }
            Ok(notes)
        };
        read().map_err(|error| self.give_up(&error)).unwrap_or_default()
    }

    /// Writes `notes` in one transaction.
    #[cfg(feature = "ledger")]
    pub fn put_notes(&mut self, notes: &[(u64, Vec<u8>)]) {
        if notes.is_empty() {
            return;
        }
        self.write(|connection| {
            let mut insert = connection.prepare("REPLACE INTO note VALUES (?, ?, ?, ?)")?;
            notes.iter().try_for_each(|(name, value)| {
                let key = Key::of_note(*name);
                insert.execute((key.variant, today(), key.checksum(value), value)).map(drop)
            })
        });
    }

    /// Ends the read lock that [`get`](Self::get) took.
    pub fn release(&mut self) {
        if let Access::Open { connection, .. } = &self.access
            && !connection.is_autocommit()
            && let Err(error) = connection.execute_batch("ROLLBACK")
        {
            self.give_up(&error);
        }
    }

    /// Whether new entries can still be written.
    pub fn is_writable(&mut self) -> bool {
        self.connection();
        matches!(self.access, Access::Open { is_writable: true, .. })
    }

    /// Queues an entry, and writes the queue once it is large enough.
    pub fn put(&mut self, key: Key, value: Vec<u8>) {
        self.pending.push((key, value));
        let sizes = self.pending.iter().map(|(_, value)| value.len());
        if sizes.sum::<usize>() >= BATCH_BYTES {
            self.flush();
        }
    }

    /// Writes the queued entries.
    pub fn flush(&mut self) {
        self.release();
        let entries = std::mem::take(&mut self.pending);
        if !entries.is_empty() {
            self.write(|connection| {
                let mut insert =
                    connection.prepare_cached("REPLACE INTO entry VALUES (?, ?, ?, ?)")?;
                entries.iter().try_for_each(|(key, value)| {
                    insert.execute((&key.path, key.variant, key.checksum(value), value)).map(drop)
                })
            });
        }
    }

    fn write(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<()>) {
        self.release();
        if let Access::Open { connection, is_writable: is_writable @ true } = &mut self.access
            && let Err(error) = write(connection, work)
        {
            // A cache that is full or read-only can still be read.
            *is_writable = false;
            if is_damage(&error) {
                self.give_up(&error);
            }
        }
    }

    /// Deletes the file, with all that it held.
    pub fn clear(&mut self) -> io::Result<()> {
        self.access = Access::NotOpened;
        self.pending = Vec::new();
        let journal = format!("{}-journal", self.path.display());
        [&self.path, Path::new(&journal)].into_iter().try_for_each(|path| {
            // A folder that is read-only or out of reach gives other errors for a missing file.
            let is_gone = || path.symlink_metadata().is_err();
            fs::remove_file(path).or_else(|error| if is_gone() { Ok(()) } else { Err(error) })
        })
    }

    fn connection(&mut self) -> Option<&Connection> {
        if let Access::NotOpened = self.access {
            self.access = Access::GivenUp;
            make_private(&self.path).ok()?;
            match connect(&self.path) {
                Ok(connection) => self.access = Access::Open { connection, is_writable: true },
                Err(error) => self.give_up(&error),
            }
        }
        if let Access::Open { connection, .. } = &self.access { Some(connection) } else { None }
    }

    /// Stops using the cache after `error`. A damaged file is deleted, so that the next run makes a
    /// new one.
    fn give_up(&mut self, error: &rusqlite::Error) {
        if is_damage(error) {
            let _ = self.clear();
        }
        self.access = Access::GivenUp;
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Whether `error` shows that the file itself is damaged. Other errors, such as a lock or a full
/// disk, may go away.
fn is_damage(error: &rusqlite::Error) -> bool {
    use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
    // A row of the wrong type gives an error with no code, and a broken schema gives the generic
    // code.
    error.sqlite_error_code().is_none_or(|code| {
        matches!(code, DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown)
    })
}

/// Makes sure that `path` is a regular file which only its owner can read.
fn make_private(path: &Path) -> io::Result<()> {
    let mut folder = DirBuilder::new();
    let mut file = File::options();
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    }
    if path.symlink_metadata().is_err() {
        folder.recursive(true).create(path.parent().unwrap_or(path))?;
        // Another process may create the file first, which is harmless.
        let _ = file.write(true).create_new(true).open(path);
    }
    let found = path.symlink_metadata()?;
    if !found.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&found) & 0o077 != 0 {
        // This fails for a file that somebody else put into a shared folder, which is then not
        // used.
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    Ok(())
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(LOCK_TIMEOUT)?;
    connection.execute_batch(SCHEMA)?;
    Ok(connection)
}

fn today() -> i32 {
    (UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400) as i32
}

/// Runs `work` in one transaction. The first write of each day also prunes, and `user_version`
/// holds that day.
fn write(
    connection: &mut Connection,
    work: impl FnOnce(&Connection) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let today = today();
    let last_pruned: i32 =
        transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if last_pruned != today {
        prune(&transaction)?;
        transaction.pragma_update(None, "user_version", today)?;
    }
    work(&transaction)?;
    transaction.commit()
}

/// Drops old notes, the entries of files that are gone, and a file's oldest ones if it has many.
fn prune(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM note WHERE day < ?", [today() - NOTE_DAYS])?;
    let mut query = connection.prepare("SELECT DISTINCT path FROM entry")?;
    let paths: Vec<String> = query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut delete = connection.prepare(
        "DELETE FROM entry WHERE path = ?1 AND rowid NOT IN
             (SELECT rowid FROM entry WHERE path = ?1 ORDER BY rowid DESC LIMIT ?2)",
    )?;
    paths.iter().try_for_each(|path| {
        delete.execute((path, if Path::new(path).exists() { MAX_VARIANTS } else { 0 })).map(drop)
    })
}
