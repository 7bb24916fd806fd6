//! Reads what has changed in a database, at a cost that does not grow with the database.
//!
//! New rows are at the end of their tables. An agent also updates rows in place, but only those of
//! a session's latest response, so only those rows are compared and read again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

use super::choice::SessionChoice;
use super::sqlite::{Access, DatabaseError, Layout, feed_sessions, sessions_query, with_snapshot};
use crate::runtimes::Schema;
use crate::{Capture, Error, Origin};

/// How many ids of a table's last rows are remembered. Undoing a turn deletes rows, and SQLite then
/// reuses their `rowid`s, so the highest `rowid` alone would miss new rows.
const REMEMBERED_ROWS: usize = 64;
/// How many of the sessions that changed last are checked for updates in place.
const RECENT_SESSIONS: usize = 64;

/// The ids of the last rows of each table.
type LastRowIds = Vec<Vec<String>>;

/// How far a database has been read.
#[derive(Default)]
pub struct Cursor {
    /// A cursor for each schema, under the name of its first table. An upgrade of the agent may add
    /// a schema while it is followed.
    schemas: HashMap<&'static str, SchemaCursor>,
}

/// How far the tables of one schema have been read.
#[derive(Clone, Default)]
struct SchemaCursor {
    /// The ids of each table's last rows. This is `None` before the first reading.
    last_rows: Option<LastRowIds>,
    sessions: HashMap<String, Position>,
    /// The sessions that changed last, oldest first.
    recent: Vec<String>,
}

/// The creation time of a session's latest response, and a summary of its rows from then on. A
/// different summary means that the session has changed.
#[derive(Clone, Copy, PartialEq)]
struct Position {
    from: i64,
    stamp: [f64; 4],
}

/// The update to a schema's cursor, which is applied only once the whole reading has succeeded.
struct CursorUpdate {
    last_rows: Option<LastRowIds>,
    positions: Vec<(String, Position)>,
}

impl Cursor {
    /// A cursor past the rows that are there now. If the database cannot be read, the cursor is at
    /// its beginning.
    pub fn at_end(path: &Path) -> Self {
        let schemas = with_stable_snapshot(path, |snapshot, layout| {
            let at_end = |schema: &&Schema| {
                let last_rows = Some(SchemaCursor::default().new_rows(snapshot, schema)?.0);
                Ok((schema.tables[0], SchemaCursor { last_rows, ..SchemaCursor::default() }))
            };
            layout.schemas.iter().map(at_end).collect()
        });
        Self { schemas: schemas.unwrap_or_default() }
    }

    /// Feeds the changed rows to a capture that `start` makes. After an error, the cursor is
    /// unchanged.
    pub fn advance(
        &mut self,
        path: &Path,
        origin: &Origin,
        choice: SessionChoice<'_>,
        start: impl Fn() -> Capture,
    ) -> Result<Capture, Error> {
        let unread = SchemaCursor::default();
        let read = with_stable_snapshot(path, |snapshot, layout| {
            let mut capture = start();
            let mut moves = Vec::new();
            for schema in &layout.schemas {
                let cursor = self.schemas.get(schema.tables[0]).unwrap_or(&unread);
                moves
                    .push((schema.tables[0], cursor.feed(snapshot, schema, choice, &mut capture)?));
            }
            // The search for unknown usage may scan a whole table, so only the last reading does
            // it.
            let is_unknown =
                matches!(choice, SessionChoice::Known) && layout.has_unknown_usage(snapshot)?;
            if is_unknown {
                capture.mark_unknown_usage();
            }
            Ok((capture, moves))
        });
        let (capture, moves) = read.map_err(|failure| failure.into_error(origin))?;
        for (table, update) in moves {
            self.schemas.entry(table).or_default().apply(update);
        }
        Ok(capture)
    }
}

impl SchemaCursor {
    fn feed(
        &self,
        snapshot: &Connection,
        schema: &Schema,
        choice: SessionChoice<'_>,
        capture: &mut Capture,
    ) -> Result<CursorUpdate, DatabaseError> {
        let (last_rows, candidates) = self.candidates(snapshot, schema, choice)?;
        let mut chosen = Vec::new();
        let mut positions = Vec::new();
        for session in candidates {
            let known = self.sessions.get(&session).copied();
            if let Some(known) = known
                && known == position(snapshot, schema, &session, known.from)?
            {
                continue;
            }
            let mut latest = snapshot.prepare_cached(schema.latest_response)?;
            let latest = latest.query_row([&session], |row| row.get(0)).optional()?;
            let next = position(snapshot, schema, &session, latest.unwrap_or(i64::MIN))?;
            chosen.push(Ok((session.clone(), known.map_or(i64::MIN, |known| known.from))));
            positions.push((session, next));
        }
        if !chosen.is_empty() {
            feed_sessions(snapshot, schema, chosen.into_iter(), capture)?;
        }
        Ok(CursorUpdate { last_rows, positions })
    }

