//! Shows a follower's state to something that reads all of it, such as an exporter of metrics.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Error;
use crate::{State, Tally};

/// The least time between two looks.
const PAUSE: Duration = Duration::from_millis(250);

/// The pause is also this many times as long as the last look took.
const PAUSE_PER_LOOK: u32 = 20;

/// Is shown the state on the counting thread, so it must not wait for anything but its end.
pub trait Observer: Debug + Send + Sync {
    /// The totals have changed. Changes that come in quick succession are shown as one.
    fn changed(&self, state: &mut State);

    /// Every capture has ended.
    fn ended(&self, state: &mut State);

    /// A fault that has not been told yet.
    fn take_fault(&self) -> Option<Error> {
        None
    }
}

/// An observer, and what it has seen.
pub(super) struct Observed {
    observer: Arc<dyn Observer>,
    seen: Option<Tally>,
    next: Instant,
}

impl Observed {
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
        self.next = Instant::now() + PAUSE.max(start.elapsed() * PAUSE_PER_LOOK);
        None
    }
}
