//! The agents' own telemetry: its files, its join with the logs, and the receiver.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::*;
use crate::live::{Running, command};

const PLANTED: &str = "PLANTED-5c1e";
const JSON: &str = "Content-Type: application/json";

fn recording(path: &str) -> PathBuf {
    corpus(&format!("telemetry/{path}"))
}

fn attributes(members: Value) -> Value {
    let listed = |(key, value): (&String, &Value)| {
        let kind = if value.is_string() { "stringValue" } else { "intValue" };
        json!({"key": key, "value": {kind: value}})
    };
    members.as_object().unwrap().iter().map(listed).collect()
}

/// A request of Claude Code that ends now, with 100 tokens of input and 10 of output.
fn request(id: &str) -> Value {
    let members = json!({
        "event.name": "api_request", "session.id": "s", "request_id": id, "model": "m",
        "event.timestamp": jiff::Timestamp::now().to_string(), "input_tokens": 100, "output_tokens": 10,
        "user.email": PLANTED, "query_source": format!("agent:custom:{PLANTED}"),
    });
    json!({"attributes": attributes(members)})
}

fn resource(service: &str, team: &str, records: Vec<Value>) -> Value {
    let about = json!({"service.name": service, "team": team, "host.name": PLANTED});
    json!({"resource": {"attributes": attributes(about)}, "scopeLogs": [{"logRecords": records}]})
}

fn batch(ids: &[&str]) -> Value {
    json!({"resourceLogs": [resource("claude-code", "a", ids.iter().map(|id| request(id)).collect())]})
}

fn groups(words: &[&str], paths: &[PathBuf]) -> Vec<(String, u64)> {
    let csv = run(&[&["sum", "--csv"], words].concat(), paths).stdout;
    let csv = String::from_utf8(csv).unwrap();
    let mut rows = csv.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let total = rows.next().unwrap().iter().position(|name| *name == "totalTokens").unwrap();
    let mut groups: Vec<_> = rows.map(|row| (row[0].into(), row[total].parse().unwrap())).collect();
    groups.sort();
    groups
}

#[test]
fn the_bound_is_on_an_event_and_not_on_its_batch_of_several_services() {
    let folder = tempfile::tempdir().unwrap();
    let many =
        |team: &str| (0..1500).map(|nth| request(&format!("{team}{nth}"))).collect::<Vec<_>>();
    let mut long = request("long");
    let prompt = json!({"key": "prompt", "value": {"stringValue": "x".repeat(600_000)}});
    long["attributes"].as_array_mut().unwrap().insert(0, prompt);
    let resources = [
        resource("claude-code", "a", many("a")),
        resource("shop", "b", many("b")),
        resource("claude-code", "c", [vec![long], many("c")].concat()),
    ];
    let batch = json!({"resourceLogs": resources});
    let path = write_events(folder.path(), "logs.jsonl", &[batch.clone(), batch]);
    assert_eq!(codes(&sum([&path])), [""; 0]);
    assert_eq!(
        groups(&["--resource-label", "team", "--by", "label:team"], &[path]),
        [("a".into(), 1500 * 110), ("c".into(), 1501 * 110)]
    );
}

#[test]
fn equal_counts_under_another_request_id_are_another_request() {
    let folder = tempfile::tempdir().unwrap();
    let now = jiff::Timestamp::now().to_string();
    let reply = json!({
        "type": "assistant", "sessionId": "s", "uuid": "u", "isSidechain": false, "timestamp": now,
        "requestId": "logged",
        "message": {"id": "m", "stop_reason": "end_turn", "usage": {"input_tokens": 100, "output_tokens": 10}},
    });
    let log = write_events(folder.path(), "log.jsonl", &[reply]);
    for (ids, total) in [(&["logged"][..], 110), (&["other"], 220), (&["other", "logged"], 220)] {
        let events = write_events(folder.path(), "events.jsonl", &[batch(ids)]);
        assert_eq!(sum([&log, &events])["usage"]["totalTokens"], total, "{ids:?}");
    }
}

#[test]
fn telemetry_names_the_purpose_of_a_side_request_and_closes_its_blind_spot() {
    let [chat, events] =
        ["tmp", "otlp/logs.jsonl"].map(|it| recording(&format!("gemini-0.72.0/router/{it}")));
    assert_eq!(sum([&chat])["blindSpots"][0]["kind"], "routing");
    assert!(sum([&chat, &events])["blindSpots"].as_array().is_none_or(Vec::is_empty));
    let why = String::from_utf8(run(&["why"], [&chat, &events]).stdout).unwrap();
    assert!(why.contains("Side requests: routing"), "{why}");
    assert_eq!(
        groups(&["--by", "purpose"], &[chat, events]),
        [("conversation".into(), 19_598), ("routing".into(), 9_498)]
    );
}

#[test]
fn a_loss_that_both_sources_show_is_reported_once() {
    let [log, events] = ["sessions", "otlp/logs.jsonl"]
        .map(|it| recording(&format!("codex-0.177.4/stream_cut/{it}")));
    for inputs in [vec![&log], vec![&events], vec![&log, &events]] {
        let summary = sum(inputs);
        assert_eq!(
            (codes(&summary), &summary["issues"][0]["count"]),
            (vec!["lost-request"], &json!(1))
        );
    }
}

