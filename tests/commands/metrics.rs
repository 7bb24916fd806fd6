//! `--metrics` and `--otlp`, on ports that these tests hold. `.ci/metrics` has a real Prometheus.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::common::{self, corpus, files};
use crate::live::{self, Running, recorded_rollout};

const COUNTERS: [(&str, &str); 5] = [
    ("truetally_usage_tokens_total", "totalTokens"),
    ("gen_ai_client_inference_usage_input_tokens_total", "inputTokens"),
    ("gen_ai_client_inference_usage_output_tokens_total", "outputTokens"),
    ("gen_ai_client_inference_usage_cache_read_input_tokens_total", "cachedInputTokens"),
    ("gen_ai_client_inference_usage_reasoning_output_tokens_total", "reasoningOutputTokens"),
];
const TOTAL: &str = COUNTERS[0].0;

/// The binary with no proxy and no `OTEL_*` variable of the user's.
fn command(home: &Path, words: &[&str]) -> Command {
    let mut command = live::command(home, words);
    command.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap());
    command.stderr(Stdio::piped());
    command
}

/// A `follow` of its home, and where it serves.
struct Served(Running, String);

impl Served {
    fn start(home: &Path) -> Self {
        let mut running =
            Running::start(&mut command(home, &["follow", "--json", "--metrics", "0", "."]));
        let mut line = String::new();
        BufReader::new(running.child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.split('/').nth(2).unwrap().to_owned();
        assert!(address.starts_with("127.0.0.1:"), "{line}");
        Self(running, address)
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.1).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    /// The first scrape in which the series that start with `name` add up to `sum`.
    fn until(&self, name: &str, sum: u64) -> String {
        for _ in 0..1200 {
            let text = self.get("/metrics");
            if total(&text, name) == Some(sum) {
                return text;
            }
            thread::sleep(Duration::from_millis(25));
        }
        panic!("{name} never came to {sum}:\n{}", self.get("/metrics"));
    }
}

fn total(text: &str, name: &str) -> Option<u64> {
    let series = text.lines().filter(|line| line.starts_with(name));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).reduce(|a, b| a + b)
}

fn tokens(summary: &Value, key: &str) -> u64 {
    summary["usage"][key].as_u64().unwrap()
}

#[test]
fn a_scrape_equals_the_sum_and_holds_no_id_or_path() {
    let (home, rollout) = (tempfile::tempdir().unwrap(), recorded_rollout("0.177.3/resume"));
    let (served, sum) = (Served::start(home.path()), common::sum([&rollout]));
    assert_eq!(total(&served.get("/metrics"), TOTAL), None);
    // A client that says nothing holds up no other.
    let _silent = TcpStream::connect(&served.1).unwrap();
    fs::copy(&rollout, home.path().join("rollout.jsonl")).unwrap();
    for (name, key) in COUNTERS {
        served.until(name, tokens(&sum, key));
    }
    let text = served.get("/metrics");
    for label in [
        r#"gen_ai_operation_name="chat""#,
        r#"gen_ai_token_modality="unknown""#,
        "gen_ai_request_model=",
        "gen_ai_provider_name=",
    ] {
        assert!(text.contains(label), "{label}:\n{text}");
    }
    assert!(!text.contains(thread_of(&rollout)) && !text.contains("/tmp"), "{text}");
    assert!(served.get("/").contains(" 404 "));
    assert_eq!(served.0.interrupt().1["usage"], sum["usage"]);
}

#[test]
fn a_total_that_a_late_record_lowers_leaves_the_counters_where_they_were() {
    let (home, record) = (tempfile::tempdir().unwrap(), recorded_rollout("0.177.3/resume"));
    let (served, true_total) =
        (Served::start(home.path()), tokens(&common::sum([&record]), "totalTokens"));
    // The thread's own record replaces its streams.
    let inflated = [
        json!({"type": "thread.started", "thread_id": thread_of(&record)}),
        json!({"type": "turn.started"}),
        json!({"type": "turn.completed", "usage": {"input_tokens": 9_000_000, "output_tokens": 0}}),
    ];
    common::write_events(home.path(), "exec.jsonl", &inflated);
    let text = served.until(TOTAL, 9_000_000);
    assert!(!text.contains("gen_ai_request_model") && !text.contains("reasoning"), "{text}");
    fs::copy(&record, home.path().join("rollout.jsonl")).unwrap();
    let name = r#"truetally_usage_excess{truetally_counter="truetally.usage.tokens""#;
    assert_eq!(total(&served.until(name, 9_000_000 - true_total), TOTAL), Some(9_000_000));
}

fn thread_of(rollout: &Path) -> &str {
    let name = rollout.file_stem().unwrap().to_str().unwrap();
    &name[name.len() - 36..]
}

#[test]
fn a_gap_is_a_gauge_until_it_closes() {
    let (home, scenario) =
        (tempfile::tempdir().unwrap(), corpus("codex/0.177.3/subagent/sessions"));
    let (served, rollouts) = (Served::start(home.path()), files(&scenario));
    let name = r#"truetally_gaps{truetally_gap_code="child-not-captured""#;
    for (nth, open) in [1, 0].into_iter().enumerate() {
        fs::copy(&rollouts[nth], home.path().join(format!("{nth}.jsonl"))).unwrap();
        served.until(name, open);
    }
}

