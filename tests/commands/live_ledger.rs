//! `follow --ledger` and `run --ledger`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;

use crate::common::{self, codes, corpus, json, result, sum};
use crate::live::{self, FUTURE, PAST, Rollout, Running, append, command, exec_end, exec_start};

/// Checks that the ledger verifies, and returns the output of `ledger show WORDS...`.
fn show(home: &Path, words: &[&str]) -> Value {
    assert!(command(home, &["ledger", "verify"]).output().unwrap().status.success());
    json(&command(home, &["ledger", "show", "--json"]).args(words).output().unwrap())
}

#[test]
fn follow_resumes_after_kills_with_nothing_lost_or_doubled() {
    let mut rng = fastrand::Rng::with_seed(1);
    for scenario in
        ["codex/0.177.3/subagent", "codex/0.55.0/resume", "opencode/1.2.27/attach_concurrent"]
    {
        let home = tempfile::tempdir().unwrap();
        let (home, logs) = (home.path(), home.path().join("logs"));
        fs::create_dir(&logs).unwrap();
        for (nth, source) in common::streams(&corpus(scenario)).iter().enumerate() {
            let (path, text) = (logs.join(format!("{nth}.jsonl")), common::text(source));
            let (first, second) = text.split_at(rng.usize(..text.len()));
            let follower = Running::follow(home, &["logs", "--ledger"]);
            append(&path, first, 512);
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..30)));
            drop(follower);
            append(&path, second, 512);
        }
        let (_, followed) = Running::follow(home, &["logs", "--ledger"]).interrupt();
        let expected = result(&sum([&logs]));
        assert_eq!(
            (result(&followed), result(&show(home, &[]))),
            (expected.clone(), expected),
            "{scenario}"
        );
        let receipt =
            json(&command(home, &["ledger", "import", "logs", "--json"]).output().unwrap());
        assert_eq!([&receipt["added"], &receipt["updated"]], [0, 0], "{scenario}");
    }
}

#[test]
fn what_follow_has_shown_outlives_it_and_its_logs() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let mut rollout = Rollout::new("a", None, PAST);
    rollout.begin(PAST).spend(100).complete().write(home);
    let follower = Running::follow(home, &["--ledger"]);
    rollout.begin(FUTURE).spend(20).write(home);
    follower.until_total(20);
    let store = live::install_store(home, &corpus("opencode/1.2.27/context_overflow"));
    follower.until_total(20 + 28_084);
    drop(follower);
    fs::remove_dir_all(home.join(".codex")).unwrap();
    fs::remove_file(store).unwrap();
    let shown = show(home, &[]);
    assert_eq!(
        (&shown["usage"]["totalTokens"], codes(&shown)),
        (&Value::from(120 + 28_084), vec!["unfinished-turn"])
    );
}

#[test]
fn a_compressed_file_and_a_stream_are_recorded_as_an_import_would() {
    let home = tempfile::tempdir().unwrap();
    let inputs = [corpus("codex/0.177.3/compressed"), "-".into()];
    let stream = corpus("opencode/1.19.5/attach/run-1.jsonl");
    let mut follow = command(home.path(), &["follow", "--ledger", "--json"]);
    let output = follow.args(&inputs).stdin(fs::File::open(&stream).unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert_eq!(result(&show(home.path(), &[])), result(&sum([&inputs[0], &stream])));
}

#[test]
fn run_records_each_attempt_with_its_own_spend_and_no_other_run() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let (mut ours, mut other) = (Rollout::new("a", None, PAST), Rollout::new("b", None, PAST));
    ours.begin(PAST).spend(1000).complete().write(home);
    let mut total = 1000;
    for (attempt, tokens) in [("1", 100), ("2", 30)] {
        let mut run = command(home, &["run", "--ledger", "--attempt", attempt, "--", "cat"]);
        let mut agent = Running::start(run.stdin(Stdio::piped()));
        let mut stdin = agent.child.stdin.take().unwrap();
        let mut say = |lines: String| stdin.write_all(lines.as_bytes()).unwrap();
        say(exec_start("a"));
        agent.line();
        ours.begin(FUTURE).spend(tokens).complete().write(home);
        other.begin(FUTURE).spend(7).complete().write(home);
        total += tokens;
        say(exec_end(total));
        drop(stdin);
        assert_eq!(agent.end().0, 0);
    }
    for (words, tokens) in [(&["--attempt", "1"][..], 100), (&["--attempt", "2"], 30), (&[], 1130)]
    {
        let shown = show(home, words);
        assert_eq!(
            (&shown["usage"]["totalTokens"], &shown["ok"]),
            (&tokens.into(), &true.into()),
            "{words:?}"
        );
    }
}

