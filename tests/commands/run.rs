//! `truetally run` with small programs as the agent. `tests/e2e` has the real ones.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::common::{self, codes, corpus};
use crate::live::{self, FUTURE, PAST, Rollout, Running, command, exec_end, exec_start};

pub const RUN: [&str; 3] = ["run", "--summary", "summary.json"];

/// A run of `agent`, which echoes its stdin, so that the test decides what it prints and when.
pub fn start(home: &Path, flags: &[&str], agent: &[&str]) -> Running {
    Running::start(command(home, &RUN).args(flags).arg("--").args(agent).stdin(Stdio::piped()))
}

/// Makes the agent print `text`, and waits until that has passed through.
pub fn print(run: &mut Running, text: &str) {
    run.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    text.lines().for_each(|line| assert_eq!(run.line(), line));
}

pub fn summary(home: &Path) -> Value {
    serde_json::from_slice(&fs::read(home.join("summary.json")).unwrap()).unwrap()
}

/// Lets the agent end by itself, and returns the summary.
pub fn finish(run: Running, home: &Path) -> Value {
    run.finish();
    summary(home)
}

#[test]
fn the_agents_bytes_and_status_pass_through_unchanged() {
    let home = tempdir().unwrap();
    let stream = fs::read(corpus("codex/0.177.3/ephemeral/exec-1.jsonl")).unwrap();
    let bytes = [b"\xef\xbb\xbf", &stream[..], b"\xff\x00\r\nno newline"].concat();
    fs::write(home.path().join("$a b"), &bytes).unwrap();
    let capture = home.path().join("raw.jsonl");
    fs::write(&capture, exec_start("an older capture, which all may read")).unwrap();
    let agent = ["--", "sh", "-c", r#"cat "$0"; echo warning >&2; exit 7"#, "$a b"];
    let output = command(home.path(), &RUN).args(["--capture", "raw.jsonl"]).args(agent).output();
    let (output, mut summary) = (output.unwrap(), summary(home.path()));
    assert_eq!((output.status.code(), &output.stdout), (Some(7), &bytes));
    assert!(output.stderr.starts_with(b"warning\ntruetally: "), "{output:?}");
    assert_eq!(fs::read(&capture).unwrap(), bytes);
    assert_eq!(capture.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let run = summary.as_object_mut().unwrap().remove("run").unwrap();
    assert_eq!(run, json!({"exitCode": 7, "signal": null, "stoppedBy": null}));
    let replay = command(home.path(), &["sum", "--json", "raw.jsonl"]).output().unwrap();
    assert_eq!(summary, common::json(&replay));
}

#[test]
fn only_the_runs_own_threads_and_only_this_invocation_count() {
    for flags in [&["--max-tokens", "500"][..], &["--poll", "--max-tokens", "500"]] {
        let home = tempdir().unwrap();
        let home = home.path();
        let mut own = Rollout::new("own", None, PAST);
        own.begin(PAST).spend(1000).complete().write(home);
        crate::run_found::script(home, "codex", "exec cat");
        let mut run = start(home, flags, &["./codex", "--json"]);
        print(&mut run, "started\n");
        for (thread, parent, tokens) in [
            ("grandchild", Some("child"), 2),
            ("child", Some("own"), 30),
            ("stranger", None, 5000),
            ("strangers-child", Some("stranger"), 6000),
        ] {
            Rollout::new(thread, parent, FUTURE).begin(FUTURE).spend(tokens).complete().write(home);
        }
        own.begin(FUTURE).spend(400).complete().write(home);
        print(&mut run, &(exec_start("own") + &exec_end(1400)));
        let summary = finish(run, home);
        assert_eq!((&summary["usage"]["totalTokens"], &summary["ok"]), (&json!(432), &json!(true)));
        assert!(!summary.to_string().contains("stranger"), "{summary}");
    }
}

#[test]
fn a_store_adds_the_sub_agents_of_the_runs_session_and_no_other() {
    let scenario = corpus("opencode/1.19.5/attach");
    let stream = fs::read_to_string(scenario.join("run-1.jsonl")).unwrap();
    let truth: Value =
        serde_json::from_slice(&fs::read(scenario.join("truth.json")).unwrap()).unwrap();
    let requests = truth["requests"].as_array().unwrap().iter();
    let own = requests.filter(|it| it["invocation"] == "run-1.jsonl" && it["purpose"] != "title");
    let billed: u64 = own.map(|request| request["bill"]["total"].as_u64().unwrap()).sum();

    let home = tempdir().unwrap();
    let mut run = start(home.path(), &[], &["cat"]);
    print(&mut run, &stream.replace("\"timestamp\":1", "\"timestamp\":11"));
    live::install_store(home.path(), &scenario);
    let summary = finish(run, home.path());
    assert_eq!((&summary["usage"]["totalTokens"], codes(&summary)), (&json!(billed), vec![]));
}

#[test]
fn a_budget_interrupts_a_turn_and_kills_a_group_that_will_not_end() {
    // The `sleep` process holds the test's pipe, so the run's output ends only once that process is
    // dead too.
    let deaf = ["sh", "-c", "trap '' INT; sleep 600 & cat"];
    for (agent, signal) in [(&["cat"][..], "SIGINT"), (&deaf, "SIGKILL")] {
        let home = tempdir().unwrap();
        let mut run = command(home.path(), &RUN);
        run.args(["--max-tokens", "100", "--"]).args(agent).stdin(Stdio::piped());
        let mut run = Running::start(run.stderr(Stdio::piped()));
        let stderr = run.child.stderr.take().unwrap();
        print(&mut run, &exec_start("own"));
        let _stdin = run.child.stdin.take();
        Rollout::new("own", None, FUTURE).begin(FUTURE).spend(60).spend(60).write(home.path());
        assert_eq!(run.end().0, 124);
        assert!(std::io::read_to_string(stderr).unwrap().contains("over budget: 120 of 100"));
        let summary = summary(home.path());
        let outcome = json!({"exitCode": null, "signal": signal, "stoppedBy": "max-tokens"});
        assert_eq!((&summary["run"], codes(&summary)), (&outcome, vec!["unfinished-turn"]));
    }
}

#[test]
fn a_fault_in_the_stream_is_reported_and_does_not_lift_the_budget() {
    let home = tempdir().unwrap();
    crate::run_found::script(home.path(), "codex", "exec cat");
    let mut run = start(home.path(), &["--max-tokens", "100"], &["./codex"]);
    let other_format = fs::read_to_string(corpus("opencode/1.0.185/sigint/run-1.jsonl")).unwrap();
    print(&mut run, &format!("{}{}\n", exec_start("a"), other_format.lines().next().unwrap()));
    print(&mut run, &(exec_start("b") + &exec_end(101)));
    assert_eq!(run.end().0, 124);
    assert!(codes(&summary(home.path())).contains(&"mixed-interfaces"));
}

#[test]
fn a_fault_in_a_rollout_is_reported_at_once_and_costs_only_its_line() {
    let home = tempdir().unwrap();
    let home = home.path();
    let mut run = command(home, &RUN);
    run.args(["--ledger", "--max-tokens", "100", "--", "cat"]);
    let mut run = Running::start(run.stdin(Stdio::piped()).stderr(Stdio::piped()));
    print(&mut run, &exec_start("own"));
    let _stdin = run.child.stdin.take();
    Rollout::new("stranger", None, FUTURE).spoil().write(home);
    let mut own = Rollout::new("own", None, FUTURE);
    own.begin(FUTURE).spend(60).spoil().write(home);
    let mut stderr = BufReader::new(run.child.stderr.take().unwrap()).lines();
    let fault = stderr.next().unwrap().unwrap();
    assert!(fault.contains("mixed-interfaces") && fault.contains("own.jsonl:5"), "{fault}");
    own.spend(30).spoil().spend(20).write(home);
    assert_eq!(run.end().0, 124);
    let recorded = common::json(&command(home, &["ledger", "show", "--json"]).output().unwrap());
    for summary in [summary(home), recorded] {
        assert_eq!(summary["usage"]["totalTokens"], 110);
        assert_eq!(codes(&summary), ["unfinished-turn", "mixed-interfaces"]);
    }
}

#[test]
fn signals_are_forwarded() {
    // If the tests run under `nohup`, children would ignore SIGHUP too. A handler is not inherited.
    signal_hook::flag::register(Signal::SIGHUP as i32, Arc::default()).unwrap();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let home = tempdir().unwrap();
        let mut run = start(home.path(), &[], &["cat"]);
        print(&mut run, &exec_start("own"));
        run.signal(signal);
        assert_eq!(run.end().0, 128 + signal as i32);
        assert_eq!(summary(home.path())["run"]["signal"], signal.as_str());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn under_nohup_a_hangup_spares_the_agent() {
    let home = tempdir().unwrap();
    let mut nohup = std::process::Command::new("nohup");
    nohup.arg(env!("CARGO_BIN_EXE_truetally")).args(["run", "--", "sh", "-c", "kill -HUP $$"]);
    nohup
        .env_remove("CODEX_HOME")
        .env_remove("XDG_DATA_HOME")
        .env_remove("OPENCODE_DB")
        .env_remove("CLAUDE_CONFIG_DIR")
        .env_remove("GEMINI_CLI_HOME")
        .env("HOME", home.path());
    assert!(nohup.output().unwrap().status.success());
}

#[test]
fn outputs_are_checked_before_the_agent_starts() {
    for flags in [
        &["--summary", "missing/summary.json"][..],
        &["--summary", "."],
        &["--capture", "missing/raw.jsonl"],
        &["--summary", "same", "--capture", "./same"],
    ] {
        let home = tempdir().unwrap();
        let output =
            command(home.path(), &["run"]).args(flags).args(["--", "touch", "ran"]).output();
        assert_eq!(output.unwrap().status.code(), Some(2), "{flags:?}");
        assert!(!home.path().join("ran").exists(), "{flags:?}");
    }
}

#[test]
fn an_output_that_is_another_file_of_the_command_is_refused_and_harms_nothing() {
    for (words, kept) in [
        ("--summary /dev/stdout -- touch ran >> log", "log"),
        ("--capture /dev/stderr -- touch ran 2>> log", "log"),
        ("--capture log -- touch ran < log", "log"),
        ("--summary log --capture link -- touch ran", "log"),
        ("--summary log --binding log -- touch ran", "log"),
        ("--summary l.db --ledger l.db -- touch ran", "l.db"),
        ("--capture ./l.db --ledger l.db -- touch ran", "l.db"),
        ("--capture dangling --ledger new.db -- touch ran", "l.db"),
    ] {
        let home = tempdir().unwrap();
        let home = home.path();
        command(home, &["run", "--ledger", "l.db", "--", "true"]).output().unwrap();
        fs::write(home.join("log"), "earlier\n").unwrap();
        fs::hard_link(home.join("log"), home.join("link")).unwrap();
        std::os::unix::fs::symlink("new.db", home.join("dangling")).unwrap();
        let before = fs::read(home.join(kept)).unwrap();
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!(r#""$0" run {words}"#), env!("CARGO_BIN_EXE_truetally")]);
        shell
            .env_remove("CODEX_HOME")
            .env_remove("XDG_DATA_HOME")
            .env_remove("OPENCODE_DB")
            .env_remove("CLAUDE_CONFIG_DIR")
            .env_remove("GEMINI_CLI_HOME")
            .env("HOME", home);
        assert_eq!(shell.current_dir(home).output().unwrap().status.code(), Some(2), "{words}");
        assert!(fs::read(home.join(kept)).unwrap().starts_with(&before), "{words}");
        assert!(!home.join("ran").exists(), "{words}");
    }
}

#[test]
fn a_child_that_is_left_writing_does_not_keep_the_run_alive() {
    // Each of these agents ends when its pipe is closed.
    for child in ["while echo; do sleep 0.05; done", "yes $(printf %04000d 0)"] {
        let home = tempdir().unwrap();
        let mut run = start(home.path(), &[], &["sh", "-c", &format!("cat; {child} &")]);
        print(&mut run, &(exec_start("own") + &exec_end(10)));
        assert_eq!(finish(run, home.path())["usage"]["totalTokens"], 10);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_real_time_signal_is_reported_by_its_number() {
    let home = tempdir().unwrap();
    assert_eq!(start(home.path(), &[], &["sh", "-c", "kill -40 $$"]).end().0, 168);
    let outcome = json!({"exitCode": null, "signal": "SIG40", "stoppedBy": null});
    assert_eq!(summary(home.path())["run"], outcome);
}

#[test]
fn an_agent_that_cannot_start_leaves_no_stale_summary() {
    for (agent, status) in [("./missing", 127), ("./text", 126)] {
        let home = tempdir().unwrap();
        command(home.path(), &RUN).args(["--", "true"]).output().unwrap();
        assert!(summary(home.path()).is_object());
        fs::write(home.path().join("text"), "").unwrap();
        let output = command(home.path(), &RUN).args(["--", agent]).output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert_eq!(common::files(home.path()), [home.path().join("text")]);
    }
}

#[test]
fn a_summary_that_cannot_be_written_is_reported_and_keeps_the_agents_status() {
    let home = tempdir().unwrap();
    fs::create_dir(home.path().join("out")).unwrap();
    let words = ["run", "--summary", "out/summary.json", "--", "rmdir", "out"];
    let output = command(home.path(), &words).output().unwrap();
    assert_eq!(output.status.code(), Some(0));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the summary"));
}

#[test]
fn a_closed_stdout_does_not_break_the_agent() {
    let home = tempdir().unwrap();
    let mut run = command(home.path(), &RUN);
    let mut child = run.args(["--", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let stream = exec_start("own") + &"noise\n".repeat(50_000) + &exec_end(10);
    child.stdin.take().unwrap().write_all(stream.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(summary(home.path())["usage"]["totalTokens"], 10);
}

#[test]
fn an_agent_whose_clock_is_behind_is_counted_in_full() {
    let home = tempdir().unwrap();
    let mut run = start(home.path(), &[], &["cat"]);
    print(&mut run, &exec_start("own"));
    Rollout::new("own", None, PAST).begin(PAST).spend(40).complete().write(home.path());
    print(&mut run, &exec_end(40));
    assert_eq!(finish(run, home.path())["usage"]["totalTokens"], 40);

    let recorded = corpus("opencode/1.0.185/multi_step/run-1.jsonl");
    let run = start(home.path(), &[], &["cat", recorded.to_str().unwrap()]);
    assert_eq!(common::result(&finish(run, home.path())), common::result(&common::sum([recorded])));
}

#[test]
fn a_review_is_part_of_the_run_that_asked_for_it() {
    let (home, scenario) = (tempdir().unwrap(), corpus("codex/0.120.0/review"));
    let mut run = start(home.path(), &[], &["cat"]);
    print(&mut run, &fs::read_to_string(scenario.join("exec-2.jsonl")).unwrap());
    for rollout in common::files(&scenario.join("sessions")) {
        let copy = home.path().join(".codex").join(rollout.strip_prefix(&scenario).unwrap());
        live::append(&copy, &fs::read(rollout).unwrap(), 4096);
    }
    assert_eq!(finish(run, home.path())["usage"], common::sum([scenario])["usage"]);
}

#[test]
fn a_silent_attached_client_is_found_by_its_prompt_unless_that_is_ambiguous() {
    for (scenario, prompt, is_found) in [
        ("opencode/1.2.27/context_overflow", "Do the demo task.", true),
        ("opencode/1.2.27/context_overflow", "Do some other task.", false),
        ("opencode/1.19.5/attach", "Do the demo task.", false),
    ] {
        let (home, scenario) = (tempdir().unwrap(), corpus(scenario));
        live::install_store(home.path(), &scenario);
        let summary = finish(start(home.path(), &[], &["true", prompt, "--attach"]), home.path());
        if is_found {
            assert_eq!(summary["usage"], common::sum([scenario.join("opencode.db")])["usage"]);
        } else {
            assert_eq!(codes(&summary), ["empty-capture"], "{scenario:?}: {prompt}");
        }
    }
}

#[test]
fn a_budget_holds_when_the_system_reports_no_change() {
    let home = tempdir().unwrap();
    let (home, elsewhere) = (home.path(), home.path().join("elsewhere"));
    let file = ".codex/sessions/2026/01/02/rollout-own.jsonl";
    let mut own = Rollout::new("own", None, PAST);
    own.begin(PAST).spend(1000).complete().write(&elsewhere);
    // A write through another link to a file causes no notification in this link's folder.
    fs::create_dir_all(home.join(file).parent().unwrap()).unwrap();
    fs::hard_link(elsewhere.join(file), home.join(file)).unwrap();
    let mut run = start(home, &["--max-tokens", "100"], &["cat"]);
    print(&mut run, &exec_start("own"));
    let _stdin = run.child.stdin.take();
    own.begin(FUTURE).spend(60).write(&elsewhere).spend(60).write(&elsewhere);
    assert_eq!(run.end().0, 124);
    assert_eq!(summary(home)["usage"]["totalTokens"], 120);
}

#[test]
fn a_reader_that_takes_nothing_cannot_keep_a_stopped_run_alive() {
    for (budget, status) in
        [("--max-tokens=9", 124), ("--max-tokens=10", 128 + Signal::SIGTERM as i32)]
    {
        let home = tempdir().unwrap();
        let home = home.path();
        fs::write(home.join("stream"), exec_start("own") + &exec_end(10)).unwrap();
        let (mut reader, writer) = std::io::pipe().unwrap();
        let mut run = command(home, &RUN);
        run.args([budget, "--", "sh", "-c", "cat stream; exec yes"]);
        let mut run = run.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let mut lines = BufReader::new(&mut reader).lines();
        assert!(lines.any(|line| line.unwrap().contains("turn.completed")));
        if status != 124 {
            let pid = nix::unistd::Pid::from_raw(run.id().cast_signed());
            nix::sys::signal::kill(pid, Signal::SIGTERM).unwrap();
        }
        assert_eq!(run.wait().unwrap().code(), Some(status));
        assert_eq!(summary(home)["usage"]["totalTokens"], 10);
    }
}

#[test]
fn a_longer_event_is_read_if_the_limit_is_raised() {
    let home = tempdir().unwrap();
    let end = exec_end(10).replacen('{', &format!("{{\"a\":\"{}\",", "x".repeat(300_000)), 1);
    fs::write(home.path().join("stream"), exec_start("own") + &end).unwrap();
    for (limit, total) in [("262144", Value::Null), ("400000", json!(10))] {
        let run = start(home.path(), &["--max-event-bytes", limit], &["cat", "stream"]);
        assert_eq!(finish(run, home.path())["usage"]["totalTokens"], total);
    }
}

#[test]
fn the_old_file_of_a_forks_parent_says_which_readings_are_copies() {
    let rollout = |id: &str, parent: Option<&str>, time: &str, requests: u64| {
        let line =
            |kind, body| format!("{}\n", json!({"timestamp": time, "type": kind, "payload": body}));
        let usage =
            |total: u64| json!({"input_tokens": total, "output_tokens": 0, "total_tokens": total});
        let meta = json!({"id": id, "cli_version": "0.130.0", "forked_from_id": parent});
        let readings = (1..=requests).map(|nth| {
            let info =
                json!({"total_token_usage": usage(nth * 1000), "last_token_usage": usage(1000)});
            line("event_msg", json!({"type": "token_count", "info": info}))
        });
        let prompt = line("event_msg", json!({"type": "user_message"}));
        line("session_meta", meta) + &prompt + &readings.collect::<String>()
    };
    let [parent, fork] = [1, 2].map(|nth| format!("0000000{nth}-0000-4000-8000-000000000000"));
    let home = tempdir().unwrap();
    let home = home.path();
    let save = |id: &str, text: String| {
        let name = format!(".codex/sessions/rollout-2001-01-01T00-00-00-{id}.jsonl");
        crate::live::append(&home.join(name), text.as_bytes(), 4096);
    };
    save(&parent, rollout(&parent, None, PAST, 2));
    let follow = Running::follow(home, &["--local"]);
    let mut run = start(home, &["--max-tokens=1500"], &["cat"]);
    print(&mut run, &exec_start(&fork));
    save(&fork, rollout(&fork, Some(&parent), FUTURE, 3));
    follow.until_total(1000);
    print(&mut run, &exec_end(3000));
    for summary in [finish(run, home), follow.interrupt().1] {
        assert_eq!(summary["usage"]["totalTokens"], 1000, "{summary}");
        assert_eq!(summary["issues"], json!([]));
    }
}
