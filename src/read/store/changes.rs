//! Reads what has changed in a store, at a cost that does not depend on its history.
//!
//! New rows are at the end of their tables. Rows are also updated in place, but only those of a
//! session's latest response, so that is all that is compared and read again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::Path;

use crate::{Capture, Error, Options, Origin, State};
use rusqlite::{Connection, OptionalExtension};

use super::sqlite::{Access, SESSIONS, Stop, feed_sessions, with_snapshot};

/// How many of a table's last rows are remembered. A revert deletes rows and SQLite then reuses
/// their `rowid`s, so one number would not do.
const LANDMARKS: usize = 64;
/// How many of the sessions that changed last are checked for updates in place.
const RECENT_SESSIONS: usize = 64;

const NEWEST_ROWS: [&str; 2] = [
    "SELECT id, session_id FROM message ORDER BY rowid DESC",
    "SELECT id, session_id FROM part ORDER BY rowid DESC",
];
const FAMILY: &str = "WITH RECURSIVE family(id) AS (SELECT id FROM session WHERE id = ?1
    UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
    SELECT id FROM family";
const LATEST_RESPONSE: &str = r#"SELECT time_created FROM message
    WHERE session_id = ?1 AND instr(data, '"role":"assistant"') ORDER BY time_created DESC"#;
const STAMP: &str = "SELECT count(*), total(message.time_updated), total(part.time_updated),
    total(octet_length(message.data)) + total(octet_length(part.data))
    FROM message LEFT JOIN part ON message_id = message.id
    WHERE message.session_id = ?1 AND message.time_created >= ?2";
const PROMPTS: &str = "SELECT session.id, part.data ->> 'text' FROM session
    JOIN message ON message.session_id = session.id JOIN part ON message_id = message.id
    WHERE parent_id IS NULL AND message.time_created >= ?1
    AND message.data ->> 'role' = 'user' AND part.data ->> 'type' = 'text'";

/// The ids of the last messages, and of the last parts.
type Landmarks = [Vec<String>; 2];

/// Which sessions to look at.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// Those with new rows, and those that changed last.
    Recent,
    /// Those with new rows, and all that were ever read.
    Known,
    /// These, and their sub-agents at any depth.
    Families(&'a BTreeSet<String>),
}

/// How far a store has been read.
#[derive(Default)]
pub struct Cursor {
    /// `None` until the store has been looked at.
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

impl Cursor {
    /// A cursor past the rows that are there now. It starts at the beginning if there are none.
    pub fn at_end(path: &Path) -> Self {
        let newest = consistently(path, |snapshot| Ok(Self::default().new_rows(snapshot)?.0));
        Self { landmarks: newest.ok(), ..Self::default() }
    }

    /// The facts of what has changed, if anything has. If the store cannot be read, the cursor stays.
    pub fn advance(
        &mut self,
        path: &Path,
        origin: &Origin,
        options: &Options,
        choice: Choice<'_>,
    ) -> Result<Option<State>, Error> {
        let read = consistently(path, |snapshot| {
            let (landmarks, candidates) = self.candidates(snapshot, choice)?;
            let (mut chosen, mut moved) = (Vec::new(), Vec::new());
            for session in candidates {
                let known = self.sessions.get(&session).copied();
                if let Some(known) = known
                    && known == position(snapshot, &session, known.from)?
                {
                    continue;
                }
                let mut latest = snapshot.prepare_cached(LATEST_RESPONSE)?;
                let latest = latest.query_row([&session], |row| row.get(0)).optional()?;
                let next = position(snapshot, &session, latest.unwrap_or(i64::MIN))?;
                chosen.push(Ok((session.clone(), known.map_or(i64::MIN, |known| known.from))));
                moved.push((session, next));
            }
            let mut capture = (!chosen.is_empty()).then(|| super::start(path, origin, options));
            if let Some(capture) = &mut capture {
                feed_sessions(snapshot, chosen.into_iter(), capture)?;
            }
            Ok((landmarks, moved, capture))
        });
        let (landmarks, mut moved, capture) = read.map_err(|stop| stop.explain(origin))?;
        self.landmarks = landmarks;
        moved.sort_by_key(|(_, position)| position.from);
        for (session, position) in moved {
            self.recent.retain(|other| *other != session);
            self.recent.push(session.clone());
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_SESSIONS));
            self.sessions.insert(session, position);
        }
        capture.filter(|capture| capture.source().events > 0).map(Capture::finish).transpose()
    }

    fn candidates(
        &self,
        snapshot: &Connection,
        choice: Choice<'_>,
    ) -> rusqlite::Result<(Option<Landmarks>, BTreeSet<String>)> {
        if let Choice::Families(roots) = choice {
            let (mut family, mut sessions) = (snapshot.prepare(FAMILY)?, BTreeSet::new());
            for root in roots {
                for session in family.query_map([root], |row| row.get(0))? {
                    sessions.insert(session?);
                }
            }
            return Ok((None, sessions));
        }
        let (landmarks, mut sessions) = self.new_rows(snapshot)?;
        if self.landmarks.is_none() {
            let mut all = snapshot.prepare(SESSIONS)?;
            sessions = all.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        } else if matches!(choice, Choice::Known) {
            sessions.extend(self.sessions.keys().cloned());
        } else {
            sessions.extend(self.recent.iter().cloned());
        }
        Ok((Some(landmarks), sessions))
    }

    /// The next landmarks, and the sessions of the rows that came after the present ones.
    fn new_rows(&self, snapshot: &Connection) -> rusqlite::Result<(Landmarks, BTreeSet<String>)> {
        let (mut landmarks, mut sessions) = ([Vec::new(), Vec::new()], BTreeSet::new());
        for (table, query) in NEWEST_ROWS.into_iter().enumerate() {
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

fn position(snapshot: &Connection, session: &str, from: i64) -> rusqlite::Result<Position> {
    let stamp = snapshot.prepare_cached(STAMP)?.query_row((session, from), |row| {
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
    let found = consistently(path, |snapshot| {
        let (mut prompts, mut sessions) = (snapshot.prepare(PROMPTS)?, HashSet::new());
        let mut prompts = prompts.query([since])?;
        while let Some(row) = prompts.next()? {
            if row.get_ref(1)?.as_str().is_ok_and(&matches) {
                sessions.insert(row.get(0)?);
            }
        }
        Ok(sessions)
    });
    found.map_err(|stop| stop.explain(origin))
}

/// Runs `work` again if OpenCode started while it read without locks.
fn consistently<T>(path: &Path, work: impl Fn(&Connection) -> Result<T, Stop>) -> Result<T, Stop> {
    let modified = || fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (before, access) = (modified(), Access::of(path));
    let outcome = with_snapshot(path, access, &work);
    if access != Access::Shared && modified() != before {
        return with_snapshot(path, Access::of(path), &work);
    }
    outcome
}
