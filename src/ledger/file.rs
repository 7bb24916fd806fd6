//! The SQLite file: making it, opening it and telling its format.
//!
//! It uses a rollback journal, so that at rest it is one file, which can be copied or read from a
//! read-only folder.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::captures;
use super::checked::{self, Checked, data_version};
use super::error::{Error, Failure, Problem, Result, damaged};
use super::write::{Survey, Writer};
use crate::read::own_files::LEDGER_ID;
use crate::read::{self, Cache, has_capture_name};

/// Format 2 adds runs to format 1, and may hold facts that the first release does not know.
const FORMAT: i32 = 2;
const SCHEMA: &str = include_str!("schema.sql");
const SCHEMA_2: &str = include_str!("schema-2.sql");

/// Writers take turns. A turn is one batch, so only a stopped process holds the lock this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// Long enough for a reader to finish, so that a commit which is not to wait is seldom lost to one.
#[cfg(feature = "follow")]
const BRIEF_PATIENCE: Duration = Duration::from_millis(8);

/// An open ledger. Any number of processes may use one file at a time.
pub struct Ledger {
    database: Connection,
    path: PathBuf,
    /// `None` until the first write needs it.
    survey: Option<Survey>,
    /// The [`data_version`] at which the whole file was known to be sound.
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
        // In `follow --ledger run.jsonl` the path is the flag's, and an empty file would do as one.
        if has_capture_name(path) {
            return Err(Failure::from(Problem::NamedLikeCapture).at(path));
        }
        let folder = std::path::absolute(path).map(|path| path.with_file_name(""));
        let made = folder.and_then(|folder| fs::create_dir_all(&folder).map(|()| folder));
        let folder = made.map_err(|error| Failure::from(error).at(path))?;
        if !path.exists() {
            // If this fails, another process was first, or SQLite is about to name the cause.
            let _ = create_whole(path, &folder);
        }
        let mut ledger = Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        if ledger.read(format)?.is_none() {
            ledger.transact(TransactionBehavior::Immediate, |database| {
                if format(database)?.is_none() { create(database) } else { Ok(()) }
            })?;
        }
        let cache = ledger.cache();
        (ledger.checked_at, ledger.survey) = ledger.read(|database| {
            // This takes the lock, so no commit comes between the stamp and the check.
            let version = Some(data_version(database)?);
            let is_as_left =
                |stamp| cache.recall(path).filter(|left: &Checked| left.stamp == stamp);
            if let Some(Checked { threads, .. }) = checked::stamp(path).and_then(is_as_left) {
                return Ok((version, threads.map(Survey::with)));
            }
            check_pages(database, "quick_check")?;
            captures::check_all(database).map(|()| (version, None))
        })?;
        Ok(ledger)
    }

    /// Notes in its cache that the file is sound, unless another process has written since that was
    /// checked.
    pub(super) fn remember_check(&mut self) {
        let (path, checked_at) = (self.path.clone(), self.checked_at);
        let stamp = self.read(|database| {
            let is_ours = Some(data_version(database)?) == checked_at;
            Ok(checked::stamp(&path).filter(|_| is_ours))
        });
        if let Ok(Some(stamp)) = stamp {
            let threads = self.survey.as_ref().map(|survey| &survey.threads);
            self.cache().remember(&path, &Checked { stamp, threads });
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

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cache beside it. With that in its [`Reader`](read::Reader), an import reads only the new
    /// bytes of a large file that has grown.
    pub fn cache(&self) -> Cache {
        Cache::in_file(read::store::side_file(&self.path, "-cache"))
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self, Error> {
        let connect = || -> Result<Self> {
            if read::store::has_irregular_side_file(path) {
                let reason = "its -wal, -shm or -journal is not a regular file";
                return Err(Problem::Unusable(reason.into()).into());
            }
            // Even a reader may have to roll back what a killed writer left.
            let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            // SQLite gives some relative names a meaning, such as `:memory:`.
            let database = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
            database.busy_timeout(PATIENCE)?;
            // In KiB: room for a batch, so that readers are shut out only while it is committed.
            database.pragma_update(None, "cache_size", -32 * 1024)?;
            Ok(Self { database, path: path.to_owned(), survey: None, checked_at: None })
        };
        connect().map_err(|failure| failure.at(path))
    }

    /// Does all that a first write would, and takes it back, so that its faults show now.
    #[cfg(feature = "follow")]
    pub(crate) fn prepare_to_write(&mut self) -> Result<(), Error> {
        self.survey()?;
        let mut rehearse = || -> Result<()> {
            let undone = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            Ok(undone.pragma_update(None, "user_version", FORMAT)?)
        };
        rehearse().map_err(|failure| failure.at(&self.path))
    }

    /// Unless it `waits`, work that meets another process's lock fails almost at once.
    #[cfg(feature = "follow")]
    pub(crate) fn wait_for_locks(&mut self, waits: bool) -> Result<(), Error> {
        let set = self.database.busy_timeout(if waits { PATIENCE } else { BRIEF_PATIENCE });
        set.map_err(|error| Failure::from(error).at(&self.path))
    }

    /// Runs `work` on one snapshot.
    pub(super) fn read<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T, Error> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Only a write needs the survey, so an import that finds nothing new is spared it.
    fn survey(&mut self) -> Result<(), Error> {
        if self.survey.is_none() {
            self.survey = Some(self.read(Survey::of)?);
        }
        Ok(())
    }

    /// Runs `work` as the only writer. Unless it succeeds, it changes nothing.
    pub(super) fn write<T>(
        &mut self,
        work: impl FnOnce(&mut Writer) -> Result<T>,
    ) -> Result<T, Error> {
        self.survey()?;
        let mut survey = self.survey.take().unwrap_or_default();
        let result = self.change(|database| work(&mut Writer::new(database, &mut survey)?));
        self.survey = Some(survey);
        result
    }

    /// Like [`write`](Self::write), for work that adds no facts.
    pub(super) fn change<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T, Error> {
        self.transact(TransactionBehavior::Immediate, |database| {
            // Another release may have written to the file since it was opened. An older format is
            // raised in the transaction that first needs that, so a kill undoes both.
            if format(database)?.ok_or(Problem::Empty)? < FORMAT {
                raise(database)?;
            }
            work(database)
        })
    }

    /// Does `work` as [`change`](Self::change) would, and takes it back.
    pub(super) fn rehearse<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T, Error> {
        let rehearse = || -> Result<T> {
            let undone = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if format(&undone)?.ok_or(Problem::Empty)? < FORMAT {
                raise(&undone)?;
            }
            work(&undone)
        };
        rehearse().map_err(|failure| failure.at(&self.path))
    }

    /// Rewrites the file without its free space, and has what is deleted from now on overwritten.
    pub(super) fn scrub(&mut self) -> Result<(), Error> {
        let scrubbed = self.database.execute_batch("PRAGMA secure_delete = ON; VACUUM");
        scrubbed.map_err(|error| Failure::from(error).at(&self.path))
    }

    /// For work that changes captures behind the survey's back.
    pub(super) fn forget_survey(&mut self) {
        self.survey = None;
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

/// Makes a new ledger appear at once. A kill then never leaves an empty file, so one that is empty
/// can be reported as cut.
fn create_whole(path: &Path, folder: &Path) -> Result<()> {
    let draft = read::new_draft(folder)?.into_temp_path();
    let database = Connection::open(&draft)?;
    database.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
    create(&database)?;
    database.execute_batch("COMMIT")?;
    drop(database);
    Ok(draft.persist_noclobber(path).map_err(io::Error::from)?)
}

fn create(database: &Connection) -> Result<()> {
    database.execute_batch(SCHEMA)?;
    database.pragma_update(None, "application_id", LEDGER_ID)?;
    raise(database)
}

/// Takes format 1 to the present one.
fn raise(database: &Connection) -> Result<()> {
    database.execute_batch(SCHEMA_2)?;
    Ok(database.pragma_update(None, "user_version", FORMAT)?)
}

/// Runs one of SQLite's own checks of the file's structure.
pub(super) fn check_pages(database: &Connection, pragma: &str) -> Result<()> {
    match database.pragma_query_value(None, pragma, |row| row.get::<_, String>(0))?.as_str() {
        "ok" => Ok(()),
        verdict => Err(damaged(verdict.lines().take(2).collect::<Vec<_>>().join(" "))),
    }
}
