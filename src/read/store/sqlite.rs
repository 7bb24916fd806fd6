//! Reads OpenCode's SQLite store, and hands each row to the core as the event that announces it.
//!
//! The database is the user's live one, and it also holds credentials. It is opened read-only, no
//! file is created beside it, and only the session, message, part and event tables are queried.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Capture, Code, Error, Origin};
use rusqlite::{Connection, ErrorCode, OpenFlags, Row};
use serde_json::json;

use crate::read::policy::unreadable;

pub const SESSIONS: &str = "SELECT id FROM session ORDER BY id";
const SESSION: &str =
    "SELECT rowid, id, parent_id, version, directory, time_created FROM session WHERE id = ?1";
const MESSAGES: &str = "SELECT rowid, id, data FROM message
    WHERE session_id = ?1 AND time_created >= ?2 ORDER BY time_created, id";
const PARTS: &str =
    "SELECT rowid, id, data, time_created FROM part WHERE message_id = ?1 ORDER BY id";

/// A revert deletes billed messages, which only the log of newer releases still holds.
const LOG_IF_REVERTED: &str = "SELECT rowid, type, data FROM event
    WHERE aggregate_id = ?1 AND type IN ('message.updated.1', 'message.part.updated.1')
    AND EXISTS (SELECT 1 FROM event WHERE aggregate_id = ?1
        AND type IN ('message.removed.1', 'message.part.removed.1'))
    ORDER BY seq";

#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    Capture(#[from] Error),
    #[error("This database is not OpenCode's store.")]
    Foreign,
    #[error("Its -wal, -shm or -journal is not a regular file")]
    IrregularSideFile,
}

impl Stop {
    pub fn explain(self, origin: &Origin) -> Error {
        match self {
            Self::Capture(error) => error,
            Self::IrregularSideFile => unreadable(origin, &self),
            Self::Foreign => {
                Error::new(Code::UnrecognisedFormat, &origin.path, None).because(self.to_string())
            }
            Self::Database(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                unreadable(
                    origin,
                    &"Another process keeps it locked. Try again when that has ended",
                )
            }
            Self::Database(error) => {
                // SQLite's own message may quote the schema.
                let reason =
                    error.sqlite_error().map_or("an unexpected schema".into(), ToString::to_string);
                unreadable(origin, &format!("SQLite: {reason}"))
            }
        }
    }
}

/// Feeds every session to a capture from `start`, whose format must be `opencode-store`. The line
/// that it cites for a row is the row's `rowid`.
pub fn read(
    path: &Path,
    origin: &Origin,
    strict: bool,
    start: impl Fn() -> Capture,
) -> Result<Capture, Error> {
    let modified = || fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (before, mut capture) = (modified(), start());
    let access = Access::of(path);
    let mut outcome = feed(path, access, &mut capture);
    if access != Access::Shared && modified() != before {
        // OpenCode started while we read without locks.
        capture = start();
        outcome = feed(path, Access::Shared, &mut capture);
    }
    match outcome {
        Ok(()) => Ok(capture),
        Err(Stop::Database(_)) if !strict && capture.source().events > 0 => {
            capture.mark_incomplete();
            Ok(capture)
        }
        Err(stop) => Err(stop.explain(origin)),
    }
}

/// The file with this suffix that SQLite keeps beside the real file of the database at `path`.
pub fn side_file(path: &Path, suffix: &str) -> PathBuf {
    let mut name = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()).into_os_string();
    name.push(suffix);
    name.into()
}

/// How to open the database without writing anything, even in a read-only folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A writer may be there. Take part in SQLite's locking.
    Shared,
    /// A write-ahead log is there without its index, so nobody has it open. Index it in memory.
    OrphanedLog,
    /// There is no log. A normal open of a database in WAL mode would create one.
    Quiet,
}

impl Access {
    pub fn of(path: &Path) -> Self {
        // A pipe under such a name would block SQLite for ever.
        let has = |suffix| side_file(path, suffix).is_file();
        match (has("-wal"), has("-shm")) {
            (true, false) => Self::OrphanedLog,
            (false, _) if !has("-journal") => Self::Quiet,
            _ => Self::Shared,
        }
    }

    fn open(self, path: &Path) -> rusqlite::Result<Connection> {
        let mut uri = String::from("file:");
        for &byte in path.as_os_str().as_encoded_bytes() {
            let _ = write!(uri, "%{byte:02x}");
        }
        uri.push_str(match self {
            Self::Shared => "",
            Self::OrphanedLog if cfg!(windows) => "?vfs=win32-none",
            Self::OrphanedLog => "?vfs=unix-none",
            Self::Quiet => "?immutable=1",
        });
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let database = Connection::open_with_flags(uri, flags)?;
        database.busy_timeout(Duration::from_secs(5))?;
        if self == Self::OrphanedLog {
            database.set_db_config(
                rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                true,
            )?;
            database.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        }
        Ok(database)
    }
}

