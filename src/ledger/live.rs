//! Records a capture while it grows, at a cost that depends only on what is new.
//!
//! After each commit the ledger holds the capture as far as it was read. Recording it again from
//! its first byte, or importing it, replaces that and doubles nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::captures::{Provenance, Status};
use super::error::{Error, Result};
use super::method::ReadMethod;
use super::records::{EncodedRecord, restored};
use super::write::{self, NewCapture, PrefixSource, StoreResult, Writer};
use super::{Ledger, input};
use crate::read::identity::Hasher;
use crate::{Options, Origin, Source, State};

/// How many small records are merged into one when a capture ends. Each append has left a small
/// record.
const RECORDS_PER_JOIN: usize = 256;

/// One capture on its way into a ledger. Any number of them may share a [`Ledger`].
pub struct Recording {
    origin: Origin,
    method: ReadMethod,
    file: Option<PathBuf>,
    hasher: Hasher,
    source: Option<Source>,
    /// All the facts so far. They are kept because another process may replace the row at any time,
    /// and it must then be written anew.
    records: Vec<EncodedRecord>,
    /// The reason why some facts cannot be stored, such as a conflict. Every later commit fails
    /// with it.
    fault: Option<crate::Error>,
    row: Option<LiveRow>,
    /// The ledger already has this many of the capture's bytes from another process, so nothing is
    /// committed until the recording passes them.
    known_bytes: u64,
}

/// The row that this recording last wrote.
struct LiveRow {
    id: i64,
    /// How many of the recording's records the row has.
    committed: usize,
    /// The row's records that depend on where the capture ends, with their ids below. Each commit
    /// replaces them.
    ending: Vec<EncodedRecord>,
    ending_ids: Vec<i64>,
}

impl Recording {
    /// Starts at the first byte of the file at `path`, or of a stream if there is none.
    ///
    /// `origin` and `options` are those of the [`Capture`](crate::Capture).
    pub fn start(
        ledger: &mut Ledger,
        path: Option<&Path>,
        origin: &Origin,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut origin = origin.clone();
        let file = path.and_then(|path| input::resolve(path, &mut origin));
        let lengths = match file {
            Some(_) => Vec::new(),
            None => ledger.read(|database| write::known_lengths(database, &origin))?,
        };
        Ok(Self {
            method: ReadMethod::new(options, &origin),
            origin,
            file,
            hasher: Hasher::with_marks(lengths),
            source: None,
            records: Vec::new(),
            fault: None,
            row: None,
            known_bytes: 0,
        })
    }

    /// Notes the next bytes that were fed, as they were before any decoding.
    pub fn saw(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
    }

    /// Keeps what [`take`](crate::Capture::take) or [`finish`](crate::Capture::finish) returned,
    /// for the next commit.
    pub fn add(&mut self, facts: &State) {
        let sources = self.source.iter().chain(facts.sources());
        self.source = sources.max_by_key(|source| (source.events, source.noise)).cloned();
        match (facts.conflict(), EncodedRecord::all_of(facts)) {
            (Some(conflict), _) => self.fault = Some(conflict.clone()),
            (None, Ok(records)) => self.records.extend(records),
            (None, Err(error)) => {
                self.fault = Some(crate::read::driver::feed::unreadable(&self.origin, &error));
            }
        }
    }

    /// Forgets the facts that were added since the last commit.
    pub fn discard(&mut self) {
        self.records.truncate(self.row.as_ref().map_or(0, |row| row.committed));
    }

    /// Changes what the capture is declared to be for, unless some of it has been committed.
    #[cfg(feature = "follow")]
    pub(crate) fn rebind(&mut self, binding: &Arc<crate::Binding>) {
        if self.row.is_none() {
            self.origin.binding = binding.clone();
        }
    }

