//! Adds a capture to the ledger. This decides which stored rows it replaces, and whether it
//! conflicts with the rest.
//!
//! A capture that has grown states all that it stated before, except that it ended there. So its
//! new facts replace the old ones, which removes a torn line or an unfinished turn at the old end.
//! The same holds if it has [moved], or if an earlier revision of the reader derived the old facts.
//! It also holds for a runtime's own record that was written anew with all its usage.
//! No other facts are ever removed.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use rusqlite::Connection;

use super::captures::{self, CaptureRow, Provenance, Status};
use super::check_note::data_version;
use super::conflict::{self, Conflict};
use super::error::{Result, damaged};
use super::moved::{self, ThreadIndex};
use super::receipt::Receipt;
use super::records::{self, EncodedRecord, RecordRow, restored, stated_tokens};
use crate::read::identity::{Extent, Prefixes};
use crate::reconcile::Succession;
use crate::{Binding, MAX_TOKENS, Origin, State};

/// A capture that was read, and is not stored yet.
pub struct NewCapture {
    pub about: Provenance,
    pub records: Vec<EncodedRecord>,
    pub bytes: PrefixSource,
    /// The live row in which this same reading has been recorded so far.
    pub continues: Option<i64>,
}

/// The means to learn whether a new capture starts with the bytes of a stored one.
pub struct PrefixSource {
    /// The extents that were noted during the reading, at the lengths of the stored readings.
    pub prefixes: Vec<Extent>,
    /// The file, which is hashed again for any other length. A stream has none.
    pub file: Option<PathBuf>,
}

/// What [`Writer::store`] did with a capture.
#[derive(Debug)]
pub enum StoreResult {
    /// The capture is now the row `id`, and its records are the rows `records`. `grown` says that
    /// it replaced an earlier reading.
    #[cfg_attr(
        not(feature = "follow"),
        allow(dead_code, reason = "only a recorder needs the rows")
    )]
    Stored { id: i64, records: Vec<i64>, grown: bool },
    /// The ledger has the capture already, up to this many bytes.
    #[cfg_attr(
        not(feature = "follow"),
        allow(dead_code, reason = "only a recorder needs the length")
    )]
    Known(u64),
    /// The capture conflicts with the ledger, which is unchanged.
    Refused(crate::Error),
}

/// The lengths at which a stream must be hashed, to tell whether it continues a stored one.
///
/// A stream has no path, and two invocations of `codex exec` in one thread start with the same
/// lines. So a stream continues a stored one only if both name the same attempt.
pub fn known_lengths(database: &Connection, origin: &Origin) -> Result<Vec<u64>> {
    if origin.binding.attempt_id.is_none() {
        return Ok(Vec::new());
    }
    Ok(CaptureRow::with_name(database, origin)?.iter().map(|row| row.about.extent.bytes).collect())
}

/// What a writer keeps in memory about the whole ledger, so that a write need not read it all.
#[derive(Default)]
pub struct WriteIndex {
    pub threads: ThreadIndex,
    /// The sum of all stated tokens, which is at least the ledger's total. It shows cheaply that no
    /// overflow is near.
    stated_tokens: f64,
    /// The [`data_version`] when `stated_tokens` was summed. Another process's commit changes it.
    data_version: Option<i64>,
}

impl WriteIndex {
    /// The index of a ledger that is known to be intact, and to have these `threads`.
    pub fn with(threads: ThreadIndex) -> Self {
        Self { threads, ..Self::default() }
    }

    /// Decodes every record, to learn the threads and to check the index that keeps conflicts out.
    pub fn of(database: &Connection) -> Result<Self> {
        let mut write_index = Self::default();
        let mut index = Vec::new();
        for row in CaptureRow::all(database)? {
            let row = row?;
            for stored in row.records(database)? {
                let record = stored.decode()?;
                write_index.threads.add(row.id, &row.about, record.thread());
                index.extend(records::keys(&record).into_iter().map(|key| (key, stored.id)));
            }
        }
        records::check_index(database, index)?;
        Ok(write_index)
    }
}

/// The ledger within a write transaction.
pub struct Writer<'a> {
    database: &'a Connection,
    write_index: &'a mut WriteIndex,
}

