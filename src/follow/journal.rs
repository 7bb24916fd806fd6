//! Hands a capture's facts on and, if there is a ledger, commits them as they come.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::facts::Facts;
use crate::ledger::live::Recording;
use crate::ledger::{self, Ledger, Problem};
use crate::{Capture, Format, Options, Origin, State};

/// How soon a commit that met another process's lock is tried again.
const RETRY: Duration = Duration::from_millis(25);

/// The ledger that all journals write to. A fault in it never stops the counting.
pub struct Recorder {
    ledger: Ledger,
    has_failed: bool,
    /// The first failure, until it is reported.
    failure: Option<ledger::Error>,
    /// Another process's lock is waited for. If not, commits are put off until the caller has time.
    waits: bool,
    /// A commit met a lock, and none is tried before this.
    retry_at: Option<Instant>,
    /// The captures that have ended, until they are committed.
    ended: VecDeque<Journal>,
}

impl Recorder {
    pub fn open(path: &Path) -> Result<Self, ledger::Error> {
        let mut ledger = Ledger::open(path)?;
        ledger.prepare_to_write()?;
        let (has_failed, failure, retry_at, ended) = Default::default();
        Ok(Self { ledger, has_failed, failure, waits: true, retry_at, ended })
    }

    pub fn wait_for_locks(&mut self, waits: bool) {
        (self.waits, self.retry_at) = (waits, None);
        self.attempt(|ledger| ledger.wait_for_locks(waits));
        self.commit_ended();
    }

    /// When the commits that a lock put off are to be tried again.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Starts on the commits that were put off, if it is time.
    pub fn resume(&mut self) {
        self.retry_at.take_if(|due| *due <= Instant::now());
        self.commit_ended();
    }

    fn commit_ended(&mut self) {
        while self.retry_at.is_none()
            && let Some(mut journal) = self.ended.pop_front()
        {
            let result = match &mut journal.recording {
                Some(rows) if journal.is_store_change => rows.finish_store_change(&mut self.ledger),
                Some(recording) => recording.finish(&mut self.ledger),
                None => Ok(()),
            };
            if result.as_ref().is_err_and(|error| self.is_delay(error)) {
                self.ended.push_front(journal);
            }
            self.attempt(|_| result);
        }
    }

    fn is_delay(&self, error: &ledger::Error) -> bool {
        !self.waits && matches!(error, ledger::Error::Ledger { problem: Problem::Locked, .. })
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn take_failure(&mut self) -> Option<ledger::Error> {
        self.failure.take()
    }

    fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Ledger) -> Result<T, ledger::Error>,
    ) -> Option<T> {
        let error = match work(&mut self.ledger) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if self.is_delay(&error) {
            self.retry_at = Some(Instant::now() + RETRY);
        } else if !std::mem::replace(&mut self.has_failed, true) {
            self.failure = Some(error);
        }
        None
    }
}

/// `origin`, charged to no task, attempt or revision.
pub fn without_task(origin: &Origin) -> Origin {
    let mut origin = origin.clone();
    let binding = Arc::make_mut(&mut origin.binding);
    (binding.task_id, binding.attempt_id, binding.revision) = (None, None, None);
    origin
}

/// One reading of a capture, from its first byte. Without a ledger it keeps nothing.
#[derive(Default)]
pub struct Journal {
    recording: Option<Box<Recording>>,
    /// The reading is of only those rows of a store that have changed.
    pub is_store_change: bool,
    /// It has facts that the ledger lacks.
    is_ahead: bool,
}

/// Facts that were taken back. The count lacks those that it cites from another capture.
pub struct Withdrawn {
    recorded: State,
    counted: State,
}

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
        let mut origin = if is_shared { without_task(origin) } else { origin.clone() };
        if is_shared && facts.is_one_run() {
            Arc::make_mut(&mut origin.binding).labels.clear();
        }
        let start = |ledger: &mut Ledger| Recording::start(ledger, path, &origin, options);
        let recording = facts.recorder.as_mut().and_then(|recorder| recorder.attempt(start));
        Self { recording: recording.map(Box::new), ..Self::default() }
    }

    pub fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    /// Notes the capture's next bytes, as they lie on disk.
    pub fn saw(&mut self, bytes: &[u8]) {
        self.recording.iter_mut().for_each(|recording| recording.saw(bytes));
    }

    /// Notes the first `len` bytes of the file at `path`.
    pub fn saw_file(&mut self, path: &Path, len: u64) -> io::Result<()> {
        if self.is_recording() {
            io::copy(&mut self.watch(File::open(path)?.take(len)), &mut io::sink())?;
        }
        Ok(())
    }

    /// A reader that notes whatever is read from `bytes`.
    pub fn watch<R: Read>(&mut self, bytes: R) -> impl Read {
        Watched { journal: self, bytes }
    }

    /// Keeps `batch` for the next commit.
    pub fn keep(&mut self, batch: &State) {
        self.recording.iter_mut().for_each(|recording| recording.add(batch));
    }

    /// Forgets what was kept since the last commit.
    pub fn discard(&mut self) {
        self.recording.iter_mut().for_each(|recording| recording.discard());
    }

    /// Counts and commits the capture's new facts, with those that were `kept` already.
    pub fn hand_over(&mut self, capture: &mut Capture, kept: Option<State>, facts: &mut Facts) {
        let (origin, mut batch) = (capture.source().origin.clone(), capture.take());
        self.keep(&batch);
        if let Some(mut kept) = kept {
            kept.merge(batch);
            batch = kept;
        }
        capture.take_fault().inspect(|fault| facts.note_fault(fault));
        facts.add(&origin, batch);
        self.is_ahead = true;
        if facts.recorder.as_ref().is_some_and(|recorder| recorder.waits) {
            self.commit(capture, facts);
        }
    }

    /// Takes back the facts that `capture` has handed over as `format`.
    pub fn withdraw(&mut self, capture: &Origin, format: Format, facts: &mut Facts) -> Withdrawn {
        let recording = self.recording.as_mut().zip(facts.recorder.as_mut());
        let recorded = recording.and_then(|(recording, recorder)| {
            recorder.attempt(|ledger| recording.withdraw(format, ledger))
        });
        Withdrawn {
            recorded: recorded.unwrap_or_default(),
            counted: facts.withdraw(capture, format),
        }
    }

    pub fn restore(&mut self, capture: &Origin, withdrawn: Withdrawn, facts: &mut Facts) {
        self.keep(&withdrawn.recorded);
        facts.add(capture, withdrawn.counted);
    }

    /// Commits what the ledger lacks, unless it is locked or the capture may be some other run's.
    pub fn commit(&mut self, capture: &Capture, facts: &mut Facts) {
        let recorder = facts.recorder_for(&capture.source().origin);
        if let Some((recording, recorder)) = self.recording.as_mut().zip(recorder)
            && self.is_ahead
            && recorder.retry_at.is_none()
        {
            recorder.attempt(|ledger| recording.commit(ledger, capture.ending().ok().as_ref()));
            self.is_ahead = recorder.retry_at.is_some();
        }
    }

    /// Counts and commits the facts with which the capture ends.
    pub fn end(mut self, origin: &Origin, last: State, facts: &mut Facts) {
        let is_capture = last.sources().any(|source| !source.skipped);
        self.keep(&last);
        facts.add(origin, last);
        if let Some(recorder) = facts.recorder_for(origin).filter(|_| is_capture) {
            recorder.ended.push_back(self);
            if recorder.waits {
                recorder.commit_ended();
            }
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
