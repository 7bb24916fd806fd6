//! Everything that one capture has stated, for the cache.
//!
//! A [`Record`](super::Record) is a contract, and has only facts. A snapshot also has the remarks
//! and the count of repeats, keeps the facts in their order, and is read only by the build that
//! wrote it.

use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::remarks::KeptRemarks;
use super::store::FactStore;
use crate::model::{Fact, Origin, RateLimit, Remark, Time};
use crate::runtimes::{Place, Runtime, Scope, ThreadKey};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FactSnapshot {
    scopes: Vec<Scope>,
    threads: Vec<(ThreadKey, Vec<(IndexedPlace, Fact)>)>,
    remarks: Vec<(ThreadKey, IndexedPlace, Remark)>,
    rate_limits: Vec<(Runtime, Time, RateLimit)>,
    repeats: u64,
}

/// A [`Place`] as the index of its scope, its line and its time.
type IndexedPlace = (usize, u64, Option<Time>);

impl FactSnapshot {
    /// Copies the facts and remarks of one capture. The notes of an audit are left out.
    pub(crate) fn of(store: &FactStore, remarks: &KeptRemarks) -> Self {
        let mut scopes = Vec::new();
        let mut indexes = HashMap::new();
        let mut indexed = |Place { scope, line, time }: &Place| {
            let index = *indexes.entry(Arc::as_ptr(scope)).or_insert_with(|| {
                scopes.push(Scope::clone(scope));
                scopes.len() - 1
            });
            (index, *line, *time)
        };
        let mut threads = Vec::new();
        for thread in store.threads.iter() {
            let facts = thread.facts().map(|(fact, place)| (indexed(place), fact));
            threads.push((thread.key.clone(), facts.collect()));
        }
        let limits = remarks.rate_limits.iter();
        Self {
            threads,
            remarks: (remarks.all.iter())
                .map(|(thread, place, remark)| (thread.clone(), indexed(place), remark.clone()))
                .collect(),
            scopes,
            rate_limits: limits.map(|(key, (time, limit))| (key.0, *time, limit.clone())).collect(),
            repeats: store.repeats,
        }
    }

    /// Adds everything, as seen in the capture `origin`. `None` if an index leads nowhere.
    pub(crate) fn add_to(
        self,
        store: &mut FactStore,
        remarks: &mut KeptRemarks,
        origin: &Arc<Origin>,
    ) -> Option<()> {
        let with_origin = |scope| Arc::new(Scope { origin: origin.clone(), ..scope });
        let scopes: Vec<_> = self.scopes.into_iter().map(with_origin).collect();
        let place = |(scope, line, time): IndexedPlace| {
            Some(Place { scope: scopes.get(scope)?.clone(), line, time })
        };
        for (key, facts) in self.threads {
            // A thread may have lost its only request to another, and still be known.
            store.threads.open(&key);
            for (at, fact) in facts {
                store.insert(&key, place(at)?, fact);
            }
        }
        for (thread, at, remark) in self.remarks {
            remarks.add(thread, place(at)?, remark);
        }
        for (runtime, time, limit) in self.rate_limits {
            remarks.add_rate_limit(runtime, time, limit);
        }
        store.repeats += self.repeats;
        Some(())
    }
}
