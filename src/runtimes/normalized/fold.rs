//! Folds normalized records: other programs' by their event ids, and our own exports back into the
//! facts that they were made from.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::decode::{Body, Record, Source};
use crate::model::{
    About, Basis, Binding, Code, Fact, Fingerprint, Gap, Id, Reading, Request, Role, Turn, Usage,
};
use crate::runtimes::{Emitter, Format, Runtime, ThreadKey};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Normalized {
    /// The last reading of each counter's epoch, or `None` once it has fallen.
    counters: HashMap<String, Option<Usage>>,
    /// Whether each reading came after a fall. A replay stands as its first sighting did.
    readings: HashMap<Id, bool>,
}

/// Scopes `name` to `attempt`. Neither part keeps a slash, so two pairs never give one id.
fn scoped(attempt: &str, name: &str) -> String {
    let escape = |part: &str| part.replace('%', "%25").replace('/', "%2F");
    format!("{}/{}", escape(attempt), escape(name))
}

impl Normalized {
    pub(super) fn record(&mut self, mut record: Record, out: &mut Emitter) -> Result<(), Code> {
        (out.time, out.scope.model) = (record.time, record.model.take());
        (out.scope.provider, out.scope.tier) = (record.provider.take(), record.tier.take());
        let stated = Some(std::mem::take(&mut record.stated)).filter(Binding::is_claim);
        if stated.as_ref() != out.scope.stated.as_deref() {
            out.scope.stated = stated.map(Into::into);
        }
        match record.source.take() {
            Some(source) => restore(record, source, out),
            None => {
                self.foreign(record, out);
                Ok(())
            }
        }
    }

    fn foreign(
        &mut self,
        Record { event, attempt, thread, turn, kind, project, .. }: Record,
        out: &mut Emitter,
    ) {
        // Turn ids are the attempt's own, and one thread may span several attempts.
        out.scope.turn = turn
            .clone()
            .map(|turn| if thread.is_some() { scoped(&attempt, &turn).into() } else { turn });
        out.thread = ThreadKey { runtime: Runtime::Unknown, id: thread.unwrap_or(attempt.clone()) };
        (out.scope.format, out.scope.attempt) = (Some(Format::Normalized), Some(attempt.clone()));
        if project.is_some() {
            out.about(About { project, ..About::default() });
        }
        let id = scoped(&attempt, &event);
        let check = Fingerprint::of(turn.as_deref().unwrap_or_default());
        let mut event =
            Request { check, role: Role::Event, ..Request::new(id.as_str().into(), Usage::ZERO) };
        match kind {
            Body::Item => event.check = check.and("item"),
            Body::Turn(state) => {
                event.check = check.and("turn").and_number(state as u64);
                let turn = out.scope.turn.clone().unwrap_or_default();
                out.fact(Fact::Turn(Turn::new(turn, state)));
            }
            Body::Gap { code, count } => {
                event.check = check.and(code.name());
                out.fact(Fact::Gap(Gap { count, ..Gap::new(code, Fingerprint::of(&id)) }));
            }
            Body::Usage { counter, epoch, basis, usage } => {
                let counter = scoped(&attempt, &counter);
                let basis_id = Reading::basis_id(&counter, &epoch);
                let basis_check = Fingerprint::from_number(basis as u64);
                (event.usage, event.check) = (usage, check.and(&basis_id).and_number(basis as u64));
                let holder = Request::new(basis_id.as_str().into(), Usage::ZERO);
                out.fact(Fact::Request(Request {
                    check: basis_check,
                    role: Role::Basis,
                    ..holder
                }));
                if basis == Basis::Delta {
                    event.role = Role::Own;
                } else {
                    let id = Id::from(id);
                    let known = self.readings.get(&id).copied();
                    let fallen = known.unwrap_or_else(|| self.falls(basis_id, usage));
                    self.readings.insert(id.clone(), fallen);
                    let reading = Reading {
                        id,
                        counter: counter.into(),
                        epoch,
                        usage,
                        floor: None,
                        fallen,
                        may_include_earlier: false,
                    };
                    out.fact(Fact::Reading(reading));
                }
            }
        }
        out.fact(Fact::Request(event));
    }

    fn falls(&mut self, epoch: String, usage: Usage) -> bool {
        let last = self.counters.entry(epoch).or_insert(Some(Usage::ZERO));
        *last = last.and_then(|last| usage.since(last)).map(|_| usage);
        last.is_none()
    }
}

fn restore(
    Record { thread, turn, kind, project, .. }: Record,
    source: Source,
    out: &mut Emitter,
) -> Result<(), Code> {
    out.thread = ThreadKey { runtime: source.runtime, id: thread.unwrap_or_default() };
    (out.scope.format, out.scope.attempt, out.scope.turn) = (source.format, source.attempt, turn);
    let recorded = source.format.is_some_and(|format| {
        format.spec().is_record() && format.runtime_spec().rules.record_replaces_streams
    });
    out.about(About {
        recorded,
        parent: source.parent,
        ancestor: source.ancestor,
        project,
        reaches: source.reaches,
        ..About::default()
    });
    match kind {
        Body::Item => {}
        Body::Turn(state) => {
            let turn = Turn::new(out.scope.turn.clone().unwrap_or_default(), state);
            out.fact(Fact::Turn(Turn {
                level: source.level,
                started: true,
                recorded: true,
                stand_in: source.stand_in,
                ..turn
            }));
            out.fact(Fact::Levels(source.level.into_iter().collect()));
        }
        Body::Gap { code, count } => {
            let Source { key, copy, until, .. } = source;
            out.fact(Fact::Gap(Gap { code, key, copy, count, until }));
        }
        Body::Usage { counter, epoch, usage, .. } => {
            if let Some(total) = source.total {
                out.fact(Fact::Total(total));
                return Ok(());
            }
            let id = source.id.ok_or(Code::InvalidUsage)?;
            out.fact(match source.floor {
                Some(floor) => Fact::Reading(Reading {
                    id,
                    counter,
                    epoch,
                    usage: floor.plus(usage).ok_or(Code::InvalidUsage)?,
                    floor: Some(floor),
                    fallen: false,
                    may_include_earlier: source.may_include_earlier,
                }),
                None => Fact::Request(Request {
                    check: source.key,
                    role: source.role,
                    ..Request::new((*id).into(), usage)
                }),
            });
        }
    }
    Ok(())
}
