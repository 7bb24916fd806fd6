//! Facts in a form that can be stored, and put back into a state.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::model::{Binding, Fact, Id, Origin, Time};
use crate::runtimes::{Format, Place, Runtime, Scope, ThreadKey};

/// The content-free facts that one capture established about one thread, ready for serde.
///
/// [Restoring](State::restore) records is a merge, so it may be done in any order and repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    runtime: Runtime,
    thread: Id,
    runs: Vec<Run>,
}

/// Facts that share their context, each as its line, its time and itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Run {
    format: Option<Format>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attempt: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stated: Option<Arc<Binding>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    turn: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    model: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    provider: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tier: Option<Id>,
    facts: Vec<(u64, Option<Time>, Fact)>,
}

impl Record {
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
        let empty =
            || Self { runtime: self.runtime, thread: self.thread.clone(), runs: Vec::new() };
        let (mut parts, mut part, mut size) = (Vec::new(), empty(), 0);
        for mut run in self.runs {
            for facts in std::mem::take(&mut run.facts).chunks(limit.max(1)) {
                if size > 0 && size + facts.len() > limit {
                    parts.push(std::mem::replace(&mut part, empty()));
                    size = 0;
                }
                size += facts.len();
                part.runs.push(Run { facts: facts.to_vec(), ..run.clone() });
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
    /// the most that they can add to a state's total.
    pub fn stated_tokens(&self) -> u64 {
        let stated = self.facts().filter_map(|fact| match fact {
            Fact::Request(request) => Some(request.usage.total()),
            Fact::Reading(reading) => Some(reading.usage.total()),
            Fact::Report(report) => report.reading.map(|usage| usage.total()),
            Fact::Total(total) => Some(total.tokens()),
            _ => None,
        });
        stated.fold(0, u64::saturating_add)
    }

    /// The id of each request to which an export gave a task or labels, with those.
    #[cfg(feature = "ledger")]
    pub(crate) fn stated_bindings(&self) -> impl Iterator<Item = (&str, &Binding)> {
        let facts =
            self.runs.iter().flat_map(|run| run.facts.iter().zip(run.stated.iter().cycle()));
        facts.filter_map(|((.., fact), stated)| match fact {
            Fact::Request(request) => Some((&*request.id, &**stated)),
            _ => None,
        })
    }

    /// The project that it gives its thread.
    #[cfg(feature = "ledger")]
    pub(crate) fn project(&self) -> Option<&str> {
        self.facts().find_map(|fact| match fact {
            Fact::About(about) => about.project.as_deref(),
            _ => None,
        })
    }

    /// Adds the facts that were read as `format` to `taken`, and the others to `kept`.
    #[cfg(feature = "follow")]
    pub(crate) fn divide(
        self,
        format: Format,
        origin: &Arc<Origin>,
        taken: &mut State,
        kept: &mut State,
    ) {
        for run in self.runs {
            let state = if run.format == Some(format) { &mut *taken } else { &mut *kept };
            let (runtime, thread) = (self.runtime, self.thread.clone());
            state.restore(origin, Self { runtime, thread, runs: vec![run] });
        }
    }

    fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.runs.iter().flat_map(|run| &run.facts).map(|(_, _, fact)| fact)
    }
}

impl State {
    /// All the facts, each with the capture that it is cited from.
    ///
    /// Together with [`sources`](Self::sources) they are the whole state, less the count of
    /// duplicates, the notes of an audit and a [`conflict`](Self::conflict), whose identity stays
    /// disputed.
    pub fn records(&self) -> impl Iterator<Item = (Arc<Origin>, Record)> {
        self.threads.iter().flat_map(|thread| {
            let mut facts: Vec<_> = thread.facts().collect();
            facts.sort_by_key(|(_, place)| place.rank());
            let mut records: Vec<(Arc<Origin>, Record)> = Vec::new();
            let mut current: Option<&Arc<Scope>> = None;
            for (fact, Place { scope, line, time }) in facts {
                if current.is_none_or(|current| current.origin != scope.origin) {
                    let ThreadKey { runtime, id } = thread.key.clone();
                    records.push((
                        scope.origin.clone(),
                        Record { runtime, thread: id, runs: Vec::new() },
                    ));
                }
                let last = records.len() - 1;
                let runs = &mut records[last].1.runs;
                let fact = (*line, *time, fact);
                match runs.last_mut() {
                    Some(run) if current == Some(scope) => run.facts.push(fact),
                    _ => {
                        let Scope { format, attempt, stated, turn, model, provider, tier, .. } =
                            Scope::clone(scope);
                        runs.push(Run {
                            format,
                            attempt,
                            stated,
                            turn,
                            model,
                            provider,
                            tier,
                            facts: vec![fact],
                        });
                    }
                }
                current = Some(scope);
            }
            records
        })
    }

    /// Adds the facts of `record`, as seen in the capture `origin`.
    pub fn restore(&mut self, origin: &Arc<Origin>, record: Record) {
        let key = ThreadKey { runtime: record.runtime, id: record.thread };
        for Run { format, attempt, stated, turn, model, provider, tier, facts } in record.runs {
            let scope = Arc::new(Scope {
                origin: origin.clone(),
                format,
                attempt,
                stated,
                turn,
                model,
                provider,
                tier,
            });
            for (line, time, fact) in facts {
                self.insert(&key, Place { scope: scope.clone(), line, time }, fact);
            }
        }
    }
}
