//! Facts in the form that ledgers and state files store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::store::FactStore;
use super::thread::ThreadFacts;
use crate::model::{Fact, Id, Origin, Time};
use crate::runtimes::{Place, Runtime, Scope, ThreadKey};

/// The content-free facts that one capture established about one thread, ready for serde.
///
/// [Restoring](crate::State::restore) records is a merge, so it may be done in any order and repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    runtime: Runtime,
    thread: Id,
    runs: Vec<FactRun>,
}

/// Consecutive facts that share their scope, each as its line, its time and itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct FactRun {
    #[serde(flatten)]
    scope: Scope,
    facts: Vec<(u64, Option<Time>, Fact)>,
}

impl Record {
    /// The records of `thread`: one for each capture that its facts are cited from.
    pub(crate) fn of_thread(thread: &ThreadFacts) -> Vec<(Arc<Origin>, Self)> {
        let mut facts: Vec<_> = thread.facts().collect();
        // The order of a thread's requests depends on that of the captures, and one line may have several.
        facts.sort_by(|(a, here), (b, there)| {
            (here.rank(), request_id(a)).cmp(&(there.rank(), request_id(b)))
        });
        let mut records: Vec<(Arc<Origin>, Self)> = Vec::new();
        for (fact, Place { scope, line, time }) in facts {
            let runs = match records.last_mut() {
                Some((origin, record)) if *origin == scope.origin => &mut record.runs,
                _ => &mut records.push_mut((scope.origin.clone(), Self::empty(&thread.key))).1.runs,
            };
            let fact = (*line, *time, fact);
            match runs.last_mut() {
                Some(run) if run.scope == **scope => run.facts.push(fact),
                _ => runs.push(FactRun { scope: Scope::clone(scope), facts: vec![fact] }),
            }
        }
        records
    }

    fn empty(key: &ThreadKey) -> Self {
        Self { runtime: key.runtime, thread: key.id.clone(), runs: Vec::new() }
    }

    fn key(&self) -> ThreadKey {
        ThreadKey { runtime: self.runtime, id: self.thread.clone() }
    }

    /// Adds the facts to `store`, as seen in the capture `origin`.
    pub(crate) fn add_to(self, store: &mut FactStore, origin: &Arc<Origin>) {
        let key = self.key();
        for FactRun { scope, facts } in self.runs {
            let scope = Arc::new(Scope { origin: origin.clone(), ..scope });
            for (line, time, fact) in facts {
                store.insert(&key, Place { scope: scope.clone(), line, time }, fact);
            }
        }
    }

    /// The runtime of the thread.
    pub fn runtime(&self) -> Runtime {
        self.runtime
    }

    /// The id of the thread. It is empty for the gaps of a capture that names no thread.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// The same facts, in records of at most `limit` facts each, for a store that bounds its rows.
    pub fn split(self, limit: usize) -> Vec<Self> {
        let key = self.key();
        let mut parts = Vec::new();
        let mut part = Self::empty(&key);
        let mut size = 0;
        for run in self.runs {
            for facts in run.facts.chunks(limit.max(1)) {
                if size > 0 && size + facts.len() > limit {
                    parts.push(std::mem::replace(&mut part, Self::empty(&key)));
                    size = 0;
                }
                size += facts.len();
                part.runs.push(FactRun { scope: run.scope.clone(), facts: facts.to_vec() });
            }
        }
        parts.push(part);
        parts
    }

    /// The ids that are unique within the runtime. Only records that share one can conflict.
    pub fn identities(&self) -> impl Iterator<Item = &str> {
        self.facts().filter_map(|fact| match fact {
            Fact::Request(request) => Some(&*request.id),
            _ => None,
        })
    }

    /// The sum of every total that the facts state, before any is reconciled with another. It is
    /// the most that the record can add to a state's total.
    pub fn stated_tokens(&self) -> u64 {
        let stated = self.facts().filter_map(|fact| match fact {
            Fact::Request(request) => Some(request.usage.total()),
            Fact::Reading(reading) => Some(reading.usage.total()),
            Fact::TurnReport(report) => report.reading.map(|usage| usage.total()),
            Fact::Total(total) => Some(total.tokens()),
            _ => None,
        });
        stated.fold(0, u64::saturating_add)
    }

    /// The id of each request to which an export gave a task or labels, with those.
    #[cfg(feature = "ledger")]
    pub(crate) fn stated_bindings(&self) -> impl Iterator<Item = (&str, &crate::model::Binding)> {
        self.runs.iter().flat_map(|run| {
            run.facts.iter().filter_map(|(.., fact)| match fact {
                Fact::Request(request) => Some((&*request.id, run.scope.stated.as_deref()?)),
                _ => None,
            })
        })
    }

    /// Replaces each task, attempt and labels that the record itself states with what `change` makes
    /// of them. Returns whether `change` gave any.
    #[cfg(feature = "ledger")]
    pub(crate) fn rebind(
        &mut self,
        change: impl Fn(&crate::model::Binding) -> Option<crate::model::Binding>,
    ) -> bool {
        let mut is_changed = false;
        for FactRun { scope, .. } in &mut self.runs {
            let mut stated = scope.stated.as_deref().cloned().unwrap_or_default();
            stated.attempt_id = scope.attempt.as_deref().map(str::to_owned);
            if let Some(mut new) = stated.is_claim().then(|| change(&stated)).flatten() {
                scope.attempt = new.attempt_id.take().map(Id::from);
                scope.stated = new.is_claim().then(|| new.into());
                is_changed = true;
            }
        }
        is_changed
    }

    /// Removes the names of git branches.
    #[cfg(feature = "report")]
    pub(crate) fn forget_branches(&mut self) {
        for run in &mut self.runs {
            run.scope.branch = None;
        }
    }

    fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.runs.iter().flat_map(|run| &run.facts).map(|(_, _, fact)| fact)
    }
}

fn request_id(fact: &Fact) -> Option<&str> {
    if let Fact::Request(request) = fact { Some(&request.id) } else { None }
}
