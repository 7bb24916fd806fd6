//! Reads a store that is an SQLite database, and hands on each row as an event.
//!
//! The database is the user's live one, and it also holds credentials. It is opened read-only, no
//! file is created beside it, and no value is read from a table that its spec does not name.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, Row, Statement, ToSql};

use crate::read::driver::feed::unreadable;
use crate::runtimes::{Container, Database, Schema};
use crate::{Capture, Code, Error, Format, Origin};

/// The suffixes of the side files that SQLite keeps beside a database.
pub const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// The formats that are databases, with their specs.
fn databases() -> impl Iterator<Item = (Format, &'static Database)> {
    Format::ALL.iter().filter_map(|&format| match format.spec().container {
        Container::Database(spec) => Some((format, spec)),
        _ => None,
    })
}

/// The format of the database at `path`, by its name or else by its tables. One that shows neither
/// is taken for the first such format, whose reading then reports what is wrong.
pub fn format(path: &Path) -> Format {
    let formats = || databases().map(|(format, _)| format);
    let by_tables = || with_snapshot(path, Access::of(path), |_, layout| Ok(layout.format)).ok();
    let by_name = formats().find(|&format| Format::by_name(path) == Some(format));
    by_name.or_else(by_tables).or(formats().next()).expect("some format is a database")
}

/// Why a database could not be read to its end.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    Capture(#[from] Error),
    #[error("This database has none of the tables of an agent's store.")]
    Foreign,
    #[error("Its -wal, -shm or -journal is not a regular file")]
    IrregularSideFile,
}

impl DatabaseError {
    /// The error to report for the capture `origin`.
    pub fn into_error(self, origin: &Origin) -> Error {
        match self {
            Self::Capture(error) => error,
            Self::IrregularSideFile => unreadable(origin, &self),
            Self::Foreign => {
                Error::new(Code::UnrecognisedFormat, &origin.path, None).because(self.to_string())
            }
            Self::Database(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                let reason = "Another process keeps it locked. Try again when that has ended";
                Error { has_remedy: true, ..unreadable(origin, &reason) }
            }
            Self::Database(error) => {
                // SQLite's own message may quote the schema, so only the text of its error code is
                // used.
                let reason =
                    error.sqlite_error().map_or("an unexpected schema".into(), ToString::to_string);
                unreadable(origin, &format!("SQLite: {reason}"))
            }
        }
    }
}

/// Feeds every session to a capture that `start` makes. A row is cited with its `rowid` as the
/// line. Unless the reading is `strict`, damage after the first event is a gap.
pub fn read(
    path: &Path,
    origin: &Origin,
    strict: bool,
    start: impl Fn() -> Capture,
) -> Result<Capture, Error> {
    let modified = || fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let before = modified();
    let mut capture = start();
    let access = Access::of(path);
    let mut outcome = feed(path, access, &mut capture);
    if access != Access::Shared && modified() != before {
        // The agent started while we read without locks, so the rows may be inconsistent.
        capture = start();
        outcome = feed(path, Access::Shared, &mut capture);
    }
    match outcome {
        Ok(()) => Ok(capture),
        Err(DatabaseError::Database(_)) if !strict && capture.source().events > 0 => {
            capture.mark_incomplete();
            Ok(capture)
        }
        Err(failure) => Err(failure.into_error(origin)),
    }
}

/// The file with this suffix that SQLite keeps beside the real file of the database at `path`.
pub fn side_file(path: &Path, suffix: &str) -> PathBuf {
    let mut name = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()).into_os_string();
    name.push(suffix);
    name.into()
}

/// Whether a side file of the database is not a regular file. A pipe under such a name would block
/// SQLite for ever.
pub fn has_irregular_side_file(path: &Path) -> bool {
    let is_irregular =
        |suffix| side_file(path, suffix).metadata().is_ok_and(|file| !file.is_file());
    SIDE_FILES.into_iter().any(is_irregular)
}

