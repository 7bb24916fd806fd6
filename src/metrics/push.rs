//! Pushes OTLP over HTTP. OpenTelemetry's exporter reads the `OTEL_*` variables, and this module
//! gives it an HTTP client.

use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp as otlp;
use opentelemetry_otlp::{MetricExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use prost::Message;
use ureq::http::Uri;

use super::Error;
use crate::report::text::{count, name};

/// The one protocol of OTLP that is spoken.
const PROTOCOL: &str = "http/protobuf";

/// The most bytes of a collector's answer that are read. A real answer has one count and one message.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// Where to push. The default is what the `OTEL_*` variables say, or else `http://localhost:4318`.
///
/// A collector is parsed from a URL, to which `/v1/metrics` is added if the URL has no path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Collector(Option<String>);

impl FromStr for Collector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let url = text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"));
        Ok(Self(Some(match url.ok_or(Error::NotACollector)?.path_and_query() {
            Some(path) if path != "/" => text.to_owned(),
            _ => format!("{}/v1/metrics", text.trim_end_matches('/')),
        })))
    }
}

impl Collector {
    pub(super) fn exporter(&self, faults: &PushHealth) -> Result<MetricExporter, Error> {
        self.check_variables()?;
        let millis = [otlp::OTEL_EXPORTER_OTLP_METRICS_TIMEOUT, otlp::OTEL_EXPORTER_OTLP_TIMEOUT]
            .into_iter()
            .find_map(|name| variable(name)?.parse().ok());
        let timeout =
            millis.map_or(otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        let agent = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            // No proxy is used and no redirect is followed, because the headers may hold a key that
            // is for this collector alone, and they travel in the clear.
            .proxy(None)
            .max_redirects(0);
        let client = Client { agent: agent.build().into(), faults: faults.clone() };
        let builder = MetricExporter::builder().with_http().with_http_client(client);
        let builder = builder.with_endpoint(self.0.as_deref().unwrap_or_default());
        builder.build().map_err(|error| Error::Export(error.to_string()))
    }

    /// Refuses a protocol or an endpoint that the variables ask for and that cannot be spoken.
    fn check_variables(&self) -> Result<(), Error> {
        let setting = |suffix: &str| {
            let names =
                ["METRICS_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{suffix}"));
            names.into_iter().find_map(|name| Some((variable(&name)?, name)))
        };
        if let Some((protocol, key)) = setting("PROTOCOL")
            && protocol.trim() != PROTOCOL
        {
            let protocol = name(&protocol);
            return Err(Error::Export(format!(
                "{key} is {protocol}, and only {PROTOCOL} is spoken"
            )));
        }
        match setting("ENDPOINT").filter(|_| self.0.is_none()) {
            Some((url, key)) if let Err(error) = url.parse::<Self>() => {
                Err(Error::Export(format!("{key}: {error}")))
            }
            _ => Ok(()),
        }
    }
}

/// What a collector that answered with success did not take after all, going by the answer's `body`.
fn partial_success(body: &[u8]) -> Option<String> {
    let part = ExportMetricsServiceResponse::decode(body).ok()?.partial_success?;
    let rejected = count(part.rejected_data_points.unsigned_abs(), "data point");
    match (part.rejected_data_points, name(&part.error_message).as_str()) {
        (0, "") => None,
        (0, message) => Some(format!("the collector warned: {message}")),
        (_, "") => Some(format!("the collector rejected {rejected}")),
        (_, message) => Some(format!("the collector rejected {rejected}: {message}")),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The attributes that identify this process. Each process has its own id, or the counters of two
/// runs would collide.
pub(super) fn resource() -> Resource {
    let instance = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
    let own = [
        KeyValue::new("service.name", "truetally"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", instance),
    ];
    Resource::builder_empty()
        .with_attributes(own)
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|it| KeyValue::new("service.name", it)))
        .build()
}

/// Whether pushes are failing. An outage is reported once, however many pushes fail during it.
#[derive(Clone, Debug, Default)]
pub(super) struct PushHealth(Arc<Mutex<HealthState>>);

#[derive(Debug, Default)]
struct HealthState {
    is_failing: bool,
    /// The first fault of the current outage, until it is taken.
    unreported: Option<String>,
    /// Nothing more is to be pushed.
    is_closed: bool,
}

impl PushHealth {
    fn health(&self) -> MutexGuard<'_, HealthState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records how a push ended. `None` is a success.
    pub(super) fn note(&self, fault: Option<String>) {
        let mut health = self.health();
        if !std::mem::replace(&mut health.is_failing, fault.is_some()) || fault.is_none() {
            health.unreported = fault;
        }
    }

    pub(super) fn take(&self) -> Option<String> {
        self.health().unreported.take()
    }

    pub(super) fn close(&self) {
        self.health().is_closed = true;
    }
}

/// A blocking HTTP client. The exporter calls it on a thread of its own, so it delays nothing else.
#[derive(Debug)]
struct Client {
    agent: ureq::Agent,
    faults: PushHealth,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        if self.faults.health().is_closed {
            return Ok(Response::default());
        }
        let (head, body) = request.into_parts();
        let mut answer = self.agent.run(Request::from_parts(head, &body[..]));
        self.faults.note(match &mut answer {
            Ok(answer) if answer.status().is_success() => {
                let body = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
                body.ok().and_then(|body| partial_success(&body))
            }
            Ok(answer) => Some(format!("the collector answered {}", answer.status())),
            Err(error) => Some(error.to_string()),
        });
        Ok(answer?.map(|_| Bytes::new()))
    }
}
