//! `truetally run` with an agent whose stdout names no thread, and with budgets in dollars.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::common::{self, codes};
use crate::live::{FUTURE, PAST, Rollout, Running, command, eventually, exec_start};
use crate::run::{RUN, finish, print, start, summary};

/// Writes a shell script called `name`.
pub fn script(home: &Path, name: &str, text: &str) {
    // Another process writes it, since a file that any thread here has open cannot be executed.
    let mut write = Command::new("sh");
    write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#, name, text]).current_dir(home);
    assert!(write.status().unwrap().success());
    fs::set_permissions(home.join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// A Claude prompt, and a reply of 110 tokens, in `folder`.
fn reply(session: &str, id: &str, time: &str, folder: &Path) -> String {
    let usage = json!({"input_tokens": 100, "output_tokens": 10});
    let message = json!({"id": id, "model": "m", "stop_reason": "end_turn", "usage": usage});
    let line = json!({"type": "assistant", "sessionId": session, "uuid": id, "isSidechain": false,
        "cwd": folder, "timestamp": time, "message": message});
    let prompt = json!({"type": "user", "sessionId": session, "uuid": format!("p{id}"),
        "isSidechain": false, "cwd": folder, "timestamp": time, "message": {"content": "Hi"}});
    format!("{prompt}\n{line}\n")
}

/// Appends to the transcript of `session`.
fn log(home: &Path, session: &str, text: &str) {
    let path = home.join(format!(".claude/projects/-p/{session}.jsonl"));
    crate::live::append(&path, text.as_bytes(), 4096);
}

/// A run of a `claude` that echoes its stdin, once that has started.
fn claude(home: &Path, flags: &[&str], first: &str) -> Running {
    script(home, "claude", &format!("{first}\ncat"));
    let mut run = start(home, flags, &["./claude"]);
    print(&mut run, "started\n");
    run
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn an_agent_that_prints_text_or_one_document_is_stopped() {
    for agent in [&["./claude", "-p", "x", "--output-format", "json"][..], &["./wrapper"]] {
        let home = tempdir().unwrap();
        let home = home.path();
        fs::create_dir_all(home.join(".claude/projects/-p")).unwrap();
        fs::write(home.join("log"), reply("s", "a", FUTURE, home)).unwrap();
        script(home, agent[0], "cp log .claude/projects/-p/s.jsonl; exec sleep 60");
        assert_eq!(start(home, &["--max-tokens", "0.05k"], agent).end().0, 124);
        let summary = summary(home);
        assert_eq!(summary["run"]["stoppedBy"], "max-tokens");
        assert_eq!(summary["usage"]["totalTokens"], 110);
    }
}

#[test]
fn new_and_resumed_sessions_count_and_those_of_other_folders_do_not() {
    let (home, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let home = home.path();
    log(home, "resumed", &reply("resumed", "old", PAST, home));
    let run = claude(home, &["--ledger", "--task=t"], "");
    log(home, "resumed", &reply("resumed", "a", FUTURE, home));
    log(home, "cleared", &reply("cleared", "b", FUTURE, home));
    log(home, "other", &reply("other", "c", FUTURE, elsewhere.path()));
    let summary = finish(run, home);
    assert_eq!((&summary["usage"]["totalTokens"], codes(&summary)), (&json!(220), vec![]));
    assert_eq!(summary["run"].get("doubtfulThreads"), None);
    let shown = command(home, &["ledger", "show", "--json", "--task=t"]).output().unwrap();
    assert_eq!(common::json(&shown)["usage"]["totalTokens"], 110);
}

#[test]
#[cfg(target_os = "linux")]
fn two_agents_in_one_folder_are_told_apart_or_else_both_count_and_it_is_said() {
    let note = r#"mkdir -p .claude/sessions; echo '{"sessionId":"ID"}' > .claude/sessions/$$.json"#;
    let hold = "mkdir -p .claude/projects/-p; exec 3>> .claude/projects/-p/ID.jsonl";
    for (sign, total) in [(note, 110), (hold, 110), ("", 330)] {
        let home = tempdir().unwrap();
        let home = home.path();
        fs::create_dir(home.join("bin")).unwrap();
        script(home, "bin/claude", &format!("{}\ncat", sign.replace("ID", "other")));
        let mut other = Command::new(home.join("bin/claude"));
        let mut other =
            Running::start(other.current_dir(home).stdin(Stdio::piped()).stdout(Stdio::piped()));
        print(&mut other, "started\n");
        let run = claude(home, &["--ledger"], &sign.replace("ID", "own"));
        log(home, "other", &["a", "b"].map(|id| reply("other", id, FUTURE, home)).concat());
        log(home, "own", &reply("own", "c", FUTURE, home));
        eventually(|| {
            let runs = command(home, &["ledger", "runs", "--json"]).output().unwrap();
            String::from_utf8_lossy(&runs.stdout).contains("\"own\"")
        });
        let summary = finish(run, home);
        assert_eq!(summary["usage"]["totalTokens"], total, "{sign}");
        let doubtful = if sign.is_empty() { json!(["other", "own"]) } else { Value::Null };
        assert_eq!(summary["run"]["doubtfulThreads"], doubtful);
    }
}

#[test]
fn a_printed_request_of_a_resumed_session_counts_though_the_agents_clock_is_behind() {
    let home = tempdir().unwrap();
    let home = home.path();
    log(home, "s", &reply("s", "old", PAST, home));
    let mut run = start(home, &[], &["cat"]);
    print(
        &mut run,
        &format!(
            "{}\n",
            json!({"type": "system", "subtype": "init", "uuid": "u", "session_id": "s"})
        ),
    );
    let logged = reply("s", "new", "2020-01-01T00:00:00Z", home);
    log(home, "s", &logged);
    let message = &logged.lines().last().unwrap().parse::<Value>().unwrap()["message"];
    let event = json!({"type": "assistant", "session_id": "s", "parent_tool_use_id": null, "message": message});
    print(&mut run, &format!("{event}\n"));
    assert_eq!(finish(run, home)["usage"]["totalTokens"], 110);
}

#[test]
fn a_run_that_no_budget_could_hold_is_refused_with_the_remedy() {
    let home = tempdir().unwrap();
    let home = home.path();
    for (words, remedy) in [
        ("./codex exec --ephemeral x", "Add --json."),
        ("./codex --remote=unix://", "Leave --remote out."),
        ("./claude -p x --no-session-persistence", "Add --output-format stream-json."),
        ("./pi --no-session", "Add --mode json."),
    ] {
        let words: Vec<_> = words.split(' ').collect();
        script(home, words[0], "exit 7");
        let run = |flags: &[&str], more: &[&str]| {
            command(home, &RUN).args(flags).arg("--").args(&words).args(more).output().unwrap()
        };
        let refused = run(&["--max-cost=1"], &[]);
        assert_eq!(refused.status.code(), Some(2));
        assert!(stderr(&refused).contains(remedy), "{refused:?}");
        assert_eq!(run(&[], &[]).status.code(), Some(7));
        if let Some(option) = remedy.strip_prefix("Add ") {
            let option: Vec<_> = option.trim_end_matches('.').split(' ').collect();
            assert_eq!(run(&["--max-cost=1"], &option).status.code(), Some(7));
        }
    }
}

#[test]
fn a_budget_in_dollars_stops_at_its_amount_or_at_usage_with_no_price() {
    let home = tempdir().unwrap();
    let home = home.path();
    let prices = json!({"m": {"input_cost_per_token": 0.01, "output_cost_per_token": 0.1}});
    fs::write(home.join("prices.json"), prices.to_string()).unwrap();
    let shared = ["--prices=prices.json", "--ledger", "--budget=b=5usd"];
    for (nth, (flags, reason)) in [
        (&["--prices=prices.json", "--max-cost=2"][..], None),
        (&["--prices=prices.json", "--max-cost=1.99"], Some("max-cost")),
        (&["--max-cost=1000"], Some("unpriced")),
        (&["--prices=prices.json", "--ledger", "--budget=b=2M"], None),
        (&shared, None),
        (&shared, Some("budget")),
    ]
    .into_iter()
    .enumerate()
    {
        let (run, id) = (claude(home, flags, ""), format!("s{nth}"));
        log(home, &id, &reply(&id, &id, FUTURE, home));
        match reason {
            Some(_) => assert_eq!(run.end().0, 124),
            None => run.finish(),
        }
        assert_eq!(summary(home)["run"]["stoppedBy"], json!(reason), "{flags:?}");
    }
    let refused = command(home, &RUN).args(shared).args(["--", "true"]).output().unwrap();
    assert!(stderr(&refused).contains("the budget b is spent: $6.00 of $5.00"), "{refused:?}");
}

#[test]
fn what_a_dead_runs_agent_spent_later_reaches_the_budget_by_an_import() {
    let home = tempdir().unwrap();
    let home = home.path();
    let flags = ["--ledger", "--budget=b=500"];
    let mut own = Rollout::new("own", None, PAST);
    own.begin(PAST).spend(9000).complete().write(home);
    let mut run = start(home, &flags, &["cat"]);
    print(&mut run, &exec_start("own"));
    own.begin(FUTURE).spend(100).write(home);
    eventually(|| {
        let runs = command(home, &["ledger", "runs", "--json"]).output().unwrap();
        String::from_utf8_lossy(&runs.stdout).contains("\"own\"")
    });
    drop(run);
    own.spend(600).write(home);
    let next = || command(home, &RUN).args(flags).args(["--", "true"]).output().unwrap();
    assert_eq!(next().status.code(), Some(0));
    command(home, &["ledger", "import", "--local"]).output().unwrap();
    assert!(stderr(&next()).contains("the budget b is spent: 700 of 500 tokens"));
}
