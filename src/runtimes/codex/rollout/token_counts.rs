//! Follows a rollout's `token_count` events, which have no ids and repeat themselves.

use serde::{Deserialize, Serialize};

use crate::model::{Fingerprint, OnReset, Usage, id};
use crate::runtimes::CounterTracker;
use crate::runtimes::codex::shared::Snapshot;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct TokenCounts {
    counter: CounterTracker,
    /// The `last_token_usage` of the previous event, if there was one since the counter restarted.
    last_request: Option<Usage>,
    /// The highest total since the restart, or `None` while the starting point is unknown. When two
    /// processes append to one thread, the total goes up and down.
    highest: Option<u64>,
    /// The previous event had no counts, which is how a process starts in releases before 0.79.
    follows_empty_event: bool,
}

/// What one `token_count` says, given those before it.
pub(super) struct CountChange {
    /// The event says the same as the one before it.
    pub(super) is_repeat: bool,
    /// How far the total has passed its highest value.
    pub(super) rise: u64,
    /// The usage of the request that the event reports. It is zero in the estimate that Codex writes
    /// after a compaction or a rollback.
    pub(super) amount: Usage,
}

impl TokenCounts {
    pub(super) fn new(starts_at_zero: bool) -> Self {
        Self { highest: starts_at_zero.then_some(0), ..Self::default() }
    }

    /// The counter's total, once an event has shown it.
    pub(super) fn level(&self) -> Option<u64> {
        self.previous().map(|snapshot| snapshot.total.total())
    }

    fn previous(&self) -> Option<Snapshot> {
        Some(Snapshot { total: self.counter.last()?, last: self.last_request? })
    }

    pub(super) fn read_empty(&mut self) {
        self.follows_empty_event = true;
    }

    pub(super) fn restart(&mut self) {
        self.counter.restart(Usage::ZERO);
        self.last_request = None;
        self.highest = Some(0);
    }

    pub(super) fn read(&mut self, snapshot: Snapshot) -> CountChange {
        let Snapshot { total, last } = snapshot;
        if std::mem::take(&mut self.follows_empty_event) && total == last {
            self.restart();
        }
        let previous = self.previous();
        if previous == Some(snapshot) {
            return CountChange { is_repeat: true, rise: 0, amount: last };
        }
        // A fall does no harm here, since requests are counted by `last` and not by differences.
        let gain = self.counter.read(total, OnReset::Gap);
        self.last_request = Some(last);
        let rise = self.highest.map_or(0, |highest| total.total().saturating_sub(highest));
        self.highest = self.highest.max(Some(total.total()));
        // An incomplete response advances the total and leaves `last` as it was.
        let is_last_stale = rise > 0 && previous.is_some_and(|previous| previous.last == last);
        CountChange {
            is_repeat: false,
            rise,
            amount: gain.filter(|_| is_last_stale).unwrap_or(last),
        }
    }

    /// The identity of `snapshot` within the thread whose fingerprint is `thread`. Equal snapshots in
    /// different epochs are different requests.
    ///
    /// The id is kept short because an archive holds one for every request of an older release.
    pub(super) fn id(&self, thread: Fingerprint, Snapshot { total, last }: Snapshot) -> Box<str> {
        let split = |usage: Usage| [usage.total(), usage.tokens().output_tokens.unwrap_or(0)];
        let numbers = [[self.counter.phase().epoch.into(), 0], split(total), split(last)];
        let bytes = numbers.map(|pair| pair.map(u64::to_be_bytes));
        let key = thread.and(bytes.as_flattened().as_flattened());
        id::at_level(key, total.total())
    }
}
