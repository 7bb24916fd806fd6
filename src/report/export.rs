//! Entries as normalized records.
//!
//! Any reader can add up the `usage` records, which are all deltas. The `source` member keeps each
//! record's identity in the capture that it came from, so that truetally counts an export and its
//! source once.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{
    Basis, BlindSpot, Code, Fingerprint, Item, LinesRead, Purpose, Role, StandIn, Total, TurnState,
    Until, Usage,
};
use crate::reconcile::{Entry, EntryKind, Evidence, Observation};
use crate::runtimes::{Format, Runtime};

/// One content-free normalized record, ready for serde. `docs/normalized.md` describes it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exported<'a> {
    schema_version: u32,
    event_id: String,
    attempt_id: &'a str,
    #[serde(flatten)]
    body: Body,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_tier: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    purpose: Option<Purpose>,
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<&'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<&'a str, &'a str>,
    source: Source<'a>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
enum Body {
    TurnStarted,
    TurnCompleted,
    TurnFailed,
    TurnInterrupted,
    Item(Item),
    BlindSpot { kind: BlindSpot },
    Gap { code: Code, count: u64 },
    Usage { counter_id: Fingerprint, counter_epoch: &'static str, basis: Basis, usage: Usage },
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Source<'a> {
    exported_from: Option<Runtime>,
    format: Option<Format>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    harness_names: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    copy: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    alias: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    counter: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    epoch: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<u32>,
    #[serde(rename = "final", skip_serializing_if = "std::ops::Not::not")]
    is_final: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    relayed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    may_include_earlier_usage: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<&'a Until>,
    /// Any role but `own` and `relayed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ancestor: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<&'a Total>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stand_in: Option<StandIn>,
    #[serde(rename = "reaches", skip_serializing_if = "Option::is_none")]
    lines_read: Option<Vec<(Fingerprint, u64)>>,
}

/// A session is in several trials only if they resume it or grade it again.
const MAX_HARNESS_NAMES: usize = 100;

/// A record must stay far below the bound on one event.
fn listed(lines_read: &LinesRead) -> Vec<(Fingerprint, u64)> {
    lines_read.iter().take(1000).map(|(&capture, &lines)| (capture, lines)).collect()
}

impl<'a> Entry<'a> {
    /// The normalized records of this entry: two for a turn that ended, and none for usage that
    /// does not count.
    pub fn export(&self) -> impl Iterator<Item = Exported<'a>> + use<'a> {
        let thread = Fingerprint::of(self.runtime.name()).and(self.thread.unwrap_or_default());
        let (bodies, name) = match self.kind {
            EntryKind::Usage(Observation { counted: None, .. }) => ([None, None], ""),
            EntryKind::Usage(Observation { id, counted: Some(usage), .. }) => {
                let basis = Basis::Delta;
                (
                    [
                        Some(Body::Usage { counter_id: thread, counter_epoch: "0", basis, usage }),
                        None,
                    ],
                    id,
                )
            }
            EntryKind::Turn(state) => {
                let end = match state {
                    TurnState::Unfinished => None,
                    TurnState::Completed => Some(Body::TurnCompleted),
                    TurnState::Interrupted => Some(Body::TurnInterrupted),
                    TurnState::Failed => Some(Body::TurnFailed),
                };
                ([Some(Body::TurnStarted), end], self.turn.unwrap_or_default())
            }
            EntryKind::Gap { code, count } => {
                ([Some(Body::Gap { code, count }), None], code.name())
            }
            EntryKind::BlindSpot(kind) => ([Some(Body::BlindSpot { kind }), None], kind.name()),
            EntryKind::Item(item) => ([Some(Body::Item(item)), None], self.path),
        };
        let (entry, source) = (*self, self.source());
        let position = self.line.filter(|_| matches!(self.kind, EntryKind::Item(_)));
        let keys = [source.key, source.copy].into_iter().flatten().map(Fingerprint::bits);
        let floor = source.floor.map(Usage::total);
        // An exec turn and its usage share their id, so the kind of record is part of the event's.
        let named = thread.and(name).and([u8::from(source.id.is_some())]);
        let key = keys.chain(position).chain(floor).fold(named, Fingerprint::and_number);
        bodies.into_iter().flatten().enumerate().map(move |(nth, body)| Exported {
            schema_version: 1,
            event_id: format!("{thread}-{key}-{nth}"),
            attempt_id: entry.attempt.or(entry.run).unwrap_or("unknown"),
            body,
            thread_id: entry.thread,
            turn_id: entry.turn,
            model: entry.model,
            provider: entry.provider,
            service_tier: entry.service_tier,
            region: entry.region,
            purpose: entry.scopes[1].purpose,
            project: entry.project,
            branch: entry.branch(),
            task_id: entry.task,
            labels: entry.labels().filter_map(|(key, _)| Some((key, entry.label(key)?))).collect(),
            time: entry.time.and_then(|time| time.to_rfc3339()),
            source: source.clone(),
        })
    }

    fn source(&self) -> Source<'a> {
        let stated = |key| Some(key).filter(|&key| key != Fingerprint::default());
        let source = Source {
            exported_from: Some(self.runtime),
            format: self.format,
            attempt: self.attempt,
            parent: self.parent,
            harness_names: self
                .harness_names
                .iter()
                .take(MAX_HARNESS_NAMES)
                .map(|name| &**name)
                .collect(),
            lines_read: self.lines_read.filter(|lines_read| !lines_read.is_empty()).map(listed),
            ..Source::default()
        };
        match self.evidence {
            Evidence::None => source,
            Evidence::Request(request) => Source {
                id: Some(&request.id),
                key: stated(request.check),
                alias: stated(request.alias),
                is_final: request.is_final,
                relayed: request.role == Role::Relayed,
                // Only a request that may yet turn out to be a copy needs its ancestor.
                role: Some(request.role).filter(|role| {
                    matches!(role, Role::Whole | Role::ProbablyOwn | Role::MaybeCopy | Role::Echo)
                }),
                ancestor: self
                    .ancestor
                    .filter(|_| matches!(request.role, Role::ProbablyOwn | Role::MaybeCopy)),
                ..source
            },
            Evidence::Reading(reading) => Source {
                id: Some(&reading.id),
                counter: Some(&reading.counter),
                epoch: Some(&reading.epoch),
                floor: reading.floor,
                may_include_earlier_usage: reading.may_include_earlier,
                ..source
            },
            Evidence::Remainder { total, .. } => Source { total: Some(total), ..source },
            Evidence::Turn { step, level, stand_in } => {
                Source { step: Some(step).filter(|&step| step > 0), level, stand_in, ..source }
            }
            Evidence::Unrecorded(fact) => Source {
                key: stated(fact.key),
                until: Some(&fact.until).filter(|until| **until != Until::Never),
                ..source
            },
            Evidence::Gap(gap) => Source {
                key: stated(gap.key),
                copy: stated(gap.copy),
                until: Some(&gap.until)
                    .filter(|until| !matches!(until, Until::Never | Until::Events(_))),
                ..source
            },
        }
    }
}
