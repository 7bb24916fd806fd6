//! A capture that arrives through a pipe, and so can be read only once.
//!
//! A pipe blocks its reader, so each one has a thread of its own. That thread holds a [`Relay`],
//! and reads straight into the capture's buffer. The follower's thread holds the [`Stream`], and
//! takes the facts out whenever a [`Message`] says that more has come.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use super::facts::LiveFacts;
use super::journal::Journal;
use crate::read::driver::feed::{self, FeedError, SharedCapture};
use crate::read::policy;
use crate::{Capture, Error, Options, Origin, Runtime};

/// The size of a pipe's buffer on Linux, and so the most that one read usually returns.
const PIPE_BYTES: usize = 64 << 10;

/// What other threads tell the follower. A stream is named by its index in the follower's list.
#[derive(Debug)]
pub enum Message {
    /// The follower or its caller has something to check, such as a changed file or a signal.
    Wake,
    /// A fault has occurred that does not stop the counting.
    Notice(Box<super::error::Error>),
    /// Some stream has had another chunk.
    Input,
    /// This stream has had a batch of telemetry, whose sender waits to hear whether it was kept.
    #[cfg(feature = "receive")]
    Delivered(usize, SyncSender<bool>),
    /// This stream's capture has refused its input, and takes no more.
    Refused(usize, Box<Error>),
    /// This stream's pipe has closed, or could not be read.
    End(usize, io::Result<()>),
}

/// What both threads update together with the capture.
struct Bookkeeping {
    journal: Journal,
    /// A line has ended since the facts were last taken.
    has_new_lines: bool,
}

/// The side of a stream that reads the pipe.
#[derive(Clone)]
pub struct Relay {
    shared: Arc<SharedCapture<Bookkeeping>>,
    index: usize,
    follower: SyncSender<Message>,
}

impl Relay {
    /// Sends `message` to the follower, and waits if its queue is full. Returns `false` if the
    /// follower has finished.
    pub fn send(&self, message: Message) -> bool {
        self.follower.send(message).is_ok()
    }

    /// Limits the memory of a stream that is compressed. Call this before [`run`](Self::run).
    pub fn guard_against_bombs(&self) {
        if let (Some(capture), _) = &mut *self.shared.lock() {
            capture.guard_against_bombs();
        }
    }

    /// Feeds the capture from `pipe`, until the pipe closes or the follower finishes.
    pub fn run(&self, pipe: io::Result<impl Read>) {
        let result = pipe.and_then(|mut pipe| match self.feed(&mut pipe) {
            Ok(()) => Ok(()),
            Err(FeedError::Io(error)) => Err(error),
            Err(FeedError::Capture(error)) => {
                self.send(Message::Refused(self.index, Box::new(error)));
                self.drain(&mut pipe)
            }
        });
        self.send(Message::End(self.index, result));
    }

    /// Feeds the capture one `line`, and waits to hear whether it was counted and recorded.
    #[cfg(feature = "receive")]
    pub fn deliver(&self, mut line: &[u8]) -> bool {
        let (answer, is_kept) = std::sync::mpsc::sync_channel(1);
        self.feed(&mut line).is_ok()
            && self.send(Message::Delivered(self.index, answer))
            && is_kept.recv() == Ok(true)
    }

    fn feed(&self, pipe: &mut impl Read) -> Result<(), FeedError> {
        let note = |bookkeeping: &mut Bookkeeping, bytes: &[u8]| {
            bookkeeping.journal.saw(bytes);
            // Server-sent events may end their lines with a lone carriage return, and a document may
            // have no last newline.
            bookkeeping.has_new_lines |= memchr::memchr2(b'\n', b'\r', bytes).is_some()
                || matches!(bytes.last(), Some(b'}' | b']'));
        };
        while self.shared.feed_chunk(pipe, note)? && self.send(Message::Input) {}
        Ok(())
    }

    /// Reads and drops the rest of `pipe`, so that an agent is not blocked by a capture that
    /// failed.
    fn drain(&self, pipe: &mut impl Read) -> io::Result<()> {
        let mut chunk = vec![0; PIPE_BYTES];
        while feed::read_chunk(pipe, &mut chunk)? > 0 && self.send(Message::Input) {}
        Ok(())
    }
}

/// The side of a stream that counts its facts.
pub struct Stream {
    origin: Origin,
    /// The capture in here is `None` once it has failed or was finished.
    shared: Arc<SharedCapture<Bookkeeping>>,
    /// The thread of the turn that was running when the facts were last taken.
    running: Option<String>,
    has_ended: bool,
    /// The stream is a receiver's, so it never ends, and may well stay empty.
    pub is_received: bool,
    /// A failure to write the history has been reported.
    #[cfg(feature = "receive")]
    has_complained: bool,
}

