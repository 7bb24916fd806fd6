//! Creates and opens the ledger's SQLite file, checks its format, and runs transactions on it.
//!
//! The file uses a rollback journal and not a write-ahead log. At rest it is thus one file, which
//! can be copied or read from a read-only folder.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::captures;
use super::check_note::{self, CheckNote, data_version};
use super::error::{Error, Failure, Problem, Result, damaged};
use super::write::{WriteIndex, Writer};
use crate::read::own_files::LEDGER_ID;
use crate::read::{self, Cache, has_capture_name};

/// Format 2 adds runs to format 1. Formats 2 and 3 may each hold facts that the releases before them
/// do not know.
const FORMAT: i32 = 3;
const SCHEMA: &str = include_str!("schema.sql");
const SCHEMA_2: &str = include_str!("schema-2.sql");

/// How long to wait for another writer. A writer holds the lock for one batch, so only a stopped
/// process holds it this long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

/// How long a commit that must not block still waits. That lets a reader finish, so few such
/// commits have to be retried.
#[cfg(feature = "follow")]
const BRIEF_LOCK_TIMEOUT: Duration = Duration::from_millis(8);

/// A whole batch fits in this page cache, so readers are locked out only during its commit.
pub(super) const PAGE_CACHE_KIB: i32 = 32 * 1024;

/// An open ledger. Any number of processes may use one file at a time.
pub struct Ledger {
    database: Connection,
    path: PathBuf,
    /// The index that writes need. It is built at the first write.
    write_index: Option<WriteIndex>,
    /// The [`data_version`] at which the whole file was known to be intact.
    checked_at: Option<i64>,
}

