//! Where and when a fact was seen.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Format, Runtime};
use crate::model::{Binding, Id, Origin, Time, id};

/// Names a thread. The one with the empty id holds the gaps of captures that name none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ThreadKey {
    pub(crate) runtime: Runtime,
    pub(crate) id: Id,
}

impl ThreadKey {
    /// The same as `==`, and quicker for a copy.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.runtime == other.runtime && id::same(&self.id, &other.id)
    }
}

/// The context that a run of facts shares, so that each fact pays one pointer for it.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub(crate) struct Scope {
    #[serde(skip)]
    pub(crate) origin: Arc<Origin>,
    pub(crate) format: Option<Format>,
    /// The attempt that a normalized record names for itself.
    pub(crate) attempt: Option<Id>,
    /// The task and labels that it names. Those of the origin win.
    pub(crate) stated: Option<Arc<Binding>>,
    pub(crate) turn: Option<Id>,
    pub(crate) model: Option<Id>,
    /// Who served the model, and at which service tier. Prices depend on both.
    pub(crate) provider: Option<Id>,
    pub(crate) tier: Option<Id>,
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        let same = |a: &Option<Id>, b: &Option<Id>| match (a, b) {
            (Some(a), Some(b)) => id::same(a, b),
            _ => a.is_none() && b.is_none(),
        };
        let Self { origin, format, attempt, stated, turn, model, provider, tier } = self;
        same(turn, &other.turn)
            && same(model, &other.model)
            && same(provider, &other.provider)
            && same(tier, &other.tier)
            && same(attempt, &other.attempt)
            && (origin, format, stated) == (&other.origin, &other.format, &other.stated)
    }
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
        }
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.format.is_some_and(Format::is_stream)
    }

    pub(crate) fn attempt(&self) -> Option<&str> {
        self.origin.binding.attempt_id.as_deref().or(self.attempt.as_deref())
    }

    pub(crate) fn task(&self) -> Option<&str> {
        self.bindings().find_map(|binding| binding.task_id.as_deref())
    }

    /// What was declared about its facts, with what wins first.
    pub(crate) fn bindings(&self) -> impl Iterator<Item = &Binding> {
        std::iter::once(&*self.origin.binding).chain(self.stated.as_deref())
    }

    pub(crate) fn claim(&self) -> impl Ord + '_ {
        self.origin.claim(self.is_stream())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) scope: Arc<Scope>,
    /// Counted from 1; 0 stands for the capture as a whole.
    pub(crate) line: u64,
    pub(crate) time: Option<Time>,
}

impl Place {
    /// Of several sightings of a fact, the least is the one that is cited and charged.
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
            ..Scope::clone(&best.scope)
        };
        let shared = [ours, theirs].into_iter().find(|scope| ***scope == joined).cloned();
        (self.line, self.scope) = (best.line, shared.unwrap_or_else(|| Arc::new(joined)));
    }

    /// The same place, with `model` if that is known, and in no turn.
    pub(crate) fn with_model(&self, model: Option<Id>) -> Self {
        let model = model.or(self.scope.model.clone());
        Self { scope: Arc::new(Scope { model, turn: None, ..Scope::clone(&self.scope) }), ..*self }
    }

    /// The same place, in `turn`.
    pub(crate) fn in_turn(&self, turn: &Id) -> Self {
        let scope = Scope { turn: Some(turn.clone()), ..Scope::clone(&self.scope) };
        Self { scope: Arc::new(scope), ..*self }
    }
}