impl<'a> Writer<'a> {
    pub fn new(database: &'a Connection, write_index: &'a mut WriteIndex) -> Result<Self> {
        let version = data_version(database)?;
        if write_index.data_version != Some(version) {
            let query = "SELECT total(stated_tokens) FROM capture";
            write_index.stated_tokens = database.query_one(query, [], |row| row.get(0))?;
            write_index.data_version = Some(version);
        }
        Ok(Self { database, write_index })
    }

    pub fn database(&self) -> &'a Connection {
        self.database
    }

    /// Handles the stored readings of `new` that have a contradicting binding. With `relabels` they
    /// get the new binding, and otherwise `receipt` lists the conflict. Returns whether `new` is to
    /// be stored.
    pub fn check_binding(
        &mut self,
        new: &Provenance,
        walked: bool,
        relabels: bool,
        receipt: &mut Receipt,
    ) -> Result<bool> {
        let mut conflicting_captures =
            conflict::conflicting_captures(self.database, new, walked && !relabels)?;
        if relabels {
            for row in &mut conflicting_captures {
                row.rebind(self.database, Binding::clone(&new.origin().binding))?;
            }
            receipt.relabelled += u64::from(!conflicting_captures.is_empty());
            return Ok(true);
        }
        let is_same = |row: &&CaptureRow| row.about.extent == new.extent;
        let Some(rival) = conflicting_captures.iter().max_by_key(is_same) else { return Ok(true) };
        let path = new.origin().path.clone();
        let is_imported = !is_same(&rival);
        let known_as = Binding::clone(&rival.about.origin().binding);
        receipt.conflicts.push(Conflict { path, known_as, is_imported, is_stated: false });
        Ok(is_imported)
    }

    /// Stores a capture in place of its earlier readings, unless the ledger has it already or it
    /// conflicts.
    pub fn store(&mut self, incoming: NewCapture) -> Result<StoreResult> {
        let NewCapture { mut about, mut records, bytes, continues } = incoming;
        let same_name = CaptureRow::with_name(self.database, about.origin())?;
        let (mut replaced, mut others): (Vec<_>, Vec<_>) =
            same_name.into_iter().partition(|row| Some(row.id) == continues);
        let mut elsewhere = Vec::new();
        if !about.is_store() && about.status != Status::SetAside {
            let candidates =
                self.write_index.threads.candidates(self.database, &about, &records)?;
            match &bytes.file {
                Some(file) => replaced.extend(moved::continued_by(&about, file, candidates)),
                None => elsewhere = candidates,
            }
        }
        let prefixes = prefixes(&about, bytes, &others);
        replaced.extend(others.extract_if(.., |row| {
            !already_covers(&row.about, &about, &prefixes)
                && replaces(&about, &row.about, &prefixes)
        }));

        for row in std::mem::take(&mut others) {
            let is_rewritten = self.is_rewritten(&row, &about, &records)?;
            if is_rewritten { &mut replaced } else { &mut others }.push(row);
        }

        // A stream has no path of its own, so a stored capture with equal bytes is the same capture
        // under any path.
        if about.status == Status::Whole {
            replaced.extend(elsewhere.extract_if(.., |row| {
                row.about.method.is_outdated()
                    && row.about.extent == about.extent
                    && replaces(&about, &row.about, &prefixes)
            }));
            others.extend(elsewhere);
        }
        if let Some(known) =
            others.iter_mut().find(|row| already_covers(&row.about, &about, &prefixes))
        {
            replaced.iter().try_for_each(|row| row.delete(self.database))?;
            let same = known.about.extent == about.extent;
            if same && about.stamp.is_some() && known.about.stamp != about.stamp {
                known.about.stamp = about.stamp;
                known.update(self.database)?;
            }
            return Ok(StoreResult::Known(known.about.extent.bytes));
        }

        if about.is_store() {
            // An agent may delete sessions from its store, so the facts of earlier readings are
            // carried over.
            let mut state = restored(about.origin(), &records)?;
            for row in replaced.iter().filter(|row| row.about.source.events > 0) {
                for record in row.records(self.database)? {
                    state.restore(about.origin(), record.decode()?);
                }
            }
            if let Err(error) = state.tally() {
                return Ok(StoreResult::Refused(error));
            }
            records = EncodedRecord::all_of(&state)?;
        }
        let without: Vec<_> = replaced.iter().map(|row| row.id).collect();
        if let Some(error) = self.find_conflict(&about, &records, &without)? {
            return Ok(StoreResult::Refused(error));
        }

        let first_order = replaced.iter().map(|row| row.about.origin().order).min();
        about.set_order(first_order.map_or_else(|| self.next_order(), Ok)?);
        about.records = records.len();
        replaced.iter().try_for_each(|row| row.delete(self.database))?;
        let row = CaptureRow::insert(self.database, about, stated_tokens(&records))?;
        let grown = replaced.iter().any(|row| row.about.status != Status::SetAside);
        Ok(StoreResult::Stored { id: row.id, records: self.insert(&row, &records)?, grown })
    }

    /// Whether `new` is a runtime's own record that was written anew, as a Gemini CLI 0.38 chat is
    /// at each step, and has all the usage of its stored reading `old`.
    fn is_rewritten(
        &self,
        old: &CaptureRow,
        new: &Provenance,
        records: &[EncodedRecord],
    ) -> Result<bool> {
        let is_candidate = new.source.format.is_some_and(|format| format.spec().is_record())
            && !new.is_store()
            && old.about.source.format == new.source.format
            && [old.about.status, new.status] == [Status::Whole; 2]
            && old.about.extent.bytes < new.extent.bytes
            && new.method.covers(&old.about.method);
        if !is_candidate {
            return Ok(false);
        }
        let mut earlier = State::new();
        for record in old.records(self.database)? {
            earlier.restore(old.about.origin(), record.decode()?);
        }
        let mut later = restored(new.origin(), records)?;
        let rest = earlier.outliving(&later, Succession::OtherFile);
        // Two readings that disagree about an id are refused, and neither replaces the other.
        later.merge(earlier);
        Ok(later.conflict().is_none() && rest.is_some_and(|rest| rest.records().next().is_none()))
    }

    /// Adds `records` to the live capture `id`, and deletes its records with the ids `retracted`.
    /// Returns the ids of the new records, or `None` if the capture has to be [stored](Self::store)
    /// as a whole instead.
    #[cfg(feature = "follow")]
    pub fn extend(
        &mut self,
        id: i64,
        mut about: Provenance,
        records: &[EncodedRecord],
        retracted: &[i64],
    ) -> Result<Option<Vec<i64>>> {
        let Some(mut row) = CaptureRow::get(self.database, id)? else { return Ok(None) };
        if self.find_conflict(&about, records, &[])?.is_some() {
            return Ok(None);
        }
        for &record in retracted {
            let stated = RecordRow::get(self.database, record)?.delete(self.database)?;
            row.stated_tokens = row.stated_tokens.saturating_sub(stated);
        }
        about.set_order(row.about.origin().order);
        about.records = row.about.records + records.len() - retracted.len();
        row.stated_tokens = row.stated_tokens.saturating_add(stated_tokens(records));
        row.about = about;
        row.update(self.database)?;
        self.insert(&row, records).map(Some)
    }

    /// Adds the changed rows of a store to what the ledger has of it, without rewriting that.
    /// Returns `false` if they have to be [stored](Self::store) instead.
    #[cfg(feature = "follow")]
    pub fn extend_store(&mut self, change: &Provenance, records: &[EncodedRecord]) -> Result<bool> {
        let rows = CaptureRow::with_name(self.database, change.origin())?;
        let [CaptureRow { id, about: old, .. }] = rows.as_slice() else { return Ok(false) };
        if !(change.is_store() && old.is_store() && old.source.events > 0) {
            return Ok(false);
        }
        let source = old.source.clone();
        let method = old.method.clone();
        Ok(self
            .extend(*id, Provenance { source, method, ..change.clone() }, records, &[])?
            .is_some())
    }

    fn insert(&mut self, row: &CaptureRow, records: &[EncodedRecord]) -> Result<Vec<i64>> {
        self.write_index.stated_tokens += stated_tokens(records) as f64;
        records
            .iter()
            .for_each(|record| self.write_index.threads.add(row.id, &row.about, &record.thread));
        records.iter().map(|record| record.insert(self.database, row.id)).collect()
    }

    fn next_order(&self) -> Result<u32> {
        let query = "SELECT coalesce(max(id), 0) FROM capture";
        let last: i64 = self.database.prepare_cached(query)?.query_one([], |row| row.get(0))?;
        Ok(u32::try_from(last).unwrap_or(u32::MAX))
    }

    /// Returns the conflict or overflow that the ledger would have if `records` were added and the
    /// captures `without` were removed.
    fn find_conflict(
        &self,
        about: &Provenance,
        records: &[EncodedRecord],
        without: &[i64],
    ) -> Result<Option<crate::Error>> {
        // Half the limit leaves ample room for the rounding of this sum.
        if self.write_index.stated_tokens + stated_tokens(records) as f64 > (MAX_TOKENS / 2) as f64
        {
            let mut state = captures::load(self.database, without)?;
            state.merge(restored(about.origin(), records)?);
            return Ok(state.tally().err().map(|error| cite_new_capture(about, error)));
        }
        let mut leaving = HashSet::new();
        for &capture in without {
            leaving.extend(RecordRow::of_capture(self.database, capture)?.iter().map(|row| row.id));
        }
        // Only an id that occurs twice can be in conflict, so only its records are decoded.
        let mut keys: Vec<_> = records.iter().flat_map(|record| &record.keys).copied().collect();
        keys.sort_unstable();
        let mut shared = HashSet::new();
        let mut holders = BTreeSet::new();
        for equal in keys.chunk_by(i64::eq) {
            let mut found = records::holders(self.database, equal[0])?;
            found.retain(|id| !leaving.contains(id));
            if equal.len() > 1 || !found.is_empty() {
                shared.insert(equal[0]);
                holders.extend(found);
            }
        }
        let is_involved =
            |record: &&EncodedRecord| record.keys.iter().any(|key| shared.contains(key));
        let mut state = restored(about.origin(), records.iter().filter(is_involved))?;
        for holder in holders {
            let stored = RecordRow::get(self.database, holder)?;
            let row = CaptureRow::get(self.database, stored.capture)?;
            let row = row.ok_or_else(|| damaged("a record has no capture"))?;
            state.restore(row.about.origin(), stored.decode()?);
        }
        Ok(state.conflict().cloned().map(|error| cite_new_capture(about, error)))
    }
}

