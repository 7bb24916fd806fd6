//! Reads what has changed in a database, at a cost that does not depend on its history.
//!
//! New rows are at the end of their tables. Rows are also updated in place, but only those of a
//! session's latest response, so that is all that is compared and read again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

use super::choice::Choice;
use super::sqlite::{Access, Layout, Stop, feed_sessions, with_snapshot};
use crate::runtimes::Schema;
use crate::{Capture, Error, Origin};

/// How many of a table's last rows are remembered. A revert deletes rows and SQLite then reuses
/// their `rowid`s, so one number would not do.
const LANDMARKS: usize = 64;
/// How many of the sessions that changed last are checked for updates in place.
const RECENT_SESSIONS: usize = 64;

/// The ids of the last rows of each table.
type Landmarks = Vec<Vec<String>>;

/// How far a database has been read.
#[derive(Default)]
pub struct Cursor {
    /// By each schema's first table. An upgrade adds a schema while we watch.
    schemas: HashMap<&'static str, SchemaCursor>,
}

#[derive(Clone, Default)]
struct SchemaCursor {
    /// `None` until the tables have been looked at.
    landmarks: Option<Landmarks>,
    sessions: HashMap<String, Position>,
    /// The oldest comes first.
    recent: Vec<String>,
}

/// Where a session's latest response starts, and what its rows from there on looked like.
#[derive(Clone, Copy, PartialEq)]
struct Position {
    from: i64,
    stamp: [f64; 4],
}

/// How a schema's cursor moves once its changes are read.
struct Move {
    landmarks: Option<Landmarks>,
    positions: Vec<(String, Position)>,
}

impl Cursor {
    /// A cursor past the rows that are there now. It starts at the beginning if there are none.
    pub fn at_end(path: &Path) -> Self {
        let schemas = consistently(path, |snapshot, layout| {
            let at_end = |schema: &&Schema| {
                let landmarks = Some(SchemaCursor::default().new_rows(snapshot, schema)?.0);
                Ok((schema.tables[0], SchemaCursor { landmarks, ..SchemaCursor::default() }))
            };
            layout.schemas.iter().map(at_end).collect()
        });
        Self { schemas: schemas.unwrap_or_default() }
    }

    /// Feeds what has changed to a capture from `start`. After an error, the cursor is where it was.
    pub fn advance(
        &mut self,
        path: &Path,
        origin: &Origin,
        choice: Choice<'_>,
        start: impl Fn() -> Capture,
    ) -> Result<Capture, Error> {
        let unread = SchemaCursor::default();
        let read = consistently(path, |snapshot, layout| {
            let (mut capture, mut moves) = (start(), Vec::new());
            for schema in &layout.schemas {
                let cursor = self.schemas.get(schema.tables[0]).unwrap_or(&unread);
                moves
                    .push((schema.tables[0], cursor.feed(snapshot, schema, choice, &mut capture)?));
            }
            // That may take a pass over a whole table, so it is left for the last look.
            let is_unknown =
                matches!(choice, Choice::Known) && layout.has_unknown_usage(snapshot)?;
            if is_unknown {
                capture.mark_unknown_usage();
            }
            Ok((capture, moves))
        });
        let (capture, moves) = read.map_err(|stop| stop.explain(origin))?;
        moves
            .into_iter()
            .for_each(|(table, moved)| self.schemas.entry(table).or_default().apply(moved));
        Ok(capture)
    }
}

impl SchemaCursor {
    fn feed(
        &self,
        snapshot: &Connection,
        schema: &Schema,
        choice: Choice<'_>,
        capture: &mut Capture,
    ) -> Result<Move, Stop> {
        let (landmarks, candidates) = self.candidates(snapshot, schema, choice)?;
        let (mut chosen, mut positions) = (Vec::new(), Vec::new());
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
        Ok(Move { landmarks, positions })
    }

    fn apply(&mut self, Move { landmarks, mut positions }: Move) {
        self.landmarks = landmarks;
        positions.sort_by_key(|(_, position)| position.from);
        for (session, position) in positions {
            self.recent.retain(|other| *other != session);
            self.recent.push(session.clone());
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_SESSIONS));
            self.sessions.insert(session, position);
        }
    }

    fn candidates(
        &self,
        snapshot: &Connection,
        schema: &Schema,
        choice: Choice<'_>,
    ) -> rusqlite::Result<(Option<Landmarks>, BTreeSet<String>)> {
        if let Choice::Families(roots) = choice {
            let (mut family, mut sessions) = (snapshot.prepare(schema.family)?, BTreeSet::new());
            for root in roots {
                for session in family.query_map([root], |row| row.get(0))? {
                    sessions.insert(session?);
                }
            }
            return Ok((None, sessions));
        }
        let (landmarks, mut sessions) = self.new_rows(snapshot, schema)?;
        if self.landmarks.is_none() {
            let mut all = snapshot.prepare(schema.sessions)?;
            sessions = all.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        } else if matches!(choice, Choice::Known) {
            sessions.extend(self.sessions.keys().cloned());
        } else {
            sessions.extend(self.recent.iter().cloned());
        }
        Ok((Some(landmarks), sessions))
    }

    /// The next landmarks, and the sessions of the rows that came after the present ones.
    fn new_rows(
        &self,
        snapshot: &Connection,
        schema: &Schema,
    ) -> rusqlite::Result<(Landmarks, BTreeSet<String>)> {
        let (mut landmarks, mut sessions) =
            (vec![Vec::new(); schema.newest_rows.len()], BTreeSet::new());
        for (table, query) in schema.newest_rows.iter().enumerate() {
            let mut query = snapshot.prepare(query)?;
            let mut rows = query.query([])?;
            let mut known = self.landmarks.as_ref().map(|known| &known[table]);
            while let Some(row) = rows.next()? {
                let id: String = row.get(0)?;
                known = known.filter(|known| !known.contains(&id));
                if known.is_some() {
                    sessions.insert(row.get(1)?);
                }
                if landmarks[table].len() < LANDMARKS {
                    landmarks[table].push(id);
                } else if known.is_none() {
                    break;
                }
            }
        }
        Ok((landmarks, sessions))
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

/// The top-level sessions that were given a prompt which `matches`, at `since` or later.
pub fn prompted(
    path: &Path,
    origin: &Origin,
    since: i64,
    matches: impl Fn(&str) -> bool,
) -> Result<HashSet<String>, Error> {
    let found = consistently(path, |snapshot, layout| {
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
    found.map_err(|stop| stop.explain(origin))
}

/// Runs `work` again if the agent started while it read without locks.
fn consistently<T>(
    path: &Path,
    work: impl Fn(&Connection, &Layout) -> Result<T, Stop>,
) -> Result<T, Stop> {
    let modified = || fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (before, access) = (modified(), Access::of(path));
    let outcome = with_snapshot(path, access, &work);
    if access != Access::Shared && modified() != before {
        return with_snapshot(path, Access::of(path), &work);
    }
    outcome
}
