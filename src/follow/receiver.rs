//! Takes OTLP over HTTP, and feeds each batch to a capture as one line of JSON.
//!
//! A request's headers are only looked at, and its body is gone once the capture has read it.

use std::io::Read;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, ORIGIN};
use hyper::{Method, Request, StatusCode};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::http::{self, Address, MAX_BODY_BYTES, Server};
use super::stream::Relay;

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";

/// Why a request is refused: its status, and a sentence for whoever set up the sender.
struct Refusal(StatusCode, &'static str);

const NOT_OTLP: Refusal = Refusal(StatusCode::BAD_REQUEST, "The body is not an OTLP request.");

pub fn start(address: Address, relay: Relay) -> std::io::Result<Server> {
    // One batch is unpacked and read at a time, which bounds the memory and keeps its line whole.
    let relay = Mutex::new(relay);
    Server::start(address, move |request| {
        let relay = relay.lock().unwrap_or_else(PoisonError::into_inner);
        match receive(&request, &relay) {
            Ok(JSON) => http::response(StatusCode::OK, JSON, "{}"),
            Ok(kind) => http::response(StatusCode::OK, kind, Bytes::new()),
            Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, _)) => http::too_large(),
            Err(Refusal(status, reason)) => http::text(status, reason),
        }
    })
}

/// Has the batch in `request` counted, and returns the content type in which to say so.
fn receive(request: &Request<Bytes>, relay: &Relay) -> Result<&'static str, Refusal> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    // A browser names the page's origin in every POST, even if the page's host resolves to ours.
    if request.headers().contains_key(ORIGIN) {
        return Err(Refusal(StatusCode::FORBIDDEN, "A web page may not post here."));
    }
    let from_protobuf: fn(&[u8]) -> Option<Vec<u8>> = match request.uri().path() {
        _ if request.method() != Method::POST => {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "OTLP is sent with POST."));
        }
        "/v1/logs" => as_json::<ExportLogsServiceRequest>,
        "/v1/traces" => as_json::<ExportTraceServiceRequest>,
        // Metrics only repeat the events' usage, but some agents cannot be told not to send them.
        "/v1/metrics" => |_| Some(b"{}".into()),
        _ => return Err(Refusal(StatusCode::NOT_FOUND, "Post to /v1/logs or /v1/traces.")),
    };
    let stated = header(CONTENT_TYPE).and_then(|kind| kind.split(';').next()).unwrap_or_default();
    let kind = [JSON, PROTOBUF].into_iter().find(|kind| stated.trim().eq_ignore_ascii_case(kind));
    let kind = kind.ok_or(Refusal(
        StatusCode::UNSUPPORTED_MEDIA_TYPE,
        "The content type must be application/json or application/x-protobuf.",
    ))?;
    let body = unpack(request.body(), header(CONTENT_ENCODING))?;
    let mut line =
        if kind == JSON { as_line(body) } else { from_protobuf(&body) }.ok_or(NOT_OTLP)?;
    line.push(b'\n');
    if request.uri().path() == "/v1/metrics" || relay.deliver(&line) {
        Ok(kind)
    } else {
        Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "The batch could not be kept. Send it again."))
    }
}

fn unpack(body: &[u8], encoding: Option<&str>) -> Result<Vec<u8>, Refusal> {
    match encoding.map(str::to_ascii_lowercase).as_deref() {
        None | Some("identity") => Ok(body.into()),
        Some("gzip") => {
            let mut plain = Vec::new();
            let mut unpacked = MultiGzDecoder::new(body).take(MAX_BODY_BYTES as u64 + 1);
            match unpacked.read_to_end(&mut plain) {
                Ok(..=MAX_BODY_BYTES) => Ok(plain),
                Ok(_) => Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, "")),
                Err(_) => Err(NOT_OTLP),
            }
        }
        Some(_) => Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Only gzip is unpacked.")),
    }
}

/// A JSON object on one line. In valid JSON, a line break is only ever white space.
fn as_line(mut json: Vec<u8>) -> Option<Vec<u8>> {
    serde_json::from_slice::<IgnoredAny>(&json).ok()?;
    json.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    json.trim_ascii_start().starts_with(b"{").then_some(json)
}

fn as_json<T: prost::Message + Default + Serialize>(protobuf: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&T::decode(protobuf).ok()?).ok()
}
