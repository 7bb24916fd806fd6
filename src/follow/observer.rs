//! Shows a follower's state to something that reads all of it, such as an exporter of metrics.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Error;
use crate::{State, Tally};

/// The least time between two calls of [`Observer::changed`].
const PAUSE: Duration = Duration::from_millis(250);

/// The pause is also at least this many times as long as the last call took, so that a slow
/// observer uses about 5% of the counting thread.
const PAUSE_FACTOR: u32 = 20;

/// Something that reads the live state. It is called on the counting thread, so only
/// [`ended`](Self::ended) may block.
pub trait Observer: Debug + Send + Sync {
    /// Called when the totals have changed. Changes that come in quick succession cause one call.
    fn changed(&self, state: &mut State);

    /// Called once, when every capture has ended.
    fn ended(&self, state: &mut State);

    /// Returns a fault of the observer that has not been reported yet.
    fn take_fault(&self) -> Option<Error> {
        None
    }
}

/// Calls an observer only when the totals have changed, and not too often.
pub(super) struct ThrottledObserver {
    observer: Arc<dyn Observer>,
    /// The totals at the last call.
    seen: Option<Tally>,
    /// The earliest time for the next call.
    next: Instant,
}

impl ThrottledObserver {
    pub(super) fn new(observer: Arc<dyn Observer>) -> Self {
        Self { observer, seen: None, next: Instant::now() }
    }

    /// Shows `state` if it has changed. If it is too soon for that, returns when to try again.
    pub(super) fn show(&mut self, state: &mut State) -> Option<Instant> {
        let tally = state.tally().ok().filter(|&tally| self.seen.as_ref() != Some(tally))?;
        let start = Instant::now();
        if start < self.next {
            return Some(self.next);
        }
        self.seen = Some(tally.clone());
        self.observer.changed(state);
        self.next = Instant::now() + PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        None
    }
}
