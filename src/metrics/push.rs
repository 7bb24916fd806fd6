//! Pushes OTLP over HTTP. The exporter reads the `OTEL_*` variables, and this gives it a client.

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
/// It is parsed from a URL, to which `/v1/metrics` is added if it has no path.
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
    pub(super) fn exporter(&self, faults: &Faults) -> Result<MetricExporter, Error> {
        let millis = [otlp::OTEL_EXPORTER_OTLP_METRICS_TIMEOUT, otlp::OTEL_EXPORTER_OTLP_TIMEOUT]
            .into_iter()
            .find_map(|name| variable(name)?.parse().ok());
        let timeout =
            millis.map_or(otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        let agent = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            // The headers may hold a key, which is for this collector alone.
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

/// Who is counting. Each process has an id of its own, or the counters of two runs would collide.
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

/// How the pushes are going. An outage is told once, however many of them it spoils.
#[derive(Clone, Debug, Default)]
pub(super) struct Faults(Arc<Mutex<Health>>);

#[derive(Debug, Default)]
struct Health {
    is_failing: bool,
    untold: Option<String>,
    /// Nothing more is to be pushed.
    is_closed: bool,
}

impl Faults {
    fn health(&self) -> MutexGuard<'_, Health> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes how a push ended.
    pub(super) fn note(&self, fault: Option<String>) {
        let mut health = self.health();
        if !std::mem::replace(&mut health.is_failing, fault.is_some()) || fault.is_none() {
            health.untold = fault;
        }
    }

    pub(super) fn take(&self) -> Option<String> {
        self.health().untold.take()
    }

    pub(super) fn close(&self) {
        self.health().is_closed = true;
    }
}

/// It blocks, which suits the exporter's own thread.
#[derive(Debug)]
struct Client {
    agent: ureq::Agent,
    faults: Faults,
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
