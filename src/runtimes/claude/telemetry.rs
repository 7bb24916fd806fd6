//! Claude Code's OpenTelemetry events. Each request has one `api_request`.

use crate::model::{Code, Fingerprint, Purpose, Tokens, Usage, id, model_name};
use crate::runtimes::otlp::{Happened, Record, Sighting, Signal, Spent};
use crate::runtimes::{Decoded, Runtime, Telemetry};

const THREAD: (Runtime, &str) = (Runtime::Claude, "session.id");

/// The first four do not overlap, and the last two split the fourth.
const COUNTS: [&str; 6] = [
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_creation_tokens",
    "cache_creation_5m_tokens",
    "cache_creation_1h_tokens",
];

pub(super) const SPEC: Telemetry = Telemetry {
    read,
    variables: &[
        ("CLAUDE_CODE_ENABLE_TELEMETRY", "1"),
        ("OTEL_LOGS_EXPORTER", "otlp"),
        ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "{url}/v1/logs"),
        ("OTEL_LOGS_EXPORT_INTERVAL", "200"),
    ],
    arguments: &[],
    exporter_variables: &["OTEL_LOGS_EXPORTER"],
    exporter_words: &["OTEL_EXPORTER_OTLP", "OTEL_LOGS_EXPORTER", "otelHeadersHelper"],
    user_settings: "settings.json",
    other_settings: &[
        ".claude/settings.json",
        ".claude/settings.local.json",
        "/etc/claude-code/managed-settings.json",
        "/Library/Application Support/ClaudeCode/managed-settings.json",
    ],
};

fn read(record: &Record<'_>) -> Option<Decoded<Sighting>> {
    match (record.signal, record.name) {
        // The event's name has no prefix, and any service might use it.
        (Signal::Log, "api_request" | "claude_code.api_request") if is_claudes(record) => {
            Some(request(record))
        }
        (Signal::Span, "claude_code.llm_request") | (Signal::Metric, "claude_code.token.usage") => {
            Some(Sighting::of(record, THREAD, Fingerprint::default(), Happened::Repeated))
        }
        (Signal::Log, _) if record.attributes.get("cache_read_tokens").is_some() => {
            is_claudes(record).then_some(Decoded::Invalid(Code::UnknownEvent))
        }
        _ => None,
    }
}

fn is_claudes(record: &Record<'_>) -> bool {
    let body = record.whole.get("body").get("stringValue").str();
    body.is_some_and(|body| body.starts_with("claude_code."))
        || record.resource.text("service.name") == Some("claude-code")
}

fn request(record: &Record<'_>) -> Decoded<Sighting> {
    let attributes = record.attributes;
    let Some(usage) = usage(record) else { return Decoded::BAD_USAGE };
    let request_id = attributes.text("request_id").filter(|id| !id.is_empty());
    let key = request_id.map_or_else(
        || record.fingerprint(&["session.id", "event.timestamp", "event.sequence", "duration_ms"]),
        id::alias,
    );
    let model = attributes.id("model").map(|model| model_name::without_context_size(&model).into());
    let spent = Spent {
        usage: Some(usage),
        model,
        tier: attributes.id("speed").filter(|speed| &**speed == "fast"),
        purpose: attributes.text("query_source").map(purpose),
        is_cut: attributes.get("request_status").is_some(),
        provider: None,
    };
    Sighting::of(record, THREAD, key, Happened::Ended(spent))
        .drifted_if(attributes.has_unknown_counts("_tokens", &COUNTS))
}

fn usage(record: &Record<'_>) -> Option<Usage> {
    let [fresh, output, read, written, short, long] = record.attributes.counts(COUNTS)?;
    let input = fresh? + read.unwrap_or(0) + written.unwrap_or(0);
    let usage = Usage::new(Tokens::from_fields([None, Some(input), output, read, written, None]))?;
    let usage = usage.with_lifetimes([short, long].map(Option::unwrap_or_default));
    Some(usage.with_recorded_usd(record.attributes.number("cost_usd")))
}

/// A source may hold the name of the user's own agent, so it is never kept as it is.
fn purpose(query_source: &str) -> Purpose {
    match query_source {
        "sdk" | "main" => Purpose::Conversation,
        "compact" => Purpose::Compaction,
        "generate_session_title" => Purpose::Title,
        "side_question" => Purpose::SideQuestion,
        "prompt_suggestion" => Purpose::Suggestion,
        "model_validation" => Purpose::Probe,
        other if other.starts_with("repl_main_thread") => Purpose::Conversation,
        other if other.starts_with("agent:") => Purpose::SubAgent,
        other if other.starts_with("web_") => Purpose::Tool,
        _ => Purpose::Side,
    }
}
