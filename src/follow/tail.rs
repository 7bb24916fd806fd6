//! Follows whatever text is at one path, through appends, rotations and rewrites.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use serde::de::IgnoredAny;

use super::facts::Facts;
use super::journal::Journal;
use crate::read::cache::Cached;
use crate::read::driver::Driver;
use crate::read::driver::feed::{self, Stop};
use crate::read::identity::{Edges, Proof};
use crate::read::policy::triage;
use crate::read::{Cache, encoding, open};
use crate::{Capture, Error, Filter, Options, Origin, State};

/// A long file's facts go to the ledger's recording in pieces, so that none takes much memory.
const RECORDED_PIECE_BYTES: u64 = 4 << 20;

pub struct Tail {
    origin: Origin,
    /// It was found in a folder, so it may well be no capture.
    walked: bool,
    cache: Option<Cache>,
    /// How far the present text has been read.
    edges: Edges,
    reading: Reading,
    /// The file was too short to tell its kind, and is still to be read.
    is_short: bool,
    journal: Journal,
    /// The ends of the texts that were here before.
    earlier: Vec<Ending>,
    /// Those texts, whether or not their ends add anything.
    former: Vec<Edges>,
}

enum Reading {
    NotBegun,
    /// Unless it is paused the file stays open, so that its last lines can be read after a move.
    Live(Option<File>, Box<Capture>),
    /// What is to be added if the text ends here. If it goes on, it is read again from its start.
    Parked(Box<Result<State, Error>>),
}

/// What a file's first bytes show. A writer may add to them at once, so they are read only once.
enum Found {
    /// The file is plain UTF-8, the only kind that can be read on from the middle.
    Plain(File),
    TooShort,
    /// Compressed, or UTF-16.
    Encoded,
}

/// What the end of a text adds: a last line without a newline, a torn one, an unfinished turn.
pub struct Ending {
    pub edges: Edges,
    outcome: Result<State, Error>,
    journal: Journal,
}

impl Found {
    fn at(path: &Path) -> io::Result<Self> {
        /// The longest magic number of a compressed file.
        const TELLING_BYTES: usize = 4;
        let mut file = File::open(path)?;
        let magic = open::magic(&mut file)?;
        Ok(if magic.len() < TELLING_BYTES {
            Self::TooShort
        } else if open::is_plain(&magic) {
            Self::Plain(file)
        } else {
            Self::Encoded
        })
    }
}