    /// Commits the facts so far, unless the ledger has them all.
    ///
    /// `ending` is the capture's [`ending`](crate::Capture::ending) after the last take. It is
    /// stored until the next commit, so a turn that is running when the recorder dies stays on
    /// record.
    ///
    /// After an error the ledger is as it was, and the next commit makes up for this one.
    pub fn commit(&mut self, ledger: &mut Ledger, ending: Option<&State>) -> Result<(), Error> {
        let Some(about) = self.provenance(Status::Live)? else { return Ok(()) };
        // An ending that cannot be encoded is left out, and the other facts are still committed.
        let ending =
            ending.and_then(|ending| EncodedRecord::all_of(ending).ok()).unwrap_or_default();
        let is_current =
            |row: &LiveRow| row.committed == self.records.len() && row.ending == ending;
        if about.extent.bytes <= self.known_bytes || self.row.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let outcome = ledger.write(|writer| {
            if let Some(LiveRow { id, committed, ending_ids, .. }) = &self.row {
                let new = [&ending, &self.records[*committed..]].concat();
                if let Some(records) = writer.extend(*id, about.clone(), &new, ending_ids)? {
                    return Ok(StoreResult::Stored { id: *id, records, grown: true });
                }
            }
            self.store(writer, about, &ending)
        })?;
        match outcome {
            StoreResult::Stored { id, records: mut ending_ids, .. } => {
                ending_ids.truncate(ending.len());
                let committed = self.records.len();
                self.row = Some(LiveRow { id, committed, ending, ending_ids });
            }
            StoreResult::Known(bytes) => {
                self.row = None;
                self.known_bytes = bytes;
            }
            StoreResult::Refused(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Commits the capture as ended, which leaves the ledger as an import of it would. After an
    /// error, it may be called again.
    pub fn finish(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        self.conclude(ledger, |_, _| Ok(false))
    }

    /// Like [`finish`](Self::finish), for a recording of only the rows of a store that changed.
    pub fn finish_store_change(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let records = self.records.clone();
        self.conclude(ledger, |writer, about| writer.extend_store(about, &records))
    }

    /// Stores the capture as ended. If `shortcut` returns `true`, it has done that already.
    fn conclude(
        &mut self,
        ledger: &mut Ledger,
        shortcut: impl FnOnce(&mut Writer, &Provenance) -> Result<bool>,
    ) -> Result<(), Error> {
        let Some(about) = self.provenance(Status::Whole)? else { return Ok(()) };
        ledger.write(|writer| {
            if !shortcut(writer, &about)?
                && let StoreResult::Refused(error) = self.store(writer, about, &[])?
            {
                return Err(error.into());
            }
            Ok(())
        })
    }

    /// The provenance for the row, or `None` before the first facts have come.
    fn provenance(&self, status: Status) -> Result<Option<Provenance>, crate::Error> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let extent = self.hasher.extent();
        let method = self.method.clone();
        let about = |source| Provenance::new(source, &self.origin, extent, method, status);
        Ok(self.source.clone().map(about))
    }

    /// Stores `ending` and then all the facts so far, in place of the row.
    fn store(
        &self,
        writer: &mut Writer,
        about: Provenance,
        ending: &[EncodedRecord],
    ) -> Result<StoreResult> {
        let mut store = |facts: Vec<EncodedRecord>| {
            writer.store(NewCapture {
                about: about.clone(),
                records: ending.iter().cloned().chain(facts).collect(),
                bytes: PrefixSource {
                    prefixes: self.hasher.prefixes().into(),
                    file: self.file.clone(),
                },
                continues: self.row.as_ref().map(|row| row.id),
            })
        };
        let (small, mut facts): (Vec<_>, Vec<_>) =
            self.records.iter().cloned().partition(EncodedRecord::is_small);
        for records in small.chunks(RECORDS_PER_JOIN) {
            facts.extend(self.joined(records)?);
        }
        match store(facts)? {
            // Two batches of the capture may conflict with each other. Merging all its records
            // first lets `keep_going` turn that conflict into a gap.
            StoreResult::Refused(_) if self.origin.keep_going => store(self.joined(&self.records)?),
            outcome => Ok(outcome),
        }
    }

    /// Merges `records` into as few as possible.
    fn joined(&self, records: &[EncodedRecord]) -> Result<Vec<EncodedRecord>> {
        let mut state = restored(&Arc::new(self.origin.clone()), records)?;
        // Adding up merges repeated facts. An overflow is ignored here, since the writer refuses
        // it.
        let _ = state.tally();
        state.conflict().cloned().map_or(Ok(()), Err)?;
        Ok(EncodedRecord::all_of(&state)?)
    }
}

#[cfg(test)]
mod tests;
