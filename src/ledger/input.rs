//! Reads one input for an import, and hashes it on the way.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::captures::{CaptureRow, Provenance, Status};
use super::error::Result;
use super::method::ReadMethod;
use super::records::EncodedRecord;
use super::write::{self, NewCapture, PrefixSource};
use crate::read::cache::CachedFile;
use crate::read::driver::feed::unreadable;
use crate::read::identity::{Hasher, HashingReader, Stamp};
use crate::read::open::{self, Opened};
use crate::read::own_files::OwnFile;
use crate::read::policy::skip_or_set_aside;
use crate::read::{Input, Location, Reader, names, state_file, store};
use crate::runtimes::SourceRole;
use crate::{Code, Error, Format, Options, Origin, Source, State};

/// One input of an import, under the path that it has in the ledger.
pub struct ImportJob {
    pub input: Input,
    /// The real path of a regular file or a store. Anything else, such as stdin, can be read only
    /// once.
    file: Option<PathBuf>,
    /// The stamps of the input's files from before the reading, if they were settled.
    stamp: Option<String>,
    /// The lengths of the input's stored readings. The hash is noted at each, to learn whether the
    /// input has only grown.
    known_lengths: Vec<u64>,
    /// If set, the job only renews this row, which an older release wrote. It reads the same bytes
    /// with the same flags.
    renews: Option<Box<Provenance>>,
}

/// The result of reading one input.
pub enum ReadResult {
    /// The input is a capture. The error is the reason why it was set aside, if it was.
    Capture(Box<NewCapture>, Option<Error>),
    /// The input is a file in a folder that is no capture.
    NoCapture,
    /// The file no longer has the bytes of the row that was to be renewed.
    Nothing,
}

/// Resolves the links in `path`, makes the result the path of `origin`, and returns it. A pipe
/// keeps its name, and gives `None`.
pub fn resolve(path: &Path, origin: &mut Origin) -> Option<PathBuf> {
    let file =
        fs::canonicalize(path).ok().filter(|file| file.is_file() || store::is_store(file))?;
    origin.path = file.to_string_lossy().into_owned();
    Some(file)
}

impl ImportJob {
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

    /// A path that is equal for two spellings of one input.
    pub fn identity(&self) -> PathBuf {
        self.file.clone().unwrap_or_else(|| self.input.origin.path.clone().into())
    }

    /// Looks the input up in the ledger. Returns this job, unless the ledger has the input as it is
    /// now. Also returns a renewal for each outdated reading of the same file that this job will
    /// not replace.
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
        let method = ReadMethod::new(options, origin);
        let mut is_current = false;
        let mut renewals = Vec::new();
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
        // A capture that was imported with gaps may fail a strict reading, so `--strict` always
        // reads again.
        Ok(((!is_current || is_forced || options.strict).then_some(self), renewals))
    }

    fn renewal(&self, row: Provenance) -> Self {
        let origin = Origin { keep_going: true, ..Origin::clone(row.origin()) };
        let input = Input { origin, ..self.input.clone() };
        let file = self.file.clone();
        let stamp = row.stamp.clone();
        Self { input, file, stamp, known_lengths: Vec::new(), renews: Some(Box::new(row)) }
    }

    pub fn read(self, reader: &Reader) -> Result<ReadResult> {
        let origin = self.input.origin.clone();
        let mut reader = reader.clone();
        if let Some(row) = &self.renews {
            reader.options = row.method.options();
        }
        let mut hasher = Hasher::with_marks(self.known_lengths.iter().copied());
        let result = self
            .read_hashing(&reader, &mut hasher)
            .unwrap_or_else(|error| Err(unreadable(&origin, &error)));
        if self.renews.as_ref().is_some_and(|row| row.extent != hasher.extent() || result.is_err())
        {
            return Ok(ReadResult::Nothing);
        }
        let error = result.as_ref().err().cloned();
        let state = skip_or_set_aside(result, &origin, self.input.walked)?;
        let Some(source) = state.sources().find(|source| !source.skipped) else {
            return Ok(ReadResult::NoCapture);
        };
        let status = if error.is_some() { Status::SetAside } else { Status::Whole };
        let method = ReadMethod::new(&reader.options, &origin);
        let mut about = Provenance::new(source.clone(), &origin, hasher.extent(), method, status);
        about.stamp = self.stamp.filter(|_| error.is_none());
        let bytes = PrefixSource { file: self.file, prefixes: hasher.prefixes().into() };
        let incoming =
            NewCapture { about, records: EncodedRecord::all_of(&state)?, bytes, continues: None };
        Ok(ReadResult::Capture(Box::new(incoming), error))
    }

    /// Reads the input, and leaves the hash of its bytes in `hasher`.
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
            (Some(path), _)
                if !names::has_capture_name(path) && OwnFile::at(path) == Some(OwnFile::State) =>
            {
                io::copy(&mut File::open(path)?, hasher)?;
                return Ok(state_as_export(path, &self.input.origin));
            }
            (Some(path), _) => {
                let cached = CachedFile::new(
                    reader.cache.as_ref(),
                    reader.driver(),
                    path,
                    &self.input.origin,
                );
                let resumed = cached.filter(|_| self.renews.is_none());
                if let Some((state, whole)) =
                    resumed.and_then(|file| file.read_and_hash(&self.known_lengths))
                {
                    *hasher = whole;
                    return Ok(Ok(state));
                }
                // Bytes that are appended during the reading are left for the next import.
                let file = File::open(path)?;
                let len = file.metadata()?.len();
                Box::new(file.take(self.renews.as_ref().map_or(len, |row| row.extent.bytes)))
            }
            (None, Location::File(path)) => Box::new(File::open(path)?),
            (None, Location::Stdin) => Box::new(io::stdin()),
            (None, _) => return Ok(reader.read_one(&self.input)),
        };
        let mut hashing = HashingReader::new(source, std::mem::take(hasher));
        let opened = open::bytes(hashing.clone()).map(Opened::Text);
        let result = reader.driver().read(opened, &self.input.origin);
        if self.file.is_some() {
            // A decompressor stops at damage, but the hash must cover the whole file.
            io::copy(&mut hashing, &mut io::sink())?;
        }
        *hasher = hashing.into_hasher();
        Ok(result)
    }
}

/// The state at `path` as one capture. As in an export, each fact names its own task and labels.
fn state_as_export(path: &Path, origin: &Origin) -> Result<State, Error> {
    let mut saved = State::new();
    state_file::read_paths(&[path.to_owned()], &mut saved).map_err(|failure| {
        Error::new(Code::UnreadableInput, &origin.path, None).because(failure.error.to_string())
    })?;
    let mut source = Source::new(origin.clone().into());
    source.format = Format::ALL.iter().copied().find(|it| it.spec().role == SourceRole::Export);
    let mut state = State::new();
    for (_, record) in saved.narrowed()?.records() {
        source.events += 1;
        state.restore(&source.origin, record);
    }
    state.add_source(source);
    Ok(state)
}

/// Gives the state of a store its format. A store with no sessions shows none, and must still match
/// its earlier and later readings.
fn as_store(mut state: State, path: &Path) -> State {
    for mut source in state.sources().cloned().collect::<Vec<_>>() {
        source.format = source.format.or(Some(store::format(path)));
        state.add_source(source);
    }
    state
}
