//! The ledger that a follower records in, and what to do when it is locked or fails.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::ledger::live::Recording;
use crate::ledger::{self, Ledger, Problem};

/// How soon a commit that met another process's lock is tried again.
const RETRY_DELAY: Duration = Duration::from_millis(25);

/// The ledger that all journals write to. A fault in it never stops the counting.
pub struct Recorder {
    ledger: Ledger,
    has_failed: bool,
    /// The first failure, until it is reported.
    failure: Option<ledger::Error>,
    /// A commit waits for another process's lock. Otherwise commits are postponed until the caller
    /// asks for them, so that a budget is never checked late.
    waits: bool,
    /// A commit found the ledger locked, and no other is tried before this time.
    retry_at: Option<Instant>,
    /// The captures that have ended and are not committed yet, oldest first.
    ended: VecDeque<Ended>,
}

/// The recording of a capture that has ended, waiting for its last commit.
struct Ended {
    recording: Box<Recording>,
    /// The recording holds only the rows of a store that have changed.
    is_store_change: bool,
}

impl Recorder {
    /// Opens the ledger, and checks at once that it can be written.
    pub fn open(path: &Path) -> Result<Self, ledger::Error> {
        let mut ledger = Ledger::open(path)?;
        ledger.prepare_to_write()?;
        Ok(Self {
            ledger,
            has_failed: false,
            failure: None,
            waits: true,
            retry_at: None,
            ended: VecDeque::new(),
        })
    }

    /// Chooses whether commits wait for a lock, and tries the queued ones.
    pub fn wait_for_locks(&mut self, waits: bool) {
        self.waits = waits;
        self.retry_at = None;
        self.attempt(|ledger| ledger.wait_for_locks(waits));
        self.commit_ended();
    }

    /// When to retry the commits that found the ledger locked.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Allows commits again if the time for a retry has come, and makes the queued ones.
    pub fn resume(&mut self) {
        self.retry_at.take_if(|due| *due <= Instant::now());
        self.commit_ended();
    }

    /// Commits the `recording` of a capture that has ended, or queues it if commits are put off.
    pub fn finish(&mut self, recording: Box<Recording>, is_store_change: bool) {
        self.ended.push_back(Ended { recording, is_store_change });
        if self.waits {
            self.commit_ended();
        }
    }

    /// Whether a commit waits for another process's lock.
    pub fn waits(&self) -> bool {
        self.waits
    }

    fn commit_ended(&mut self) {
        while self.retry_at.is_none()
            && let Some(mut ended) = self.ended.pop_front()
        {
            let result = if ended.is_store_change {
                ended.recording.finish_store_change(&mut self.ledger)
            } else {
                ended.recording.finish(&mut self.ledger)
            };
            if result.as_ref().is_err_and(|error| self.is_delay(error)) {
                self.ended.push_front(ended);
            }
            self.attempt(|_| result);
        }
    }

    /// Whether `error` is only a lock that we chose not to wait for.
    fn is_delay(&self, error: &ledger::Error) -> bool {
        !self.waits && matches!(error, ledger::Error::Ledger { problem: Problem::Locked, .. })
    }

    /// Whether any write has failed, so that the ledger lacks something.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn take_failure(&mut self) -> Option<ledger::Error> {
        self.failure.take()
    }

    /// Runs `work` on the ledger. A lock schedules a retry, and the first other failure is kept.
    pub fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Ledger) -> Result<T, ledger::Error>,
    ) -> Option<T> {
        let error = match work(&mut self.ledger) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if self.is_delay(&error) {
            self.retry_at = Some(Instant::now() + RETRY_DELAY);
        } else if !std::mem::replace(&mut self.has_failed, true) {
            self.failure = Some(error);
        }
        None
    }
}
