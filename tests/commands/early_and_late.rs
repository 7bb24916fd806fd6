//! Captures that are read too early, lie in unusual places or have an unusual shape still give the
//! right total, or a gap.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::common::{
    self, claude_reply, codes, copy_folder, corpus, files, json, result, run, sum, touch,
};
use crate::ledger_support::{Scratch, step};
use crate::live::{self, Running, append};

const SESSION: &str = "00000000-0000-4000-8000-000000000000";
const LONG_AGO: &str = "2025-01-01T00:00:00Z";

fn total(summary: &Value) -> u64 {
    summary["usage"]["totalTokens"].as_u64().unwrap_or(0)
}

/// The line in which Claude Code states that its session has spent this many replies' tokens.
fn session_total(replies: u64) -> String {
    let usage = json!({"m": {"inputTokens": 100 * replies, "outputTokens": 10 * replies}});
    format!("{}\n", json!({"type": "cost-state", "sessionId": SESSION, "modelUsage": usage}))
}

#[test]
fn claude_desktop_and_sandboxed_gemini_are_found() {
    let config = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let desktop =
        format!("{config}/Claude/local-agent-mode-sessions/org/user/local_1/.claude/projects");
    for (logs, place) in [
        ("claude/2.1.358/subagent/projects", &*desktop),
        ("gemini/0.72.0/resume/tmp", ".cache/.gemini/tmp"),
    ] {
        let home = Scratch::new();
        copy_folder(&corpus(logs), &home.path(place));
        let output = live::command(&home.path(""), &["sum", "--local", "--json"]).output().unwrap();
        assert_eq!(result(&json(&output)), result(&sum([corpus(logs)])), "{place}");
    }
}

#[test]
fn sub_agents_that_ended_earlier_are_not_charged_to_a_later_total() {
    for folder in ["subagents", "subagents/workflows/run"] {
        let home = Scratch::new();
        let session = format!(".claude/projects/-p/{SESSION}");
        let agent = claude_reply(SESSION, "b", LONG_AGO, json!({"agentId": "x"}));
        touch(&home.write(&format!("{session}/{folder}/agent-x.jsonl"), agent), LONG_AGO);
        let log = home
            .write(&format!("{session}.jsonl"), claude_reply(SESSION, "a", LONG_AGO, json!({})));
        let follow = Running::follow(&home.path(""), &["--local"]);
        let new = claude_reply(SESSION, "c", Timestamp::now(), json!({})) + &session_total(3);
        append(&log, new.as_bytes(), 4096);
        follow.until(|change| total(change) > 0);
        assert_eq!(total(&follow.interrupt().1), 110, "{folder}");
        assert_eq!(total(&json(&run(&["sum", "--json", "--since=1h"], [home.path("")]))), 110);
    }
}

#[test]
fn a_window_does_not_depend_on_the_file_times_of_the_logs() {
    for scenario in ["claude/2.0.77/blocks", "claude/2.0.77/fork", "claude/2.1.358/subagent"] {
        let scratch = Scratch::new();
        copy_folder(&corpus(scenario), &scratch.path(""));
        let set_times =
            |folder, time| files(&scratch.path(folder)).iter().for_each(|it| touch(it, time));
        let report = || json(&run(&["sum", "--json", "--since=2026-12-28"], [scratch.path("")]));
        set_times("", "2090-01-01T00:00:00Z");
        let expected = report();
        set_times("projects", "2026-12-27T00:00:00Z");
        assert_eq!(report()["usage"], expected["usage"], "{scenario}");
    }
}

#[test]
fn the_warm_up_agents_of_earlier_processes_are_history_with_their_streams() {
    let scenario = corpus("claude/2.0.77/fork");
    let streams = [1, 2, 3, 4].map(|nth| scenario.join(format!("stream-{nth}.jsonl")));
    let (last, earlier) = streams.split_last().unwrap();
    let after: Vec<_> = earlier.iter().map(|path| format!("--after={}", path.display())).collect();
    let words: Vec<_> =
        ["sum", "--json"].into_iter().chain(after.iter().map(String::as_str)).collect();
    let with_logs = json(&run(&words, [last, &scenario.join("projects")]));
    assert_eq!(total(&with_logs), total(&sum([last])));
}

