//! What a wrapper or a tool prints on the stdout of `truetally run`, beside the agent's own events.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::common::{self, codes, corpus};
use crate::live::{FUTURE, Rollout, command, exec_end, exec_start};
use crate::run::{RUN, summary};
use crate::run_found::script;

const NO_BUDGET: u64 = 1 << 40;

/// One recorded stream of each agent.
fn streams() -> [String; 4] {
    [
        "claude/2.1.358/fork/stream-1.jsonl",
        "codex/0.177.3/ephemeral/exec-1.jsonl",
        "gemini/0.72.0/resume/run-1.jsonl",
        "opencode/1.19.5/revert/run-1.jsonl",
    ]
    .map(|name| fs::read_to_string(corpus(name)).unwrap())
}

/// A program that is named after each agent of [`streams`], and is `cat`.
fn named(home: &Path) -> [&'static str; 4] {
    let names = ["./claude", "./codex", "./gemini", "./opencode"];
    names.iter().for_each(|name| script(home, name, r#"exec cat "$@""#));
    names
}

/// The total and the exit status of a run in which `program` prints `stream`.
fn counted(home: &Path, program: &str, stream: &str, budget: u64) -> (u64, Option<i32>) {
    fs::write(home.join("stream"), stream).unwrap();
    let words = [&format!("--max-tokens={budget}"), "--", program, "stream"];
    let status = command(home, &RUN).args(words).output().unwrap().status;
    (summary(home)["usage"]["totalTokens"].as_u64().unwrap(), status.code())
}

#[test]
fn no_stray_output_raises_the_total_or_lifts_the_budget() {
    let foreign = "{\"method\":\"item/started\",\"params\":{}}\n".as_bytes();
    let line = |event: Value| format!("{event}\n").into_bytes();
    let item = json!({"threadId": "stray", "turnId": "t", "item": {"type": "agentMessage"}});
    let item = line(json!({"method": "item/completed", "params": item}));
    let part = json!({"type": "tool", "tool": "bash", "state": {"status": "completed"}});
    let tool = line(json!({"type": "tool_use", "sessionID": "stray", "part": part}));
    let thread = line(json!({"type": "thread.started", "thread_id": "stray"}));
    let step = |kind: &str, more: Value| {
        let mut part = json!({"id": kind, "messageID": "m", "type": kind.replace('_', "-")});
        part.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        line(json!({"type": kind, "sessionID": "stray", "part": part}))
    };
    let (start, tokens) = (step("step_start", Value::Null), json!({"input": 7, "output": 0}));
    let finish = step("step_finish", json!({"reason": "stop", "tokens": tokens}));
    let cases: [(&[u8], &[u8]); 19] = [
        (&start, &start),
        (&start, &tool.repeat(2)),
        (&start, b""),
        (&start, &tool),
        (b"", &finish),
        (b"", &[start.clone(), finish.clone()].concat()),
        (&item, &item),
        (&item.repeat(3), b""),
        (&tool, &tool),
        (b"", &thread),
        (b"", &thread.repeat(2)),
        (b"", foreign),
        (b"", &foreign.repeat(2)),
        (foreign, b""),
        (b"[\n", b""),
        (b"{\n", b""),
        (b"", b"[\n{\n"),
        (b"\xff\xfe", b""),
        (b"\xfe\xff\n", b"\xff\xfe\n"),
    ];
    for ((before, within), has_rollout) in
        cases.iter().flat_map(|case| [(case, false), (case, true)])
    {
        let home = tempdir().unwrap();
        let home = home.path();
        let stream =
            [before, exec_start("own").as_bytes(), within, exec_end(1000).as_bytes()].concat();
        fs::write(home.join("stream"), &stream).unwrap();
        if has_rollout {
            Rollout::new("own", None, FUTURE).begin(FUTURE).spend(1000).complete().write(home);
            fs::rename(home.join(".codex"), home.join("later")).unwrap();
        }
        let agent = "test -d later && mv later .codex; cat stream; exec sleep 10";
        script(home, "codex", agent);
        let output =
            command(home, &RUN).args(["--max-tokens=999", "--", "./codex", "--json"]).output();
        let (summary, stream) = (summary(home), stream.escape_ascii());
        assert_eq!(output.unwrap().status.code(), Some(124), "{stream}");
        assert_eq!(summary["run"]["stoppedBy"], "max-tokens", "{stream}");
        assert_eq!(summary["usage"]["totalTokens"], 1000, "{stream}");
    }
}

#[test]
fn another_agents_stream_counts_wherever_it_falls_unless_the_command_is_named_after_one() {
    let (streams, home) = (streams(), tempdir().unwrap());
    let home = home.path();
    let tokens = |program, stream: &str| counted(home, program, stream, NO_BUDGET).0;
    let totals = streams.each_ref().map(|stream| tokens("cat", stream));
    for ((real, total), name) in streams.iter().zip(totals).zip(named(home)) {
        for (other, more) in streams.iter().zip(totals).filter(|(other, _)| *other != real) {
            for at in real.match_indices('\n').map(|(at, _)| at + 1).chain([0]) {
                let stream = [&real[..at], other, &real[at..]].concat();
                assert_eq!(tokens(name, stream.trim_end()), total, "{stream}");
                assert!(!codes(&summary(home)).is_empty());
                assert_eq!(tokens("cat", stream.trim_end()), total + more, "{stream}");
                assert!(!codes(&summary(home)).contains(&"mixed-interfaces"));
            }
        }
    }
}

#[test]
fn agents_whose_lines_alternate_share_the_budget_and_the_ledger() {
    let (streams, home) = (streams(), tempdir().unwrap());
    let home = home.path();
    let total: u64 = streams.iter().map(|stream| counted(home, "cat", stream, NO_BUDGET).0).sum();
    let lines = (0..100).flat_map(|nth| streams.iter().filter_map(move |it| it.lines().nth(nth)));
    let stream = lines.collect::<Vec<_>>().join("\n");
    assert_eq!(counted(home, "cat", &stream, total), (total, Some(0)));
    assert_eq!(counted(home, "cat", &stream, total - 1), (total, Some(124)));
    command(home, &["run", "--ledger", "--", "cat", "stream"]).output().unwrap();
    let recorded = common::json(&command(home, &["ledger", "show", "--json"]).output().unwrap());
    assert_eq!(recorded["usage"]["totalTokens"], total);
}
