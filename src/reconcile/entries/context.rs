//! What the derivations of all threads share, for as long as no fact changes.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hashbrown::{HashMap, HashSet};

use super::usage_by_model::UsageByModel;
use crate::model::{Id, Time};
use crate::reconcile::facts::{FactStore, Threads};
use crate::runtimes::{Runtime, ThreadKey};

/// The facts, with the answers that are too costly to work out for each thread anew. Each
/// answer is worked out by the rule that needs it, the first time that it does.
pub(crate) struct Context<'a> {
    pub(super) store: &'a FactStore,
    pub(super) threads: &'a Threads,
    /// The indexes of each session's [warm-up agents](super::warm_up_agents).
    pub(super) warm_up_agents: OnceLock<HashMap<ThreadKey, Vec<usize>>>,
    /// The index of the session to which each of those agents belongs.
    pub(super) warm_up_sessions: OnceLock<HashMap<ThreadKey, usize>>,
    /// The time of every message, by which a fork's copy [finds its original](super::gap_closing).
    pub(super) message_times: OnceLock<HashSet<(Runtime, Time)>>,
    /// The indexes of each session's [unnamed sub-agents](super::unnamed_sub_agents).
    pub(super) unnamed_sub_agents: OnceLock<HashMap<ThreadKey, Vec<usize>>>,
    /// How much each thread's totals [inherit](super::inherited_totals).
    pub(super) starting_points: PerThread<Option<UsageByModel>>,
    /// The totals and requests of each thread that has forks.
    pub(super) counter_histories: PerThread<Arc<CounterHistory>>,
    /// The times of each session's [echoes](super::echoes), in order.
    pub(super) echo_times: PerThread<Arc<[Time]>>,
    /// The recorded costs of each session, which [its threads share](super::cost_shares).
    pub(super) costed_stretches: PerThread<Arc<[CostedStretch]>>,
    /// The threads among which a [harness's copy](super::harness_copies) finds its better sources.
    pub(super) namesakes: OnceLock<Namesakes>,
    /// How each such copy compares with them, by its top thread.
    pub(super) harness_comparisons: PerThread<Comparison>,
    /// The tokens of each thread in those comparisons.
    pub(super) own_tokens: PerThread<u64>,
}

/// An answer for each thread that was asked about.
pub(super) struct PerThread<T>(Mutex<HashMap<ThreadKey, T>>);

impl<T: Clone> PerThread<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// The answer for `thread`. No lock is held while `work_out` runs.
    pub(super) fn of(&self, thread: &ThreadKey, work_out: impl FnOnce() -> T) -> T {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = known().get(thread) {
            return answer.clone();
        }
        let answer = work_out();
        known().insert(thread.clone(), answer.clone());
        answer
    }
}

/// What a session spent in one stretch of time, with the runtime's own cost for each model.
pub(super) struct CostedStretch {
    pub(super) from: Option<Time>,
    pub(super) until: Option<Time>,
    pub(super) usage: UsageByModel,
}

/// A session's totals and requests in order of time, in which each of its forks looks up its start.
#[derive(Default)]
pub(super) struct CounterHistory {
    /// The time of each total, and the highest total up to then.
    pub(super) totals: Vec<(Time, UsageByModel)>,
    pub(super) request_times: Vec<Time>,
    pub(super) after_last_total: UsageByModel,
}

/// The kinds of thread that may show one trial, with the best source first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Rank {
    Agent,
    Trajectory,
    Result,
}

/// The indexes of the threads of each rank, by every name that they have.
pub(super) type Namesakes = HashMap<(Rank, Id), Vec<usize>>;

/// How a harness's copy compares with the better sources of its usage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    NoBetterSource,
    StatesLess,
    /// The copy states the same, or more for a known fault of the harness's conversion.
    Agrees,
    StatesMore,
}

impl<'a> Context<'a> {
    pub(crate) fn new(store: &'a FactStore) -> Self {
        Self {
            store,
            threads: &store.threads,
            warm_up_agents: OnceLock::new(),
            warm_up_sessions: OnceLock::new(),
            message_times: OnceLock::new(),
            unnamed_sub_agents: OnceLock::new(),
            starting_points: PerThread::new(),
            counter_histories: PerThread::new(),
            echo_times: PerThread::new(),
            costed_stretches: PerThread::new(),
            namesakes: OnceLock::new(),
            harness_comparisons: PerThread::new(),
            own_tokens: PerThread::new(),
        }
    }
}