impl Tail {
    pub fn new(origin: Origin, walked: bool, cache: Option<Cache>) -> Self {
        Self {
            origin,
            walked,
            cache,
            edges: Edges::default(),
            reading: Reading::NotBegun,
            is_short: false,
            journal: Journal::default(),
            earlier: Vec::new(),
            former: Vec::new(),
        }
    }

    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn is_open(&self) -> bool {
        matches!(self.reading, Reading::Live(Some(_), _))
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn former(&self) -> &[Edges] {
        &self.former
    }

    /// Whether the present text may start with that of `edges`, as far as memory can tell.
    pub fn may_continue(&self, edges: &Edges) -> bool {
        self.edges.may_include(edges)
    }

    pub fn running(&self) -> Option<&str> {
        if let Reading::Live(_, capture) = &self.reading { capture.running() } else { None }
    }

    /// Takes in what is new at `path`. After the `last` call nothing more will come.
    pub fn read(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut Facts,
        last: bool,
    ) -> Result<(), Error> {
        let error = match self.try_read(path, Found::at(path), options, facts, last) {
            Ok(()) => return Ok(()),
            Err(Stop::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(stop) => stop.into_error(&self.origin),
        };
        // The gap waits for the end, since the file may yet be replaced by a sound one.
        let gap = triage(Err(error.clone()), &self.origin, self.walked)?;
        if gap.sources().any(|source| !source.skipped) {
            facts.note_fault(&error);
        }
        self.journal.discard();
        self.reading = Reading::Parked(Box::new(Err(error)));
        Ok(())
    }

    /// `present` is found out first, so that an old file is read after its writer has moved on.
    fn try_read(
        &mut self,
        path: &Path,
        present: io::Result<Found>,
        options: &Options,
        facts: &mut Facts,
        last: bool,
    ) -> Result<(), Stop> {
        let first_line = match &present {
            Ok(Found::Plain(plain))
                if matches!(self.reading, Reading::Live(..))
                    && !self.edges.change_in(plain).is_in_place() =>
            {
                first_line(plain, options, last)?
            }
            _ => None,
        };
        self.read_on(facts)?;
        self.is_short = matches!(present, Ok(Found::TooShort)) && !last;
        let Found::Plain(plain) = present? else {
            return if self.is_short { Ok(()) } else { self.read_whole(path, options, facts) };
        };
        if let Reading::Live(open, capture) = &mut self.reading {
            if self.edges.change_in(&plain).is_in_place() {
                *open = Some(plain);
                return self.read_on(facts);
            }
            let Some(line) = first_line else { return Ok(()) };
            if !self.edges.starts_like(&line) && fits(&line, capture, options) {
                // The file was rotated or truncated, and the same capture goes on in the new text.
                if is_whole_object(&line) && !self.edges.ends_between_lines() {
                    capture.feed(b"\n")?;
                }
                // The ledger knows a moved stream by its bytes, so each has an entry of its own.
                if self.edges.ends_between_lines() && opens_invocation(&line, options) {
                    self.journal = Journal::begin(Some(path), &self.origin, options, facts);
                }
                capture.begin_file(1);
                *open = Some(plain);
                self.former.push(std::mem::take(&mut self.edges));
                return self.read_on(facts);
            }
        }
        self.begin(path, options, facts);

        let capture = self.catch_up(path, &plain, options, facts);
        let capture = capture.unwrap_or_else(|| Capture::new(self.origin.clone(), options));
        self.reading = Reading::Live(Some(plain), Box::new(capture));
        self.read_on(facts)
    }

    /// A capture that has had as much of a file as the cache helps with. A ledger needs every byte.
    fn catch_up(
        &mut self,
        path: &Path,
        plain: &File,
        options: &Options,
        facts: &mut Facts,
    ) -> Option<Capture> {
        let cache = self.cache.as_ref().filter(|_| !self.journal.is_recording());
        let driver = Driver { options, filter: &Filter::default(), progress: &() };
        let cached = Cached::new(cache, driver, path, &self.origin)?;
        let (mut capture, len) =
            cached.catch_up(plain, Capture::new(self.origin.clone(), options))?;
        self.edges = Edges::of(plain, len).ok()?;
        self.journal.hand_over(&mut capture, None, facts);
        Some(capture)
    }

    /// Prepares to read the text at `path` from its start.
    fn begin(&mut self, path: &Path, options: &Options, facts: &mut Facts) {
        self.retire(path);
        self.journal = Journal::begin(Some(path), &self.origin, options, facts);
    }

    /// Reads the open file to its end, unless what was read from it is no longer there.
    fn read_on(&mut self, facts: &mut Facts) -> Result<(), Stop> {
        let Reading::Live(Some(plain), capture) = &mut self.reading else { return Ok(()) };
        if !self.edges.change_in(plain).is_in_place() {
            return Ok(());
        }
        let piece = if self.journal.is_recording() { RECORDED_PIECE_BYTES } else { u64::MAX };
        let (start, mut kept) = (self.edges.len(), None::<State>);
        loop {
            let before = self.edges.len();
            feed::from_reader(capture, (&*plain).take(piece), |bytes| {
                self.journal.saw(bytes);
                self.edges.extend(bytes);
            })?;
            if self.edges.len() - before < piece {
                break;
            }
            if let Some(batch) = capture.take_if_recognised() {
                self.journal.keep(&batch);
                kept.get_or_insert_default().merge(batch);
            }
        }
        if self.edges.len() > start {
            self.journal.hand_over(capture, kept, facts);
        }
        Ok(())
    }

    /// Reads a file that cannot be read on from the middle.
    fn read_whole(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut Facts,
    ) -> Result<(), Stop> {
        let text = open::file(path)?.into_text()?;

        self.begin(path, options, facts);
        self.journal.saw_file(path)?;
        let mut capture = Capture::new(self.origin.clone(), options);
        if text.is_compressed {
            capture.guard_against_bombs();
        }
        let ended = feed::from_reader(&mut capture, text, |bytes| self.edges.extend(bytes));
        if let Err(Stop::Capture(error)) = ended {
            return Err(error.into());
        }
        self.journal.hand_over(&mut capture, None, facts);
        // The compressor may only be halfway through, so damage too waits for the end.
        let outcome = feed::check_end(&mut capture, ended).and_then(|()| capture.finish());
        self.reading = Reading::Parked(Box::new(outcome));
        Ok(())
    }

    pub fn commit(&mut self, facts: &mut Facts) {
        if let Reading::Live(_, capture) = &self.reading {
            self.journal.commit(capture, facts);
        }
    }

    /// Closes the file, and keeps the place in it.
    pub fn pause(&mut self) {
        if let Reading::Live(file, _) = &mut self.reading {
            *file = None;
        }
    }

    /// Closes the file, and frees the capture's buffers.
    pub fn park(&mut self) {
        if let Some(outcome) = self.take_outcome() {
            self.reading = Reading::Parked(Box::new(outcome));
        }
    }

    fn take_outcome(&mut self) -> Option<Result<State, Error>> {
        match std::mem::replace(&mut self.reading, Reading::NotBegun) {
            Reading::NotBegun => None,
            Reading::Live(_, capture) => Some(capture.finish()),
            Reading::Parked(outcome) => Some(*outcome),
        }
    }

    /// Gives up the present text. Its end is kept, unless it adds nothing or is still at `path`.
    fn retire(&mut self, path: &Path) {
        let (edges, journal) = (std::mem::take(&mut self.edges), std::mem::take(&mut self.journal));
        let adds = |outcome: &Result<State, Error>| {
            !outcome.as_ref().is_ok_and(|state| state.records().next().is_none())
        };
        let outcome = self.take_outcome().filter(adds);
        if edges.len() > 0 && !edges.change(path, []).is_in_place() {
            self.former.push(edges.clone());
            self.earlier.extend(outcome.map(|outcome| Ending { edges, outcome, journal }));
        }
    }

    /// Ends the text at `path`, and returns the ends of the texts that are no longer there.
    pub fn finish(&mut self, path: &Path, facts: &mut Facts) -> Result<Vec<Ending>, Error> {
        if matches!(path.try_exists(), Ok(false)) {
            self.retire(path);
        } else if let Some(outcome) = self.take_outcome() {
            let journal = std::mem::take(&mut self.journal);
            self.end(Ending { edges: Edges::default(), outcome, journal }, facts)?;
        }
        Ok(std::mem::take(&mut self.earlier))
    }

    pub fn end(
        &self,
        Ending { outcome, journal, .. }: Ending,
        facts: &mut Facts,
    ) -> Result<(), Error> {
        journal.end(&self.origin, triage(outcome, &self.origin, self.walked)?, facts);
        Ok(())
    }
}

/// The first line of `plain`, once it is whole or no more of it can matter.
fn first_line(mut plain: &File, options: &Options, last: bool) -> io::Result<Option<Vec<u8>>> {
    let (mut line, most) = (Vec::new(), options.max_event_bytes);
    plain.rewind()?;
    BufReader::new(plain).take(most as u64).read_until(b'\n', &mut line)?;
    Ok((last || line.ends_with(b"\n") || line.len() == most).then_some(line))
}

/// Whether `line` is one whole JSON object, and so cannot be the rest of a torn line.
fn is_whole_object(line: &[u8]) -> bool {
    serde_json::from_reader::<_, HashMap<String, IgnoredAny>>(encoding::text(line)).is_ok()
}

/// Whether `line` may come next in `capture`: it is no event of some other format.
fn fits(line: &[u8], capture: &Capture, options: &Options) -> bool {
    let mut probe = Capture::new(Origin::default(), options);
    probe.feed(line).is_err() || probe.format().is_none_or(|own| Some(own) == capture.format())
}

/// Whether `line` starts an invocation whose turns have no ids, as in `codex exec`.
fn opens_invocation(line: &[u8], options: &Options) -> bool {
    let mut probe = Capture::new(Origin::default(), options);
    probe.feed(line).is_ok() && probe.running().is_some_and(|thread| !thread.is_empty())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_rotated_file_that_is_filled_just_after_it_was_found_empty_goes_on() {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
        let text =
            fs::read_to_string(corpus.join("opencode/1.0.185/multi_step/run-1.jsonl")).unwrap();
        let (first, rest) = text.split_at(text.find("step_finish").unwrap());
        let (folder, options) = (tempfile::tempdir().unwrap(), Options::default());
        let path = folder.path().join("run.jsonl");
        let mut facts = Facts::new(Filter::default(), false, None);
        let mut tail = Tail::new(Origin::default(), false, None);
        fs::write(&path, first).unwrap();
        tail.read(&path, &options, &mut facts, false).unwrap();

        fs::rename(&path, path.with_extension("old")).unwrap();
        fs::write(&path, "").unwrap();
        let found = Found::at(&path);
        fs::write(&path, rest).unwrap();
        tail.try_read(&path, found, &options, &mut facts, false).unwrap();
        tail.read(&path, &options, &mut facts, true).unwrap();

        let mut whole = Capture::new(Origin::default(), &options);
        whole.feed(text.as_bytes()).unwrap();
        assert_eq!(
            facts.finish().summary().unwrap().usage,
            whole.ending().unwrap().summary().unwrap().usage
        );
    }
}