#[test]
fn a_ledger_that_cannot_be_opened_stops_a_run_before_it_starts() {
    let home = tempfile::tempdir().unwrap();
    fs::write(
        home.path().join("notes"),
        "not a ledger, and long enough to have a header".repeat(9),
    )
    .unwrap();
    let output = command(home.path(), &["run", "--ledger", "notes", "--", "touch", "started"])
        .output()
        .unwrap();
    assert!(output.status.code() == Some(2) && !home.path().join("started").exists(), "{output:?}");
}

#[test]
fn an_exec_stream_that_is_moved_is_one_invocation_and_a_copy_is_another() {
    for change in [
        "mv a.jsonl b.jsonl",
        "gzip a.jsonl",
        "cp a.jsonl b.jsonl",
        "cp a.jsonl b.jsonl && rm a.jsonl",
        r#"mv a.jsonl b.jsonl && cp "$0" a.jsonl"#,
    ] {
        let home = tempfile::tempdir().unwrap();
        let (home, logs) = (home.path(), home.path().join("logs"));
        let text = fs::read(corpus("codex/0.55.0/resume/exec-1.jsonl")).unwrap();
        append(&logs.join("a.jsonl"), &text, 4096);
        let follower = Running::follow(home, &["logs", "--ledger"]);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", change]).arg(corpus("codex/0.177.3/resume/exec-1.jsonl"));
        assert!(shell.current_dir(&logs).status().unwrap().success());
        let expected = result(&sum([&logs]));
        assert_eq!(result(&follower.interrupt().1), expected, "{change}");
        assert_eq!(result(&show(home, &[])), expected, "{change}");
    }
}

#[test]
fn a_runs_stream_and_its_saved_copy_are_one_capture_in_either_order() {
    let stream = corpus("codex/0.55.0/resume/exec-1.jsonl");
    let run = ["run", "--ledger", "--attempt=1", "--capture=c.jsonl", "--", "cat", "in"];
    let import = |name| ["ledger", "import", "--attempt=1", name];
    for steps in [[&run[..], &import("c.jsonl")], [&import("in"), &run]] {
        let home = tempfile::tempdir().unwrap();
        fs::copy(&stream, home.path().join("in")).unwrap();
        for words in steps {
            assert!(command(home.path(), words).output().unwrap().status.success());
        }
        assert_eq!(result(&show(home.path(), &[])), result(&sum([&stream])), "{steps:?}");
    }
}

#[test]
fn a_capture_is_not_taken_for_the_ledger() {
    let home = tempfile::tempdir().unwrap();
    let capture = home.path().join("run.jsonl");
    fs::write(&capture, "").unwrap();
    let words = ["follow", "--idle-exit=0", "--ledger", "run.jsonl"];
    let output = command(home.path(), &words).output().unwrap();
    assert_eq!((output.status.code(), capture.metadata().unwrap().len()), (Some(2), 0));
}