impl Ledger {
    /// `truetally/ledger.db` in `$XDG_DATA_HOME` or `~/.local/share`, if the user has a home.
    pub fn default_path() -> Option<PathBuf> {
        let set = env::var_os("XDG_DATA_HOME").filter(|value| !value.is_empty());
        let data = set.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".local/share")));
        Some(data?.join("truetally/ledger.db"))
    }

    /// Opens a ledger to add to it, and creates it if need be.
    ///
    /// # Errors
    ///
    /// If the file is damaged, is from a later release or is no ledger.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // In `follow --ledger run.jsonl`, the flag takes the capture's path by mistake. If that
        // file were still empty, it would be turned into a ledger.
        if has_capture_name(path) {
            return Err(Failure::from(Problem::NamedLikeCapture).at(path));
        }
        let folder = std::path::absolute(path).map(|path| path.with_file_name(""));
        let made = folder.and_then(|folder| fs::create_dir_all(&folder).map(|()| folder));
        let folder = made.map_err(|error| Failure::from(error).at(path))?;
        if !path.exists() {
            // If this fails, either another process created the ledger first, or the next step
            // reports the cause.
            let _ = create_whole(path, &folder);
        }
        let mut ledger = Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        if ledger.read(format)?.is_none() {
            make_private(path);
            ledger.transact(TransactionBehavior::Immediate, |database| {
                if format(database)?.is_none() { create(database) } else { Ok(()) }
            })?;
        }
        let cache = ledger.cache();
        let (checked_at, write_index) = ledger.read(|database| {
            // Reading the version takes the read lock, so no commit comes between the stamp and the
            // check.
            let version = Some(data_version(database)?);
            let is_as_left =
                |stamp| cache.recall(path).filter(|left: &CheckNote| left.stamp == stamp);
            if let Some(CheckNote { threads, .. }) = check_note::stamp(path).and_then(is_as_left) {
                return Ok((version, threads.map(WriteIndex::with)));
            }
            check_pages(database, "quick_check")?;
            captures::check_all(database).map(|()| (version, None))
        })?;
        ledger.checked_at = checked_at;
        ledger.write_index = write_index;
        Ok(ledger)
    }

    /// Notes in the ledger's cache that the file is intact, unless another process has written to
    /// it since it was checked.
    pub(super) fn remember_check(&mut self) {
        let path = self.path.clone();
        let checked_at = self.checked_at;
        let stamp = self.read(|database| {
            let is_ours = Some(data_version(database)?) == checked_at;
            Ok(check_note::stamp(&path).filter(|_| is_ours))
        });
        if let Ok(Some(stamp)) = stamp {
            let threads = self.write_index.as_ref().map(|write_index| &write_index.threads);
            self.cache().remember(&path, &CheckNote { stamp, threads });
        }
    }

    /// Opens a ledger that must exist. It may be read-only.
    ///
    /// # Errors
    ///
    /// If the file is missing, is from a later release or is no ledger.
    pub fn open_existing(path: &Path) -> Result<Self, Error> {
        if matches!(path.try_exists(), Ok(false)) {
            return Err(Failure::from(Problem::Missing).at(path));
        }
        let mut ledger = Self::connect(path, OpenFlags::empty())?;
        ledger.read(format)?;
        Ok(ledger)
    }

    /// Opens a ledger that must exist and not be empty, and waits only `timeout` for any lock. Each
    /// row is checked when it is read.
    pub(super) fn open_unchecked(path: &Path, timeout: Duration) -> Result<Self, Error> {
        let mut ledger = Self::connect_within(path, OpenFlags::empty(), timeout)?;
        ledger.read(|database| Ok(format(database)?.ok_or(Problem::Empty)?))?;
        Ok(ledger)
    }

    /// The path of the ledger's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cache beside the ledger. An import whose [`Reader`](read::Reader) has this cache parses
    /// only the new bytes of a large file that has grown.
    pub fn cache(&self) -> Cache {
        Cache::in_file(read::store::side_file(&self.path, "-cache"))
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self, Error> {
        Self::connect_within(path, flags, LOCK_TIMEOUT)
    }

    fn connect_within(path: &Path, flags: OpenFlags, timeout: Duration) -> Result<Self, Error> {
        let connect = || -> Result<Self> {
            if read::store::has_irregular_side_file(path) {
                let reason = "its -wal, -shm or -journal is not a regular file";
                return Err(Problem::Unusable(reason.into()).into());
            }
            // Even a reader may have to roll back what a killed writer left.
            let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            // SQLite gives some relative names a meaning, such as `:memory:`.
            let database = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
            database.busy_timeout(timeout)?;
            // A negative size is in KiB.
            database.pragma_update(None, "cache_size", -PAGE_CACHE_KIB)?;
            Ok(Self { database, path: path.to_owned(), write_index: None, checked_at: None })
        };
        connect().map_err(|failure| failure.at(path))
    }

    /// Makes a trial write and rolls it back, so that a read-only or damaged ledger is reported
    /// before an agent starts.
    #[cfg(feature = "follow")]
    pub(crate) fn prepare_to_write(&mut self) -> Result<(), Error> {
        self.build_write_index()?;
        let mut dry_run = || -> Result<()> {
            let undone = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            Ok(undone.pragma_update(None, "user_version", FORMAT)?)
        };
        dry_run().map_err(|failure| failure.at(&self.path))
    }

    /// Chooses whether to wait for another process's lock. Without `waits`, work that meets a lock
    /// fails almost at once.
    #[cfg(feature = "follow")]
    pub(crate) fn wait_for_locks(&mut self, waits: bool) -> Result<(), Error> {
        let set = self.database.busy_timeout(if waits { LOCK_TIMEOUT } else { BRIEF_LOCK_TIMEOUT });
        set.map_err(|error| Failure::from(error).at(&self.path))
    }

    /// Runs `work` on one consistent snapshot of the ledger.
    pub(super) fn read<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T, Error> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Builds the index for writes if there is none yet. That decodes every record, so an import
    /// that finds nothing new never does it.
    fn build_write_index(&mut self) -> Result<(), Error> {
        if self.write_index.is_none() {
            self.write_index = Some(self.read(WriteIndex::of)?);
        }
        Ok(())
    }

    /// Runs `work` in a write transaction. If `work` fails, the ledger is unchanged.
    pub(super) fn write<T>(
        &mut self,
        work: impl FnOnce(&mut Writer) -> Result<T>,
    ) -> Result<T, Error> {
        self.build_write_index()?;
        let mut write_index = self.write_index.take().unwrap_or_default();
        let result = self.change(|database| work(&mut Writer::new(database, &mut write_index)?));
        self.write_index = Some(write_index);
        result
    }

    /// Like [`write`](Self::write), for work that adds no facts.
    pub(super) fn change<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T, Error> {
        self.transact(TransactionBehavior::Immediate, |database| {
            // Another release may have written to the file since it was opened. An older format is
            // upgraded in the same transaction as the first write, so a kill undoes both.
            upgrade_format(database, format(database)?.ok_or(Problem::Empty)?)?;
            work(database)
        })
    }

    /// Runs `work` as [`change`](Self::change) would, and rolls it back.
    pub(super) fn dry_run<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T, Error> {
        let dry_run = || -> Result<T> {
            let undone = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            upgrade_format(&undone, format(&undone)?.ok_or(Problem::Empty)?)?;
            work(&undone)
        };
        dry_run().map_err(|failure| failure.at(&self.path))
    }

    /// Runs `work`, which removes or renames something, and leaves none of the old bytes in the
    /// file, in its cache or in the user's own cache.
    pub(super) fn without_traces<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // Earlier writes left old copies of rows in free pages, so those are erased first. If that
        // came last and the process were killed before it, a second try would find nothing to change
        // and leave them.
        self.erase_traces()?;
        let result = work(self)?;
        self.erase_traces().map(|()| result)
    }

    /// Deletes the caches, rewrites the file without its free pages, and makes SQLite overwrite
    /// whatever is deleted from now on.
    fn erase_traces(&mut self) -> Result<(), Error> {
        let erase = || -> Result<()> {
            self.database.execute_batch("PRAGMA secure_delete = ON; VACUUM")?;
            let mut caches = Cache::of_user().into_iter().chain([self.cache()]);
            Ok(caches.try_for_each(|cache| cache.clear())?)
        };
        erase().map_err(|failure| failure.at(&self.path))
    }

    /// Drops the index for writes. Call this before work that changes captures without a
    /// [`Writer`].
    pub(super) fn drop_write_index(&mut self) {
        self.write_index = None;
    }

    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T, Error> {
        let transact = || -> Result<T> {
            let transaction = self.database.transaction_with_behavior(behavior)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        transact().map_err(|failure| failure.at(&self.path))
    }
}

