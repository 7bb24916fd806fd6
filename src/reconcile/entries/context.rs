//! What the derivations of all threads share, for as long as no fact changes.

use std::sync::{Arc, Mutex, OnceLock};

use hashbrown::{HashMap, HashSet};

use super::usage_by_model::UsageByModel;
use crate::model::Time;
use crate::reconcile::facts::{FactStore, Threads};
use crate::runtimes::{Runtime, ThreadKey};

/// The facts, with the answers that are too costly to work out for each thread anew. Each answer is worked out by the
/// rule that needs it, the first time that it does.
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
    pub(super) starting_points: Mutex<HashMap<ThreadKey, Option<UsageByModel>>>,
    /// The totals and requests of each thread that has forks.
    pub(super) counter_histories: Mutex<HashMap<ThreadKey, Arc<CounterHistory>>>,
    /// The recorded costs of each session, which [its threads share](super::cost_shares).
    pub(super) costed_stretches: Mutex<HashMap<ThreadKey, Arc<[CostedStretch]>>>,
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

impl<'a> Context<'a> {
    pub(crate) fn new(store: &'a FactStore) -> Self {
        Self {
            store,
            threads: &store.threads,
            warm_up_agents: OnceLock::new(),
            warm_up_sessions: OnceLock::new(),
            message_times: OnceLock::new(),
            unnamed_sub_agents: OnceLock::new(),
            starting_points: Mutex::default(),
            counter_histories: Mutex::default(),
            costed_stretches: Mutex::default(),
        }
    }
}