#[test]
fn following_the_local_folders_charges_no_history_to_the_task() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    Rollout::new("old", None, PAST).begin(PAST).spend(1000).complete().write(home);
    let mut resumed = Rollout::new("resumed", None, PAST);
    resumed.begin(PAST).spend(200).complete().write(home);
    let follower = Running::follow(home, &["--local", "--ledger", "--task", "today"]);
    resumed.begin(FUTURE).spend(30).complete().write(home);
    Rollout::new("new", None, FUTURE).begin(FUTURE).spend(4).complete().write(home);
    follower.until_total(34);
    assert_eq!(follower.interrupt().0, 0);
    assert_eq!(show(home, &["--task", "today"])["usage"]["totalTokens"], 4);
    assert_eq!(show(home, &[])["usage"]["totalTokens"], 1234);
}

#[test]
fn a_locked_ledger_holds_up_neither_a_runs_output_nor_its_budget() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let agent = "trap 'echo interrupted; exit' INT; cat";
    let mut run = command(home, &["run", "--ledger", "--max-tokens=30000", "--"]);
    let mut run = Running::start(run.args(["sh", "-c", agent]).stdin(Stdio::piped()));
    let mut stdin = run.child.stdin.take().unwrap();
    let mut say = |lines: &str| {
        for line in lines.lines() {
            writeln!(stdin, "{line}").unwrap();
            assert_eq!(run.line(), line);
        }
    };
    say("started");
    let other = rusqlite::Connection::open(home.join(".local/share/truetally/ledger.db")).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let scenario = corpus("opencode/1.19.5/attach");
    let stream = fs::read_to_string(scenario.join("run-1.jsonl")).unwrap();
    say(&stream.lines().next().unwrap().replace("\"timestamp\":1", "\"timestamp\":11"));
    say(&"noise\n".repeat(1000));
    live::install_store(home, &scenario);
    assert_eq!(run.line(), "interrupted");
    drop(other);
    assert_eq!(run.end().0, 124);
    assert_eq!(show(home, &[])["usage"]["totalTokens"], 42_450);
}

#[test]
fn a_ledger_that_cannot_be_written_stops_a_run_before_it_starts() {
    use std::os::unix::fs::PermissionsExt;
    for (locked, mode) in [("kept/ledger.db", 0o444), ("kept", 0o555)] {
        let home = tempfile::tempdir().unwrap();
        let run = |agent| {
            let words = ["run", "--ledger", "kept/ledger.db", "--", "touch", agent];
            command(home.path(), &words).output().unwrap().status.code()
        };
        assert_eq!(run("first"), Some(0));
        let set_mode =
            |mode| fs::set_permissions(home.path().join(locked), PermissionsExt::from_mode(mode));
        set_mode(mode).unwrap();
        if live::has_permissions_enforced() {
            assert_eq!((run("second"), home.path().join("second").exists()), (Some(2), false));
        }
        set_mode(0o755).unwrap();
    }
}

#[test]
fn a_change_in_a_store_adds_to_its_entry_and_rewrites_nothing() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let path = live::install_store(home, &corpus("opencode/1.2.27/stream_reset"));
    let follower = Running::follow(home, &[path.to_str().unwrap(), "--ledger=l.db"]);
    let ledger = rusqlite::Connection::open(home.join("l.db")).unwrap();
    let entry =
        || ledger.query_one("SELECT id FROM capture", [], |row| row.get::<_, i64>(0)).unwrap();
    let (first, store) = (entry(), rusqlite::Connection::open(&path).unwrap());
    for nth in 1..=3 {
        let insert = "INSERT INTO part SELECT id || ?, message_id, session_id, time_created, time_updated, data
            FROM part WHERE data ->> '$.tokens.total' > 0 ORDER BY time_created DESC LIMIT 1";
        store.execute(insert, [nth.to_string()]).unwrap();
        follower.until_total(sum([&path])["usage"]["totalTokens"].clone());
    }
    drop(follower);
    assert_eq!(entry(), first);
    assert_eq!(result(&show_at(home, "l.db")), result(&sum([&path])));
}

fn show_at(home: &Path, ledger: &str) -> Value {
    assert!(
        command(home, &["ledger", "verify", "--ledger", ledger]).output().unwrap().status.success()
    );
    json(&command(home, &["ledger", "show", "--json", "--ledger", ledger]).output().unwrap())
}
