//! Gives live totals to Prometheus and OpenTelemetry, under the names of the GenAI conventions.
//!
//! [`Metrics`] is an [`Observer`] of a [`Follower`](crate::follow::Follower) or a
//! [`Run`](crate::follow::Run). The counting thread only adds to counters in memory. Scrapes and
//! pushes have threads of their own, so no collector can hold up an agent or its budget.
//!
//! ```
//! use std::sync::Arc;
//!
//! use truetally::follow::{Follower, Settings};
//! use truetally::metrics::{Metrics, Outlets};
//!
//! let mut outlets = Outlets::default();
//! outlets.listen = Some("127.0.0.1:0".parse()?);
//! let metrics = Arc::new(Metrics::start(&outlets)?);
//! println!("Scrape http://{}/metrics", metrics.address().unwrap());
//!
//! let mut settings = Settings::default();
//! settings.observer = Some(metrics.clone());
//! Follower::start(&["corpus/codex/0.177.3/resume/sessions".into()], &settings)?.finish()?;
//! assert!(metrics.text().contains("gen_ai_client_inference_usage_output_tokens_total{"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod counters;
mod instruments;
mod push;
mod serve;

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{fmt, io, thread};

use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::Registry;

use self::instruments::Instruments;
pub use self::push::Collector;
use self::push::PushHealth;
use crate::State;
pub use crate::follow::Address;
use crate::follow::http::Server;
use crate::follow::{self, Observer};

/// How long the end of a run waits for the last push.
const LAST_PUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Where the metrics go.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outlets {
    /// Serve `/metrics` here, for Prometheus to scrape.
    pub listen: Option<Address>,
    /// Push OTLP over HTTP to this collector, at intervals and at the end.
    pub push: Option<Collector>,
}

/// Why metrics cannot be exported at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text does not parse as a [`Collector`].
    #[error("give a URL such as http://localhost:4318. For HTTPS, go through a local collector")]
    NotACollector,
    /// The address is taken, or not this machine's.
    #[error("cannot serve metrics on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// An `OTEL_*` variable has an invalid value.
    #[error("cannot export metrics: {0}")]
    Export(String),
}

/// Counters of tokens that never fall, and a gauge of the open gaps.
pub struct Metrics {
    instruments: Mutex<Instruments>,
    provider: SdkMeterProvider,
    registry: Registry,
    server: Option<Server>,
    faults: PushHealth,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").field("address", &self.address()).finish_non_exhaustive()
    }
}

impl Metrics {
    /// Opens the `outlets`. It does not wait to see whether a collector answers.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound, or an `OTEL_*` variable is invalid.
    pub fn start(outlets: &Outlets) -> Result<Self, Error> {
        let (registry, faults) = (Registry::new(), PushHealth::default());
        let server = outlets.listen.map(|address| serve::start(address, &registry)).transpose()?;
        let scraped = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false)
            .build()
            .map_err(|error| Error::Export(error.to_string()))?;
        let mut provider =
            SdkMeterProvider::builder().with_resource(push::resource()).with_reader(scraped);
        if let Some(collector) = &outlets.push {
            provider = provider.with_periodic_exporter(collector.exporter(&faults)?);
        }
        let provider = provider.build();
        let instruments = Instruments::new(&provider.meter("truetally")).into();
        Ok(Self { instruments, provider, registry, server, faults })
    }

    /// Where `/metrics` is served, with the port that the system chose if it was given as 0.
    pub fn address(&self) -> Option<SocketAddr> {
        self.server.as_ref().map(|server| server.address)
    }

    /// What a scrape would get now, for a program that has a server of its own.
    pub fn text(&self) -> String {
        serve::text(&self.registry)
    }

    fn update(&self, state: &mut State, is_final: bool) {
        // If the state cannot be added up, the follower reports that error itself, and the counters
        // keep their values.
        let mut instruments = self.instruments.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = instruments.update(state, is_final);
    }
}

impl Observer for Metrics {
    fn changed(&self, state: &mut State) {
        self.update(state, false);
    }

    fn ended(&self, state: &mut State) {
        self.update(state, true);
        let (provider, (done, pushed)) = (self.provider.clone(), mpsc::channel());
        thread::spawn(move || done.send(provider.force_flush()));
        if pushed.recv_timeout(LAST_PUSH_TIMEOUT).is_err() {
            self.faults.note(Some("the collector did not answer in time".to_owned()));
        }
    }

    fn take_fault(&self) -> Option<follow::Error> {
        self.faults.take().map(follow::Error::NotExported)
    }
}

impl Drop for Metrics {
    /// Shuts the provider down on another thread. Dropping it here would push once more, and wait
    /// for the collector.
    fn drop(&mut self) {
        self.faults.close();
        let provider = self.provider.clone();
        thread::spawn(move || provider.shutdown());
    }
}
