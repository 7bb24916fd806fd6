//! The `capture` table: what was read, how, and under which binding.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::{Connection, Params};
use serde::{Deserialize, Serialize};

use super::error::{Failure, Result, damaged, unknown_content};
use super::method::ReadMethod;
use super::records::{RecordRow, checksum};
use crate::read::identity::Extent;
use crate::read::store;
use crate::{Binding, Origin, Source, State};

/// What was read, how and when. Its serialized form is part of the ledger's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    pub source: Source,
    pub extent: Extent,
    pub method: ReadMethod,
    pub status: Status,
    /// The file's [stamp](crate::read::identity::Stamp) from before it was read.
    pub stamp: Option<String>,
    pub imported_at: Timestamp,
    /// How many rows of `record` the capture has.
    pub records: usize,
    /// How often some of the facts were forgotten. With this, the row changes whenever they do.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub trimmings: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// The capture was read to its end.
    Whole,
    /// The capture is being recorded, or its recorder died.
    Live,
    /// The capture could not be read, and its only fact is the gap that says so.
    SetAside,
    /// The history keeps these facts of an earlier reading, which its log no longer has.
    Outlived,
    /// The history was given these facts, which come from no log.
    Received,
}

impl Provenance {
    /// `origin` replaces the source's own, which may have another spelling of the path.
    pub fn new(
        mut source: Source,
        origin: &Origin,
        extent: Extent,
        method: ReadMethod,
        status: Status,
    ) -> Self {
        let mut origin = origin.clone();
        // The ledger refuses every conflict between captures, so a stored capture has none to set
        // aside.
        origin.keep_going = false;
        source.origin = Arc::new(origin);
        let imported_at = Timestamp::now();
        Self { source, extent, method, status, stamp: None, imported_at, records: 0, trimmings: 0 }
    }

    pub fn origin(&self) -> &Arc<Origin> {
        &self.source.origin
    }

    pub fn is_store(&self) -> bool {
        self.source.format.is_some_and(store::is_store_format)
    }

    /// Sets the capture's place among the others, which only `--on-reset new-epoch` reads.
    pub fn set_order(&mut self, order: u32) {
        Arc::make_mut(&mut self.source.origin).order = order;
    }
}

/// A row of `capture`.
#[derive(Debug)]
pub struct CaptureRow {
    pub id: i64,
    /// The sum of all that the capture's records state, before repeats are removed.
    pub stated_tokens: u64,
    pub about: Provenance,
}

impl CaptureRow {
    pub fn get(database: &Connection, id: i64) -> Result<Option<Self>> {
        select(database, "WHERE id = ?", [id])?.pop().transpose()
    }

    /// The captures that were read from `path`, oldest first.
    pub fn at_path(database: &Connection, path: &str) -> Result<Vec<Self>> {
        select(database, "WHERE path = ?", [path])?.into_iter().collect()
    }

    /// The captures whose bytes have this hash.
    pub fn with_bytes(database: &Connection, sha256: &str) -> Result<Vec<Self>> {
        let only = "WHERE iif(json_valid(about), about ->> '$.extent.sha256', NULL) = ?";
        select(database, only, [sha256])?.into_iter().collect()
    }

    /// The captures with the same name as `origin`, oldest first. A name is a path together with a
    /// binding.
    pub fn with_name(database: &Connection, origin: &Origin) -> Result<Vec<Self>> {
        let mut rows = Self::at_path(database, &origin.path)?;
        rows.retain(|row| row.about.origin().binding == origin.binding);
        Ok(rows)
    }

    /// Every capture. A damaged row gives an error in its place.
    pub fn all(database: &Connection) -> Result<Vec<Result<Self>>> {
        select(database, "", [])
    }

    /// Adds a row, and returns it.
    pub fn insert(database: &Connection, about: Provenance, stated_tokens: u64) -> Result<Self> {
        let mut row = Self { id: 0, stated_tokens, about };
        let insert = "INSERT INTO capture (path, stated_tokens, checksum, about) \
                      VALUES (?, ?, ?, ?)";
        row.id = database.prepare_cached(insert)?.insert(row.columns()?)?;
        Ok(row)
    }

    pub fn update(&self, database: &Connection) -> Result<()> {
        let update = "UPDATE capture SET path = ?, stated_tokens = ?, checksum = ?, about = ? \
                      WHERE id = ?";
        let (path, stated_tokens, checksum, about) = self.columns()?;
        database.prepare_cached(update)?.execute((
            path,
            stated_tokens,
            checksum,
            about,
            self.id,
        ))?;
        Ok(())
    }

    /// Gives the capture another `binding`, and saves the row.
    pub fn rebind(&mut self, database: &Connection, binding: Binding) -> Result<()> {
        Arc::make_mut(&mut self.about.source.origin).binding = Arc::new(binding);
        self.update(database)
    }

