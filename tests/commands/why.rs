//! `why` finds a cause that was planted in a rollout. The reports' tests use the same rollouts.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::common::{corpus, json, run, truetally, write_events};

pub const SECRET: &str = "the-content";

/// A rollout of Codex 0.177, one request at a time.
pub struct Rollout {
    id: String,
    time: Timestamp,
    events: Vec<Value>,
}

impl Rollout {
    /// `about` has more fields for its first line.
    pub fn new(id: &str, time: Timestamp, about: Value) -> Self {
        let mut meta = json!({"id": id, "cli_version": "0.177.3", "model_provider": "openai"});
        meta.as_object_mut().unwrap().extend(about.as_object().unwrap().clone());
        let rollout = Self { id: id.into(), time, events: Vec::new() };
        let start = json!({"type": "task_started", "turn_id": "turn"});
        rollout.line("session_meta", meta).line("event_msg", start).model("gpt-5.5")
    }

    pub fn line(mut self, kind: &str, payload: Value) -> Self {
        self.time += SignedDuration::from_millis(1);
        self.events.push(json!({"timestamp": self.time, "type": kind, "payload": payload}));
        self
    }

    pub fn model(self, model: &str) -> Self {
        self.line("turn_context", json!({"model": model}))
    }

    /// A request with 100 tokens of output, which calls tools with results of these sizes.
    pub fn request(mut self, input: u64, cached: u64, tools: &[(&str, usize)]) -> Self {
        let id = format!("{}-{}", self.id, self.events.len());
        for (tool, _) in tools {
            let call = json!({"type": "function_call", "name": tool, "call_id": format!("{id}{tool}"), "arguments": SECRET});
            self = self.line("response_item", call);
        }
        let usage =
            json!({"input_tokens": input, "cached_input_tokens": cached, "output_tokens": 100});
        let record = json!({"response_id": id, "thread_id": self.id, "usage": usage});
        self = self.line("token_usage_record", record);
        for (tool, size) in tools {
            let output = SECRET.to_owned() + &"-".repeat(size - SECRET.len());
            let result = json!({"type": "function_call_output", "call_id": format!("{id}{tool}"), "output": output});
            self = self.line("response_item", result);
        }
        self
    }

    pub fn save(self, folder: &Path) -> PathBuf {
        let ended = self.line("event_msg", json!({"type": "task_complete", "turn_id": "turn"}));
        std::fs::create_dir_all(folder).unwrap();
        write_events(folder, &format!("rollout-{}.jsonl", ended.id), &ended.events)
    }
}

pub fn rollout(id: &str) -> Rollout {
    Rollout::new(id, "2026-09-01T09:00:00Z".parse().unwrap(), json!({}))
}

fn why(rollouts: impl IntoIterator<Item = Rollout>) -> Value {
    let folder = tempfile::tempdir().unwrap();
    rollouts.into_iter().for_each(|rollout| _ = rollout.save(folder.path()));
    for style in [&["why"][..], &["why", "--json"], &["report", "--html=-"]] {
        let printed = String::from_utf8(run(style, [folder.path()]).stdout).unwrap();
        assert!(printed.contains("tokens") && !printed.contains(SECRET), "{style:?}");
    }
    json(&run(&["why", "--json"], [folder.path()]))
}

#[test]
fn a_large_result_is_charged_in_every_request_that_carries_it() {
    let start = rollout("a").request(2000, 0, &[("ls", 1000), ("read_log", 99_000)]);
    let why = why([(0..4).fold(start, |rollout, _| rollout.request(52_100, 52_000, &[]))]);
    let first = &why["findings"][0];
    assert_eq!((&first["tool"], &first["tokens"]), (&json!("read_log"), &json!(4 * 49_500)));
    assert_eq!(why["tools"][0]["resultBytes"], 99_000);
    assert_eq!(why["requests"][1]["tools"], json!(["ls", "read_log"]));
}

#[test]
fn a_cache_that_was_lost_while_idle_is_a_finding() {
    let mut idle = rollout("a").request(50_000, 0, &[]).request(50_100, 50_000, &[]);
    idle.time += SignedDuration::from_hours(2);
    let why = why([idle.request(50_200, 0, &[])]);
    let loss = json!({"tokens": 50_100, "afterModelChange": false, "idleSeconds": 7200});
    assert_eq!(why["requests"][1]["cacheLoss"], Value::Null);
    assert_eq!(why["requests"][2]["cacheLoss"], loss);
    assert_eq!(why["findings"][1]["cause"], "cache-lost");
}