    fn apply(&mut self, CursorUpdate { last_rows, mut positions }: CursorUpdate) {
        self.last_rows = last_rows;
        positions.sort_by_key(|(_, position)| position.from);
        for (session, position) in positions {
            self.recent.retain(|other| *other != session);
            self.recent.push(session.clone());
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_SESSIONS));
            self.sessions.insert(session, position);
        }
    }

    /// The sessions that may have changed under this `choice`, with the new ids of each table's
    /// last rows.
    fn candidates(
        &self,
        snapshot: &Connection,
        schema: &Schema,
        choice: SessionChoice<'_>,
    ) -> rusqlite::Result<(Option<LastRowIds>, BTreeSet<String>)> {
        if let SessionChoice::Families(roots) = choice {
            let mut family = snapshot.prepare(schema.family)?;
            let mut sessions = BTreeSet::new();
            for root in roots {
                for session in family.query_map([root], |row| row.get(0))? {
                    sessions.insert(session?);
                }
            }
            return Ok((None, sessions));
        }
        let (last_rows, mut sessions) = self.new_rows(snapshot, schema)?;
        if self.last_rows.is_none() {
            let mut all = sessions_query(snapshot, schema)?;
            sessions = all.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        } else if matches!(choice, SessionChoice::Known) {
            sessions.extend(self.sessions.keys().cloned());
        } else {
            sessions.extend(self.recent.iter().cloned());
        }
        Ok((Some(last_rows), sessions))
    }

    /// Returns the ids of each table's last rows, and the sessions of the rows that are newer than
    /// the remembered ones.
    fn new_rows(
        &self,
        snapshot: &Connection,
        schema: &Schema,
    ) -> rusqlite::Result<(LastRowIds, BTreeSet<String>)> {
        let (mut last_rows, mut sessions) =
            (vec![Vec::new(); schema.newest_rows.len()], BTreeSet::new());
        for (table, query) in schema.newest_rows.iter().enumerate() {
            let mut query = snapshot.prepare(query)?;
            let mut rows = query.query([])?;
            let mut known = self.last_rows.as_ref().map(|known| &known[table]);
            while let Some(row) = rows.next()? {
                let id: String = row.get(0)?;
                known = known.filter(|known| !known.contains(&id));
                if known.is_some() {
                    sessions.insert(row.get(1)?);
                }
                if last_rows[table].len() < REMEMBERED_ROWS {
                    last_rows[table].push(id);
                } else if known.is_none() {
                    break;
                }
            }
        }
        Ok((last_rows, sessions))
    }
}

fn position(
    snapshot: &Connection,
    schema: &Schema,
    session: &str,
    from: i64,
) -> rusqlite::Result<Position> {
    let stamp = snapshot.prepare_cached(schema.stamp)?.query_row((session, from), |row| {
        Ok([row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?])
    })?;
    Ok(Position { from, stamp })
}

/// The top-level sessions that were given a prompt which satisfies `matches`, at the time `since`
/// or later.
pub fn prompted(
    path: &Path,
    origin: &Origin,
    since: i64,
    matches: impl Fn(&str) -> bool,
) -> Result<HashSet<String>, Error> {
    let found = with_stable_snapshot(path, |snapshot, layout| {
        let mut sessions = HashSet::new();
        for schema in &layout.schemas {
            let mut prompts = snapshot.prepare(schema.prompts)?;
            let mut prompts = prompts.query([since])?;
            while let Some(row) = prompts.next()? {
                if row.get_ref(1)?.as_str().is_ok_and(&matches) {
                    sessions.insert(row.get(0)?);
                }
            }
        }
        Ok(sessions)
    });
    found.map_err(|failure| failure.into_error(origin))
}

/// Runs `work` on a snapshot of the database. A database that no agent has open is read without
/// locks, so `work` runs again if an agent wrote to it in the meantime.
fn with_stable_snapshot<T>(
    path: &Path,
    work: impl Fn(&Connection, &Layout) -> Result<T, DatabaseError>,
) -> Result<T, DatabaseError> {
    let modified = || fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let before = modified();
    let access = Access::of(path);
    let outcome = with_snapshot(path, access, &work);
    if access != Access::Shared && modified() != before {
        return with_snapshot(path, Access::of(path), &work);
    }
    outcome
}