impl Stream {
    pub fn new(origin: Origin, options: &Options, facts: &mut LiveFacts) -> Self {
        let capture = feed::start_stream(origin.clone(), options);
        facts.claim_capture(&origin);
        let journal = Journal::begin(None, &origin, options, facts);
        let shared =
            Arc::new(SharedCapture::new(capture, Bookkeeping { journal, has_new_lines: false }));
        Self {
            origin,
            shared,
            running: None,
            has_ended: false,
            is_received: false,
            #[cfg(feature = "receive")]
            has_complained: false,
        }
    }

    /// The other side of this stream, which has this `index` in the list of the `follower`.
    pub fn relay(&self, index: usize, follower: SyncSender<Message>) -> Relay {
        Relay { shared: self.shared.clone(), index, follower }
    }

    /// Says that the stream is a command's stdout. The formats of the runtime `only` count, or else
    /// all formats.
    pub fn share_among_writers(&mut self, only: Option<Runtime>) {
        if let (Some(capture), _) = &mut *self.shared.lock() {
            capture.share_among_writers(only);
        }
    }

    /// Adds the facts of the lines that have come since the last call to `facts`.
    pub fn hand_over(&mut self, facts: &mut LiveFacts) {
        let shared = self.shared.clone();
        if let (Some(capture), bookkeeping) = &mut *shared.lock()
            && std::mem::take(&mut bookkeeping.has_new_lines)
        {
            self.count(capture, &mut bookkeeping.journal, facts);
        }
    }

    fn count(&mut self, capture: &mut Capture, journal: &mut Journal, facts: &mut LiveFacts) {
        journal.hand_over(capture, None, facts);
        self.running = capture.running().map(str::to_owned);
        capture.all_running().for_each(|(runtime, thread)| facts.claim_thread(runtime, thread));
    }

    /// Commits the facts that the ledger lacks.
    pub fn commit(&mut self, facts: &mut LiveFacts) {
        if let (Some(capture), bookkeeping) = &mut *self.shared.lock() {
            bookkeeping.journal.commit(capture, facts);
        }
    }

    /// Counts the batches that have come, and stores them in the `history` and the ledger. Returns
    /// whether each of those that there is has them.
    #[cfg(feature = "receive")]
    pub fn keep(
        &mut self,
        history: Option<&crate::ledger::History>,
        facts: &mut LiveFacts,
    ) -> bool {
        let (Some(capture), Bookkeeping { journal, .. }) = &mut *self.shared.lock() else {
            return false;
        };
        let mut is_in_history = true;
        if let Some(batch) = capture.take_if_recognised() {
            if let Some(Err(error)) = history.map(|history| history.add(&batch)) {
                is_in_history = false;
                if !std::mem::replace(&mut self.has_complained, true) {
                    facts.notices.push(super::Error::NotInHistory(error));
                }
            }
            journal.keep(&batch);
            journal.hand_over(capture, Some(batch), facts);
        }
        journal.commit(capture, facts);
        let has_failed = facts.recorder.as_ref().is_some_and(|it| it.has_failed());
        is_in_history && !has_failed && !journal.is_behind()
    }

    /// Notes that the pipe has closed with this `result`.
    pub fn end(&mut self, result: io::Result<()>, facts: &mut LiveFacts) -> Result<(), Error> {
        self.has_ended = true;
        let checked = match &mut *self.shared.lock() {
            (Some(capture), _) => feed::check_end(capture, result.map_err(FeedError::Io)),
            (None, _) => Ok(()),
        };
        checked.or_else(|error| self.fail(error, facts))
    }

    /// Ends the capture, even if the pipe is still open.
    pub fn finish(&mut self, facts: &mut LiveFacts) -> Result<(), Error> {
        let Some((mut capture, mut journal)) = self.take_capture() else { return Ok(()) };
        // A last line with no newline may name the run's thread.
        if facts.is_one_run() && capture.end_input().is_ok() {
            self.count(&mut capture, &mut journal, facts);
        }
        // An empty stream is no gap if the run's own records were found without it.
        if capture.source().events == 0 && (self.is_received || facts.has_own_threads()) {
            return Ok(());
        }
        let last = capture.finish().or_else(|error| {
            let gap = policy::set_aside(&self.origin, error.clone())?;
            facts.note_fault(&error);
            Ok(gap)
        })?;
        journal.end(&self.origin, last, facts);
        Ok(())
    }

    /// Ends the capture with a gap for `error`, or returns `error` if it may not be set aside.
    pub fn fail(&mut self, error: Error, facts: &mut LiveFacts) -> Result<(), Error> {
        let gap = policy::set_aside(&self.origin, error.clone())?;
        self.hand_over(facts);
        self.running = None;
        facts.note_fault(&error);
        if let Some((_, journal)) = self.take_capture() {
            journal.end(&self.origin, gap, facts);
        }
        Ok(())
    }

    fn take_capture(&mut self) -> Option<(Capture, Journal)> {
        let (capture, bookkeeping) = &mut *self.shared.lock();
        Some((capture.take()?, std::mem::take(&mut bookkeeping.journal)))
    }

    /// The thread of a turn that has started and is in no state yet.
    pub fn running(&self) -> Option<&str> {
        self.running.as_deref()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}
