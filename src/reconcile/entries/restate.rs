//! Turns an entry back into facts that give just that entry, for a state that keeps only some.
//!
//! The original facts cannot simply be dropped. Without the reading before it, a counter's reading
//! would count more; and without the requests that it covers, so would a session's total.

use std::sync::Arc;

use super::entry::{Entry, EntryKind, Evidence, Observation};
use crate::model::{About, Binding, Fact, Gap, Id, Origin, Reading, Request, Role, Turn, Until};
use crate::runtimes::{Place, Scope, ThreadKey};

impl Entry<'_> {
    /// The facts that stand for this entry alone, as seen in the capture `origin`. There are none
    /// for an item, or for usage that does not count.
    pub(crate) fn restate(&self, origin: &Arc<Origin>) -> Option<(ThreadKey, Place, Vec<Fact>)> {
        let mut about = About {
            recorded: self.format.is_some_and(|format| format.replaces_streams()),
            parent: self.parent.map(Id::from),
            derivative: self.runtime.derivative_name(),
            project: self.project.map(Id::from),
            harness_names: self.harness_names.clone(),
            lines_read: self.lines_read.cloned().unwrap_or_default(),
            ..About::default()
        };
        let mut facts = match (self.kind, self.evidence) {
            (EntryKind::Usage(Observation { id, counted: Some(usage), .. }), evidence) => {
                let request = Request::new(id.into(), usage);
                vec![match evidence {
                    Evidence::Reading(reading) => {
                        Fact::Reading(Reading { fallen: false, ..reading.clone() })
                    }
                    Evidence::Request(&Request { check, role, is_final, alias, .. }) => {
                        // Only a request that may yet turn out to be a copy needs its ancestor.
                        if matches!(role, Role::ProbablyOwn | Role::MaybeCopy) {
                            about.ancestor = self.ancestor.map(Id::from);
                        }
                        let role = if role == Role::ProbablyCopy { Role::Own } else { role };
                        Fact::Request(Request { check, role, is_final, alias, ..request })
                    }
                    // A total's remainder becomes a request of its own.
                    _ => Fact::Request(request),
                }]
            }
            (EntryKind::Turn(state), Evidence::Turn { step, level, stand_in }) => {
                let turn = Turn::new(self.turn.unwrap_or_default().into(), state);
                let turn = Turn { step, level, started: true, recorded: true, stand_in, ..turn };
                vec![Fact::Turn(turn), Fact::Levels(level.into_iter().collect())]
            }
            // A restated capture has other events than the real one, so their number closes nothing.
            (_, Evidence::Gap(gap)) if matches!(gap.until, Until::Events(_)) => {
                vec![Fact::Gap(Gap { until: Until::Never, ..gap.clone() })]
            }
            (_, Evidence::Gap(gap)) => vec![Fact::Gap(gap.clone())],
            (_, Evidence::Unrecorded(fact)) => vec![Fact::Unrecorded(fact.clone())],
            _ => return None,
        };
        facts.push(Fact::About(about));
        let thread = ThreadKey::new(self.runtime, self.thread.unwrap_or_default().into());
        let scope = Arc::new(self.restated_scope(origin));
        Some((thread, Place { scope, line: self.line.unwrap_or(0), time: self.time }, facts))
    }

    /// A scope that itself states the task, attempt and labels to which the entry was charged.
    fn restated_scope(&self, origin: &Arc<Origin>) -> Scope {
        let mut stated = Binding { task_id: self.task.map(String::from), ..Binding::default() };
        for (key, value) in self.labels() {
            stated.labels.entry(key.into()).or_insert_with(|| value.into());
        }
        Scope {
            origin: origin.clone(),
            attempt: self.attempt.map(Id::from),
            stated: stated.is_claim().then(|| stated.into()),
            turn: self.turn.map(Id::from),
            model: self.model.map(Id::from),
            provider: self.provider.map(Id::from),
            ..self.scopes[1].clone()
        }
    }
}