#[test]
fn a_signal_that_only_repeats_the_events_is_a_gap_alone_and_nothing_beside_them() {
    let [logs, metrics, traces] = ["logs", "metrics", "traces"]
        .map(|signal| recording(&format!("claude-2.1.358/set_model/otlp/{signal}.jsonl")));
    for other in [&metrics, &traces] {
        assert_eq!(codes(&sum([other])), ["usage-not-reported"]);
    }
    assert_eq!(result(&sum([&metrics, &traces, &logs])), result(&sum([&logs])));
}

struct Receiver(Running, String);

impl Receiver {
    fn start(home: &Path, words: &[&str]) -> Self {
        let mut follow = command(home, &["follow", "--json", "--receive", "0"]);
        let mut running = Running::start(follow.args(words).stderr(Stdio::piped()));
        let lines = BufReader::new(running.child.stderr.as_mut().unwrap()).lines();
        let address = lines
            .map(Result::unwrap)
            .find_map(|line| Some(line.split_once("http://")?.1.to_owned()));
        let address = address.unwrap();
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        Self(running, address)
    }

    /// The status of the answer.
    fn post(&self, headers: &str, body: &[u8]) -> u16 {
        let mut stream = TcpStream::connect(&self.1).unwrap();
        let length = body.len();
        write!(stream, "POST /v1/logs HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n")
            .unwrap();
        stream.write_all(body).unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        str::from_utf8(&start[9..]).unwrap().parse().unwrap()
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

#[test]
fn what_the_receiver_acknowledges_survives_a_kill_and_holds_no_content() {
    let home = tempfile::tempdir().unwrap();
    let mut receiver = Receiver::start(home.path(), &["--ledger", "kept.db"]);
    let indented = format!("{:#}", batch(&["one"]));
    let with_key = format!("{JSON}\r\nAuthorization: {PLANTED}");
    assert_eq!([(); 2].map(|()| receiver.post(&with_key, indented.as_bytes())), [200; 2]);
    receiver.0.until_total(110);
    let protobuf = include_bytes!("../fixtures/claude-logs.pb");
    let packed = "Content-Type: application/x-protobuf\r\nContent-Encoding: gzip";
    assert_eq!(receiver.post(packed, &gzip(protobuf)), 200);
    receiver.0.child.kill().unwrap();
    receiver.0.child.wait().unwrap();

    let shown = command(home.path(), &["ledger", "show", "--json", "--ledger", "kept.db"]).output();
    assert_eq!(json(&shown.unwrap())["usage"]["totalTokens"], 110 + 36_364);
    let later = command(home.path(), &["sum", "--json", "--local"]).output();
    assert_eq!(json(&later.unwrap())["usage"]["totalTokens"], 110 + 36_364);
    for file in files(home.path()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(PLANTED), "{file:?}");
    }
}

#[test]
fn the_receiver_refuses_pages_bombs_and_junk_and_goes_on() {
    let home = tempfile::tempdir().unwrap();
    let receiver = Receiver::start(home.path(), &[]);
    let refused = batch(&["refused"]).to_string().into_bytes();
    let packed = format!("{JSON}\r\nContent-Encoding: gzip");
    for (headers, body, status) in [
        (&*format!("{JSON}\r\nOrigin: http://example.test"), &refused[..], 403),
        ("Content-Type: text/plain", &refused, 415),
        (JSON, &refused[..99], 400),
        (&packed, &refused, 400),
        (&packed, &gzip(&vec![b' '; 17 << 20]), 413),
        ("Content-Type: application/x-protobuf", &refused, 400),
    ] {
        assert_eq!(receiver.post(headers, body), status, "{headers}");
    }
    assert_eq!(receiver.post(JSON, batch(&["kept"]).to_string().as_bytes()), 200);
    let (status, summary) = receiver.0.interrupt();
    assert_eq!((status, &summary["usage"]["totalTokens"]), (0, &json!(110)));
}

#[test]
fn no_output_has_the_content_of_an_event() {
    let folder = tempfile::tempdir().unwrap();
    let path = write_events(folder.path(), "logs.jsonl", &[batch(&["one"])]);
    for words in [
        &["export", "--items"][..],
        &["scan"],
        &["explain", "--json"],
        &["why"],
        &["sum", "--by", "purpose"],
    ] {
        let output = run(words, [&path]);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("110") && !text.contains(PLANTED), "{words:?}: {text}");
    }
}

#[test]
fn run_refuses_to_take_telemetry_from_the_users_own_exporter() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join(".codex")).unwrap();
    let own = "[otel]\nexporter = { otlp-grpc = { endpoint = 'http://localhost:4317' } }";
    fs::write(home.path().join(".codex/config.toml"), own).unwrap();
    for (program, variable, cause) in [
        ("./codex", "UNRELATED", "config.toml"),
        ("./claude", "OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"),
        ("./gemini", "GEMINI_TELEMETRY_OUTFILE", "GEMINI_TELEMETRY_OUTFILE"),
        ("./script", "UNRELATED", "claude, codex"),
    ] {
        let mut run = command(home.path(), &["run", "--telemetry", "--", program]);
        let output = run.env(variable, PLANTED).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{message}");
        assert!(message.contains(cause) && !message.contains(PLANTED), "{message}");
    }
}
