//! OpenCode 1's spans, which have counts only with `experimental.openTelemetry`. Version 2 sends none.

use crate::model::{Fingerprint, Tokens, Usage};
use crate::runtimes::otlp::{Happened, Record, Sighting, Signal, Spent};
use crate::runtimes::{Decoded, Runtime, Telemetry};

/// In the order of [`Tokens`]. The cache is within the input, and reasoning within the output.
const COUNTS: [&str; 5] = [
    "ai.usage.inputTokens",
    "ai.usage.outputTokens",
    "ai.usage.inputTokenDetails.cacheReadTokens",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
    "ai.usage.outputTokenDetails.reasoningTokens",
];

pub(super) const SPEC: Telemetry = Telemetry {
    read,
    variables: &[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "{url}"),
        ("OTEL_BSP_SCHEDULE_DELAY", "20"),
        ("OPENCODE_CONFIG_CONTENT", r#"{"experimental":{"openTelemetry":true}}"#),
    ],
    arguments: &[],
    // Setting our own content would discard the user's.
    exporter_variables: &["OPENCODE_CONFIG_CONTENT"],
    exporter_words: &[],
    user_settings: "",
    other_settings: &[],
};

fn read(record: &Record<'_>) -> Option<Decoded<Sighting>> {
    // The span's parent repeats it. Other programs use the same library, and so the same name.
    let is_request = record.signal == Signal::Span
        && record.name == "ai.streamText.doStream"
        && (record.resource.text("service.name") == Some("opencode")
            || record.attributes.get("ai.request.headers.x-opencode-session-id").is_some());
    if !is_request {
        return None;
    }
    let Some([input, output, cached, written, reasoning]) = record.attributes.counts(COUNTS) else {
        return Some(Decoded::BAD_USAGE);
    };
    let reasoning = reasoning.filter(|_| reasoning <= output);
    let usage = Usage::new(Tokens::from_fields([None, input, output, cached, written, reasoning]));
    if usage.is_none() && input.is_some() {
        return Some(Decoded::BAD_USAGE);
    }
    // A span with no counts is that of a request which was refused or cut, and does not say which.
    let spent = Spent {
        usage: Some(usage?),
        model: record.attributes.id("ai.model.id"),
        ..Spent::default()
    };
    let ids = record.whole.pick(["traceId", "spanId"]).map(|id| id.str().unwrap_or_default());
    let key = Fingerprint::of(&ids.concat().to_ascii_lowercase());
    Some(Sighting::of(record, (Runtime::OpenCode, "session.id"), key, Happened::Ended(spent)))
}
