//! The `capture` table: what was read, how, and under which binding.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, Params};
use serde::{Deserialize, Serialize};
use truetally::{Format, OnReset, Options, Origin, Source, State};

use super::extent::Extent;
use super::file::Damage;
use super::part::{self, checksum};

/// A capture's provenance. Its serialized form is part of the ledger's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub source: Source,
    pub extent: Extent,
    pub method: Method,
    pub status: Status,
    /// The file's [stamp](super::extent::stamp) from before it was read.
    pub stamp: Option<String>,
    pub imported_at: Timestamp,
    /// How many rows of `record` it has.
    pub records: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It was read to its end.
    Whole,
    /// It is being recorded, or its recorder died.
    Live,
    /// It could not be read, and its only fact is the gap that says so.
    SetAside,
}

/// The flags that decide what the same bytes are taken to say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Method {
    pointer: Option<String>,
    max_event_bytes: usize,
    skim: bool,
    basis: Option<truetally::Basis>,
    on_reset: OnReset,
}

impl Method {
    pub fn new(options: &Options, origin: &Origin) -> Self {
        Self {
            pointer: options.pointer.clone().filter(|pointer| !pointer.is_empty()),
            max_event_bytes: options.max_event_bytes,
            skim: options.skim,
            basis: origin.basis,
            on_reset: origin.on_reset,
        }
    }

    /// Whether reading this way sees and declares all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.pointer == other.pointer
            && self.max_event_bytes >= other.max_event_bytes
            && self.skim <= other.skim
            && self.basis.is_some() >= other.basis.is_some()
            && (self.on_reset != OnReset::Gap || other.on_reset == OnReset::Gap)
    }

    /// Whether reading the same bytes by `other` would add nothing.
    pub fn makes_needless(&self, other: &Self) -> bool {
        self.covers(other) && (other.basis.is_none() || other.basis == self.basis)
    }
}

impl About {
    /// `origin` replaces the source's own, which may have another spelling of the path.
    pub fn new(
        mut source: Source,
        origin: &Origin,
        extent: Extent,
        method: Method,
        status: Status,
    ) -> Self {
        let mut origin = origin.clone();
        // No conflict between captures is ever let in, so none is ever to be passed over.
        origin.keep_going = false;
        source.origin = Arc::new(origin);
        let imported_at = Timestamp::now();
        Self { source, extent, method, status, stamp: None, imported_at, records: 0 }
    }

    pub fn origin(&self) -> &Arc<Origin> {
        &self.source.origin
    }

    pub fn is_store(&self) -> bool {
        self.source.format == Some(Format::OpenCodeStore)
    }

    /// Sets the capture's place among the others, which only `--on-reset new-epoch` reads.
    pub fn set_order(&mut self, order: u32) {
        Arc::make_mut(&mut self.source.origin).order = order;
    }
}

/// A row of `capture`.
#[derive(Debug)]
pub struct Stored {
    pub id: i64,
    pub stated_tokens: u64,
    pub about: About,
}

impl Stored {
    pub fn get(database: &Connection, id: i64) -> Result<Option<Self>> {
        select(database, "WHERE id = ?", [id])?.pop().transpose()
    }

    /// The captures with the path and the binding of `origin`, oldest first.
    pub fn namesakes(database: &Connection, origin: &Origin) -> Result<Vec<Self>> {
        let rows = select(database, "WHERE path = ?", [&origin.path])?;
        let mut rows = rows.into_iter().collect::<Result<Vec<_>>>()?;
        rows.retain(|row| row.about.origin().binding == origin.binding);
        Ok(rows)
    }

    /// Every capture, or else what is wrong with its row.
    pub fn all(database: &Connection) -> Result<Vec<Result<Self>>> {
        select(database, "", [])
    }

