//! Follows the file at one path through appends, rotations and rewrites.
//!
//! A *text* is one file's content from its first byte on. A path has a new text after a rotation, a
//! truncation or a rewrite. [`Edges`] tell whether the text that was read is still there. If it is
//! not, the new text either continues the same capture, as after a rotation, or starts a new one.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use serde::de::IgnoredAny;

use super::facts::LiveFacts;
use super::journal::Journal;
use crate::read::cache::CachedFile;
use crate::read::driver::Driver;
use crate::read::driver::feed::{self, FeedError};
use crate::read::identity::{Edges, Proof};
use crate::read::policy::skip_or_set_aside;
use crate::read::{Cache, encoding, names, open};
use crate::{Capture, Error, Filter, Options, Origin, State};

/// With a ledger, a long file is read in pieces of this size. Each piece's facts are encoded before
/// the next is read, which bounds the memory that encoding takes.
const RECORDED_PIECE_BYTES: u64 = 4 << 20;

/// The reader of one path.
pub struct Tail {
    origin: Origin,
    /// The file was found in a folder and not named, so it is skipped if it is no capture.
    walked: bool,
    cache: Option<Cache>,
    /// The length and the first and last bytes of what has been read of the current text.
    edges: Edges,
    state: ReadState,
    /// The file was too short to show whether it is compressed, so it has not been read yet.
    is_short: bool,
    journal: Journal,
    /// The endings of earlier texts at this path. Each is counted at the end, unless another file
    /// continues its text.
    earlier_endings: Vec<TextEnding>,
    /// The edges of every earlier text at this path, by which a moved file is found again.
    earlier_texts: Vec<Edges>,
}

/// How far the current text has been read.
enum ReadState {
    NotBegun,
    /// The capture can take more bytes. The file stays open unless the tail is paused, so that its
    /// last lines can still be read after a move.
    Live(Option<File>, Box<Capture>),
    /// The capture was finished, and this is what its end adds. If the file changes, it is read
    /// again from its start.
    Parked(Box<Result<State, Error>>),
}

/// The kind of a file, by its first bytes. They are read only once in each pass, since a writer may
/// add to a short file between two readings.
enum FileKind {
    /// The file is plain UTF-8, the only kind that can be read on from the middle.
    Plain(File),
    /// The file has too few bytes to tell.
    TooShort,
    /// The file is compressed or is UTF-16, so it must be read whole each time.
    Encoded,
}

/// The facts that the end of a text adds, such as a last line without a newline or an unfinished
/// turn.
pub struct TextEnding {
    pub edges: Edges,
    last_facts: Result<State, Error>,
    journal: Journal,
}

impl FileKind {
    fn at(path: &Path) -> io::Result<Self> {
        /// The length of the longest magic number of a compressed file.
        const LONGEST_MAGIC_BYTES: usize = 4;
        let mut file = File::open(path)?;
        let magic = open::magic(&mut file)?;
        Ok(if magic.len() < LONGEST_MAGIC_BYTES {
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
            state: ReadState::NotBegun,
            is_short: false,
            journal: Journal::default(),
            earlier_endings: Vec::new(),
            earlier_texts: Vec::new(),
        }
    }

    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, ReadState::Live(Some(_), _))
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The edges of every earlier text at this path.
    pub fn earlier_texts(&self) -> &[Edges] {
        &self.earlier_texts
    }

    /// Whether the current text may start with the text of `edges`. This reads no file, so it only
    /// rules candidates out.
    pub fn may_continue(&self, edges: &Edges) -> bool {
        self.edges.may_include(edges)
    }

    pub fn running(&self) -> Option<&str> {
        if let ReadState::Live(_, capture) = &self.state { capture.running() } else { None }
    }

