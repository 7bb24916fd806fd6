//! Reads one input for an import, and hashes it on the way.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::captures::{CaptureRow, Provenance, Status};
use super::error::Result;
use super::method::Method;
use super::records::Encoded;
use super::write::{self, Bytes, Incoming};
use crate::read::cache::Cached;
use crate::read::driver::feed::unreadable;
use crate::read::identity::{Hasher, Stamp, Tap};
use crate::read::open::{self, Opened};
use crate::read::policy::triage;
use crate::read::{Input, Location, Reader, store};
use crate::{Error, Options, Origin, State};

/// An input, under the name that it has in the ledger.
pub struct Job {
    pub input: Input,
    /// Set for a regular file or a store. Anything else can be read only once.
    file: Option<PathBuf>,
    stamp: Option<String>,
    /// The lengths of its stored readings, at which it is hashed on the way.
    known_lengths: Vec<u64>,
    /// The job only renews this row's facts, from the same bytes and with the same flags.
    renews: Option<Box<Provenance>>,
}

pub enum Finding {
    /// With the error for which it was set aside, if it was.
    Capture(Box<Incoming>, Option<Error>),
    NoCapture,
    /// The file no longer has the bytes of the row that was to be renewed.
    Nothing,
}

/// Names `origin` after the one real path behind `path`, unless that can be read only once.
pub fn resolve(path: &Path, origin: &mut Origin) -> Option<PathBuf> {
    let file =
        fs::canonicalize(path).ok().filter(|file| file.is_file() || store::is_store(file))?;
    origin.path = file.to_string_lossy().into_owned();
    Some(file)
}

impl Job {
    pub fn new(mut input: Input) -> Self {
        let file = match &input.location {
            Location::File(path) => resolve(path, &mut input.origin),
            _ => None,
        };
        let stamps = file.as_deref().and_then(Stamp::of_capture);
        let stamp = stamps
            .filter(|stamps| stamps.iter().all(Stamp::is_settled))
            .map(|stamps| stamps.iter().map(Stamp::to_string).collect::<Vec<_>>().join(", "));
        Self { input, file, stamp, known_lengths: Vec::new(), renews: None }
    }

    /// Equal for two spellings of one input.
    pub fn identity(&self) -> PathBuf {
        self.file.clone().unwrap_or_else(|| self.input.origin.path.clone().into())
    }

    /// Looks the input up. Returns the job unless the ledger has the input as it is now, and a job
    /// for each outdated reading of the same file that it will not replace itself.
    pub fn plan(
        mut self,
        database: &Connection,
        options: &Options,
        is_forced: bool,
    ) -> Result<(Option<Self>, Vec<Self>)> {
        let origin = &self.input.origin;
        if self.file.is_none() {
            self.known_lengths = write::known_lengths(database, origin)?;
            return Ok((Some(self), Vec::new()));
        }
        let method = Method::new(options, origin);
        let (mut is_current, mut renewals) = (false, Vec::new());
        for CaptureRow { about, .. } in CaptureRow::at_path(database, &origin.path)? {
            let same_binding = about.origin().binding == origin.binding;
            self.known_lengths.extend(same_binding.then_some(about.extent.bytes));
            is_current |= same_binding
                && self.stamp.is_some()
                && about.stamp == self.stamp
                && about.method.makes_needless(&method);
            let is_replaced = same_binding && method.covers(&about.method);
            let has_facts = about.status != Status::SetAside;
            if about.method.is_outdated() && has_facts && !is_replaced && !about.is_store() {
                renewals.push(self.renewal(about));
            }
        }
        // What was let in with gaps may not pass a strict reading.
        Ok(((!is_current || is_forced || options.strict).then_some(self), renewals))
    }

    fn renewal(&self, row: Provenance) -> Self {
        let origin = Origin { keep_going: true, ..Origin::clone(row.origin()) };
        let input = Input { origin, ..self.input.clone() };
        let (file, stamp) = (self.file.clone(), row.stamp.clone());
        Self { input, file, stamp, known_lengths: Vec::new(), renews: Some(Box::new(row)) }
    }

    pub fn read(self, reader: &Reader) -> Result<Finding> {
        let (origin, mut reader) = (self.input.origin.clone(), reader.clone());
        if let Some(row) = &self.renews {
            reader.options = row.method.options();
        }
        let mut hasher = Hasher::with_marks(self.known_lengths.iter().copied());
        let result = self
            .read_hashing(&reader, &mut hasher)
            .unwrap_or_else(|error| Err(unreadable(&origin, &error)));
        if self.renews.as_ref().is_some_and(|row| row.extent != hasher.extent() || result.is_err())
        {
            return Ok(Finding::Nothing);
        }
        let error = result.as_ref().err().cloned();
        let state = triage(result, &origin, self.input.walked)?;
        let Some(source) = state.sources().find(|source| !source.skipped) else {
            return Ok(Finding::NoCapture);
        };
        let status = if error.is_some() { Status::SetAside } else { Status::Whole };
        let method = Method::new(&reader.options, &origin);
        let mut about = Provenance::new(source.clone(), &origin, hasher.extent(), method, status);
        about.stamp = self.stamp.filter(|_| error.is_none());
        let bytes = Bytes { file: self.file, prefixes: hasher.prefixes().into() };
        let incoming =
            Incoming { about, records: Encoded::all_of(&state)?, bytes, continues: None };
        Ok(Finding::Capture(Box::new(incoming), error))
    }

    fn read_hashing(
        &self,
        reader: &Reader,
        hasher: &mut Hasher,
    ) -> io::Result<Result<State, Error>> {
        let source: Box<dyn Read + Send> = match (&self.file, &self.input.location) {
            (Some(path), _) if store::is_store(path) => {
                for file in store::files(path) {
                    io::copy(&mut File::open(file)?, hasher)?;
                }
                let reader = reader.clone().with_cache(None);
                return Ok(reader.read_one(&self.input).map(|state| as_store(state, path)));
            }
            (Some(path), _) => {
                let cached =
                    Cached::new(reader.cache.as_ref(), reader.driver(), path, &self.input.origin);
                let resumed = cached.filter(|_| self.renews.is_none());
                if let Some((state, whole)) =
                    resumed.and_then(|file| file.read_and_hash(&self.known_lengths))
                {
                    *hasher = whole;
                    return Ok(Ok(state));
                }
                // What is appended from now on is for the next import.
                let file = File::open(path)?;
                let len = file.metadata()?.len();
                Box::new(file.take(self.renews.as_ref().map_or(len, |row| row.extent.bytes)))
            }
            (None, Location::File(path)) => Box::new(File::open(path)?),
            (None, Location::Stdin) => Box::new(io::stdin()),
            (None, _) => return Ok(reader.read_one(&self.input)),
        };
        let mut tap = Tap::new(source, std::mem::take(hasher));
        let opened = open::bytes(tap.clone()).map(Opened::Text);
        let result = reader.driver().read(opened, &self.input.origin);
        if self.file.is_some() {
            // A decoder stops at damage, and the hash is to be that of the whole file.
            io::copy(&mut tap, &mut io::sink())?;
        }
        *hasher = tap.into_hasher();
        Ok(result)
    }
}

/// A store with no session shows no format, yet it is the same store as before and after.
fn as_store(mut state: State, path: &Path) -> State {
    for mut source in state.sources().cloned().collect::<Vec<_>>() {
        source.format = source.format.or(Some(store::format(path)));
        state.add_source(source);
    }
    state
}