#[test]
fn a_cut_document_in_a_folder_is_a_gap() {
    for document in [
        "gemini/0.72.0/json_router/run-1.json",
        "opencode-more/1.19.5/multi_step/export-1.json",
        "claude/2.1.358/json_verbose/stream-1.jsonl",
    ] {
        let text = fs::read(corpus(document)).unwrap();
        for len in [0, 1, 20, 700, text.len() - 30] {
            let scratch = Scratch::new();
            scratch.write("other.jsonl", step("s", "a", 10));
            scratch.write("package.json", "{\"name\": 1}");
            scratch.write("settings.json", "{\n// A comment\n}");
            assert_eq!(codes(&sum([scratch.path("")])), [""; 0]);
            scratch.write("out.json", &text[..len]);
            assert_eq!(sum([scratch.path("")])["usage"]["coverage"], "partial", "{document} {len}");
        }
    }
}

#[test]
fn a_value_with_no_last_newline_counts_while_it_is_followed() {
    let read = |name| fs::read_to_string(corpus(name)).unwrap();
    let chat =
        read("gemini/0.38.2/resume/tmp/project/chats/session-2026-12-26T21-38-898158c0.json");
    let compact = chat.parse::<Value>().unwrap().to_string();
    let events = "data: {\"type\":\"server.connected\",\"properties\":{}}\r\r".to_owned()
        + &read("opencode/1.2.27/attach_concurrent/event.sse").replace('\n', "\r");
    for text in
        [chat, compact, read("gemini/0.72.0/json_router/run-1.json"), step("s", "a", 9), events]
    {
        let scratch = Scratch::new();
        let text = text.trim_end_matches('\n');
        let expected = sum([scratch.write("capture", text)]);
        let on_file =
            Running::start(&mut live::command(&scratch.path(""), &["follow", "--json", "capture"]));
        let mut on_pipe = Running::start(
            live::command(&scratch.path(""), &["follow", "--json", "-"]).stdin(Stdio::piped()),
        );
        on_pipe.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        for follow in [on_file, on_pipe] {
            follow.until_total(total(&expected));
            assert_eq!(result(&follow.interrupt().1), result(&expected));
        }
    }
}

#[test]
fn a_followed_file_that_gains_or_loses_its_byte_order_mark_is_the_same_text() {
    let capture = corpus("codex/0.177.3/resume/exec-2.jsonl");
    let text = fs::read_to_string(&capture).unwrap();
    let start = live::exec_start("other");
    for marks in [["", "\u{feff}"], ["\u{feff}", ""]] {
        let scratch = Scratch::new();
        let path = scratch.write("run.jsonl", format!("{}{text}{start}", marks[0]));
        let follow = Running::follow(&scratch.path(""), &["run.jsonl"]);
        let longer = format!("{}{text}{start}{}", marks[1], live::exec_end(7));
        fs::rename(scratch.write("new", longer), &path).unwrap();
        assert_eq!(result(&follow.interrupt().1), result(&sum([path])), "{marks:?}");
    }
}

#[test]
fn a_state_taken_within_the_first_line_leaves_no_gap_beside_a_later_one() {
    for capture in ["claude/2.1.358/gateway/stream-1.jsonl", "codex/0.177.3/ephemeral/exec-1.jsonl"]
    {
        let scratch = Scratch::new();
        let text = fs::read(corpus(capture)).unwrap();
        let scan = |state, name, bytes: &[u8]| {
            scratch.write(state, run(&["scan"], [scratch.write(name, bytes)]).stdout)
        };
        let late = scan("late", "run.jsonl", &text);
        let other = scan("other", "other.jsonl", &text);
        let damaged = scan("damaged", "run.jsonl", &[&text[..20], b"\n", &text].concat());
        for len in [0, 20] {
            let early = scan("early", "run.jsonl", &text[..len]);
            let merged = |states| json(&run(&["merge", "--json"], states));
            for states in [[&early, &late], [&late, &early]] {
                assert_eq!(result(&merged(states)), result(&sum([corpus(capture)])), "{len}");
            }
            assert!(codes(&merged([&early, &other])).contains(&"empty-capture"));
            assert_eq!(codes(&merged([&early, &damaged])), ["malformed-line"]);
        }
    }
}

#[test]
fn an_export_of_nothing_is_no_gap_among_others() {
    let scratch = Scratch::new();
    let logs = corpus("codex/0.177.3/resume");
    scratch.write("idle.jsonl", run(&["export", "--until=2020-01-01"], [&logs]).stdout);
    scratch.write("all.jsonl", run(&["export"], [&logs]).stdout);
    assert_eq!(result(&sum([scratch.path("")])), result(&sum([logs])));
}