    /// Reads and counts what is new at `path`. `last` says that no more bytes will come.
    pub fn read(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut LiveFacts,
        last: bool,
    ) -> Result<(), Error> {
        let error = match self.try_read(path, FileKind::at(path), options, facts, last) {
            Ok(()) => return Ok(()),
            Err(FeedError::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(failure) => failure.into_error(&self.origin),
        };
        // The gap is counted only at the end, since the file may yet be replaced by an intact one.
        let gap = skip_or_set_aside(Err(error.clone()), &self.origin, self.walked)?;
        if gap.sources().any(|source| !source.skipped) {
            facts.note_fault(&error);
        }
        self.journal.discard();
        self.state = ReadState::Parked(Box::new(Err(error)));
        Ok(())
    }

    /// Does the work of [`read`](Self::read). `present` is the file that is at `path` now.
    ///
    /// The order matters during a rotation. The new file is looked at first, and the old file is
    /// read to its end afterwards. If the new file had a line, its writer had already left the old
    /// one, so no line of the old file is missed.
    fn try_read(
        &mut self,
        path: &Path,
        present: io::Result<FileKind>,
        options: &Options,
        facts: &mut LiveFacts,
        last: bool,
    ) -> Result<(), FeedError> {
        let first_line = match &present {
            Ok(FileKind::Plain(plain))
                if matches!(self.state, ReadState::Live(..))
                    && !self.edges.change_in(plain).is_in_place() =>
            {
                first_line(plain, options, last)?
            }
            _ => None,
        };
        self.read_on(facts)?;
        self.is_short = matches!(present, Ok(FileKind::TooShort)) && !last;
        let FileKind::Plain(plain) = present? else {
            return if self.is_short { Ok(()) } else { self.read_whole(path, options, facts) };
        };
        if let ReadState::Live(open, capture) = &mut self.state {
            if self.edges.change_in(&plain).is_in_place() {
                *open = Some(plain);
                return self.read_on(facts);
            }
            // The text is new, and only its first whole line can show what it is.
            let Some(line) = first_line else { return Ok(()) };
            if !self.edges.starts_like(&line) && may_come_next(&line, capture, options) {
                // The file was rotated or truncated, and the same capture goes on in the new text.
                if is_whole_object(&line) && !self.edges.ends_between_lines() {
                    capture.feed(b"\n")?;
                }
                // The ledger recognises a moved `codex exec` stream by its bytes, so each
                // invocation needs a row of its own.
                if self.edges.ends_between_lines() && opens_invocation(&line, options) {
                    self.journal = Journal::begin(Some(path), &self.origin, options, facts);
                }
                capture.begin_file(1);
                *open = Some(plain);
                self.earlier_texts.push(std::mem::take(&mut self.edges));
                return self.read_on(facts);
            }
        }
        self.begin(path, options, facts);
        let capture = self.catch_up(path, &plain, options, facts);
        let capture = capture.unwrap_or_else(|| Capture::new(self.origin.clone(), options));
        self.state = ReadState::Live(Some(plain), Box::new(capture));
        self.read_on(facts)
    }

    /// Makes a capture that is resumed from the cache and fed the file's whole lines. Returns
    /// `None` if the cache cannot be used, as with a ledger, which must hash every byte.
    fn catch_up(
        &mut self,
        path: &Path,
        plain: &File,
        options: &Options,
        facts: &mut LiveFacts,
    ) -> Option<Capture> {
        let cache = self.cache.as_ref().filter(|_| !self.journal.is_recording());
        let driver = Driver { options, filter: &Filter::default(), progress: &() };
        let cached = CachedFile::new(cache, driver, path, &self.origin)?;
        let (mut capture, len) =
            cached.catch_up(plain, Capture::new(self.origin.clone(), options))?;
        self.edges = Edges::of(plain, len).ok()?;
        self.journal.hand_over(&mut capture, None, facts);
        Some(capture)
    }

    /// Prepares to read the text at `path` from its start.
    fn begin(&mut self, path: &Path, options: &Options, facts: &mut LiveFacts) {
        self.close_text(path);
        self.journal = Journal::begin(Some(path), &self.origin, options, facts);
    }

    /// Reads the open file to its end, unless the text that was read from it has been overwritten.
    fn read_on(&mut self, facts: &mut LiveFacts) -> Result<(), FeedError> {
        let ReadState::Live(Some(plain), capture) = &mut self.state else { return Ok(()) };
        if !self.edges.change_in(plain).is_in_place() {
            return Ok(());
        }
        let piece = if self.journal.is_recording() { RECORDED_PIECE_BYTES } else { u64::MAX };
        let start = self.edges.len();
        let mut kept = None::<State>;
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
        if capture.end_line_if_whole()? || self.edges.len() > start {
            self.journal.hand_over(capture, kept, facts);
        }
        Ok(())
    }

    /// Reads a compressed or UTF-16 file from its start, and parks it.
    fn read_whole(
        &mut self,
        path: &Path,
        options: &Options,
        facts: &mut LiveFacts,
    ) -> Result<(), FeedError> {
        let text = open::file(path)?.into_text()?;
        self.begin(path, options, facts);
        self.journal.saw_file(path)?;
        let mut capture = Capture::new(self.origin.clone(), options);
        if text.is_compressed {
            capture.guard_against_bombs();
        }
        let ended = feed::from_reader(&mut capture, text, |bytes| self.edges.extend(bytes));
        if let Err(FeedError::Capture(error)) = ended {
            return Err(error.into());
        }
        capture.end_line_if_whole()?;
        self.journal.hand_over(&mut capture, None, facts);
        // The compressor may still be writing, so a gap for a broken-off file is counted only at
        // the end.
        let last_facts = feed::check_end(&mut capture, ended).and_then(|()| capture.finish());
        self.state = ReadState::Parked(Box::new(last_facts));
        Ok(())
    }

    /// Commits the facts that the ledger lacks.
    pub fn commit(&mut self, facts: &mut LiveFacts) {
        if let ReadState::Live(_, capture) = &self.state {
            self.journal.commit(capture, facts);
        }
    }

    /// Closes the file, and keeps the capture and its position.
    pub fn pause(&mut self) {
        if let ReadState::Live(file, _) = &mut self.state {
            *file = None;
        }
    }

    /// Closes the file and finishes the capture, which frees its buffers.
    pub fn park(&mut self) {
        if let Some(last_facts) = self.take_last_facts() {
            self.state = ReadState::Parked(Box::new(last_facts));
        }
    }

    /// Finishes the capture if it is live, and returns what its end adds.
    fn take_last_facts(&mut self) -> Option<Result<State, Error>> {
        match std::mem::replace(&mut self.state, ReadState::NotBegun) {
            ReadState::NotBegun => None,
            ReadState::Live(_, capture) => Some(capture.finish()),
            ReadState::Parked(last_facts) => Some(*last_facts),
        }
    }

    /// Stops following the current text. Its ending is kept for later, unless it adds nothing or
    /// the text is still at `path` and will be read again.
    fn close_text(&mut self, path: &Path) {
        let edges = std::mem::take(&mut self.edges);
        let journal = std::mem::take(&mut self.journal);
        let adds = |last_facts: &Result<State, Error>| {
            !last_facts.as_ref().is_ok_and(|state| state.records().next().is_none())
        };
        let last_facts = self.take_last_facts().filter(adds);
        if edges.len() > 0 && !edges.change(path, []).is_in_place() {
            self.earlier_texts.push(edges.clone());
            self.earlier_endings.extend(last_facts.map(|last_facts| TextEnding {
                edges,
                last_facts,
                journal,
            }));
        }
    }

    /// Counts the ending of the text at `path`, and returns the endings of the texts that are no
    /// longer there.
    pub fn finish(&mut self, path: &Path, facts: &mut LiveFacts) -> Result<Vec<TextEnding>, Error> {
        if matches!(path.try_exists(), Ok(false)) {
            self.close_text(path);
        } else if let Some(last_facts) = self.take_last_facts() {
            let journal = std::mem::take(&mut self.journal);
            self.end(TextEnding { edges: Edges::default(), last_facts, journal }, facts)?;
        }
        Ok(std::mem::take(&mut self.earlier_endings))
    }

    /// Counts and records an ending. An error in it becomes a gap, where that is allowed.
    pub fn end(
        &self,
        TextEnding { last_facts, journal, .. }: TextEnding,
        facts: &mut LiveFacts,
    ) -> Result<(), Error> {
        let last = skip_or_set_aside(last_facts, &self.origin, self.walked)?;
        // A half-written `.json` file might have become a capture. If it did not, a reading of the
        // folder would not list it at all.
        let is_skipped = last.sources().any(|source| source.skipped);
        if !is_skipped || names::is_worth_opening(Path::new(&self.origin.path)) {
            journal.end(&self.origin, last, facts);
        }
        Ok(())
    }
}

/// The first line of the file `plain`. Returns `None` while the line is unfinished, unless it has
/// reached the bound or this is the `last` pass.
fn first_line(mut plain: &File, options: &Options, last: bool) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let most = options.max_event_bytes;
    plain.rewind()?;
    BufReader::new(plain).take(most as u64).read_until(b'\n', &mut line)?;
    let has_ended = last || line.ends_with(b"\n") || line.len() == most || is_whole_object(&line);
    Ok(has_ended.then_some(line))
}

/// Whether `line` is one whole JSON object, and so cannot be the rest of a torn line.
fn is_whole_object(line: &[u8]) -> bool {
    serde_json::from_reader::<_, HashMap<String, IgnoredAny>>(encoding::text(line)).is_ok()
}

/// Whether `line` may continue `capture`, which it may unless it is an event of another format.
fn may_come_next(line: &[u8], capture: &Capture, options: &Options) -> bool {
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
        let mut facts = LiveFacts::new(Filter::default(), false, None);
        let mut tail = Tail::new(Origin::default(), false, None);
        fs::write(&path, first).unwrap();
        tail.read(&path, &options, &mut facts, false).unwrap();

        fs::rename(&path, path.with_extension("old")).unwrap();
        fs::write(&path, "").unwrap();
        let found = FileKind::at(&path);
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
