//! What a wrapper or a tool prints on the stdout of `truetally run`, beside the agent's own events.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::common::{self, codes, corpus};
use crate::live::{FUTURE, Rollout, command, eventually, exec_end, exec_start};
use crate::run::{RUN, finish, print, start, summary};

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
        let output =
            command(home, &RUN).args(["--max-tokens=999", "--", "sh", "-c", agent]).output();
        let (summary, stream) = (summary(home), stream.escape_ascii());
        assert_eq!(output.unwrap().status.code(), Some(124), "{stream}");
        assert_eq!(summary["run"]["stoppedBy"], "max-tokens", "{stream}");
        assert_eq!(summary["usage"]["totalTokens"], 1000, "{stream}");
    }
}

#[test]
fn one_event_of_another_agent_changes_no_total_and_lifts_no_budget() {
    let streams = streams();
    let home = tempdir().unwrap();
    let tokens = |stream: &str, budget| counted(home.path(), "cat", stream, budget);
    for real in &streams {
        let (total, _) = tokens(real, NO_BUDGET);
        let (first, rest) = real.split_once('\n').unwrap();
        for other in streams.iter().filter(|other| *other != real) {
            let (opening, report) = (other.lines().next().unwrap(), other.lines().last().unwrap());
            for lines in [[opening, first, rest], [first, opening, rest], [first, report, rest]] {
                let stream = lines.join("\n");
                assert_eq!(tokens(&stream, total - 1), (total, Some(124)), "{stream}");
            }
        }
    }
}

#[test]
fn a_whole_stream_that_a_tool_prints_changes_no_total_wherever_it_falls() {
    let (streams, home) = (streams(), tempdir().unwrap());
    let tokens = |stream: &str| counted(home.path(), "cat", stream, NO_BUDGET).0;
    for real in &streams {
        let total = tokens(real);
        for other in streams.iter().filter(|other| *other != real) {
            for (at, _) in real.match_indices('\n') {
                let stream = [&real[..=at], other, &real[at + 1..]].concat();
                assert_eq!(tokens(stream.trim_end()), total, "{stream}");
                assert!(codes(&summary(home.path())).contains(&"mixed-interfaces"));
            }
        }
    }
}

#[test]
fn one_report_of_another_agent_in_a_turn_lifts_no_budget() {
    let (streams, home) = (streams(), tempdir().unwrap());
    for real in &streams {
        let (total, _) = counted(home.path(), "cat", real, NO_BUDGET);
        let (most, last) = real.trim_end().rsplit_once('\n').unwrap();
        for other in streams.iter().filter(|other| *other != real) {
            let stream = [most, other.lines().last().unwrap(), last].join("\n");
            assert_eq!(counted(home.path(), "cat", &stream, total - 1), (total, Some(124)));
        }
    }
}

#[test]
fn a_wrappers_stray_line_and_one_more_do_not_pass_for_the_agent() {
    let (streams, home) = (streams(), tempdir().unwrap());
    for real in &streams {
        let (total, _) = counted(home.path(), "cat", real, NO_BUDGET);
        for other in streams.iter().filter(|other| *other != real) {
            let opening = other.lines().next().unwrap();
            let stream = format!("{opening}\n{real}{opening}\n");
            assert_eq!(counted(home.path(), "cat", &stream, total - 1), (total, Some(124)));
        }
    }
}

/// What the ledger shows, which is null until the run has first written to it.
fn recorded(home: &Path, flags: &[&str]) -> Value {
    let shown = command(home, &["ledger", "show", "--json"]).args(flags).output().unwrap();
    serde_json::from_slice(&shown.stdout).unwrap_or_default()
}

#[test]
fn an_agent_that_was_taken_for_a_tool_counts_in_full_once_it_goes_on() {
    let (home, [real, other, ..]) = (tempdir().unwrap(), streams());
    let home = home.path();
    let (total, _) = counted(home, "cat", &real, NO_BUDGET);
    let (real, other): (Vec<_>, Vec<_>) = (real.lines().collect(), other.lines().collect());
    let mut run = start(home, &["--ledger"], &["cat"]);
    let (last, most) = real.split_last().unwrap();
    for (lines, has_usage) in [(&[&other[..1], most].concat()[..], true), (&other[2..4], false)] {
        print(&mut run, &(lines.join("\n") + "\n"));
        eventually(|| {
            recorded(home, &[])["usage"].get("totalTokens").map(Value::is_u64) == Some(has_usage)
        });
    }
    print(&mut run, &format!("{last}\n"));
    for summary in [finish(run, home), recorded(home, &[])] {
        assert_eq!(summary["usage"]["totalTokens"], total);
    }
}

#[test]
fn an_agent_that_is_killed_before_it_reports_is_not_charged_a_tools_stream() {
    let (home, [_, other, ..]) = (tempdir().unwrap(), streams());
    let real = fs::read_to_string(corpus("gemini/0.72.0/sigkill/run-1.jsonl")).unwrap();
    let mut run = start(home.path(), &[], &["cat"]);
    print(&mut run, &real.replacen('\n', &format!("\n{other}"), 1));
    assert_eq!(finish(run, home.path())["usage"]["totalTokens"], Value::Null);
}

#[test]
fn a_tools_stream_that_was_counted_is_taken_back_with_its_rollout() {
    let (home, [.., real]) = (tempdir().unwrap(), streams());
    let home = home.path();
    let (total, _) = counted(home, "cat", &real, NO_BUDGET);
    let (first, rest) = real.split_at(real.find('\n').unwrap() + 1);
    let charged = || recorded(home, &["--attempt", "1"]);
    let mut run = start(home, &["--ledger", "--attempt", "1"], &["cat"]);
    print(&mut run, first);
    Rollout::new("tool", None, FUTURE).begin(FUTURE).spend(700).complete().write(home);
    print(&mut run, &(exec_start("tool") + &exec_end(700)));
    // Only the rollout counts requests, and the ledger gets it once it is known to belong to the
    // run.
    let has_rollout = |shown: Value| shown["usage"]["totalTokens"] == 700 && shown["requests"] == 1;
    eventually(|| has_rollout(charged()));
    print(&mut run, rest);
    for summary in [finish(run, home), charged()] {
        assert_eq!(summary["usage"]["totalTokens"], total);
        assert_eq!(codes(&summary), ["unfinished-turn", "mixed-interfaces"]);
    }
    let runs = command(home, &["ledger", "runs", "--json"]).output().unwrap();
    let runs = common::json(&runs).to_string();
    assert!(runs.contains("ses_") && !runs.contains("tool"), "{runs}");
}

#[test]
fn an_agent_that_is_started_by_its_own_name_is_not_stopped_by_a_tools_stream() {
    let (home, [other, _, _, real]) = (tempdir().unwrap(), streams());
    let home = home.path();
    std::os::unix::fs::symlink("/bin/sh", home.join("opencode")).unwrap();
    // The first event of this stream begins no work.
    let joined_late = corpus("opencode/1.2.27/attach_concurrent/run-2.jsonl");
    for real in [real, fs::read_to_string(joined_late).unwrap()] {
        let (total, _) = counted(home, "cat", &real, NO_BUDGET);
        assert!(counted(home, "cat", &other, NO_BUDGET).0 > total);
        let (first, rest) = real.split_once('\n').unwrap();
        fs::write(home.join("start"), [first, &other].join("\n")).unwrap();
        fs::write(home.join("rest"), rest).unwrap();
        let script = "cat start; sleep 0.3; cat rest";
        assert_eq!(counted(home, "./opencode", script, total), (total, Some(0)));
    }
}