#[test]
fn usage_that_only_the_log_of_a_store_has_counts_or_is_a_gap() {
    let edited = |store: &str, edit: &str| {
        let scratch = Scratch::new();
        let path = scratch.write("opencode.db", fs::read(corpus(store)).unwrap());
        let edit = format!("PRAGMA foreign_keys = OFF; {edit}");
        rusqlite::Connection::open(&path).unwrap().execute_batch(&edit).unwrap();
        sum([path])
    };
    let old = "opencode/1.19.5/attach/opencode.db";
    let expected = sum([corpus(old)]);
    for edit in [
        "DELETE FROM part; DELETE FROM message; DELETE FROM session",
        "DELETE FROM session",
        "DELETE FROM part; DELETE FROM message",
    ] {
        assert_eq!(edited(old, edit)["usage"], expected["usage"], "{edit}");
    }
    let data = json!({"assistantMessageID": "msg_x", "tokens": {"input": 5, "output": 1}});
    for (store, column, value) in
        [(old, "", ""), ("opencode-more/2.2.5/fork/opencode.db", ", created", ", 1")]
    {
        let insert = format!(
            "INSERT INTO event (id, aggregate_id, seq, type, data{column})
            VALUES ('e', 'ses_x', 1, 'session.step.ended.1', '{data}'{value})"
        );
        assert!(codes(&edited(store, &insert)).contains(&"unknown-event"), "{store}");
    }
}

/// `value` as indented JSON, with the keys of every object in reverse order of the alphabet.
fn reversed(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            let mut members: Vec<_> = members
                .iter()
                .map(|(key, value)| format!("  {}: {}", json!(key), reversed(value)))
                .collect();
            members.sort_by(|a, b| b.cmp(a));
            format!("{{\n{}\n}}", members.join(",\n"))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(reversed).collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}

#[test]
fn the_order_of_keys_in_a_document_changes_nothing() {
    let is_document = |path: &&std::path::PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.ends_with(".json") && (name.starts_with("export-") || name.starts_with("session-2"))
    };
    let all = files(&corpus(""));
    let documents: Vec<_> = all.iter().filter(is_document).collect();
    assert!(documents.len() > 10);
    for document in documents {
        let scratch = Scratch::new();
        let value: Value = serde_json::from_slice(&common::text(document)).unwrap();
        let mut texts = vec![reversed(&value)];
        // The messages come first, so no member of the header stands before them.
        let mut header = value.clone();
        let messages = header.as_object_mut().unwrap().remove("messages").unwrap();
        texts.push(format!(
            "{{\n  \"messages\": {},{}",
            reversed(&messages),
            &reversed(&header)[1..]
        ));
        for text in texts {
            let (found, expected) = (sum([scratch.write("a.json", text)]), sum([document]));
            assert_eq!(
                (result(&found), codes(&found)),
                (result(&expected), codes(&expected)),
                "{document:?}"
            );
        }
    }
}

#[test]
fn a_result_that_is_a_deep_tree_costs_no_usage() {
    for (width, depth) in [(2, 15), (50, 3)] {
        let branch =
            |tree: Value, _| (0..width).map(|nth| (format!("key{nth}"), tree.clone())).collect();
        assert_tree_costs_nothing((0..depth).fold(json!(1), branch));
    }
}

fn assert_tree_costs_nothing(tree: Value) {
    let chat =
        corpus("gemini/0.38.2/resume/tmp/project/chats/session-2026-12-26T21-38-898158c0.json");
    let mut document: Value = serde_json::from_slice(&common::text(&chat)).unwrap();
    let messages = document["messages"].as_array_mut().unwrap();
    let message = messages.iter_mut().find(|message| message["toolCalls"].is_array()).unwrap();
    message["toolCalls"][0]["result"] = tree.clone();
    let scratch = Scratch::new();
    assert_eq!(
        result(&sum([scratch.write("chat.json", document.to_string())])),
        result(&sum([chat]))
    );
    let line = claude_reply(SESSION, "a", LONG_AGO, json!({"input": tree}));
    let summary = sum([scratch.write("log.jsonl", line)]);
    assert_eq!((total(&summary), codes(&summary)), (110, vec![]));
}