/// The ledger's format, or `None` if the database is still empty.
pub(super) fn format(database: &Connection) -> Result<Option<i32>> {
    let pragma = |name| database.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (LEDGER_ID, format @ 1..=FORMAT) => Ok(Some(format)),
        (LEDGER_ID, format) if format > FORMAT => {
            let what = format!("its format {format} is newer than this release's {FORMAT}");
            Err(Problem::Newer(what).into())
        }
        (0, 0) if pragma("schema_version")? == 0 => Ok(None),
        _ => Err(Problem::OtherDatabase.into()),
    }
}

/// Builds a new ledger in a temporary file, and renames it into place. A kill then never leaves an
/// empty file, so an empty file can be reported as truncated.
pub(super) fn create_whole(path: &Path, folder: &Path) -> Result<()> {
    let temp_file = read::new_temp_file(folder)?.into_temp_path();
    make_private(&temp_file);
    let database = Connection::open(&temp_file)?;
    database.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
    create(&database)?;
    database.execute_batch("COMMIT")?;
    drop(database);
    Ok(temp_file.persist_noclobber(path).map_err(io::Error::from)?)
}

/// Lets only its owner read a ledger that is still empty. On Windows, a file has the permissions of
/// its folder.
fn make_private(path: &Path) {
    // Some file systems have no modes, and a ledger must work on them too.
    #[cfg(unix)]
    if path.is_file() {
        let _ = fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600));
    }
    #[cfg(not(unix))]
    let _ = path;
}

fn create(database: &Connection) -> Result<()> {
    database.execute_batch(SCHEMA)?;
    database.pragma_update(None, "application_id", LEDGER_ID)?;
    upgrade_format(database, 1)
}

/// Upgrades a ledger that has the format `old` to the present format.
fn upgrade_format(database: &Connection, old: i32) -> Result<()> {
    if old < 2 {
        database.execute_batch(SCHEMA_2)?;
    }
    if old < FORMAT {
        database.pragma_update(None, "user_version", FORMAT)?;
    }
    Ok(())
}

/// Runs one of SQLite's own checks of the file's structure.
pub(super) fn check_pages(database: &Connection, pragma: &str) -> Result<()> {
    match database.pragma_query_value(None, pragma, |row| row.get::<_, String>(0))?.as_str() {
        "ok" => Ok(()),
        verdict => Err(damaged(verdict.lines().take(2).collect::<Vec<_>>().join(" "))),
    }
}
