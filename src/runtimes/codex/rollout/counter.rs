//! Follows a rollout's `token_count` events, which have no ids and repeat themselves.

use serde::{Deserialize, Serialize};

use crate::model::{Fingerprint, Usage, id};
use crate::runtimes::codex::shared::Snapshot;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Counter {
    /// How often the counter has gone back to zero. Equal snapshots differ across a restart.
    restarts: u32,
    previous: Option<Snapshot>,
    /// The highest total since the restart, or `None` while the starting point is unknown.
    high: Option<u64>,
    /// An empty count came, which is how a new process starts in releases that restart.
    after_empty: bool,
}

/// What one `token_count` says, given those before it.
pub(super) struct Step {
    pub(super) is_repeat: bool,
    /// How far the total has passed its highest value.
    pub(super) rise: u64,
    /// The request that it reports. It is zero in an estimate after a compaction or a rollback.
    pub(super) amount: Usage,
}

impl Counter {
    pub(super) fn new(starts_at_zero: bool) -> Self {
        Self { high: starts_at_zero.then_some(0), ..Self::default() }
    }

    pub(super) fn level(&self) -> Option<u64> {
        self.previous.map(|snapshot| snapshot.total.total())
    }

    pub(super) fn empty(&mut self) {
        self.after_empty = true;
    }

    pub(super) fn restart(&mut self) {
        self.restarts += u32::from(self.previous.take().is_some());
        self.high = Some(0);
    }

    pub(super) fn read(&mut self, snapshot: Snapshot) -> Step {
        let Snapshot { total, last } = snapshot;
        if std::mem::take(&mut self.after_empty) && total == last {
            self.restart();
        }
        let previous = self.previous.replace(snapshot);
        let rise = self.high.map_or(0, |high| total.total().saturating_sub(high));
        self.high = self.high.max(Some(total.total()));
        // An incomplete response advances the total and leaves `last` as it was.
        let stale = previous.filter(|previous| previous.last == last && rise > 0);
        let amount = stale.and_then(|previous| total.since(previous.total)).unwrap_or(last);
        Step { is_repeat: previous == Some(snapshot), rise, amount }
    }

    /// The identity of `snapshot` within the thread whose fingerprint is `thread`.
    ///
    /// It is kept short because an archive holds one for every request of an older release.
    pub(super) fn id(&self, thread: Fingerprint, Snapshot { total, last }: Snapshot) -> Box<str> {
        let split = |usage: Usage| [usage.total(), usage.tokens().output_tokens.unwrap_or(0)];
        let numbers = [[self.restarts.into(), 0], split(total), split(last)];
        let bytes = numbers.map(|pair| pair.map(u64::to_be_bytes));
        let key = thread.and(bytes.as_flattened().as_flattened());
        id::at_level(key, total.total())
    }
}
