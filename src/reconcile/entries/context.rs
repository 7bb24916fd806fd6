//! What the derivations of all threads share, for as long as no fact changes.

use std::sync::OnceLock;

use hashbrown::{HashMap, HashSet};

use crate::model::Time;
use crate::reconcile::facts::{FactStore, Threads};
use crate::runtimes::{Runtime, ThreadKey};

/// The facts, with the answers that take a visit to every thread. Each answer is worked out by the
/// rule that needs it, the first time that it does.
pub(crate) struct Context<'a> {
    pub(super) store: &'a FactStore,
    pub(super) threads: &'a Threads,
    /// The indexes of each session's [warm-up agents](super::warm_up_agents).
    pub(super) warm_up_agents: OnceLock<HashMap<ThreadKey, Vec<usize>>>,
    /// The time of every message, by which a fork's copy [finds its original](super::gap_closing).
    pub(super) message_times: OnceLock<HashSet<(Runtime, Time)>>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(store: &'a FactStore) -> Self {
        Self {
            store,
            threads: &store.threads,
            warm_up_agents: OnceLock::new(),
            message_times: OnceLock::new(),
        }
    }
}
