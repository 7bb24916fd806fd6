//! Nothing of the user's is lost or leaked: by an output, by what is sent, or by what was forgotten.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use serde_json::{Value, json};

use crate::common::{self, copy_folder, corpus, json, result};
use crate::ledger_support::{Scratch, assert_error, step};
use crate::live;

const STREAM: &str = "opencode/1.0.185/multi_step/run-1.jsonl";

/// Runs the words of `line` with the scratch folder as the home and the working folder.
fn at_home(scratch: &Scratch, line: &str) -> Output {
    let words: Vec<_> = line.split(' ').collect();
    live::command(&scratch.path(""), &words).env("TZ", "UTC").output().unwrap()
}

/// Whether any file under the scratch folder, other than the agents' logs, has `word` in it.
fn has_trace(scratch: &Scratch, word: &str) -> bool {
    let mut files = common::files(&scratch.path(""));
    files.retain(|file| !file.starts_with(scratch.path(".claude")));
    files
        .iter()
        .any(|file| memchr::memmem::find(&fs::read(file).unwrap(), word.as_bytes()).is_some())
}

#[test]
fn an_output_replaces_only_a_file_of_its_own_kind() {
    let scratch = Scratch::new();
    scratch.write("suite/task/1.jsonl", fs::read(corpus(STREAM)).unwrap());
    let commands = [
        "report suite --html",
        "gate --candidate suite --save",
        "gate --candidate suite --markdown",
        "gate --candidate suite --junit",
        "run --summary",
        "run --capture",
    ];
    let write = |command: &str, file: &str| {
        let agent = if command.starts_with("run") { " -- cat suite/task/1.jsonl" } else { "" };
        at_home(&scratch, &format!("{command} {file}{agent}"))
    };
    let mut files = vec!["notes".to_owned(), "rollout".to_owned()];
    scratch.write("notes", "### Notes\n");
    scratch.write("rollout", fs::read(live::recorded_rollout("0.177.3/resume")).unwrap());
    for (nth, command) in commands.iter().enumerate() {
        for _ in 0..2 {
            let output = write(command, &nth.to_string());
            assert_ne!(output.status.code(), Some(2), "{command}: {output:?}");
        }
        files.push(nth.to_string());
    }
    for (nth, command) in commands.iter().enumerate() {
        for file in files.iter().filter(|file| **file != nth.to_string()) {
            let before = fs::read(scratch.path(file)).unwrap();
            assert_error(&write(command, file), "the file exists and is not");
            assert!(fs::read(scratch.path(file)).unwrap() == before, "{command} {file}");
        }
    }
    scratch.write("empty.jsonl", "");
    assert_error(&write(commands[0], "empty.jsonl"), "the file exists and is not");
}

