//! Passes one capture's new facts to the live state, and records them in the ledger if there is
//! one.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use super::facts::LiveFacts;
use crate::ledger::Ledger;
use crate::ledger::live::Recording;
use crate::{Capture, Options, Origin, State};

/// A copy of `origin` without its task, attempt and revision.
pub fn without_task(origin: &Origin) -> Origin {
    let mut origin = origin.clone();
    let binding = Arc::make_mut(&mut origin.binding);
    binding.task_id = None;
    binding.attempt_id = None;
    binding.revision = None;
    origin
}

/// The ledger's view of one reading of a capture, from its first byte on. Without a ledger, a
/// journal only passes facts on.
#[derive(Default)]
pub struct Journal {
    recording: Option<Box<Recording>>,
    /// The reading covers only the rows of a store that have changed.
    pub is_store_change: bool,
    /// Some facts have been counted but not committed yet.
    is_ahead: bool,
}

impl Journal {
    /// Starts a journal for the file at `path`, or for a pipe if there is no path.
    pub fn begin(
        path: Option<&Path>,
        origin: &Origin,
        options: &Options,
        facts: &mut LiveFacts,
    ) -> Self {
        // A file that existed before, or that a supervised agent keeps, may also hold other tasks'
        // work, so it is recorded under no task. In a run, the agent's stdout carries the task and
        // the labels.
        let is_shared = path.is_some_and(|path| facts.is_one_run() || facts.preexisting.has(path));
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

    /// Whether the ledger lacks facts that were counted.
    #[cfg(feature = "receive")]
    pub fn is_behind(&self) -> bool {
        self.is_recording() && self.is_ahead
    }

    /// Adds the capture's next bytes to the hash by which the ledger identifies it.
    pub fn saw(&mut self, bytes: &[u8]) {
        if let Some(recording) = &mut self.recording {
            recording.saw(bytes);
        }
    }

    /// Adds the whole file at `path` to that hash. A compressed file is hashed as it lies on disk.
    pub fn saw_file(&mut self, path: &Path) -> io::Result<()> {
        let Some(recording) = &mut self.recording else { return Ok(()) };
        let mut file = BufReader::new(File::open(path)?);
        while let bytes @ [_, ..] = file.fill_buf()? {
            recording.saw(bytes);
            let count = bytes.len();
            file.consume(count);
        }
        Ok(())
    }

    /// Keeps `batch` for the next commit.
    pub fn keep(&mut self, batch: &State) {
        if let Some(recording) = &mut self.recording {
            recording.add(batch);
        }
    }

    /// Drops the facts that were kept since the last commit.
    pub fn discard(&mut self) {
        if let Some(recording) = &mut self.recording {
            recording.discard();
        }
    }

    /// Takes the capture's new facts and counts them, together with the facts that were already
    /// `kept` for the ledger. They are committed at once, unless commits are being postponed.
    pub fn hand_over(&mut self, capture: &mut Capture, kept: Option<State>, facts: &mut LiveFacts) {
        let Some(mut batch) = capture.take_if_recognised() else { return };
        let origin = capture.source().origin.clone();
        self.keep(&batch);
        if let Some(mut kept) = kept {
            kept.merge(batch);
            batch = kept;
        }
        if let Some(fault) = capture.take_fault() {
            facts.note_fault(&fault);
        }
        facts.add(&origin, batch);
        self.is_ahead = true;
        if facts.recorder.as_ref().is_some_and(|recorder| recorder.waits()) {
            self.commit(capture, facts);
        }
    }

    /// Records a file under the run's own binding, if the run made it and has no stream that names
    /// it.
    fn bind_if_found(&mut self, capture: &Origin, facts: &LiveFacts) {
        if let Some(recording) = self.recording.as_mut().filter(|_| facts.is_found_file(capture)) {
            recording.rebind(&capture.binding);
        }
    }

    /// Commits the facts that the ledger lacks. Nothing happens while the ledger is locked, or
    /// while the capture may belong to another run.
    pub fn commit(&mut self, capture: &Capture, facts: &mut LiveFacts) {
        self.bind_if_found(&capture.source().origin, facts);
        let recorder = facts.recorder_for(&capture.source().origin);
        if let Some((recording, recorder)) = self.recording.as_mut().zip(recorder)
            && self.is_ahead
            && recorder.retry_at().is_none()
        {
            recorder.attempt(|ledger| recording.commit(ledger, capture.ending().ok().as_ref()));
            self.is_ahead = recorder.retry_at().is_some();
        }
    }

    /// Counts the `last` facts of the capture, and commits it as ended. A skipped file is not
    /// recorded.
    pub fn end(mut self, origin: &Origin, last: State, facts: &mut LiveFacts) {
        let is_capture = last.sources().any(|source| !source.skipped);
        self.keep(&last);
        facts.add(origin, last);
        self.bind_if_found(origin, facts);
        if let Some(recorder) = facts.recorder_for(origin).filter(|_| is_capture)
            && let Some(recording) = self.recording
        {
            recorder.finish(recording, self.is_store_change);
        }
    }
}