/// How to open the database without writing anything, even in a read-only folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// An agent may have the database open, so we take part in SQLite's locking.
    Shared,
    /// A write-ahead log exists without its index, so no process has the database open. The log is
    /// indexed in memory.
    OrphanedLog,
    /// There is no log, so the database is opened as immutable. A normal open in WAL mode would
    /// create a log.
    NoLog,
}

impl Access {
    pub fn of(path: &Path) -> Self {
        // A pipe under such a name would block SQLite for ever.
        let has = |suffix| side_file(path, suffix).is_file();
        match (has("-wal"), has("-shm")) {
            (true, false) => Self::OrphanedLog,
            (false, _) if !has("-journal") => Self::NoLog,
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
            Self::NoLog => "?immutable=1",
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
    work: impl FnOnce(&Connection, &Layout) -> Result<T, DatabaseError>,
) -> Result<T, DatabaseError> {
    if access != Access::NoLog && has_irregular_side_file(path) {
        return Err(DatabaseError::IrregularSideFile);
    }
    let mut database = access.open(path)?;
    let snapshot = database.transaction()?;
    let layout = Layout::of(&snapshot, path)?.ok_or(DatabaseError::Foreign)?;
    work(&snapshot, &layout)
}

/// The schemas that one database has.
pub struct Layout {
    format: Format,
    spec: &'static Database,
    pub schemas: Vec<&'static Schema>,
}

impl Layout {
    /// Where two formats have the same schemas, the first is taken, unless the file has the other's
    /// name or its own table.
    fn of(snapshot: &Connection, path: &Path) -> rusqlite::Result<Option<Self>> {
        let has = |table: &str| snapshot.table_exists(None, table);
        let mut layout = None;
        for (format, spec) in databases() {
            let mut schemas = Vec::new();
            for schema in spec.schemas {
                if schema
                    .tables
                    .iter()
                    .try_fold(true, |all, table| has(table).map(|it| all && it))?
                {
                    schemas.push(schema);
                }
            }
            let is_marked =
                Format::by_name(path) == Some(format) || spec.own_table.map_or(Ok(false), has)?;
            if !schemas.is_empty() && (layout.is_none() || is_marked) {
                layout = Some(Self { format, spec, schemas });
            }
        }
        Ok(layout)
    }

    /// Whether a table or a column that this release does not know holds token counts. That happens
    /// when a later release of the agent moves its usage.
    pub fn has_unknown_usage(&self, snapshot: &Connection) -> rusqlite::Result<bool> {
        for (table, query) in self.schemas.iter().filter_map(|schema| schema.unread_usage) {
            if snapshot.table_exists(None, table)? && snapshot.prepare(query)?.exists([])? {
                return Ok(true);
            }
        }
        let mut tables = snapshot.prepare(
            "SELECT name FROM sqlite_schema
            WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%' AND name NOT LIKE 'sqlite%'",
        )?;
        for table in tables.query_map([], |row| row.get::<_, String>(0))? {
            let table = table?;
            if self.spec.other_tables.contains(&&*table) {
                continue;
            }
            let all = snapshot.prepare(&format!("SELECT * FROM {}", quoted(&table)))?;
            for column in all.column_names() {
                if self.is_unknown(&table, column) && holds_counts(snapshot, &table, column)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether a column is unknown. In a table that is read, only a column that is named like a
    /// count and that no query mentions is unknown.
    fn is_unknown(&self, table: &str, column: &str) -> bool {
        let Some(schema) = self.schemas.iter().find(|schema| schema.tables.contains(&table)) else {
            return true;
        };
        let mut queries = schema.events.iter().flat_map(|events| events.queries);
        is_named_like_count(table, column) && !queries.any(|(.., query)| query.contains(column))
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn is_named_like_count(table: &str, column: &str) -> bool {
    if column.ends_with("_ms") {
        return false;
    }
    let [table, column] = [table, column].map(|name| name.to_ascii_lowercase().replace('_', ""));
    ["tokens", "tokencount"].iter().any(|word| column.contains(word))
        || ["token", "usage"].iter().any(|word| table.contains(word))
            && ["input", "output"].iter().any(|word| column.contains(word))
}

/// Whether a column has a count above zero, as a number or within JSON.
fn holds_counts(snapshot: &Connection, table: &str, column: &str) -> rusqlite::Result<bool> {
    let is_count = is_named_like_count(table, column);
    let [table, column] = [table, column].map(quoted);
    let members = [
        r#"[Tt]okens":[1-9{ ]"#,
        r#"[Tt]okenCount":[1-9]"#,
        r#""tokens_[io]"#,
        r#""usage":{"[io]"#,
    ];
    let in_json = members.map(|member| format!("CAST({column} AS TEXT) GLOB '*{member}*'"));
    let holds = format!(
        "SELECT 1 FROM {table} WHERE typeof({column}) IN ('integer', 'real') AND {is_count} AND {column} > 0
        OR typeof({column}) IN ('text', 'blob') AND ({}
        OR {is_count} AND CAST({column} AS TEXT) GLOB '{{*[1-9]*')",
        in_json.join(" OR ")
    );
    snapshot.prepare(&holds)?.exists([])
}

fn feed(path: &Path, access: Access, capture: &mut Capture) -> Result<(), DatabaseError> {
    with_snapshot(path, access, |snapshot, layout| {
        for schema in &layout.schemas {
            let mut sessions = sessions_query(snapshot, schema)?;
            let sessions = sessions.query_map([], |row| Ok((row.get(0)?, i64::MIN)))?;
            feed_sessions(snapshot, schema, sessions, capture)?;
        }
        if layout.has_unknown_usage(snapshot)? {
            capture.mark_unknown_usage();
        }
        Ok(())
    })
}

/// The query for the id of every session of `schema`, among the tables that this database has.
pub fn sessions_query<'a>(
    snapshot: &'a Connection,
    schema: &Schema,
) -> rusqlite::Result<Statement<'a>> {
    for &(table, query) in schema.sessions {
        if snapshot.table_exists(None, table)? {
            return snapshot.prepare(query);
        }
    }
    Err(rusqlite::Error::InvalidQuery)
}

/// Feeds each of the `chosen` sessions, with its messages from the given creation time on.
pub fn feed_sessions(
    snapshot: &Connection,
    schema: &Schema,
    chosen: impl Iterator<Item = rusqlite::Result<(String, i64)>>,
    capture: &mut Capture,
) -> Result<(), DatabaseError> {
    let mut queries = Vec::new();
    for events in schema.events {
        for &(table, column, query) in events.queries {
            if snapshot.column_exists(None, table, column)? {
                let children = events.children.map(|query| snapshot.prepare(query)).transpose()?;
                queries.push((snapshot.prepare(query)?, children));
                break;
            }
        }
    }
    for choice in chosen {
        let (session, from) = choice?;
        for (query, children) in &mut queries {
            let parameters: [&dyn ToSql; 2] = [&session, &from];
            let mut rows = query.query(&parameters[..query.parameter_count()])?;
            while let Some(row) = rows.next()? {
                feed_row(capture, row)?;
                if let Some(children) = children {
                    let mut rows = children.query([row.get::<_, String>(1)?])?;
                    while let Some(row) = rows.next()? {
                        feed_row(capture, row)?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// Feeds the event of a row, whose columns [`Events`](crate::runtimes::Events) describes.
fn feed_row(capture: &mut Capture, row: &Row<'_>) -> Result<(), DatabaseError> {
    let text = |column| row.get_ref(column).map(|value| value.as_bytes().unwrap_or_default());
    let members = text(3)?.trim_ascii_start().strip_prefix(b"{").unwrap_or_default();
    capture.number_next_line(row.get::<_, i64>(0)?.unsigned_abs());
    Ok([text(2)?, members, text(4)?, b"\n"].into_iter().try_for_each(|text| capture.feed(text))?)
}