    fn columns(&self) -> Result<(&str, i64, [u8; 32], String)> {
        let about = serde_json::to_string(&self.about).map_err(std::io::Error::from)?;
        let stated_tokens = i64::try_from(self.stated_tokens).unwrap_or(i64::MAX);
        Ok((&self.about.origin().path, stated_tokens, checksum(about.as_bytes()), about))
    }

    pub fn delete(&self, database: &Connection) -> Result<()> {
        for stored in self.records(database)? {
            stored.delete(database)?;
        }
        database.prepare_cached("DELETE FROM capture WHERE id = ?")?.execute([self.id])?;
        Ok(())
    }

    /// The capture's records. It is an error if one is missing or fails its checksum.
    pub fn records(&self, database: &Connection) -> Result<Vec<RecordRow>> {
        let records = RecordRow::of_capture(database, self.id)?;
        let found = records.len();
        let written = self.about.records;
        if found != written {
            return Err(self.damage(&format!("it has {found} of {written} records")));
        }
        if !records.iter().all(RecordRow::is_intact) {
            return Err(self.damage("its observations fail their checksum"));
        }
        Ok(records)
    }

    /// The error for damage to this capture, which `what` describes.
    pub fn damage(&self, what: &str) -> Failure {
        damage(self.id, &self.about.origin().path, what)
    }
}

fn damage(id: i64, path: &str, what: &str) -> Failure {
    damaged(format!("capture {id}, {path}: {what}"))
}

fn select(
    database: &Connection,
    only: &str,
    params: impl Params,
) -> Result<Vec<Result<CaptureRow>>> {
    let query =
        format!("SELECT id, path, stated_tokens, checksum, about FROM capture {only} ORDER BY id");
    let mut query = database.prepare_cached(&query)?;
    let rows = query.query_map(params, |row| {
        let (id, path, stated_tokens): (_, String, i64) = (row.get(0)?, row.get(1)?, row.get(2)?);
        let bytes = |column| row.get_ref(column).map(|value| value.as_bytes().unwrap_or_default());
        let sum = bytes(3)?;
        let json = bytes(4)?;
        let stated_tokens = stated_tokens.unsigned_abs();
        Ok(match (sum == checksum(json)).then(|| serde_json::from_slice::<Provenance>(json)) {
            Some(Ok(about)) if about.origin().path == path => {
                Ok(CaptureRow { id, stated_tokens, about })
            }
            Some(Err(_)) => Err(unknown_content()),
            _ => Err(damage(id, &path, "its provenance fails its checksum")),
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Compares every row with its checksum, without decoding any facts.
pub fn check_all(database: &Connection) -> Result<()> {
    all_intact(database)?.iter().try_for_each(|row| row.records(database).map(drop))
}

/// Every capture. It is an error if any row is damaged or missing.
pub fn all_intact(database: &Connection) -> Result<Vec<CaptureRow>> {
    lost(database)?.into_iter().next().map_or(Ok(()), Err)?;
    CaptureRow::all(database)?.into_iter().collect()
}

/// An error for each capture whose row is missing although its records are there.
pub fn lost(database: &Connection) -> Result<Vec<Failure>> {
    let query = "SELECT DISTINCT capture FROM record WHERE capture NOT IN (SELECT id FROM capture)";
    let lost = |id: i64| damaged(format!("capture {id}: its records are there, and it is not"));
    let mut query = database.prepare(query)?;
    Ok(query.query_map([], |row| row.get(0).map(lost))?.collect::<Result<_, _>>()?)
}

/// The state of every capture but those in `without`.
pub fn load(database: &Connection, without: &[i64]) -> Result<State> {
    Ok(load_with_names(database, without)?.0)
}

/// Like [`load`], and also returns the captures, each with the path that the state cites for it.
pub fn load_with_names(
    database: &Connection,
    without: &[i64],
) -> Result<(State, Vec<(String, CaptureRow)>)> {
    let mut state = State::new();
    let mut rows = Vec::new();
    let mut seen_names = HashMap::new();
    for row in all_intact(database)? {
        if without.contains(&row.id) {
            continue;
        }
        let mut source = row.about.source.clone();
        // A state treats two captures with one name as the same, so a second file that had the same
        // path is renamed. A capture that was cut off while live keeps its name, since the other
        // may be its replay.
        if row.about.status != Status::Live {
            let name = (source.origin.path.clone(), source.origin.binding.clone());
            let nth = *seen_names.entry(name).and_modify(|count| *count += 1).or_insert(1);
            if nth > 1 {
                Arc::make_mut(&mut source.origin).path += &format!(" ({nth})");
            }
        }
        for stored in row.records(database)? {
            state.restore(&source.origin, stored.decode()?);
        }
        rows.push((source.origin.path.clone(), row));
        state.add_source(source);
    }
    Ok((state, rows))
}