/// Runs `work` on one consistent view of the store.
pub fn with_snapshot<T>(
    path: &Path,
    access: Access,
    work: impl FnOnce(&Connection) -> Result<T, Stop>,
) -> Result<T, Stop> {
    let is_irregular =
        |suffix| side_file(path, suffix).metadata().is_ok_and(|file| !file.is_file());
    if access != Access::Quiet && super::SIDE_FILES.into_iter().any(is_irregular) {
        return Err(Stop::IrregularSideFile);
    }
    let mut database = access.open(path)?;
    let snapshot = database.transaction()?;
    let has = |table| snapshot.table_exists(None, table);
    if !(has("session")? && has("message")? && has("part")?) {
        return Err(Stop::Foreign);
    }
    work(&snapshot)
}

fn feed(path: &Path, access: Access, capture: &mut Capture) -> Result<(), Stop> {
    with_snapshot(path, access, |snapshot| {
        let mut sessions = snapshot.prepare(SESSIONS)?;
        let sessions = sessions.query_map([], |row| Ok((row.get(0)?, i64::MIN)))?;
        feed_sessions(snapshot, sessions, capture)
    })
}

/// Feeds each of the `chosen` sessions, with its messages from the given creation time on.
pub fn feed_sessions(
    snapshot: &Connection,
    chosen: impl Iterator<Item = rusqlite::Result<(String, i64)>>,
    capture: &mut Capture,
) -> Result<(), Stop> {
    let has_log = snapshot.table_exists(None, "event")?;
    let mut log = has_log.then(|| snapshot.prepare(LOG_IF_REVERTED)).transpose()?;
    let (mut sessions, mut messages, mut parts) =
        (snapshot.prepare(SESSION)?, snapshot.prepare(MESSAGES)?, snapshot.prepare(PARTS)?);
    for choice in chosen {
        let (session, from) = choice?;
        let mut found = sessions.query([&session])?;
        let Some(row) = found.next()? else { continue };
        let text = |column| row.get::<_, Option<String>>(column);
        let created = row.get::<_, i64>(5)?;
        let info = json!({
            "id": session, "parentID": text(2)?, "version": text(3)?, "directory": text(4)?,
            "time": {"created": created},
        });
        send(
            capture,
            row,
            "session.updated",
            &[br#"{"info":"#, info.to_string().as_bytes(), b"}"],
        )?;

        if let Some(log) = &mut log {
            let mut events = log.query([&session])?;
            while let Some(row) = events.next()? {
                send(capture, row, row.get::<_, String>(1)?.trim_end_matches(".1"), &[data(row)?])?;
            }
        }
        let (quoted_session, mut messages) = (json!(session), messages.query((&session, from))?);
        while let Some(row) = messages.next()? {
            let message: String = row.get(1)?;
            let quoted_message = json!(message);
            let ids = format!(r#"{{"info":{{"id":{quoted_message},"sessionID":{quoted_session},"#);
            send(capture, row, "message.updated", &[ids.as_bytes(), members(row)?, b"}"])?;

            let mut parts = parts.query([&message])?;
            while let Some(row) = parts.next()? {
                let (part, time) = (json!(row.get::<_, String>(1)?), row.get::<_, i64>(3)?);
                let ids = format!(
                    r#"{{"time":{time},"part":{{"id":{part},"sessionID":{quoted_session},"messageID":{quoted_message},"#
                );
                send(capture, row, "message.part.updated", &[ids.as_bytes(), members(row)?, b"}"])?;
            }
        }
    }
    Ok(())
}

fn data<'a>(row: &'a Row<'_>) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(2)?.as_bytes().unwrap_or_default())
}

/// The row's JSON object without its opening brace, so that its ids can go in front.
fn members<'a>(row: &'a Row<'_>) -> rusqlite::Result<&'a [u8]> {
    Ok(data(row)?.trim_ascii_start().strip_prefix(b"{").unwrap_or_default())
}

fn send(
    capture: &mut Capture,
    row: &Row<'_>,
    name: &str,
    properties: &[&[u8]],
) -> Result<(), Stop> {
    capture.number_next_line(row.get::<_, i64>(0)?.unsigned_abs());
    capture.feed(format!(r#"{{"type":"{name}","properties":"#).as_bytes())?;
    for text in properties {
        capture.feed(text)?;
    }
    Ok(capture.feed(b"}\n")?)
}
