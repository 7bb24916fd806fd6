//! Hands a capture's facts on and, if there is a ledger, commits them as they come.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use super::facts::Facts;
use crate::ledger::Ledger;
use crate::ledger::live::Recording;
use crate::{Capture, Format, Options, Origin, State};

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

    /// Notes all the bytes of the file at `path`, as they lie on disk.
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
        self.recording.iter_mut().for_each(|recording| recording.add(batch));
    }

    /// Forgets what was kept since the last commit.
    pub fn discard(&mut self) {
        self.recording.iter_mut().for_each(|recording| recording.discard());
    }

    /// Counts and commits the capture's new facts, with those that were `kept` already.
    pub fn hand_over(&mut self, capture: &mut Capture, kept: Option<State>, facts: &mut Facts) {
        let Some(mut batch) = capture.take_if_recognised() else { return };
        let origin = capture.source().origin.clone();
        self.keep(&batch);
        if let Some(mut kept) = kept {
            kept.merge(batch);
            batch = kept;
        }
        capture.take_fault().inspect(|fault| facts.note_fault(fault));
        facts.add(&origin, batch);
        self.is_ahead = true;
        if facts.recorder.as_ref().is_some_and(|recorder| recorder.waits()) {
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
            && recorder.retry_at().is_none()
        {
            recorder.attempt(|ledger| recording.commit(ledger, capture.ending().ok().as_ref()));
            self.is_ahead = recorder.retry_at().is_some();
        }
    }

    /// Counts and commits the facts with which the capture ends.
    pub fn end(mut self, origin: &Origin, last: State, facts: &mut Facts) {
        let is_capture = last.sources().any(|source| !source.skipped);
        self.keep(&last);
        facts.add(origin, last);
        if let Some(recorder) = facts.recorder_for(origin).filter(|_| is_capture)
            && let Some(recording) = self.recording
        {
            recorder.finish(recording, self.is_store_change);
        }
    }
}