#[test]
fn invented_models_stay_text_and_share_one_series_past_the_bound() {
    let home = tempfile::tempdir().unwrap();
    let events = (0..300).flat_map(|nth| {
        let info = json!({"id": format!("m{nth}"), "sessionID": "s", "role": "assistant", "modelID": format!("{nth}\"}} 1\nforged\u{1b}\r"), "providerID": "xai"});
        let part = json!({"id": format!("p{nth}"), "sessionID": "s", "messageID": format!("m{nth}"), "type": "step-finish", "tokens": {"total": 7}});
        [
            json!({"type": "message.updated", "properties": {"info": info}}),
            json!({"type": "message.part.updated", "properties": {"part": part}}),
        ]
    });
    common::write_events(home.path(), "events.jsonl", &events.collect::<Vec<_>>());
    let text = Served::start(home.path()).until(TOTAL, 2100);
    assert_eq!(text.lines().filter(|line| line.starts_with(TOTAL)).count(), 101);
    assert!(
        text.contains(r#"otel_metric_overflow="true"} 1400"#) && text.contains(r#""x_ai""#),
        "{text}"
    );
    assert!(!text.contains('\u{1b}') && !text.contains("\r\""), "{text}");
    assert!(!text.contains("\nforged") && !text.contains("input_tokens"), "{text}");
}

fn collector() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Takes one request, answers it with `status` and `answer`, and returns it.
fn receive(listener: &TcpListener, status: &str, answer: &str) -> String {
    let (mut stream, mut head) = (BufReader::new(listener.accept().unwrap().0), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert!(stream.read_line(&mut head).unwrap() > 0);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    let length = answer.len();
    write!(stream.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{answer}")
        .unwrap();
    head + &String::from_utf8_lossy(&body)
}

const RUN: &str = "opencode/1.0.185/multi_step/run-1.jsonl";

#[test]
fn a_run_pushes_at_its_end_as_the_variables_say_and_tells_of_a_refusal() {
    // The protobuf of a `partial_success` with 3 rejected data points and the message `full`.
    let partial = "\x0a\x08\x08\x03\x12\x04full";
    for (status, answer, complaint) in [
        ("200 OK", "", None),
        ("200 OK", partial, Some("the collector rejected 3 data points: full")),
        ("401 Unauthorized", "", Some("the collector answered 401 Unauthorized")),
    ] {
        let (home, (listener, url)) = (tempfile::tempdir().unwrap(), collector());
        let received = thread::spawn(move || receive(&listener, status, answer));
        let mut run = command(home.path(), &["run", "--otlp", "--", "cat"]);
        run.arg(corpus(RUN)).env("OTEL_EXPORTER_OTLP_ENDPOINT", url + "/base");
        run.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=secret").env("OTEL_SERVICE_NAME", "nightly");
        let (proxy, proxy_url) = collector();
        run.envs(["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &proxy_url)));
        let output = run.env("OTEL_RESOURCE_ATTRIBUTES", "team=search").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(0), "{stderr}");
        let told =
            stderr.lines().find_map(|line| line.strip_prefix("truetally: cannot push metrics: "));
        assert_eq!(told, complaint);
        proxy.set_nonblocking(true).unwrap();
        assert!(proxy.accept().is_err(), "the push went to the proxy");
        let request = received.join().unwrap();
        for part in [
            "POST /base/v1/metrics ",
            "x-key: secret",
            "nightly",
            "search",
            "{token}",
            "gen_ai.client.inference.usage.input_tokens",
        ] {
            assert!(request.contains(part), "{part}: {request}");
        }
    }
}

#[test]
fn a_collector_that_never_answers_does_not_lift_a_budget() {
    let (home, (_listener, url)) = (tempfile::tempdir().unwrap(), collector());
    // The first step is under the budget, so that a push is stuck before the others come.
    let agent = r#"head -n 4 "$0"; sleep 1; tail -n +5 "$0"; exec sleep 600"#;
    let limit = (tokens(&common::sum([corpus(RUN)]), "totalTokens") - 1).to_string();
    let mut run = command(home.path(), &["run", "--max-tokens", &limit, "--otlp", &url, "--"]);
    run.args(["sh", "-c", agent]).arg(corpus(RUN)).env("OTEL_METRIC_EXPORT_INTERVAL", "20");
    let mut running = Running::start(run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"));
    let stderr = running.child.stderr.take().unwrap();
    assert_eq!(running.end().0, 124);
    let stderr = std::io::read_to_string(stderr).unwrap();
    assert!(stderr.contains("the collector did not answer in time"), "{stderr}");
}

#[test]
fn a_bad_or_taken_address_is_an_error_before_any_work() {
    let (home, (listener, _)) = (tempfile::tempdir().unwrap(), collector());
    let taken = listener.local_addr().unwrap().to_string();
    for (flag, value, message) in [
        ("--metrics", &*taken, "cannot serve metrics on"),
        ("--metrics", "sessions", "give a port"),
        ("--otlp", "sessions", "give a URL"),
        ("--otlp", &format!("https://{taken}"), "For HTTPS"),
    ] {
        let output = command(home.path(), &["follow", flag, value, "."]).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && stderr.contains(message), "{stderr}");
    }
}

#[test]
fn a_protocol_that_is_not_spoken_is_an_error_before_any_work() {
    let (home, (_listener, url)) = (tempfile::tempdir().unwrap(), collector());
    for (variable, value, message) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "only http/protobuf"),
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/json", "only http/protobuf"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &url.replace("http", "https"), "For HTTPS"),
    ] {
        let mut run = command(home.path(), &["run", "--otlp", "--", "true"]);
        let output =
            run.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url).env(variable, value).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && stderr.contains(message), "{stderr}");
    }
}