/// Writes the rollout of a thread that spent `tokens` on `day`, in `folder` and with this `remote`.
fn rollout(scratch: &Scratch, day: &str, folder: &str, remote: Option<&str>, tokens: u64) {
    let time = format!("{day}T12:00:00Z");
    let about =
        json!({"id": format!("t{tokens}"), "cwd": folder, "git": {"repository_url": remote}});
    let usage = json!({"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens});
    let info = json!({"total_token_usage": usage, "last_token_usage": usage});
    let events = [
        json!({"timestamp": time, "type": "session_meta", "payload": about}),
        json!({"timestamp": time, "type": "event_msg", "payload": {"type": "token_count", "info": info}}),
    ];
    let path =
        scratch.write(&format!("logs/{tokens}.jsonl"), format!("{}\n{}\n", events[0], events[1]));
    common::touch(&path, &time);
}

/// A repository whose remote only an old thread states, and a private folder with its last name.
fn two_projects_called_infra() -> Scratch {
    let scratch = Scratch::new();
    rollout(
        &scratch,
        "2025-01-01",
        "/home/ann/work/infra",
        Some("git@example.com:acme/infra.git"),
        1,
    );
    rollout(&scratch, "2025-06-02", "/home/ann/work/infra/merger-plan", None, 20);
    rollout(&scratch, "2025-06-03", "/home/ann/job-hunt/infra", None, 300);
    scratch
}

fn by_project(output: &Output) -> Value {
    let groups = json(output)["groups"].as_array().unwrap().clone();
    let row = |group: &Value| {
        (
            group["key"]["project"].as_str().unwrap().to_owned(),
            group["usage"]["totalTokens"].clone(),
        )
    };
    Value::Object(groups.iter().map(row).collect())
}

#[test]
fn a_project_has_one_name_in_every_window_and_in_a_ledger() {
    let scratch = two_projects_called_infra();
    at_home(&scratch, "ledger import logs");
    for command in ["sum logs", "ledger show"] {
        for (since, tokens) in [("2024-06", 21), ("2025-06", 20)] {
            let output =
                at_home(&scratch, &format!("{command} --json --by project --since {since}"));
            let expected =
                json!({"example.com/acme/infra": tokens, "/home/ann/job-hunt/infra": 300});
            assert_eq!(by_project(&output), expected, "{command} {since}");
        }
    }
}

#[test]
fn only_the_named_project_is_sent_and_the_sender_is_told_what_leaves() {
    let scratch = two_projects_called_infra();
    for (write, read) in [("scan", "merge"), ("export", "sum")] {
        let line = format!("{write} logs --only project=infra --since 2025-06 --no-paths");
        let output = at_home(&scratch, &line);
        let told = "truetally: this holds 20 tokens of 2025-06-02\n  20  example.com/acme/infra\n";
        assert!(String::from_utf8_lossy(&output.stderr).ends_with(told), "{output:?}");
        let sent = String::from_utf8(output.stdout).unwrap();
        assert!(["job-hunt", "merger-plan", "ann"].iter().all(|it| !sent.contains(it)), "{sent}");
        scratch.write("sent", sent);
        let received = at_home(&scratch, &format!("{read} sent --json --by project"));
        assert_eq!(by_project(&received), json!({"example.com/acme/infra": 20}));
    }
    let whole = at_home(&scratch, "scan logs --no-paths");
    let told = "this holds 321 tokens of 3 days, from 2025-01-01 to 2025-06-03\n  300  ./infra\n   21  example.com/acme/infra\n";
    assert!(String::from_utf8_lossy(&whole.stderr).ends_with(told), "{whole:?}");
    assert!(!String::from_utf8(whole.stdout).unwrap().contains("/home/ann"));
}

#[test]
fn a_last_name_that_two_projects_have_is_neither_sent_nor_forgotten() {
    let scratch = two_projects_called_infra();
    rollout(&scratch, "2025-01-02", "/srv/own", Some("https://example.com/ann/infra"), 4000);
    at_home(&scratch, "ledger import logs");
    for line in [
        "scan logs --only project=infra",
        "export logs --only project=infra --since 2025-06",
        "ledger forget --project infra --yes",
    ] {
        assert_error(&at_home(&scratch, line), "example.com/acme/infra and example.com/ann/infra");
    }
    let forgotten =
        at_home(&scratch, "ledger forget --project example.com/acme/infra --yes --json");
    assert_eq!(json(&forgotten)["remainingTokens"], 4300);
}

#[test]
fn only_its_owner_can_read_a_new_ledger() {
    type Prepare = fn(&Scratch);
    let cases: [Prepare; 3] = [
        |_| {},
        |it| _ = it.write("ledger.db", ""),
        |it| std::os::unix::fs::symlink("elsewhere.db", &it.ledger).unwrap(),
    ];
    for prepare in cases {
        let scratch = Scratch::new();
        prepare(&scratch);
        scratch.import([corpus(STREAM)]);
        assert_eq!(scratch.ledger.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_forgotten_project_is_in_no_file_of_ours() {
    for project in ["/home/user/project", "project"] {
        let scratch = Scratch::new();
        copy_folder(&corpus("claude/2.0.77/fork/projects"), &scratch.path(".claude/projects"));
        scratch.write(".claude/other.jsonl", step("s", "a", 10));
        at_home(&scratch, "ledger import --local .claude/other.jsonl");
        live::eventually(|| {
            at_home(&scratch, "sum --local --by project");
            let cache = fs::read(scratch.path(".cache/truetally/truetally-cache.db"));
            cfg!(target_os = "macos") || cache.is_ok_and(|bytes| bytes.len() > 100_000)
        });
        assert!(has_trace(&scratch, "home-user-project"));
        let output = at_home(&scratch, &format!("ledger forget --project {project} --yes --json"));
        assert_eq!(json(&output)["remainingTokens"], 10);
        assert!(String::from_utf8_lossy(&output.stderr).contains("forget --history"));
        at_home(&scratch, &format!("ledger forget --history --project {project} --yes"));
        assert!(!has_trace(&scratch, "home-user-project") && !has_trace(&scratch, "/home/user"));
    }
}

#[test]
fn an_old_label_is_in_no_file_of_ours_and_in_no_record() {
    let with_old = "--label who=old-name";
    for relabel in [
        "ledger relabel --label who=old-name --to-label who=b",
        "ledger import --local --relabel --label who=b",
    ] {
        let scratch = Scratch::new();
        copy_folder(&corpus("claude/2.1.358/fork/projects"), &scratch.path(".claude/projects"));
        at_home(&scratch, &format!("ledger import --local {with_old}"));
        at_home(&scratch, &format!("sum --local {with_old}"));
        assert!(has_trace(&scratch, "old-name"));
        assert!(at_home(&scratch, relabel).status.success());
        assert!(!has_trace(&scratch, "old-name"), "{relabel}");
    }
    let scratch = Scratch::new();
    let export = common::run(&["export", "--label=who=old-name"], [corpus(STREAM)]);
    scratch.import([scratch.write("sent.jsonl", export.stdout)]);
    scratch.command(&["relabel", "--label=who=old-name", "--to-label=who=b"]).assert().success();
    let shown = scratch.show(&["--by=label:who"]);
    assert!(
        shown["groups"][0]["key"]["label:who"] == "b" && !shown.to_string().contains("old-name")
    );
    scratch.assert_sound();
}

#[test]
fn the_past_of_a_fork_can_be_forgotten_at_any_time() {
    let chain = Scratch::new();
    let mut before = String::new();
    for (nth, session) in (1_u64..).zip(["a", "b", "c"]) {
        let reply = |more| {
            common::claude_reply(session, session, format!("2026-12-26T10:00:0{nth}Z"), more)
        };
        // Each session has a side request as large as its reply, and inherits its parent's total.
        let usage = json!({"m": {"inputTokens": 200 * nth, "outputTokens": 20 * nth}});
        let total = json!({"type": "cost-state", "sessionId": session, "modelUsage": usage});
        let copied = before.replace("SESSION", session);
        chain.write(&format!("{session}.jsonl"), format!("{copied}{}{total}\n", reply(json!({}))));
        before += &reply(json!({"sessionId": "SESSION", "requestSessionId": session}));
    }
    for logs in
        [chain.path(""), corpus("claude/2.0.77/fork/projects"), corpus("claude/2.1.358/fork")]
    {
        let records = common::json_lines(&common::run(&["export"], [&logs]));
        let usage = records.iter().filter(|record| record["type"] == "usage");
        for time in usage.filter_map(|record| record["time"].as_str()).skip(1).step_by(2) {
            let scratch = Scratch::new();
            scratch.import([&logs]);
            let later = scratch.total(&[&format!("--since={time}")]);
            let output = scratch.run(&["forget", &format!("--before={time}"), "--yes"]);
            if !String::from_utf8_lossy(&output.stderr).contains("nothing of that") {
                assert!(output.status.success(), "{logs:?} {time}: {output:?}");
            }
            assert_eq!(scratch.total(&[]), later, "{logs:?} {time}");
        }
    }
}

#[test]
fn a_limit_on_file_size_costs_only_the_cache() {
    let scratch = Scratch::new();
    let logs = corpus("claude/2.1.358/fork/projects");
    let output = std::process::Command::new("sh")
        .args(["-c", r#"ulimit -f 1; exec "$@""#, "sh", env!("CARGO_BIN_EXE_truetally")])
        .args(["sum", "--json", "--cache"])
        .args([&scratch.path("cache"), &logs])
        .output()
        .unwrap();
    assert_eq!(result(&json(&output)), result(&common::sum([logs])));
}
