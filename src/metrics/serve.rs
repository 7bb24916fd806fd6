//! Serves `/metrics` in Prometheus's text format.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::str::FromStr;
use std::sync::Arc;
use std::thread;

use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tiny_http::{Header, Method, Request, Response};

use super::Error;

/// Where to listen. A port alone, as in `9464`, `:9464` or `localhost:9464`, is on loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
        let on_loopback = port.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
        on_loopback.or_else(|_| text.parse()).map(Self).map_err(|_| Error::NotAnAddress)
    }
}

/// An HTTP server for `/metrics`, which stops when it is dropped.
pub(super) struct Server {
    requests: Arc<tiny_http::Server>,
    address: SocketAddr,
}

impl Server {
    pub(super) fn start(Address(wanted): Address, registry: &Registry) -> Result<Self, Error> {
        let listen = || {
            let listener = TcpListener::bind(wanted)?;
            let address = listener.local_addr()?;
            let server = tiny_http::Server::from_listener(listener, None);
            Ok(Self { requests: server.map_err(io::Error::other)?.into(), address })
        };
        let server = listen().map_err(|error| Error::Listen(wanted, error))?;
        let (requests, registry) = (server.requests.clone(), registry.clone());
        thread::spawn(move || {
            for request in requests.incoming_requests() {
                // Each request gets a thread, so that a client that never reads its answer cannot
                // delay the next.
                let registry = registry.clone();
                let _ = thread::Builder::new().spawn(move || answer(request, &registry));
            }
        });
        Ok(server)
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.requests.unblock();
    }
}

pub(super) fn text(registry: &Registry) -> String {
    // The encoder fails only on a family with no name or no series, and `gather` returns neither.
    TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default()
}

fn answer(request: Request, registry: &Registry) -> io::Result<()> {
    let is_scrape = matches!(request.method(), Method::Get | Method::Head)
        && request.url().split('?').next() == Some("/metrics");
    if !is_scrape {
        return request.respond(Response::from_string("Try GET /metrics\n").with_status_code(404));
    }
    let mut response = Response::from_data(text(registry));
    let kind = Header::from_bytes("Content-Type", format!("{TEXT_FORMAT}; charset=utf-8"));
    if let Ok(kind) = kind {
        response.add_header(kind);
    }
    request.respond(response)
}
