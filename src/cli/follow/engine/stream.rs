//! A capture that arrives through a pipe, and so can be read only once.

use std::io::{self, Read};
use std::sync::mpsc::SyncSender;

use truetally::{Capture, Error, Options, Origin};

use super::Event;
use super::facts::{Facts, set_aside};
use super::journal::Journal;
use truetally::read::policy::unreadable;

/// What a pipe holds.
const CHUNK_BYTES: usize = 64 << 10;

/// How a stream ended.
pub type End = io::Result<()>;

/// Sends the text that `open` gives as stream `number`, until it or the engine ends.
pub fn relay<R: Read>(
    open: impl FnOnce() -> io::Result<R>,
    number: usize,
    engine: &SyncSender<Event>,
) {
    let end = open().and_then(|mut text| {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            match text.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(count) => {
                    if engine.send(Event::Bytes(number, chunk[..count].to_vec())).is_err() {
                        return Ok(());
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    });
    // An engine that has finished needs no notice.
    let _ = engine.send(Event::End(number, end));
}

pub struct Stream {
    origin: Origin,
    capture: Option<Capture>,
    journal: Journal,
    lines: u64,
    has_ended: bool,
    has_failed: bool,
}

impl Stream {
    pub fn new(origin: Origin, options: &Options, facts: &mut Facts) -> Self {
        let journal = Journal::begin(None, &origin, options, facts);
        let capture = Some(Capture::new(origin.clone(), options));
        Self { origin, capture, journal, lines: 0, has_ended: false, has_failed: false }
    }

    pub fn feed(
        &mut self,
        bytes: &[u8],
        options: &Options,
        facts: &mut Facts,
    ) -> Result<(), Error> {
        let Some(mut capture) = self.capture.take() else { return Ok(()) };
        // An error spends a capture. Going by lines, it costs only its own, and a budget holds.
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.lines += u64::from(line.ends_with(b"\n"));
            self.journal.saw(line);
            if let Err(error) = capture.feed(line) {
                self.fail(error, facts)?;
                self.journal.take(&mut capture, facts, Facts::add_own);
                capture = Capture::new(self.origin.clone(), options);
                capture.number_next_line(self.lines + 1);
            }
        }
        if capture.source().events > 0 {
            self.journal.take(&mut capture, facts, Facts::add_own);
        }
        capture.running().inspect(|thread| facts.claim_thread(thread));
        self.capture = Some(capture);
        Ok(())
    }

    pub fn end(&mut self, end: End, facts: &mut Facts) -> Result<(), Error> {
        self.has_ended = true;
        end.or_else(|error| self.fail(unreadable(&self.origin, &error), facts))
    }

    pub fn finish(&mut self, facts: &mut Facts) -> Result<(), Error> {
        let Some(capture) = self.capture.take() else { return Ok(()) };
        // An empty stream is no gap where the run's own records were found without it.
        if capture.source().events == 0 && (self.has_failed || facts.has_own_threads()) {
            return Ok(());
        }
        match capture.finish() {
            Ok(last) => {
                std::mem::take(&mut self.journal).end(&self.origin, last, facts, Facts::add_own)
            }
            Err(error) => self.fail(error, facts)?,
        }
        Ok(())
    }

    fn fail(&mut self, error: Error, facts: &mut Facts) -> Result<(), Error> {
        let gap = set_aside(&self.origin, error.clone())?;
        self.journal.hold(&gap);
        facts.add_own(&self.origin, gap);
        facts.note_fault(&error);
        self.has_failed = true;
        Ok(())
    }

    pub fn running(&self) -> Option<&str> {
        self.capture.as_ref()?.running()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}
