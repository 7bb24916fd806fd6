//! Codex's OpenTelemetry events. They name a thread, and neither a response nor a turn.

use crate::model::{Code, Tokens, Usage};
use crate::runtimes::otlp::{Happened, Record, Sighting, Signal, Spent};
use crate::runtimes::{Decoded, Runtime, Telemetry};

const THREAD: (Runtime, &str) = (Runtime::Codex, "conversation.id");

/// Despite its name, `tool_token_count` is the total. The others are in the order of [`Tokens`].
const COUNTS: [&str; 6] = [
    "tool_token_count",
    "input_token_count",
    "output_token_count",
    "cached_token_count",
    "cache_write_token_count",
    "reasoning_token_count",
];

pub(super) const SPEC: Telemetry = Telemetry {
    read,
    variables: &[("OTEL_BLRP_SCHEDULE_DELAY", "200")],
    arguments: &[
        "-c",
        r#"otel.exporter = { otlp-http = { endpoint = "{url}/v1/logs", protocol = "json" } }"#,
    ],
    exporter_variables: &[],
    exporter_words: &["otlp-http", "otlp-grpc"],
    user_settings: "config.toml",
    other_settings: &[
        ".codex/config.toml",
        "/etc/codex/config.toml",
        "/etc/codex/managed_config.toml",
    ],
};

fn read(record: &Record<'_>) -> Option<Decoded<Sighting>> {
    if record.signal != Signal::Log || !record.name.starts_with("codex.") {
        return None;
    }
    let attributes = record.attributes;
    let key = || {
        record.fingerprint(&[
            "conversation.id",
            "event.timestamp",
            "event.kind",
            COUNTS[1],
            COUNTS[2],
        ])
    };
    let has_counts = || attributes.has_unknown_counts("_token_count", &[]);
    match attributes.text("event.kind") {
        Some("response.created") => Some(Sighting::of(record, THREAD, key(), Happened::Began)),
        // Each response has two such events, and only the second has counts.
        Some("response.completed") if has_counts() => {
            let Some(usage) = usage(record) else { return Some(Decoded::BAD_USAGE) };
            let (model, tier) = (attributes.id("model"), attributes.id("service_tier"));
            let spent = Spent { usage: Some(usage), model, tier, ..Spent::default() };
            let sighting = Sighting::of(record, THREAD, key(), Happened::Ended(spent));
            Some(sighting.drifted_if(attributes.has_unknown_counts("_token_count", &COUNTS)))
        }
        _ if attributes.get(COUNTS[1]).is_some() && has_counts() => {
            Some(Decoded::Invalid(Code::UnknownEvent))
        }
        _ => None,
    }
}

fn usage(record: &Record<'_>) -> Option<Usage> {
    let [_, input, output, cached, written, reasoning] = record.attributes.counts(COUNTS)?;
    Usage::new(Tokens::from_fields([None, Some(input?), Some(output?), cached, written, reasoning]))
}
