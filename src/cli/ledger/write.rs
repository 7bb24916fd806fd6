//! Adds a capture to the ledger: what it replaces, and whether it may come in at all.
//!
//! A capture that has grown says all that it said before, except that it ended there. So its new
//! facts replace the old, and a torn line or an unfinished turn at the old end goes with them.
//! That holds too if it has [moved] meanwhile. Nothing else is ever taken back.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rusqlite::Connection;
use truetally::{MAX_TOKENS, Origin, State};

use super::capture::{self, About, Status, Stored};
use super::extent::{self, Extent};
use super::moved::{self, Relatives};
use super::part::{self, Part};

/// A capture that was read, and is not stored yet.
pub struct Incoming {
    pub about: About,
    pub parts: Vec<Part>,
    pub bytes: Bytes,
    /// The row in which this very reading was recorded so far.
    pub continues: Option<i64>,
}

/// How to learn whether a capture starts with the bytes of a stored one.
pub enum Bytes {
    /// Look at the file again.
    File(PathBuf),
    /// A stream can be read only once, so these [`marks`] were noted on the way.
    Stream(Vec<Extent>),
}

#[derive(Debug)]
pub enum Outcome {
    /// It is in the row `id`, with its parts in the rows `records`.
    Stored { id: i64, records: Vec<i64>, grown: bool },
    /// The ledger has it already, up to this many bytes.
    Known(u64),
    /// It conflicts with the ledger, which is as it was.
    Refused(truetally::Error),
}

/// The lengths at which a stream must be hashed, to tell whether it continues a stored one.
///
/// A stream has no name, and two invocations of one thread start with the same lines. So only an
/// attempt can say that two streams are one.
pub fn marks(database: &Connection, origin: &Origin) -> Result<Vec<u64>> {
    if origin.binding.attempt_id.is_none() {
        return Ok(Vec::new());
    }
    Ok(Stored::namesakes(database, origin)?.iter().map(|row| row.about.extent.bytes).collect())
}

/// The ledger within a write transaction.
pub struct Writer<'a> {
    database: &'a Connection,
    relatives: &'a mut Relatives,
    /// At least the ledger's total.
    stated_tokens: f64,
}

impl<'a> Writer<'a> {
    pub fn new(database: &'a Connection, relatives: &'a mut Relatives) -> Result<Self> {
        let query = "SELECT total(stated_tokens) FROM capture";
        let stated_tokens = database.query_one(query, [], |row| row.get(0))?;
        Ok(Self { database, relatives, stated_tokens })
    }

    pub fn store(&mut self, incoming: Incoming) -> Result<Outcome> {
        let Incoming { mut about, mut parts, bytes, continues } = incoming;
        let namesakes = Stored::namesakes(self.database, about.origin())?;
        let (mut replaced, mut others): (Vec<_>, Vec<_>) =
            namesakes.into_iter().partition(|row| Some(row.id) == continues);
        let mut elsewhere = Vec::new();
        if !about.is_store() && about.status != Status::SetAside {
            let relatives = self.relatives.of(self.database, &about, &parts)?;
            match &bytes {
                Bytes::File(file) => replaced.extend(moved::continued_by(&about, file, relatives)),
                Bytes::Stream(_) => elsewhere = relatives,
            }
        }
        let prefixes = prefixes(&about, bytes, &others);
        replaced.extend(others.extract_if(.., |row| {
            !holds(&row.about, &about, &prefixes) && replaces(&about, &row.about, &prefixes)
        }));

        // A stream has no name of its own, so an equal capture under any name is the same.
        if about.status == Status::Whole {
            others.extend(elsewhere);
        }
        if let Some(known) = others.iter_mut().find(|row| holds(&row.about, &about, &prefixes)) {
            replaced.iter().try_for_each(|row| row.delete(self.database))?;
            let same = known.about.extent == about.extent;
            if same && about.stamp.is_some() && known.about.stamp != about.stamp {
                known.about.stamp = about.stamp;
                known.update(self.database)?;
            }
            return Ok(Outcome::Known(known.about.extent.bytes));
        }

        if about.is_store() {
            // A store forgets, so what it held before is carried over, unless that was nothing.
            let mut state = restored(&about, &parts)?;
            for row in replaced.iter().filter(|row| row.about.source.events > 0) {
                for part in row.parts(self.database)? {
                    state.restore(about.origin(), part.record()?);
                }
            }
            if let Err(error) = state.tally() {
                return Ok(Outcome::Refused(error));
            }
            parts = Part::all_of(&state)?;
        }
        let without: Vec<_> = replaced.iter().map(|row| row.id).collect();
        if let Some(error) = self.objection(&about, &parts, &without)? {
            return Ok(Outcome::Refused(error));
        }

        let first_order = replaced.iter().map(|row| row.about.origin().order).min();
        about.set_order(first_order.map_or_else(|| self.next_order(), Ok)?);
        about.records = parts.len();
        replaced.iter().try_for_each(|row| row.delete(self.database))?;
        let row = Stored::insert(self.database, about, stated_tokens(&parts))?;
        let grown = replaced.iter().any(|row| row.about.status != Status::SetAside);
        Ok(Outcome::Stored { id: row.id, records: self.insert(&row, &parts)?, grown })
    }

