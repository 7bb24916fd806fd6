//! Hands a capture's facts to the engine and, with `--ledger`, commits them as they come.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use truetally::{Capture, Options, Origin, State};

use super::facts::Facts;
use crate::cli::complain;
use crate::cli::ledger::file::Ledger;
use crate::cli::ledger::live::Recording;

/// The ledger that all journals write to. A fault in it never stops the counting.
pub struct Book {
    ledger: Ledger,
    has_failed: bool,
}

impl Book {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, has_failed: false }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Option<T> {
        let error = match work(&mut self.ledger) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if !std::mem::replace(&mut self.has_failed, true) {
            complain(&error.context("the ledger is missing some of this"));
        }
        None
    }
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
        let mut origin = origin.clone();
        if path.is_some() && facts.is_one_run() {
            // The file may hold earlier invocations too. The stream claims this one's turns.
            let binding = Arc::make_mut(&mut origin.binding);
            (binding.task_id, binding.attempt_id, binding.revision) = (None, None, None);
        }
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
            book.attempt(|ledger| recording.finish(ledger, &last));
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
