//! Gemini CLI's OpenTelemetry events, and the file in which it can write them itself.

use serde::{Deserialize, Serialize};

use super::tokens;
use crate::json::Value;
use crate::model::{Code, Fingerprint, Purpose, Usage};
use crate::runtimes::otlp::{self, Attributes, Happened, Record, Sighting, Signal, Spent};
use crate::runtimes::{
    Decoded, Emitter, FormatSpec, Marker, Reports, Runtime, SourceRole, Telemetry, Translator,
};

/// A sub-agent has its parent's session. The resource's stays the old one after `/clear`.
const THREAD: (Runtime, &str) = (Runtime::Gemini, "session.id");

const COUNTS: [&str; 6] = [
    "input_token_count",
    "tool_token_count",
    "output_token_count",
    "thoughts_token_count",
    "cached_content_token_count",
    "total_token_count",
];

pub(super) const SPEC: Telemetry = Telemetry {
    read,
    variables: &[
        ("GEMINI_TELEMETRY_ENABLED", "true"),
        ("GEMINI_TELEMETRY_OTLP_PROTOCOL", "http"),
        ("GEMINI_TELEMETRY_OTLP_ENDPOINT", "{url}"),
        ("GEMINI_TELEMETRY_LOG_PROMPTS", "false"),
    ],
    arguments: &[],
    exporter_variables: &[
        "GEMINI_TELEMETRY_OTLP_ENDPOINT",
        "GEMINI_TELEMETRY_OUTFILE",
        "GEMINI_TELEMETRY_TARGET",
    ],
    exporter_words: &["\"otlpEndpoint\"", "\"outfile\"", "\"gcp\"", "\"useCollector\""],
    user_settings: ".gemini/settings.json",
    other_settings: &[".gemini/settings.json", "/etc/gemini-cli/settings.json"],
};

fn read(record: &Record<'_>) -> Option<Decoded<Sighting>> {
    let name = record.name.strip_prefix("gemini_cli.")?;
    let attributes = record.attributes;
    let sighting = |happened| {
        let keys = [
            "session.id",
            "event.timestamp",
            "prompt_id",
            "role",
            "model",
            "duration_ms",
            COUNTS[5],
        ];
        Sighting::of(record, THREAD, record.fingerprint(&keys), happened)
    };
    let ended = |usage, is_cut| {
        let model = attributes.id("model");
        let provider = super::provider([&model].into_iter()).map(Into::into);
        let purpose = attributes.text("role").map(purpose);
        Happened::Ended(Spent { usage, model, provider, purpose, is_cut, tier: None })
    };
    Some(match (record.signal, name) {
        (Signal::Log, "api_request") => sighting(Happened::Began),
        (Signal::Log, "api_error") if attributes.get("status_code").is_some() => {
            sighting(Happened::Refused)
        }
        (Signal::Log, "api_error") => sighting(ended(None, true)),
        (Signal::Log, "api_response") => {
            let Some((usage, has_drifted)) = usage(attributes) else {
                return Some(Decoded::BAD_USAGE);
            };
            // Until its last chunk, a reply reports its prompt alone.
            let is_cut = usage.total() > 0 && usage.tokens().output_tokens == Some(0);
            sighting(ended(Some(usage), is_cut)).drifted_if(has_drifted)
        }
        (Signal::Log, _) if attributes.get(COUNTS[0]).is_some() => {
            Decoded::Invalid(Code::UnknownEvent)
        }
        (Signal::Metric, "token.usage") => {
            Sighting::of(record, THREAD, Fingerprint::default(), Happened::Repeated)
        }
        _ => return None,
    })
}

/// The usage, and whether its own total says that there is more to it.
fn usage(attributes: Attributes<'_>) -> Option<(Usage, bool)> {
    let [prompt, tool, reply, thoughts, cached, total] = attributes.counts(COUNTS)?;
    let (input, output) = (prompt? + tool.unwrap_or(0), reply? + thoughts.unwrap_or(0));
    Some((tokens::usage(input, output, cached, thoughts)?, total != Some(input + output)))
}

fn purpose(role: &str) -> Purpose {
    match role {
        "main" => Purpose::Conversation,
        "subagent" => Purpose::SubAgent,
        "utility_router" => Purpose::Routing,
        "utility_compressor" => Purpose::Compaction,
        "utility_tool" => Purpose::Tool,
        _ => Purpose::Side,
    }
}

/// The outfile is not OTLP. It is a run of the SDK's own objects: log records, spans and metrics.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GeminiTelemetry;

impl Translator for GeminiTelemetry {
    const SPEC: FormatSpec = FormatSpec {
        reports: Reports::Telemetry,
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"gemini_cli.api_", &["response\"", "request\"", "error\""])],
        openings: &["\"resource\"", "\"_spanContext\""],
        ..FormatSpec::lines("gemini-telemetry", SourceRole::Feed)
    };
    type Event = Vec<Sighting>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        name.is_empty() && resource(event).text("service.name") == Some("gemini-cli")
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Vec<Sighting>>> {
        event.get("resource").is_object().then_some(())?;
        let (attributes, resource) = (Attributes::Plain(event.get("attributes")), resource(event));
        let name = attributes.text("event.name");
        if name.is_none() && event.get("_body").exists() && event.carries_token_counts() {
            return Some(Decoded::unknown(&["log"], event));
        }
        let record = name.map(|name| Record {
            signal: Signal::Log,
            name,
            whole: event,
            attributes,
            resource,
        });
        Some(Decoded::all_of(otlp::interpret(record.into_iter(), resource)))
    }

    fn fold(&mut self, sightings: Vec<Sighting>, out: &mut Emitter) -> Result<(), Code> {
        otlp::Otlp.fold(sightings, out)
    }
}

fn resource(event: Value<'_>) -> Attributes<'_> {
    Attributes::Paired(event.get("resource").get("_rawAttributes"))
}