    /// Adds `parts` to the live capture `id` and takes the records `retracted` away. Returns the
    /// new records, or `None` if the capture has to be [stored](Self::store) as a whole instead.
    pub fn extend(
        &mut self,
        id: i64,
        mut about: About,
        parts: &[Part],
        retracted: &[i64],
    ) -> Result<Option<Vec<i64>>> {
        let Some(mut row) = Stored::get(self.database, id)? else { return Ok(None) };
        if self.objection(&about, parts, &[])?.is_some() {
            return Ok(None);
        }
        for &record in retracted {
            let stated = part::Stored::get(self.database, record)?.delete(self.database)?;
            row.stated_tokens = row.stated_tokens.saturating_sub(stated);
        }
        about.set_order(row.about.origin().order);
        about.records = row.about.records + parts.len() - retracted.len();
        row.stated_tokens = row.stated_tokens.saturating_add(stated_tokens(parts));
        row.about = about;
        row.update(self.database)?;
        self.insert(&row, parts).map(Some)
    }

    fn insert(&mut self, row: &Stored, parts: &[Part]) -> Result<Vec<i64>> {
        self.stated_tokens += stated_tokens(parts) as f64;
        parts.iter().for_each(|part| self.relatives.add(row.id, &row.about, &part.thread));
        parts.iter().map(|part| part.insert(self.database, row.id)).collect()
    }

    fn next_order(&self) -> Result<u32> {
        let query = "SELECT coalesce(max(id), 0) FROM capture";
        let last: i64 = self.database.prepare_cached(query)?.query_one([], |row| row.get(0))?;
        Ok(u32::try_from(last).unwrap_or(u32::MAX))
    }

    /// The error that would leave the ledger without a total, if `parts` came in and the captures
    /// `without` went out.
    fn objection(
        &self,
        about: &About,
        parts: &[Part],
        without: &[i64],
    ) -> Result<Option<truetally::Error>> {
        // Half the limit leaves ample room for the rounding of this sum.
        if self.stated_tokens + stated_tokens(parts) as f64 > (MAX_TOKENS / 2) as f64 {
            let mut state = capture::load(self.database, without)?;
            state.merge(restored(about, parts)?);
            return Ok(state.tally().err().map(|error| blame(about, error)));
        }
        let mut holders = BTreeSet::new();
        for &key in parts.iter().flat_map(|part| &part.keys) {
            holders.extend(part::holders(self.database, key)?);
        }
        if holders.is_empty() {
            return Ok(None);
        }
        let mut state = restored(about, parts)?;
        for holder in holders {
            let part = part::Stored::get(self.database, holder)?;
            if !without.contains(&part.capture) {
                let row = Stored::get(self.database, part.capture)?;
                let row = row.context("a record has no capture. Run `truetally ledger verify`.")?;
                state.restore(row.about.origin(), part.record()?);
            }
        }
        Ok(state.conflict().cloned().map(|error| blame(about, error)))
    }
}

/// The core cites whichever of two captures comes last by name. Here the newcomer is at fault.
fn blame(about: &About, error: truetally::Error) -> truetally::Error {
    let path = &about.origin().path;
    if error.path == *path {
        return error;
    }
    let place = crate::cli::text::location(&error.path, error.line);
    let what = error.detail.as_deref().unwrap_or(error.code.meaning());
    let detail = format!("It clashes with {place} in the ledger. {what}");
    truetally::Error::new(error.code, path, None).because(detail)
}

/// Extents that are known to be the start of the same bytes as `about`'s. Some may be longer.
fn prefixes(about: &About, bytes: Bytes, stored: &[Stored]) -> Vec<Extent> {
    let own = &about.extent;
    let mut lengths: Vec<_> = stored.iter().map(|row| row.about.extent.bytes).collect();
    match bytes {
        Bytes::Stream(prefixes) => prefixes,
        Bytes::File(_) if about.is_store() || lengths.iter().all(|&len| len == own.bytes) => {
            vec![own.clone()]
        }
        Bytes::File(path) => {
            lengths.push(own.bytes);
            // If the file has been replaced or deleted since it was read, nothing is known.
            let found = extent::prefixes(&path, &lengths).ok();
            found.filter(|found| found.contains(own)).unwrap_or_else(|| vec![own.clone()])
        }
    }
}

/// Whether `old` has all that `new` could add.
fn holds(old: &About, new: &About, prefixes: &[Extent]) -> bool {
    if old.status == Status::SetAside || new.status == Status::SetAside {
        return false;
    }
    if old.is_store() && new.is_store() && new.source.events == 0 {
        return true;
    }
    let same = old.extent == new.extent && old.status == Status::Whole;
    // Another process read further, or this one is catching up after a crash.
    let ahead = old.extent.bytes > new.extent.bytes && prefixes.contains(&old.extent);
    (same || ahead) && old.method.makes_needless(&new.method)
}

/// Whether `new` is a later reading of the capture `old`.
fn replaces(new: &About, old: &About, prefixes: &[Extent]) -> bool {
    match (old.status, new.status) {
        (Status::SetAside, _) => true,
        (_, Status::SetAside) => false,
        _ if new.is_store() => old.is_store(),
        _ => {
            let same = old.extent == new.extent && old.status == Status::Whole;
            let behind = old.extent.bytes <= new.extent.bytes && prefixes.contains(&old.extent);
            (same || behind) && new.method.covers(&old.method)
        }
    }
}

fn restored(about: &About, parts: &[Part]) -> Result<State> {
    let mut state = State::new();
    for part in parts {
        state.restore(about.origin(), part.record()?);
    }
    Ok(state)
}

fn stated_tokens(parts: &[Part]) -> u64 {
    parts.iter().map(|part| part.stated_tokens).fold(0, u64::saturating_add)
}
