//! Reads one input for an import, and hashes it on the way.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::Connection;
use truetally::{Error, Format, Options, Origin, State};

use super::capture::{About, Method, Status, Stored};
use super::extent::{self, Hasher, Tap};
use super::part::Part;
use super::write::{self, Bytes, Incoming};
use truetally::read::open::{self, Opened};
use truetally::read::{
    Input, Location, Reader,
    policy::{triage, unreadable},
    store,
};

/// An input, under the name that it has in the ledger.
pub struct Job {
    pub input: Input,
    /// Set for a regular file. Anything else can be read only once.
    file: Option<PathBuf>,
    stamp: Option<String>,
    marks: Vec<u64>,
}

pub enum Finding {
    /// With the error for which it was set aside, if it was.
    Capture(Box<Incoming>, Option<Error>),
    NoCapture,
}

/// Names `origin` after the one path of the file behind `path`, if that is a regular file.
pub fn resolve(path: &Path, origin: &mut Origin) -> Option<PathBuf> {
    let file = fs::canonicalize(path).ok().filter(|file| file.is_file())?;
    origin.path = file.to_string_lossy().into_owned();
    Some(file)
}

impl Job {
    pub fn new(mut input: Input) -> Self {
        let file = match &input.location {
            Location::File(path) => resolve(path, &mut input.origin),
            _ => None,
        };
        let stamp = file.as_deref().and_then(stamp);
        Self { input, file, stamp, marks: Vec::new() }
    }

    /// Equal for two spellings of one input.
    pub fn identity(&self) -> PathBuf {
        self.file.clone().unwrap_or_else(|| self.input.origin.path.clone().into())
    }

    /// Returns `false` if the ledger has the input as it is now, so that it need not be read.
    pub fn prepare(&mut self, database: &Connection, options: &Options) -> Result<bool> {
        let origin = &self.input.origin;
        if self.file.is_none() {
            self.marks = write::marks(database, origin)?;
        }
        // What was let in with gaps may not pass a strict reading.
        if self.stamp.is_none() || options.strict {
            return Ok(true);
        }
        let method = Method::new(options, origin);
        let is_current = |Stored { about, .. }: &Stored| {
            about.stamp == self.stamp && about.method.makes_needless(&method)
        };
        Ok(!Stored::namesakes(database, origin)?.iter().any(is_current))
    }

    pub fn read(self, reader: &Reader) -> Result<Finding> {
        let origin = self.input.origin.clone();
        let mut hasher = Hasher::with_marks(self.marks.iter().copied());
        let result = self
            .read_hashing(reader, &mut hasher)
            .unwrap_or_else(|error| Err(unreadable(&origin, &error)));
        let error = result.as_ref().err().cloned();
        let state = triage(result, &origin, self.input.walked)?;
        let Some(source) = state.sources().find(|source| !source.skipped) else {
            return Ok(Finding::NoCapture);
        };
        let status = if error.is_some() { Status::SetAside } else { Status::Whole };
        let method = Method::new(&reader.options, &origin);
        let mut about = About::new(source.clone(), &origin, hasher.extent(), method, status);
        about.stamp = self.stamp.filter(|_| error.is_none());
        let bytes = self.file.map_or_else(|| Bytes::Stream(hasher.prefixes().into()), Bytes::File);
        let incoming = Incoming { about, parts: Part::all_of(&state)?, bytes, continues: None };
        Ok(Finding::Capture(Box::new(incoming), error))
    }

    fn read_hashing(
        &self,
        reader: &Reader,
        hasher: &mut Hasher,
    ) -> io::Result<Result<State, Error>> {
        let origin = &self.input.origin;
        let source: Box<dyn Read + Send> = match (&self.file, &self.input.location) {
            (Some(path), _) if matches!(open::file(path)?, Opened::Store(_)) => {
                for file in store::files(path) {
                    io::copy(&mut File::open(file)?, hasher)?;
                }
                let result = reader.read_opened(Ok(Opened::Store(path.clone())), origin);
                return Ok(result.map(as_store));
            }
            (Some(path), _) => {
                // What is appended from now on is for the next import.
                let file = File::open(path)?;
                let len = file.metadata()?.len();
                Box::new(file.take(len))
            }
            (None, Location::File(path)) => Box::new(File::open(path)?),
            (None, Location::Stdin) => Box::new(io::stdin()),
            (None, _) => return Ok(reader.read_one(&self.input)),
        };
        let mut tap = Tap::new(source, std::mem::take(hasher));
        let result = reader.read_opened(open::bytes(tap.clone()).map(Opened::Text), origin);
        if self.file.is_some() {
            // A decoder stops at damage, and the hash is to be that of the whole file.
            io::copy(&mut tap, &mut io::sink())?;
        }
        *hasher = tap.into_hasher();
        Ok(result)
    }
}

/// A store with no session shows no format, yet it is the same store as before and after.
fn as_store(mut state: State) -> State {
    for mut source in state.sources().cloned().collect::<Vec<_>>() {
        source.format = Some(Format::OpenCodeStore);
        state.add_source(source);
    }
    state
}

/// A database changes in its write-ahead log first.
fn stamp(path: &Path) -> Option<String> {
    let own = extent::stamp(&fs::metadata(path).ok()?)?;
    match fs::metadata(write_ahead_log(path)) {
        Ok(log) => Some(format!("{own}, {}", extent::stamp(&log)?)),
        Err(_) => Some(own),
    }
}

fn write_ahead_log(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}
