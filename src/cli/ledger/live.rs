//! Records a capture while it grows.
//!
//! After each call the ledger holds the capture as far as it was read. Recording it again from its
//! first byte, or importing it, replaces that and doubles nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use truetally::{Options, Origin, State};

use super::capture::{About, Method, Status};
use super::extent::Hasher;
use super::file::Ledger;
use super::part::Part;
use super::read;
use super::write::{self, Bytes, Incoming, Outcome, Writer};

/// One capture on its way into a ledger. Any number of them may share a [`Ledger`].
pub struct Recording {
    origin: Origin,
    method: Method,
    file: Option<PathBuf>,
    hasher: Hasher,
    /// All that was appended, since another process may replace the row at any time.
    facts: State,
    row: Option<i64>,
    /// The row's records that depend on where the capture ends. `None` if the row is out of date.
    ending: Option<Vec<i64>>,
    /// The ledger had this many of the capture's bytes from elsewhere.
    known_bytes: u64,
}

impl Recording {
    /// Starts at the first byte of the file at `path`, or of a stream if there is none.
    ///
    /// `origin` and `options` are those of the [`Capture`](truetally::Capture).
    pub fn start(
        ledger: &mut Ledger,
        path: Option<&Path>,
        origin: &Origin,
        options: &Options,
    ) -> Result<Self> {
        let mut origin = origin.clone();
        let file = path.and_then(|path| read::resolve(path, &mut origin));
        let marks = match file {
            Some(_) => Vec::new(),
            None => ledger.read(|database| write::marks(database, &origin))?,
        };
        Ok(Self {
            method: Method::new(options, &origin),
            origin,
            file,
            hasher: Hasher::with_marks(marks),
            facts: State::new(),
            row: None,
            ending: None,
            known_bytes: 0,
        })
    }

    /// Notes the next bytes that were fed, as they were before any decoding.
    pub fn saw(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
    }

    /// Keeps facts for the next commit, without writing yet.
    pub fn hold(&mut self, facts: State) {
        self.facts.merge(facts);
        self.ending = None;
    }

    /// Commits what [`take`](truetally::Capture::take) returned.
    ///
    /// `ending` is from [`ending`](truetally::Capture::ending), after the take. It stands until the
    /// next call, so that a turn that is running when the recorder dies stays on record.
    ///
    /// After an error the ledger is as it was, and the next call makes up for this one.
    pub fn append(
        &mut self,
        ledger: &mut Ledger,
        taken: &State,
        ending: Option<&State>,
    ) -> Result<()> {
        self.facts.merge(taken.clone());
        let retracted = self.ending.take();
        let about = self.about(Status::Live)?;
        if about.extent.bytes <= self.known_bytes {
            return Ok(());
        }
        let ending = || ending.map_or(Ok(Vec::new()), Part::all_of);
        let mut parts = ending()?;
        let ending_len = parts.len();
        parts.extend(Part::all_of(taken)?);
        let outcome = ledger.write(|writer| {
            if let Some((id, retracted)) = self.row.zip(retracted)
                && let Some(records) = writer.extend(id, about.clone(), &parts, &retracted)?
            {
                return Ok(Outcome::Stored { id, records, grown: true });
            }
            self.store(writer, about, ending()?)
        })?;
        match outcome {
            Outcome::Stored { id, mut records, .. } => {
                records.truncate(ending_len);
                (self.row, self.ending) = (Some(id), Some(records));
            }
            Outcome::Known(bytes) => (self.row, self.known_bytes) = (None, bytes),
            Outcome::Refused(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Commits what [`finish`](truetally::Capture::finish) returned. The ledger is then as an
    /// import of the capture would have left it. After an error, it may be called again.
    pub fn finish(&mut self, ledger: &mut Ledger, last: &State) -> Result<()> {
        self.facts.merge(last.clone());
        let about = self.about(Status::Whole)?;
        match ledger.write(|writer| self.store(writer, about, Vec::new()))? {
            Outcome::Refused(error) => Err(error.into()),
            Outcome::Stored { .. } | Outcome::Known(_) => Ok(()),
        }
    }

    fn about(&self, status: Status) -> Result<About> {
        if let Some(conflict) = self.facts.conflict() {
            return Err(conflict.clone().into());
        }
        let source = self.facts.sources().next().context("a state without its capture")?.clone();
        Ok(About::new(source, &self.origin, self.hasher.extent(), self.method.clone(), status))
    }

    /// Stores `parts`, and then all the facts so far.
    fn store(&self, writer: &mut Writer, about: About, mut parts: Vec<Part>) -> Result<Outcome> {
        parts.extend(Part::all_of(&self.facts)?);
        let stream = || Bytes::Stream(self.hasher.prefixes().into());
        let bytes = self.file.clone().map_or_else(stream, Bytes::File);
        writer.store(Incoming { about, parts, bytes, continues: self.row })
    }
}

#[cfg(test)]
mod tests;
