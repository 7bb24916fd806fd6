//! Follows whatever text is at one path, through appends, rotations and rewrites.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::de::IgnoredAny;
use truetally::{Capture, Error, Options, Origin, State};

use super::bad_lines::BadLines;
use super::facts::{Facts, set_aside};
use super::journal::Journal;
use super::mark::Mark;
use truetally::read::open;
use truetally::read::{
    policy::{Stop, triage, unreadable},
    pump,
};

pub struct Tail {
    origin: Origin,
    /// It was found in a folder, so it may well be no capture.
    walked: bool,
    /// How far the present text has been read.
    mark: Mark,
    reading: Reading,
    /// The file was too short to tell its kind, and is still to be read.
    is_short: bool,
    bad_lines: BadLines,
    journal: Journal,
    /// The ends of the texts that were here before.
    earlier: Vec<Ending>,
    /// Those texts, whether or not their ends add anything.
    former: Vec<Mark>,
}

enum Reading {
    NotBegun,
    /// The file stays open, so that its last lines can still be read after a move.
    Open(Box<Plain>, Box<Capture>),
    /// What is to be added if the text ends here. If it goes on, it is read again from its start.
    Parked(Box<Result<State, Error>>),
}

/// What a file's first bytes show. A writer may add to them at once, so they are read only once.
enum Kind {
    Plain(Plain),
    TooShort,
    Other,
}

/// A file of plain UTF-8, the only kind that can be read on from the middle.
struct Plain {
    file: File,
    /// The length of its byte-order mark.
    start: u64,
}

/// What the end of a text adds: a last line without a newline, a torn one, an unfinished turn.
pub struct Ending {
    pub mark: Mark,
    outcome: Result<State, Error>,
    journal: Journal,
}

impl Kind {
    fn of(path: &Path) -> io::Result<Self> {
        let (file, mut magic) = (File::open(path)?, Vec::new());
        (&file).take(7).read_to_end(&mut magic)?;
        let text = magic.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&magic);
        let Some(first) = text.get(..4) else { return Ok(Self::TooShort) };
        let is_plain = magic != b"SQLite "
            && first.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        let start = (magic.len() - text.len()) as u64;
        Ok(if is_plain { Self::Plain(Plain { file, start }) } else { Self::Other })
    }
}

impl Plain {
    fn rewind(&self) -> io::Result<&File> {
        (&self.file).seek(SeekFrom::Start(self.start)).map(|_| &self.file)
    }
}

