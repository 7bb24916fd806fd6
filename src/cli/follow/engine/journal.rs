//! Hands a capture's facts to the engine and, with `--ledger`, commits them as they come.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use truetally::{Capture, Options, Origin, State};

use super::facts::Facts;
use crate::cli::complain;
use crate::cli::ledger::file::{Ledger, Locked};
use crate::cli::ledger::live::Recording;

/// The ledger that all journals write to. A fault in it never stops the counting.
pub struct Book {
    ledger: Ledger,
    has_failed: bool,
    /// Another process's lock is waited for. If not, a later commit makes up for the one missed.
    waits: bool,
    /// The captures that have ended, with their last facts, until they are committed.
    ended: VecDeque<(Box<Recording>, State)>,
}

impl Book {
    pub fn open(path: &Path) -> Result<Self> {
        let mut ledger = Ledger::open(path)?;
        ledger.survey()?;
        Ok(Self { ledger, has_failed: false, waits: true, ended: VecDeque::new() })
    }

    pub fn wait_for_locks(&mut self, waits: bool) {
        self.waits = waits;
        self.attempt(|ledger| ledger.wait_for_locks(waits));
        self.commit_ended();
    }

    fn commit_ended(&mut self) {
        while let Some((mut recording, last)) = self.ended.pop_front() {
            let result = recording.finish(&mut self.ledger, &last);
            if result.as_ref().is_err_and(|error| self.is_delay(error)) {
                return self.ended.push_front((recording, last));
            }
            self.attempt(|_| result);
        }
    }

    fn is_delay(&self, error: &anyhow::Error) -> bool {
        !self.waits && error.is::<Locked>()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Option<T> {
        let error = match work(&mut self.ledger) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if !self.is_delay(&error) && !std::mem::replace(&mut self.has_failed, true) {
            complain(&error.context("the ledger is missing some of this"));
        }
        None
    }
}

/// `origin`, charged to no task.
pub fn unbound(origin: &Origin) -> Origin {
    let mut origin = origin.clone();
    let binding = Arc::make_mut(&mut origin.binding);
    (binding.task_id, binding.attempt_id, binding.revision) = (None, None, None);
    origin
}

/// One reading of a capture, from its first byte. Without a ledger it keeps nothing.
#[derive(Default)]
pub struct Journal(Option<Box<Recording>>);

impl Journal {
    /// `path` is `None` for a stream.
    pub fn begin(
        path: Option<&Path>,
        origin: &Origin,
        options: &Options,
        facts: &mut Facts,
    ) -> Self {
        // Such a file may hold earlier work too. In a run, the stream claims this one's turns.
        let is_shared = path.is_some_and(|path| facts.is_one_run() || facts.history.has(path));
        let origin = if is_shared { unbound(origin) } else { origin.clone() };
        let start = |ledger: &mut Ledger| Recording::start(ledger, path, &origin, options);
        Self(facts.book.as_mut().and_then(|book| book.attempt(start)).map(Box::new))
    }

    /// Notes the capture's next bytes, as they lie on disk.
    pub fn saw(&mut self, bytes: &[u8]) {
        self.0.iter_mut().for_each(|recording| recording.saw(bytes));
    }

    /// Notes the first `len` bytes of the file at `path`.
    pub fn saw_file(&mut self, path: &Path, len: u64) -> io::Result<()> {
        if self.0.is_some() {
            io::copy(&mut self.watch(File::open(path)?.take(len)), &mut io::sink())?;
        }
        Ok(())
    }

    /// A reader that notes whatever is read from `bytes`.
    pub fn watch<R: Read>(&mut self, bytes: R) -> impl Read {
        Watched { journal: self, bytes }
    }

    /// Keeps `facts` for the next commit.
    pub fn hold(&mut self, facts: &State) {
        self.0.iter_mut().for_each(|recording| recording.hold(facts.clone()));
    }

    /// Takes the capture's new facts and gives them to `add`.
    pub fn take(
        &mut self,
        capture: &mut Capture,
        facts: &mut Facts,
        add: fn(&mut Facts, &Origin, State),
    ) {
        let (origin, batch) = (capture.source().origin.clone(), capture.take());
        let Some(recording) = &mut self.0 else { return add(facts, &origin, batch) };
        add(facts, &origin, batch.clone());
        match facts.book_for(&origin) {
            Some(book) => {
                let ending = capture.ending().ok();
                book.attempt(|ledger| recording.append(ledger, &batch, ending.as_ref()));
            }
            None => recording.hold(batch),
        }
    }

    /// Gives `add` the facts with which the capture ends.
    pub fn end(
        self,
        origin: &Origin,
        last: State,
        facts: &mut Facts,
        add: fn(&mut Facts, &Origin, State),
    ) {
        let recording = self.0.filter(|_| last.sources().any(|source| !source.skipped));
        let Some(recording) = recording else { return add(facts, origin, last) };
        add(facts, origin, last.clone());
        if let Some(book) = facts.book_for(origin) {
            book.ended.push_back((recording, last));
            book.commit_ended();
        }
    }
}

struct Watched<'a, R> {
    journal: &'a mut Journal,
    bytes: R,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.journal.saw(&buffer[..count]);
        Ok(count)
    }
}
