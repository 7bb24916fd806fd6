//! Folds normalized records: other programs' by their event ids, and our own exports back into the
//! facts that they were made from.

use serde::{Deserialize, Serialize};

use super::decode::{Body, ExportSource, NormalizedRecord};
use crate::model::{
    About, Basis, Binding, Code, Fact, Fingerprint, Gap, Id, OnReset, Reading, Request, Role, Turn,
    Until, Usage,
};
use crate::runtimes::{Emitter, EpochMap, Format, Runtime, ThreadKey};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Normalized {
    /// The cumulative counters of other programs' records.
    counters: EpochMap<String, Id>,
}

/// Scopes `name` to `attempt`. Neither part keeps a slash, so two pairs never give one id.
fn scoped(attempt: &str, name: &str) -> String {
    let escape = |part: &str| part.replace('%', "%25").replace('/', "%2F");
    format!("{}/{}", escape(attempt), escape(name))
}

impl Normalized {
    pub(super) fn record(
        &mut self,
        mut record: NormalizedRecord,
        out: &mut Emitter,
    ) -> Result<(), Code> {
        out.time = record.time;
        out.scope.model = record.model.take();
        out.scope.provider = record.provider.take();
        out.scope.tier = record.tier.take();
        out.scope.purpose = record.purpose;
        out.on_branch(record.branch.take());
        out.scope.region = record.region.take();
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

    /// States a record that another program wrote. Its event id also goes into the seen map, so that
    /// other content under the same id is a conflict.
    fn foreign(
        &mut self,
        NormalizedRecord { event, attempt, thread, turn, kind, project, .. }: NormalizedRecord,
        out: &mut Emitter,
    ) {
        // Turn ids are the attempt's own, and one thread may span several attempts.
        out.scope.turn = turn
            .clone()
            .map(|turn| if thread.is_some() { scoped(&attempt, &turn).into() } else { turn });
        out.thread = ThreadKey { runtime: Runtime::Unknown, id: thread.unwrap_or(attempt.clone()) };
        out.scope.format = Some(Format::Normalized);
        out.scope.attempt = Some(attempt.clone());
        if project.is_some() {
            out.about(About { project, ..About::default() });
        }
        let id = scoped(&attempt, &event);
        let check = Fingerprint::of(turn.as_deref().unwrap_or_default());
        let mut event =
            Request { check, role: Role::Event, ..Request::new(id.as_str().into(), Usage::ZERO) };
        match kind {
            Body::Item => event.check = check.and("item"),
            Body::BlindSpot(kind) => {
                event.check = check.and(kind.name());
                out.blind_spot(kind, Fingerprint::of(&id), Until::Never);
            }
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
                event.usage = usage;
                event.check = check.and(&basis_id).and_number(basis as u64);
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
                    let phase = self.counters.read(basis_id, id.clone(), Some(usage), OnReset::Gap);
                    let reading = Reading {
                        id,
                        counter: counter.into(),
                        epoch,
                        usage,
                        floor: None,
                        fallen: phase.has_fallen,
                        may_include_earlier: false,
                    };
                    out.fact(Fact::Reading(reading));
                }
            }
        }
        out.fact(Fact::Request(event));
    }
}

/// States the fact from which an export made `record`.
fn restore(
    NormalizedRecord { thread, turn, kind, project, .. }: NormalizedRecord,
    source: ExportSource,
    out: &mut Emitter,
) -> Result<(), Code> {
    out.thread = ThreadKey::new(source.runtime, thread.unwrap_or_default());
    out.scope.format = source.format;
    out.scope.attempt = source.attempt;
    out.scope.turn = turn;
    out.about(About {
        recorded: source.format.is_some_and(Format::replaces_streams),
        derivative: source.runtime.derivative_name(),
        parent: source.parent,
        ancestor: source.ancestor,
        harness_names: source.harness_names,
        project,
        lines_read: source.lines_read,
        ..About::default()
    });
    match kind {
        Body::Item => {}
        Body::BlindSpot(kind) => out.blind_spot(kind, source.key, source.until),
        Body::Turn(state) => {
            let turn = Turn::new(out.scope.turn.clone().unwrap_or_default(), state);
            out.fact(Fact::Turn(Turn {
                step: source.step,
                level: source.level,
                started: true,
                recorded: true,
                stand_in: source.stand_in,
                ..turn
            }));
            out.fact(Fact::Levels(source.level.into_iter().collect()));
        }
        Body::Gap { code, count } => {
            let ExportSource { key, copy, until, .. } = source;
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
                    alias: source.alias,
                    role: source.role,
                    is_final: source.is_final,
                    ..Request::new((*id).into(), usage)
                }),
            });
        }
    }
    Ok(())
}
