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
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use ureq::http::Uri;

use super::Error;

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
        let millis = [otlp::OTEL_EXPORTER_OTLP_METRICS_TIMEOUT, otlp::OTEL_EXPORTER_OTLP_TIMEOUT]
            .into_iter()
            .find_map(|name| variable(name)?.parse().ok());
        let timeout =
            millis.map_or(otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        let agent = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            // Redirects are not followed, because the headers may hold a key that is for this
            // collector alone.
            .max_redirects(0);
        let client = Client { agent: agent.build().into(), faults: faults.clone() };
        let builder = MetricExporter::builder().with_http().with_http_client(client);
        let builder = builder.with_endpoint(self.0.as_deref().unwrap_or_default());
        builder.build().map_err(|error| Error::Export(error.to_string()))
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
        let answer = self.agent.run(Request::from_parts(head, &body[..]));
        self.faults.note(match &answer {
            Ok(answer) if answer.status().is_success() => None,
            Ok(answer) => Some(format!("the collector answered {}", answer.status())),
            Err(ureq::Error::TlsRequired) => Some("HTTPS needs a local collector".to_owned()),
            Err(error) => Some(error.to_string()),
        });
        Ok(answer?.map(|_| Bytes::new()))
    }
}