    /// Adds a row, and returns it.
    pub fn insert(database: &Connection, about: About, stated_tokens: u64) -> Result<Self> {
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

    fn columns(&self) -> Result<(&str, i64, [u8; 32], String)> {
        let about = serde_json::to_string(&self.about)?;
        let stated_tokens = i64::try_from(self.stated_tokens).unwrap_or(i64::MAX);
        Ok((&self.about.origin().path, stated_tokens, checksum(about.as_bytes()), about))
    }

    pub fn delete(&self, database: &Connection) -> Result<()> {
        for part in self.parts(database)? {
            part.delete(database)?;
        }
        database.prepare_cached("DELETE FROM capture WHERE id = ?")?.execute([self.id])?;
        Ok(())
    }

    /// Its records, all there and all intact.
    pub fn parts(&self, database: &Connection) -> Result<Vec<part::Stored>> {
        let parts = part::Stored::of_capture(database, self.id)?;
        let (found, written) = (parts.len(), self.about.records);
        ensure!(found == written, self.damage(&format!("it has {found} of {written} records")));
        ensure!(
            parts.iter().all(part::Stored::is_intact),
            self.damage("its observations fail their checksum"),
        );
        Ok(parts)
    }

    pub fn damage(&self, what: &str) -> Damage {
        damage(self.id, &self.about.origin().path, what)
    }
}

fn damage(id: i64, path: &str, what: &str) -> Damage {
    Damage(format!("capture {id}, {path}: {what}"))
}

fn select(database: &Connection, only: &str, params: impl Params) -> Result<Vec<Result<Stored>>> {
    let query =
        format!("SELECT id, path, stated_tokens, checksum, about FROM capture {only} ORDER BY id");
    let mut query = database.prepare_cached(&query)?;
    let rows = query.query_map(params, |row| {
        let (id, path, stated_tokens): (_, String, i64) = (row.get(0)?, row.get(1)?, row.get(2)?);
        let bytes = |column| row.get_ref(column).map(|value| value.as_bytes().unwrap_or_default());
        let (sum, json) = (bytes(3)?, bytes(4)?);
        let about = serde_json::from_slice::<About>(json)
            .ok()
            .filter(|about| sum == checksum(json) && about.origin().path == path);
        Ok(match about {
            Some(about) => Ok(Stored { id, stated_tokens: stated_tokens.unsigned_abs(), about }),
            None => Err(damage(id, &path, "its provenance fails its checksum").into()),
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Compares every row with its checksum, without decoding any facts.
pub fn check_all(database: &Connection) -> Result<()> {
    sound(database)?.iter().try_for_each(|row| row.parts(database).map(drop))
}

/// Every capture, unless a row is damaged or gone.
fn sound(database: &Connection) -> Result<Vec<Stored>> {
    lost(database)?.into_iter().next().map_or(Ok(()), Err)?;
    Stored::all(database)?.into_iter().collect()
}

/// The captures that are gone, though their records are not.
pub fn lost(database: &Connection) -> Result<Vec<Damage>> {
    let query = "SELECT DISTINCT capture FROM record WHERE capture NOT IN (SELECT id FROM capture)";
    let lost = |id: i64| Damage(format!("capture {id}: its records are there, and it is not"));
    let mut query = database.prepare(query)?;
    Ok(query.query_map([], |row| row.get(0).map(lost))?.collect::<Result<_, _>>()?)
}

/// The state of every capture but those in `without`.
pub fn load(database: &Connection, without: &[i64]) -> Result<State> {
    let mut state = State::new();
    let mut namesakes = HashMap::new();
    for row in sound(database)? {
        if without.contains(&row.id) {
            continue;
        }
        let mut source = row.about.source.clone();
        // The core takes captures of one name for one capture. That is right only for one that
        // was cut off while live, since another may be its replay.
        if row.about.status != Status::Live {
            let name = (source.origin.path.clone(), source.origin.binding.clone());
            let nth = *namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1);
            if nth > 1 {
                Arc::make_mut(&mut source.origin).path += &format!(" ({nth})");
            }
        }
        for part in row.parts(database)? {
            state.restore(&source.origin, part.record()?);
        }
        state.add_source(source);
    }
    Ok(state)
}
