//! Merges the states of captures as the workers finish them.

use std::sync::{Mutex, PoisonError};

use super::policy::HugeCaptures;
use crate::{Origin, State};

/// The most captures that wait in the queue. Past this, a worker waits for the lock, which bounds
/// their memory.
const MAX_WAITING: usize = 8;

/// One state that many threads add to. A worker that finds the state locked queues its capture and
/// reads the next file, since sleeping and being woken takes longer than most merges.
pub(super) struct Merger {
    merged: Mutex<Merged>,
    waiting: Mutex<Vec<(Origin, State)>>,
}

struct Merged {
    state: State,
    huge: HugeCaptures,
}

impl Merger {
    pub(super) fn new(state: State) -> Self {
        let merged = Merged { state, huge: HugeCaptures::default() };
        Self { merged: Mutex::new(merged), waiting: Mutex::default() }
    }

    pub(super) fn add(&self, origin: Origin, facts: State) {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.push((origin, facts));
        let merged = self.merged.try_lock().ok();
        if merged.is_none() && waiting.len() <= MAX_WAITING {
            return;
        }
        let captures = std::mem::take(&mut *waiting);
        drop(waiting);
        let wait = || self.merged.lock().unwrap_or_else(PoisonError::into_inner);
        merged.unwrap_or_else(wait).add(captures);
    }

    pub(super) fn finish(self) -> State {
        let mut merged = self.merged.into_inner().unwrap_or_else(PoisonError::into_inner);
        merged.add(self.waiting.into_inner().unwrap_or_else(PoisonError::into_inner));
        merged.huge.merge_into(&mut merged.state);
        merged.state
    }
}

impl Merged {
    fn add(&mut self, captures: Vec<(Origin, State)>) {
        for (origin, facts) in captures {
            if let Some(facts) = self.huge.hold_if_huge(&origin, facts) {
                self.state.merge(facts);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_WAITING, Merger};
    use crate::{Capture, Options, Origin, State};

    fn add_one_token(merger: &Merger, nth: usize) {
        let origin = Origin::new(nth.to_string());
        let mut capture = Capture::new(origin.clone(), &Options::default());
        let part = format!(r#"{{"id":"{nth}","tokens":{{"total":1}}}}"#);
        capture.feed(format!(r#"{{"type":"step_finish","part":{part}}}"#).as_bytes()).unwrap();
        merger.add(origin, capture.finish().unwrap());
    }

    fn total(merger: Merger) -> Option<u64> {
        merger.finish().tally().unwrap().tokens().total_tokens
    }

    #[test]
    fn captures_that_are_still_waiting_at_the_end_count() {
        let merger = Merger::new(State::new());
        let busy = merger.merged.lock().unwrap();
        (0..MAX_WAITING).for_each(|nth| add_one_token(&merger, nth));
        drop(busy);
        assert_eq!(total(merger), Some(MAX_WAITING as u64));
    }

    #[test]
    fn every_capture_of_every_worker_counts() {
        let merger = Merger::new(State::new());
        std::thread::scope(|scope| {
            for first in (0..800).step_by(100) {
                let merger = &merger;
                scope
                    .spawn(move || (first..first + 100).for_each(|nth| add_one_token(merger, nth)));
            }
        });
        assert!(merger.waiting.lock().unwrap().len() <= MAX_WAITING);
        assert_eq!(total(merger), Some(800));
    }
}