#[test]
fn a_compaction_ends_what_a_result_is_charged() {
    let before = rollout("a").request(2000, 0, &[("read", 500)]).request(12_100, 2000, &[]);
    let why = why([before.line("compacted", json!({"message": SECRET})).request(9000, 0, &[])]);
    assert_eq!(
        (&why["compactions"], &why["requests"][2]["afterCompaction"]),
        (&json!(1), &json!(true))
    );
    assert_eq!(why["tools"][0]["carriedTokens"], 10_000);
}

#[test]
fn a_heavy_sub_agent_is_the_first_finding() {
    let child = Rollout::new("b", rollout("").time, json!({"parent_thread_id": "a"}));
    let why = why([rollout("a").request(900, 0, &[]), child.request(8900, 0, &[])]);
    assert_eq!(
        (&why["findings"][0]["cause"], &why["findings"][0]["share"]),
        (&json!("sub-agents"), &json!(0.9))
    );
}

#[test]
fn the_causes_add_up_to_the_session_in_every_recording() {
    let report = json(&run(
        &["sum", "--json", "--by", "session"],
        [corpus("opencode/1.2.27"), corpus("codex/0.120.0")],
    ));
    let groups = report["groups"].as_array().unwrap();
    for group in groups.iter().filter(|group| group["usage"]["totalTokens"].as_u64() > Some(0)) {
        let words = ["why", "--json", group["key"]["session"].as_str().unwrap()];
        let why = json(&run(&words, [corpus("opencode/1.2.27"), corpus("codex/0.120.0")]));
        let causes = why["causes"].as_array().unwrap().iter();
        let sum: u64 = causes.map(|cause| cause["tokens"].as_u64().unwrap()).sum();
        assert_eq!(group["usage"]["totalTokens"], sum, "{words:?}");
    }
}

#[test]
fn a_session_of_this_user_is_chosen_by_its_start_or_is_the_latest() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join(".codex/sessions");
    rollout("ab1").request(10, 0, &[("ls", 20)]).request(20, 0, &[]).save(&folder);
    rollout("ab2").request(10, 0, &[]).save(&folder);
    let why = |words: &[&str]| {
        truetally().env("HOME", home.path()).args(["why", "--json"]).args(words).output().unwrap()
    };
    let latest = json(&why(&[]));
    assert_eq!((&latest["session"], &latest["tools"][0]["calls"]), (&json!("ab1"), &json!(1)));
    assert_eq!(latest["usage"]["totalTokens"], 230);
    assert_eq!(json(&why(&["ab2"]))["session"], "ab2");
    for (prefix, message) in [("ab", "ab1, ab2"), ("zz", "no such session")] {
        assert!(String::from_utf8_lossy(&why(&[prefix]).stderr).contains(message));
    }
}

#[test]
fn opencode_2_names_the_same_tools_on_its_server_stream_as_in_its_store() {
    let tools = |name: &str| {
        let path = corpus("opencode-more/2.2.5/attach").join(name);
        let report = json(&run(&["sum", "--json", "--by", "session", "--top", "1"], [&path]));
        let session = report["groups"][0]["key"]["session"].as_str().unwrap();
        json(&run(&["why", "--json", session], [path]))["tools"].take()
    };
    assert!(tools("event.sse").as_array().is_some_and(|tools| !tools.is_empty()));
    assert_eq!(tools("event.sse"), tools("opencode.db"));
}

#[test]
fn a_compression_of_gemini_cli_is_a_compaction() {
    let report = json(&run(&["why", "--json"], [corpus("gemini/0.72.0/compression/tmp")]));
    assert_eq!(report["compactions"], 1);
}

#[test]
fn a_long_session_that_grows_evenly_is_shown_from_end_to_end() {
    let folder = tempfile::tempdir().unwrap();
    let session = (1..=60).fold(rollout("a"), |it, nth| it.request(nth * 1000, nth * 1000, &[]));
    let printed = String::from_utf8(run(&["why"], [session.save(folder.path())]).stdout).unwrap();
    let shown: Vec<u64> =
        printed.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    assert!(shown.len() > 2 && shown.windows(2).all(|pair| pair[1] - pair[0] <= 6), "{printed}");
}
