//! A capture that arrives through a pipe, and so can be read only once.

use std::io::{self, Read};
use std::sync::mpsc::SyncSender;

use super::facts::Facts;
use super::journal::{Journal, Withdrawn};
use crate::read::policy::{self, Stop};
use crate::{Capture, Error, Format, Options, Origin, Runtime};

/// What a pipe holds.
const CHUNK_BYTES: usize = 64 << 10;

/// What other threads tell the follower. A stream is known by its number.
#[derive(Debug)]
pub enum Message {
    /// There is something to look at, for the follower or for its caller.
    Wake,
    /// A fault that does not stop the counting.
    Notice(Box<super::Error>),
    /// The stream's bytes, none of which has come yet, are being unpacked.
    Compressed(usize),
    Bytes(usize, Vec<u8>),
    End(usize, io::Result<()>),
}

/// Sends `text` as stream `number`, until it or the follower ends.
pub fn relay(text: io::Result<impl Read>, number: usize, follower: &SyncSender<Message>) {
    let end = text.and_then(|mut text| {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            match text.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(count) => {
                    if follower.send(Message::Bytes(number, chunk[..count].to_vec())).is_err() {
                        return Ok(());
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    });
    // A follower that has finished needs no notice.
    let _ = follower.send(Message::End(number, end));
}

pub struct Stream {
    origin: Origin,
    options: Options,
    /// `None` after an error.
    capture: Option<Capture>,
    journal: Journal,
    /// What the capture last said that it had ousted, and the facts that a run took back for that.
    ousted: Option<(Format, u64)>,
    withdrawn: Option<Withdrawn>,
    has_new_lines: bool,
    has_ended: bool,
}

impl Stream {
    pub fn new(origin: Origin, options: &Options, facts: &mut Facts) -> Self {
        // A pipe cannot be read again, so where errors are set aside, each costs only its line.
        let options = Options { pass_over_bad_lines: origin.keep_going, ..options.clone() };
        facts.claim_capture(&origin);
        let journal = Journal::begin(None, &origin, &options, facts);
        let capture = Some(Capture::new(origin.clone(), &options));
        Self {
            origin,
            options,
            capture,
            journal,
            ousted: None,
            withdrawn: None,
            has_new_lines: false,
            has_ended: false,
        }
    }

    /// Call this before the first bytes.
    pub fn guard_against_bombs(&mut self) {
        self.options.guard_against_bombs = true;
        self.capture = Some(Capture::new(self.origin.clone(), &self.options));
    }

    /// Says that `runtime` itself writes the stream.
    pub fn expect(&mut self, runtime: Runtime) {
        self.capture.iter_mut().for_each(|capture| capture.expect(runtime));
    }

    pub fn feed(&mut self, bytes: &[u8], facts: &mut Facts) -> Result<(), Error> {
        let Some(capture) = &mut self.capture else { return Ok(()) };
        self.journal.saw(bytes);
        self.has_new_lines |= bytes.contains(&b'\n');
        capture.feed(bytes).or_else(|error| self.fail(error, facts))
    }

    /// Counts what the lines since the last call have shown.
    pub fn hand_over(&mut self, facts: &mut Facts) {
        let Some(capture) = &mut self.capture else { return };
        if std::mem::take(&mut self.has_new_lines) && capture.source().events > 0 {
            self.journal.hand_over(capture, None, facts);
            let ousted = capture.ousted().filter(|_| facts.is_one_run());
            if ousted != std::mem::replace(&mut self.ousted, ousted) {
                let (journal, origin) = (&mut self.journal, &self.origin);
                self.withdrawn.take().into_iter().for_each(|it| journal.restore(origin, it, facts));
                self.withdrawn = ousted.map(|(format, _)| journal.withdraw(origin, format, facts));
            }
            if let Some((format, thread)) = capture.format().zip(capture.running()) {
                facts.claim_thread(format.runtime(), thread);
            }
        }
    }

    pub fn commit(&mut self, facts: &mut Facts) {
        self.capture.iter().for_each(|capture| self.journal.commit(capture, facts));
    }

    pub fn end(&mut self, end: io::Result<()>, facts: &mut Facts) -> Result<(), Error> {
        self.has_ended = true;
        let Some(capture) = &mut self.capture else { return Ok(()) };
        policy::end_of_text(capture, end.map_err(Stop::Io), &self.options)
            .or_else(|error| self.fail(error, facts))
    }

    pub fn finish(&mut self, facts: &mut Facts) -> Result<(), Error> {
        // A last line with no newline may still oust a format.
        if facts.is_one_run() && self.capture.as_mut().is_some_and(|it| it.end_input().is_ok()) {
            self.has_new_lines = true;
            self.hand_over(facts);
        }
        let Some(capture) = self.capture.take() else { return Ok(()) };
        // An empty stream is no gap where the run's own records were found without it.
        if capture.source().events == 0 && facts.has_own_threads() {
            return Ok(());
        }
        match capture.finish() {
            Ok(last) => std::mem::take(&mut self.journal).end(&self.origin, last, facts),
            Err(error) => self.fail(error, facts)?,
        }
        Ok(())
    }

    /// Ends the capture with the gap that `error` leaves, if it may be set aside.
    fn fail(&mut self, error: Error, facts: &mut Facts) -> Result<(), Error> {
        let gap = policy::set_aside(&self.origin, error.clone())?;
        self.hand_over(facts);
        self.capture = None;
        facts.note_fault(&error);
        std::mem::take(&mut self.journal).end(&self.origin, gap, facts);
        Ok(())
    }

    pub fn running(&self) -> Option<&str> {
        self.capture.as_ref()?.running()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}
