//! The SQLite file: opening it, telling its format, and explaining its failures.
//!
//! It uses a rollback journal, so that at rest it is one file, which can be copied or read from a
//! read-only folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::moved::Relatives;
use super::write::Writer;
use super::{capture, part};
use truetally::read::has_capture_name;

/// "tlly", which tells a ledger from any other database.
const APPLICATION_ID: i32 = 0x746c_6c79;
const FORMAT: i32 = 1;
const SCHEMA: &str = include_str!("schema.sql");

/// Writers take turns. A turn is one batch, so only a stopped process holds the lock this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// Stored bytes that are not what was written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

/// Another process held the lock for longer than we would wait.
#[derive(Debug, thiserror::Error)]
#[error("another process keeps it locked. Try again when that has ended.")]
pub struct Locked;

pub struct Ledger {
    database: Connection,
    path: PathBuf,
    /// `None` until the ledger is [surveyed](Self::survey).
    relatives: Option<Relatives>,
}

impl Ledger {
    /// Opens a ledger to add to it, and creates it if need be. A damaged one is refused.
    pub fn open(path: &Path) -> Result<Self> {
        // In `follow --ledger run.jsonl` the path is the flag's, and an empty file would do as one.
        ensure!(
            !has_capture_name(path),
            "ledger {}: that is a capture's name. Name captures before --ledger, or a ledger after it.",
            path.display(),
        );
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)
                .with_context(|| format!("ledger {}: cannot make its folder", path.display()))?;
        }
        let mut ledger = Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        if ledger.read(is_blank)? {
            ledger.transact(TransactionBehavior::Immediate, |database| {
                if is_blank(database)? { create(database) } else { Ok(()) }
            })?;
        }
        ledger.read(|database| {
            check_pages(database, "quick_check")?;
            capture::check_all(database)
        })?;
        Ok(ledger)
    }

    /// Opens a ledger that must exist.
    pub(super) fn open_existing(path: &Path) -> Result<Self> {
        ensure!(
            !matches!(path.try_exists(), Ok(false)),
            "ledger {}: there is none. Make one with `truetally ledger import`, or pass --ledger.",
            path.display(),
        );
        let mut ledger = Self::connect(path, OpenFlags::empty())?;
        if ledger.read(is_blank)? {
            // Its first import was stopped before it wrote anything.
            ledger.database = Connection::open_in_memory()?;
            create(&ledger.database)?;
        }
        Ok(ledger)
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connect = || {
            // Even a reader may have to roll back what a killed writer left.
            let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            // SQLite gives some relative names a meaning, such as `:memory:`.
            let database = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
            database.busy_timeout(PATIENCE)?;
            // In KiB: room for a batch, so that readers are shut out only while it is committed.
            database.pragma_update(None, "cache_size", -32 * 1024)?;
            Ok(Self { database, path: path.to_owned(), relatives: None })
        };
        connect().map_err(|error| explain(path, error))
    }

    /// Unless it `waits`, work that meets another process's lock fails at once, with [`Locked`].
    pub fn wait_for_locks(&mut self, waits: bool) -> Result<()> {
        Ok(self.database.busy_timeout(if waits { PATIENCE } else { Duration::ZERO })?)
    }

    /// Runs `work` on one snapshot.
    pub(super) fn read<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Decodes every record, once, to check the index that keeps conflicts out and to learn the
    /// threads. Only a write needs that, so an import that finds nothing new is spared it.
    pub fn survey(&mut self) -> Result<()> {
        if self.relatives.is_none() {
            self.relatives = Some(self.read(survey)?);
        }
        Ok(())
    }

    /// Runs `work` as the only writer. Unless it succeeds, it changes nothing.
    pub(super) fn write<T>(&mut self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        self.survey()?;
        let mut relatives = self.relatives.take().unwrap_or_default();
        let result = self.transact(TransactionBehavior::Immediate, |database| {
            // A newer release may have upgraded the file since it was opened.
            ensure!(!is_blank(database)?, Damage("it was emptied".into()));
            work(&mut Writer::new(database, &mut relatives)?)
        });
        self.relatives = Some(relatives);
        result
    }

    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let transact = || {
            let transaction = self.database.transaction_with_behavior(behavior)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        transact().map_err(|error| explain(&self.path, error))
    }
}

fn survey(database: &Connection) -> Result<Relatives> {
    let (mut relatives, mut index) = (Relatives::default(), Vec::new());
    for row in capture::Stored::all(database)? {
        let row = row?;
        for part in row.parts(database)? {
            let record = part.record()?;
            relatives.add(row.id, &row.about, record.thread());
            index.extend(part::keys(&record).into_iter().map(|key| (key, part.id)));
        }
    }
    part::check_index(database, index)?;
    Ok(relatives)
}

/// Whether the database is still empty. Anything but that or a ledger we know is an error.
fn is_blank(database: &Connection) -> Result<bool> {
    let pragma = |name| database.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, FORMAT) => Ok(false),
        (APPLICATION_ID, format) if format > FORMAT => {
            bail!("its format {format} is newer than this release's {FORMAT}. Update truetally.")
        }
        (0, 0) if pragma("schema_version")? == 0 => Ok(true),
        _ => bail!("this database is not a ledger. Pass another --ledger."),
    }
}

fn create(database: &Connection) -> Result<()> {
    database.execute_batch(SCHEMA)?;
    database.pragma_update(None, "application_id", APPLICATION_ID)?;
    Ok(database.pragma_update(None, "user_version", FORMAT)?)
}

/// Runs one of SQLite's own checks of the file's structure.
pub fn check_pages(database: &Connection, pragma: &str) -> Result<()> {
    let verdict: String = database.pragma_query_value(None, pragma, |row| row.get(0))?;
    ensure!(verdict == "ok", Damage(verdict.lines().take(2).collect::<Vec<_>>().join(" ")));
    Ok(())
}

fn explain(path: &Path, error: anyhow::Error) -> anyhow::Error {
    const DAMAGED: &str = "Restore a backup, or import into a new ledger.";
    if error.is::<truetally::Error>() {
        return error;
    }
    let (what, next) = match error.downcast_ref().map(rusqlite::Error::sqlite_error_code) {
        None if error.is::<Damage>() => ("it is damaged", DAMAGED),
        None => return error.context(format!("ledger {}", path.display())),
        Some(Some(ErrorCode::NotADatabase)) => ("it is damaged, or is not a ledger", DAMAGED),
        // Our statements fit the schema, so one that fails has met a table or a value that does not.
        Some(None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::Unknown)) => {
            ("it is damaged", DAMAGED)
        }
        Some(Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)) => {
            ("the disk is full or failing", "What it held is intact; make room and try again.")
        }
        Some(Some(ErrorCode::DatabaseBusy)) => {
            return anyhow!(Locked).context(format!("ledger {}", path.display()));
        }
        Some(Some(_)) => ("it cannot be used", "Check the path and its permissions."),
    };
    anyhow!("ledger {}: {what} ({error}). {next}", path.display())
}
