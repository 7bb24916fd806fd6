//! OpenTelemetry's JSON, as a Collector's file exporter writes it: one batch on each line.
//!
//! A file may hold several agents and other services. This module opens the envelope, and each
//! runtime's [`telemetry`](super::RuntimeSpec::telemetry) says what its own records mean.

mod record;
mod sighting;

use serde::{Deserialize, Serialize};

pub(super) use self::record::{Attributes, Record, Signal};
pub(super) use self::sighting::{Happened, Sighting, Spent};
use super::{
    Container, Decoded, Emitter, FormatSpec, Marker, Reports, Runtime, SourceRole, Translator,
};
use crate::json::Value;
use crate::model::Code;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Otlp;

/// For each signal, the keys of its lists of resources, of scopes and of records.
const SIGNALS: [(Signal, [&str; 3]); 3] = [
    (Signal::Log, ["resourceLogs", "scopeLogs", "logRecords"]),
    (Signal::Span, ["resourceSpans", "scopeSpans", "spans"]),
    (Signal::Metric, ["resourceMetrics", "scopeMetrics", "metrics"]),
];

impl Translator for Otlp {
    const SPEC: FormatSpec = FormatSpec {
        container: Container::Document(&[&SIGNALS[0].1, &SIGNALS[1].1, &SIGNALS[2].1]),
        reports: Reports::Telemetry,
        has_usage_after_payload: true,
        usage_markers: &[Marker(
            "\"key\":\"",
            &["event.name\"", "session.id\"", "service.name\"", "ai.operationId\""],
        )],
        openings: &["\"resourceLogs\"", "\"resourceSpans\""],
        ..FormatSpec::lines("otlp", SourceRole::Feed)
    };
    type Event = Vec<Sighting>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        name.is_empty() && SIGNALS.iter().any(|(_, [resources, ..])| event.get(resources).exists())
    }

    fn decode(batch: Value<'_>) -> Option<Decoded<Vec<Sighting>>> {
        Self::recognise(batch, "").then_some(())?;
        let mut sightings = Vec::new();
        for (signal, [resources, scopes, records]) in SIGNALS {
            for of_resource in batch.get(resources).elements() {
                let resource = Attributes::Listed(of_resource.get("resource").get("attributes"));
                let of_scopes = of_resource.get(scopes).elements();
                let records = of_scopes.flat_map(|scope| scope.get(records).elements());
                let records = records.flat_map(|record| Record::listed(signal, record, resource));
                sightings.extend(interpret(records, resource));
            }
        }
        Some(Decoded::all_of(sightings))
    }

    fn fold(&mut self, sightings: Vec<Sighting>, out: &mut Emitter) -> Result<(), Code> {
        for sighting in sightings {
            sighting.state(out);
        }
        Ok(())
    }
}

/// What the `records` of one `resource` say of any agent's requests.
pub(super) fn interpret<'a>(
    records: impl Iterator<Item = Record<'a>>,
    resource: Attributes<'a>,
) -> impl Iterator<Item = Decoded<Sighting>> {
    let mut shared = None;
    records.filter_map(move |record| {
        let mut readers = Runtime::ALL.iter().filter_map(|runtime| runtime.spec().telemetry);
        let sighting = readers.find_map(|telemetry| (telemetry.read)(&record))?;
        let resource = shared.get_or_insert_with(|| resource.texts()).clone();
        Some(sighting.map(|sighting| Sighting { resource, ..sighting }))
    })
}