impl Tail {
    pub fn new(origin: Origin, walked: bool) -> Self {
        Self {
            origin,
            walked,
            mark: Mark::default(),
            reading: Reading::NotBegun,
            is_short: false,
            bad_lines: BadLines::default(),
            journal: Journal::default(),
            earlier: Vec::new(),
            former: Vec::new(),
        }
    }

    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn is_open(&self) -> bool {
        matches!(self.reading, Reading::Open(..))
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn former(&self) -> &[Mark] {
        &self.former
    }

    /// Whether the present text, which is at `path`, starts with that of `mark`.
    pub fn continues(&self, path: &Path, mark: &Mark) -> bool {
        self.mark.may_include(mark) && mark.is_in(path)
    }

    pub fn running(&self) -> Option<&str> {
        if let Reading::Open(_, capture) = &self.reading { capture.running() } else { None }
    }

    /// Takes in what is new at `path`. After the `last` call nothing more will come.
    pub fn read(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut Facts,
        last: bool,
    ) -> Result<(), Error> {
        loop {
            let error = match self.try_read(path, Kind::of(path), options, facts, last) {
                Ok(()) => return Ok(()),
                Err(Stop::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                Err(Stop::Io(error)) => unreadable(&self.origin, &error),
                Err(Stop::Capture(error)) => error,
            };
            let gap = set_aside(&self.origin, error.clone())?;
            facts.note_fault(&error);
            // A run's budget depends on the rest of the file.
            if !(facts.is_one_run() && self.mark.is_in(path) && self.bad_lines.add(&error, &gap)) {
                self.reading = Reading::Parked(Box::new(Err(error)));
                return Ok(());
            }
            facts.add(&self.origin, gap);
            self.reading = Reading::NotBegun;
        }
    }

    /// `present` is found out first, so that an old file is read after its writer has moved on.
    fn try_read(
        &mut self,
        path: &Path,
        present: io::Result<Kind>,
        options: &Options,
        facts: &mut Facts,
        last: bool,
    ) -> Result<(), Stop> {
        let first_line = match &present {
            Ok(Kind::Plain(plain))
                if self.is_open() && !self.mark.is_at(&plain.file, plain.start) =>
            {
                first_line(plain, options, last)?
            }
            _ => None,
        };
        self.read_on(facts)?;
        self.is_short = matches!(present, Ok(Kind::TooShort)) && !last;
        let Kind::Plain(plain) = present? else {
            return if self.is_short { Ok(()) } else { self.read_whole(path, options, facts) };
        };
        if let Reading::Open(open, capture) = &mut self.reading {
            if self.mark.is_at(&plain.file, plain.start) {
                **open = plain;
                return self.read_on(facts);
            }
            let Some(line) = first_line else { return Ok(()) };
            if !self.mark.starts_like(&line) && fits(&line, capture, options) {
                // The file was rotated or truncated, and the same capture goes on in the new text.
                let is_whole = serde_json::from_slice::<IgnoredAny>(&line).is_ok();
                if is_whole && line.starts_with(b"{") && !self.mark.ends_between_lines() {
                    capture.feed(b"\n")?;
                }
                // The ledger knows a moved exec stream by its bytes, so each has an entry of its own.
                if self.mark.ends_between_lines() && opens_invocation(&line, options) {
                    self.journal = Journal::begin(Some(path), &self.origin, options, facts);
                    self.journal.saw_file(path, plain.start)?;
                }
                capture.number_next_line(1);
                **open = plain;
                self.former.push(std::mem::take(&mut self.mark));
                self.bad_lines = BadLines::default();
                return self.read_on(facts);
            }
        }
        self.begin(path, options, facts);
        self.journal.saw_file(path, plain.start)?;
        let capture = Capture::new(self.origin.clone(), options);
        self.reading = Reading::Open(Box::new(plain), Box::new(capture));
        self.read_on(facts)
    }

    /// Prepares to read the text at `path` from its start.
    fn begin(&mut self, path: &Path, options: &Options, facts: &mut Facts) {
        self.bad_lines.rewind(|| self.mark.is_in(path));
        self.retire(path);
        self.journal = Journal::begin(Some(path), &self.origin, options, facts);
        self.bad_lines.gaps().inspect(|gaps| self.journal.hold(gaps));
    }

    /// Reads the open file to its end, unless what was read from it is no longer there.
    fn read_on(&mut self, facts: &mut Facts) -> Result<(), Stop> {
        if let Reading::Open(plain, capture) = &mut self.reading
            && self.mark.is_at(&plain.file, plain.start)
        {
            let before = self.mark.len();
            let text = self.mark.extend_from(self.journal.watch(&plain.file));
            pump(capture, self.bad_lines.blank(text), &|_| {})?;
            if self.mark.len() > before && capture.source().events > 0 {
                self.journal.take(capture, facts, Facts::add);
            }
        }
        Ok(())
    }

    fn read_whole(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut Facts,
    ) -> Result<(), Stop> {
        let text = open::file(path)?.into_text()?;
        let options = &text.options(options);
        self.begin(path, options, facts);
        self.journal.saw_file(path, u64::MAX)?;
        let mut capture = Capture::new(self.origin.clone(), options);
        let text = self.bad_lines.blank(self.mark.extend_from(text));
        let cut = match pump(&mut capture, text, &|_| {}) {
            Ok(()) => None,
            Err(Stop::Io(error)) => Some(error),
            Err(stop) => return Err(stop),
        };
        if capture.source().events > 0 {
            self.journal.take(&mut capture, facts, Facts::add);
        }
        // The compressor may only be halfway through, so this too waits for the end.
        let outcome = match cut {
            Some(error) if options.strict => Err(unreadable(&self.origin, &error)),
            Some(_) => {
                capture.mark_incomplete();
                capture.finish()
            }
            None => capture.finish(),
        };
        self.reading = Reading::Parked(Box::new(outcome));
        Ok(())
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
            Reading::Open(_, capture) => Some(capture.finish()),
            Reading::Parked(outcome) => Some(*outcome),
        }
    }

    /// Gives up the present text. Its end is kept, unless it adds nothing or is still at `path`.
    fn retire(&mut self, path: &Path) {
        let (mark, journal) = (std::mem::take(&mut self.mark), std::mem::take(&mut self.journal));
        let adds = |outcome: &Result<State, Error>| {
            !outcome.as_ref().is_ok_and(|state| state.records().next().is_none())
        };
        let outcome = self.take_outcome().filter(adds);
        if mark.len() > 0 && !mark.is_in(path) {
            self.former.push(mark.clone());
            self.earlier.extend(outcome.map(|outcome| Ending { mark, outcome, journal }));
        }
    }

    /// Ends the text at `path`, and returns the ends of the texts that are no longer there.
    pub fn finish(&mut self, path: &Path, facts: &mut Facts) -> Result<Vec<Ending>, Error> {
        if !path.exists() {
            self.retire(path);
        } else if let Some(outcome) = self.take_outcome() {
            let journal = std::mem::take(&mut self.journal);
            self.end(Ending { mark: Mark::default(), outcome, journal }, facts)?;
        }
        Ok(std::mem::take(&mut self.earlier))
    }

    pub fn end(
        &self,
        Ending { outcome, journal, .. }: Ending,
        facts: &mut Facts,
    ) -> Result<(), Error> {
        journal.end(&self.origin, triage(outcome, &self.origin, self.walked)?, facts, Facts::add);
        Ok(())
    }
}

/// The first line of `plain`, once it is whole or no more of it can matter.
fn first_line(plain: &Plain, options: &Options, last: bool) -> io::Result<Option<Vec<u8>>> {
    let (mut line, most) = (Vec::new(), options.max_event_bytes);
    BufReader::new(plain.rewind()?).take(most as u64).read_until(b'\n', &mut line)?;
    Ok((last || line.ends_with(b"\n") || line.len() == most).then_some(line))
}

/// Whether `line` may come next in `capture`: it is no event of some other format.
fn fits(line: &[u8], capture: &Capture, options: &Options) -> bool {
    let mut probe = Capture::new(Origin::default(), options);
    probe.feed(line).is_err() || probe.format().is_none_or(|own| Some(own) == capture.format())
}

/// Whether `line` is the first of a `codex exec` stream.
fn opens_invocation(line: &[u8], options: &Options) -> bool {
    let mut probe = Capture::new(Origin::default(), options);
    probe.feed(line).is_ok() && probe.running().is_some_and(|thread| !thread.is_empty())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use truetally::Filter;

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
        let mut tail = Tail::new(Origin::default(), false);
        fs::write(&path, first).unwrap();
        tail.read(&path, &options, &mut facts, false).unwrap();

        fs::rename(&path, path.with_extension("old")).unwrap();
        fs::write(&path, "").unwrap();
        let found = Kind::of(&path);
        fs::write(&path, rest).unwrap();
        tail.try_read(&path, found, &options, &mut facts, false).unwrap();
        tail.read(&path, &options, &mut facts, true).unwrap();

        let mut whole = Capture::new(Origin::default(), &options);
        whole.feed(text.as_bytes()).unwrap();
        assert_eq!(facts.finish().summary().unwrap().usage, whole.summary().unwrap().usage);
    }
}