/// Makes `error` cite the new capture `about`. A state cites whichever of two conflicting captures
/// comes last by name, but here the new one is refused.
fn cite_new_capture(about: &Provenance, error: crate::Error) -> crate::Error {
    let path = &about.origin().path;
    if error.path == *path {
        return error;
    }
    let place = crate::report::text::location(&error.path, error.line);
    let what = error.detail.as_deref().unwrap_or(error.code.meaning());
    let detail = format!("It clashes with {place} in the ledger. {what}");
    crate::Error::new(error.code, path, None).because(detail)
}

/// The prefixes with which the new reading `about` can be compared to the `stored` ones.
fn prefixes(about: &Provenance, bytes: PrefixSource, stored: &[CaptureRow]) -> Prefixes {
    let whole = &about.extent;
    let lengths: Vec<_> = stored.iter().map(|row| row.about.extent.bytes).collect();
    match bytes.file {
        None => Prefixes::noted(whole, bytes.prefixes),
        // A store is rewritten in place, so its prefixes mean nothing.
        Some(_) if about.is_store() => Prefixes::noted(whole, vec![whole.clone()]),
        Some(path) => Prefixes::of_file(&path, whole, bytes.prefixes, &lengths),
    }
}

/// Whether the stored reading `old` has everything that `new` could add.
fn already_covers(old: &Provenance, new: &Provenance, prefixes: &Prefixes) -> bool {
    if old.status == Status::SetAside || new.status == Status::SetAside {
        return false;
    }
    if old.is_store() && new.is_store() && new.source.events == 0 {
        return true;
    }
    let same = old.extent == new.extent && old.status == Status::Whole;
    // The stored reading is longer if another process read further, or if this one is catching up
    // after a crash.
    let ahead = prefixes.is_behind(&old.extent);
    (same || ahead) && old.method.makes_needless(&new.method)
}

/// Whether `new` is a later reading of the capture `old`.
fn replaces(new: &Provenance, old: &Provenance, prefixes: &Prefixes) -> bool {
    match (old.status, new.status) {
        (Status::SetAside, _) => true,
        (_, Status::SetAside) => false,
        _ if new.is_store() => old.is_store(),
        _ => {
            let same = old.extent == new.extent && old.status == Status::Whole;
            let behind = prefixes.change_since(&old.extent).is_in_place();
            (same || behind) && new.method.covers(&old.method)
        }
    }
}
