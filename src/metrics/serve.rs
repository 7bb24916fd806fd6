//! Serves `/metrics` in Prometheus's text format.

use hyper::{Method, StatusCode};
use prometheus::{Registry, TextEncoder};

use super::Error;
use crate::follow::http::{self, Address, Server};

pub(super) fn start(address: Address, registry: &Registry) -> Result<Server, Error> {
    let registry = registry.clone();
    let server = Server::start(address, move |request| {
        if matches!(*request.method(), Method::GET | Method::HEAD)
            && request.uri().path() == "/metrics"
        {
            http::response(
                StatusCode::OK,
                "text/plain; version=0.0.4; charset=utf-8",
                text(&registry),
            )
        } else {
            http::text(StatusCode::NOT_FOUND, "Try GET /metrics")
        }
    });
    server.map_err(|error| Error::Listen(address.0, error))
}

pub(super) fn text(registry: &Registry) -> String {
    // The encoder fails only on a family with no name or no series, and `gather` returns neither.
    TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default()
}
