//! Where and when a fact was seen.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::{Format, Reports, Runtime};
use crate::model::{Binding, Id, Origin, Purpose, Time, id};

/// Names a thread. The one with the empty id holds the gaps of captures that name none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ThreadKey {
    pub(crate) runtime: Runtime,
    pub(crate) id: Id,
}

impl ThreadKey {
    /// The key of the thread `id`, which `runtime` made.
    pub(crate) fn new(runtime: Runtime, id: Id) -> Self {
        Self { runtime: runtime.base(), id }
    }

    /// The thread `id` of the same runtime.
    pub(crate) fn sibling(&self, id: &Id) -> Self {
        Self { runtime: self.runtime, id: id.clone() }
    }

    /// The same as `==`, and quicker when the two ids share one allocation.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.runtime == other.runtime && id::same(&self.id, &other.id)
    }
}

/// The context that consecutive facts share, so that each fact pays one pointer for it.
///
/// Records store a scope in this serialized form, so it is a contract. A new field must be optional.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// The origin is stored once for the whole capture, not with each scope.
    #[serde(skip, default = "no_origin")]
    pub(crate) origin: Arc<Origin>,
    pub(crate) format: Option<Format>,
    /// The attempt that a normalized record names for itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) attempt: Option<Id>,
    /// The task and labels that a normalized record names. Those of the origin win over them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stated: Option<Arc<Binding>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) turn: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) model: Option<Id>,
    /// Who served the model. Prices depend on that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) provider: Option<Id>,
    /// The service tier, such as `priority`. Prices depend on that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tier: Option<Id>,
    /// Where the request was bound to run, such as `us` for Anthropic's `inference_geo`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) region: Option<Id>,
    /// What the request was for, if telemetry says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) purpose: Option<Purpose>,
    /// The git branch that was checked out, if projects are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) branch: Option<Id>,
}

/// The origin of a scope that was just deserialized. All share one, so that it costs no allocation.
fn no_origin() -> Arc<Origin> {
    static EMPTY: LazyLock<Arc<Origin>> = LazyLock::new(Arc::default);
    EMPTY.clone()
}

impl Scope {
    pub(crate) fn new(origin: Arc<Origin>, format: Option<Format>) -> Self {
        Self {
            origin,
            format,
            attempt: None,
            stated: None,
            turn: None,
            model: None,
            provider: None,
            tier: None,
            region: None,
            purpose: None,
            branch: None,
        }
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.format.is_some_and(Format::is_stream)
    }

    pub(crate) fn is_telemetry(&self) -> bool {
        self.format.is_some_and(|format| format.spec().reports == Reports::Telemetry)
    }

    pub(crate) fn attempt(&self) -> Option<&str> {
        self.origin.binding.attempt_id.as_deref().or(self.attempt.as_deref())
    }

    pub(crate) fn task(&self) -> Option<&str> {
        self.bindings().find_map(|binding| binding.task_id.as_deref())
    }

    /// The bindings of the scope's facts. Where two state the same thing, the first wins.
    pub(crate) fn bindings(&self) -> impl Iterator<Item = &Binding> {
        std::iter::once(&*self.origin.binding).chain(self.stated.as_deref())
    }

    /// See [`Origin::claim`].
    pub(crate) fn claim(&self) -> impl Ord + '_ {
        self.origin.claim(self.is_stream())
    }
}

/// Where and when one fact was seen.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) scope: Arc<Scope>,
    /// Counted from 1; 0 stands for the capture as a whole.
    pub(crate) line: u64,
    pub(crate) time: Option<Time>,
}

impl Place {
    /// Orders the sightings of one fact. The one with the least rank is cited and charged.
    pub(crate) fn rank(&self) -> impl Ord + '_ {
        (self.scope.claim(), self.position())
    }

    pub(crate) fn position(&self) -> (&str, u64) {
        (&self.scope.origin.path, self.line)
    }

    /// Puts a thread's turns and messages in order.
    pub(crate) fn moment(&self) -> (Option<Time>, u64) {
        (self.time, self.line)
    }

    pub(crate) fn line(&self) -> Option<u64> {
        Some(self.line).filter(|&line| line > 0)
    }

    /// Joins two sightings of one fact. What either knows is kept, whichever came first.
    pub(crate) fn join(&mut self, other: &Self) {
        self.time = self.time.into_iter().chain(other.time).min();
        if Arc::ptr_eq(&self.scope, &other.scope) {
            self.line = self.line.min(other.line);
            return;
        }
        let best = if other.rank() < self.rank() { other } else { &*self };
        let (ours, theirs) = (&self.scope, &other.scope);
        let joined = Scope {
            stated: ours.stated.clone().max(theirs.stated.clone()),
            turn: ours.turn.clone().max(theirs.turn.clone()),
            model: ours.model.clone().max(theirs.model.clone()),
            provider: ours.provider.clone().max(theirs.provider.clone()),
            tier: ours.tier.clone().max(theirs.tier.clone()),
            purpose: ours.purpose.max(theirs.purpose),
            branch: ours.branch.clone().max(theirs.branch.clone()),
            region: ours.region.clone().max(theirs.region.clone()),
            ..Scope::clone(&best.scope)
        };
        let shared = [ours, theirs].into_iter().find(|scope| ***scope == joined).cloned();
        self.line = best.line;
        self.scope = shared.unwrap_or_else(|| Arc::new(joined));
    }

    /// Takes in what a sighting in another thread knows of a request's price.
    pub(crate) fn join_terms(&mut self, other: &Self) {
        let (ours, theirs) = (&*self.scope, &*other.scope);
        let joined = Scope {
            provider: ours.provider.clone().max(theirs.provider.clone()),
            tier: ours.tier.clone().max(theirs.tier.clone()),
            region: ours.region.clone().max(theirs.region.clone()),
            ..ours.clone()
        };
        if joined != *ours {
            self.scope = Arc::new(joined);
        }
    }

    /// The same place, in `turn`.
    pub(crate) fn in_turn(&self, turn: &Id) -> Self {
        let scope = Scope { turn: Some(turn.clone()), ..Scope::clone(&self.scope) };
        Self { scope: Arc::new(scope), ..*self }
    }
}
