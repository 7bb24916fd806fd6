//! The HTTP server behind `/metrics` and the receiver of telemetry.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::str::FromStr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::{Semaphore, oneshot};

/// The most bytes of a request's body. A Collector's batches are a few megabytes at most.
pub const MAX_BODY_BYTES: usize = 16 << 20;

/// The most connections at one time. Further clients wait until one has ended.
const MAX_CONNECTIONS: usize = 32;

/// A connection carries one request, and is closed after this time whatever it has sent.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(20);

/// Where to listen. A port alone, as in `9464`, `:9464` or `localhost:9464`, is on loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

/// The text is no [`Address`].
#[derive(Debug, thiserror::Error)]
#[error("give a port, such as 9464, or an address and a port, such as 0.0.0.0:9464")]
#[non_exhaustive]
pub struct AddressError;

impl Address {
    /// This `port` of loopback. With 0, the system chooses a free one.
    pub fn loopback(port: u16) -> Self {
        Self((Ipv4Addr::LOCALHOST, port).into())
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
        port.parse().map(Self::loopback).or_else(|_| text.parse().map(Self)).or(Err(AddressError))
    }
}

/// Answers a request whose body has been read. It may block.
type Handler = Arc<dyn Fn(Request<Bytes>) -> Response<Bytes> + Send + Sync>;

/// A server on a thread of its own, which stops when this is dropped.
#[derive(Debug)]
pub struct Server {
    pub address: SocketAddr,
    _alive: oneshot::Sender<()>,
}

impl Server {
    pub fn start(
        Address(wanted): Address,
        handler: impl Fn(Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind(wanted)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        runtime.spawn(accept(listener, Arc::new(handler)));
        let (alive, dropped) = oneshot::channel();
        thread::Builder::new().spawn(move || runtime.block_on(dropped))?;
        Ok(Self { address, _alive: alive })
    }
}

async fn accept(listener: tokio::net::TcpListener, handler: Handler) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // The process may be out of file descriptors, and must not spin until one is free.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let handler = handler.clone();
        let service = service_fn(move |request| respond(request, handler.clone()));
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A client that breaks off or is too slow concerns nobody else.
            let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
            drop(place);
        });
    }
}

async fn respond(
    request: Request<Incoming>,
    handler: Handler,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Ok(too_large().map(Full::new));
    }
    let response = match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => {
            let request = Request::from_parts(head, body.to_bytes());
            let answered = tokio::task::spawn_blocking(move || handler(request)).await;
            answered.unwrap_or_else(|_| text(StatusCode::INTERNAL_SERVER_ERROR, "This is a bug."))
        }
        Err(error) if error.is::<LengthLimitError>() => too_large(),
        Err(_) => text(StatusCode::BAD_REQUEST, "The body broke off."),
    };
    Ok(response.map(Full::new))
}

pub fn too_large() -> Response<Bytes> {
    let most = MAX_BODY_BYTES >> 20;
    text(StatusCode::PAYLOAD_TOO_LARGE, &format!("A body may have {most} MiB, once unpacked."))
}

pub fn text(status: StatusCode, message: &str) -> Response<Bytes> {
    response(status, "text/plain; charset=utf-8", format!("{message}\n"))
}

pub fn response(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let kind = hyper::header::HeaderValue::from_static(kind);
    response.headers_mut().insert(hyper::header::CONTENT_TYPE, kind);
    response
}
