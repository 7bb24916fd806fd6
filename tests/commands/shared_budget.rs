//! Many runs on one ledger: their budget, their outcomes, and what outlives them.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::common::json;
use crate::ledger_support::step;
use crate::live::{FUTURE, Rollout, Running, command, eventually, exec_start};
use crate::run::print;

/// A run of `sh -c SCRIPT` that has begun. Its stderr goes to the file `stderr`.
fn start(home: &Path, flags: &[&str], script: &str) -> Running {
    let stderr = fs::File::options().create(true).append(true).open(home.join("stderr")).unwrap();
    let mut run = command(home, &["run", "--ledger", "l.db"]);
    run.args(flags).args(["--", "sh", "-c", &format!("echo begun; {script}")]);
    let run = Running::start(run.stdin(Stdio::piped()).stderr(stderr));
    assert_eq!(run.line(), "begun");
    run
}

fn ledger(home: &Path, words: &[&str]) -> Value {
    let output = command(home, &["ledger", "--ledger", "l.db"]).args(words).arg("--json").output();
    serde_json::from_slice(&output.unwrap().stdout).unwrap_or_default()
}

fn runs(home: &Path, member: &str) -> Value {
    let runs = ledger(home, &["runs"]);
    runs["runs"].as_array().unwrap().iter().map(|run| run.pointer(member).cloned()).collect()
}

fn stderr(home: &Path) -> String {
    fs::read_to_string(home.join("stderr")).unwrap()
}

fn lock(home: &Path) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(home.join("l.db")).unwrap();
    database.execute_batch("BEGIN EXCLUSIVE").unwrap();
    database
}

#[test]
fn a_commit_that_a_lock_put_off_is_made_without_another_write() {
    let home = tempdir().unwrap();
    let home = home.path();
    let mut run = start(home, &["--task=a"], "cat");
    let lock = lock(home);
    Rollout::new("own", None, FUTURE).begin(FUTURE).spend(70).write(home);
    print(&mut run, &exec_start("own"));
    thread::sleep(Duration::from_millis(300));
    drop(lock);
    eventually(|| ledger(home, &["show", "--task=a"])["usage"]["totalTokens"] == 70);
    assert_eq!(stderr(home), "");
}

#[test]
fn a_run_that_dies_before_it_can_commit_is_a_gap_until_it_is_imported_or_forgotten() {
    let home = tempdir().unwrap();
    let home = home.path();
    fs::write(home.join("other.jsonl"), step("b", "b1", 5)).unwrap();
    fs::write(home.join("own.jsonl"), step("a", "a1", 100)).unwrap();
    ledger(home, &["import", "other.jsonl"]);
    let mut run = start(home, &["--budget=b=1000", "--task=a", "--label=who=ann"], "cat");
    let relabel = ["ledger", "--ledger", "l.db", "relabel", "--task=a", "--to-task=c"];
    crate::ledger_support::assert_error(
        &command(home, &relabel).output().unwrap(),
        "still running",
    );
    let lock = lock(home);
    print(&mut run, &step("a", "a1", 100));
    let meter = crate::common::files(&home.join("l.db-runs")).remove(0);
    eventually(|| meter.metadata().unwrap().len() > 0);
    drop((run, lock));
    assert_eq!(crate::common::codes(&ledger(home, &["show"])), ["source-gap"]);
    ledger(home, &["import", "own.jsonl", "--task=a", "--label=who=ann"]);
    assert_eq!(ledger(home, &["show"])["issues"], json!([]));
    ledger(home, &["forget", "--label=who=ann", "--yes"]);
    let next = command(home, &["run", "--ledger", "l.db", "--budget=b=50", "--", "true"]).output();
    assert_eq!(next.unwrap().status.code(), Some(0));
}

#[test]
fn a_budget_stops_all_its_runs_even_while_the_ledger_is_locked_and_starts_no_more() {
    let home = tempdir().unwrap();
    let home = home.path();
    let agent = "trap 'echo >> interrupted' INT; echo ready; cat";
    let [mut first, mut second, idle] = [(); 3].map(|()| start(home, &["--budget=b=100"], agent));
    assert_eq!([&first, &second, &idle].map(Running::line), ["ready"; 3]);
    let mut stranger = start(home, &["--budget=other=100"], "cat");
    print(&mut stranger, &step("s", "s1", 90));
    let lock = lock(home);
    print(&mut first, &step("a", "a1", 60));
    print(&mut second, &step("b", "b1", 60));
    eventually(|| fs::read_to_string(home.join("interrupted")).is_ok_and(|it| it == "\n\n\n"));
    drop(lock);
    assert_eq!([first, second, idle].map(|run| run.end().0), [124; 3]);
    assert!(stderr(home).contains("the budget b is spent: 120 of 100 tokens"));
    // The lock may have postponed the other run's commit, which is certain only once that run has
    // ended.
    stranger.finish();
    assert_eq!(runs(home, "/stoppedBy"), json!(["budget", "budget", "budget", null]));
    assert_eq!(ledger(home, &["show"])["usage"]["totalTokens"], 210);

    let words = ["run", "--ledger", "l.db", "--budget=b=100", "--", "touch", "started"];
    assert_eq!(command(home, &words).output().unwrap().status.code(), Some(124));
    assert!(!home.join("started").exists());
}

#[test]
fn the_ledger_tells_running_dead_stopped_failed_and_done_apart() {
    let home = tempdir().unwrap();
    let home = home.path();
    let _running = start(home, &[], "cat");
    let mut killed = start(home, &["--budget=b=100"], "cat");
    print(&mut killed, &step("a", "a1", 100));
    eventually(|| runs(home, "/spent/totalTokens")[1] == 100);
    drop(killed);
    start(home, &[], "exec cat").interrupt();
    start(home, &[], "exit 7").end();
    start(home, &[], "true").end();
    command(home, &["run", "--ledger", "l.db", "--", "./missing"]).output().unwrap();
    let statuses = json!(["running", "dead", "stopped", "failed", "done", "failed"]);
    assert_eq!(runs(home, "/status"), statuses);
    assert_eq!(runs(home, "/exitCode"), json!([null, null, null, 7, 0, null]));
    assert_eq!(runs(home, "/stoppedBy")[2], "signal");
    // What the dead run spent still counts.
    let next = command(home, &["run", "--ledger", "l.db", "--budget=b=100", "--", "true"]).output();
    assert_eq!(next.unwrap().status.code(), Some(124));
    assert_eq!(home.join("l.db-runs").read_dir().unwrap().count(), 1);
}

#[test]
fn a_second_run_under_one_attempt_is_reported() {
    let home = tempdir().unwrap();
    let home = home.path();
    for id in ["a", "b"] {
        assert!(id == "a" || !stderr(home).contains("under this attempt"));
        let flags = ["--task=t", "--attempt=1", "--summary=s.json"];
        start(home, &flags, &format!("printf %s '{}'", step(id, id, 10))).end();
    }
    assert!(stderr(home).contains("has 1 run under this attempt already"));
    assert!(fs::read_to_string(home.join("s.json")).unwrap().contains(r#""earlierRuns":1"#));
    let shown = command(home, &["ledger", "--ledger=l.db", "show", "--json"]).output().unwrap();
    assert_eq!(json(&shown)["usage"]["totalTokens"], 20);
    assert!(String::from_utf8_lossy(&shown.stderr).contains("attempt 1 of task t adds up 2 runs"));
}

/// The processes whose ids the agent prints on its next `count` lines, by their entries in `/proc`.
#[cfg(target_os = "linux")]
fn are_gone(run: &Running, count: usize) -> impl Fn() -> bool + use<> {
    let stats: Vec<_> = (0..count).map(|_| format!("/proc/{}/stat", run.line())).collect();
    move || stats.iter().all(|it| fs::read_to_string(it).map_or(true, |it| it.contains(") Z ")))
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_run_takes_a_quiet_agent_and_its_strays_with_it() {
    let home = tempdir().unwrap();
    let script = "trap '' INT; setsid sh -c 'echo $$; exec sleep 100' & echo $$; exec sleep 100";
    let run = start(home.path(), &["--max-tokens=10"], script);
    let are_gone = are_gone(&run, 2);
    assert!(!are_gone());
    drop(run);
    eventually(are_gone);
}

#[cfg(target_os = "linux")]
#[test]
fn a_budget_stops_and_reports_an_orphan_that_left_the_group_and_its_environment() {
    let home = tempdir().unwrap();
    let script = "(setsid env -i /bin/sh -c 'echo $$; exec sleep 100' &); cat";
    let mut run = start(home.path(), &["--max-tokens=10"], script);
    let are_gone = are_gone(&run, 1);
    print(&mut run, &step("a", "a1", 60));
    assert_eq!(run.end().0, 124);
    assert!(are_gone() && stderr(home.path()).contains("are stopped too: 1"));
}

#[test]
fn follow_gives_the_groups_that_changed() {
    let home = tempdir().unwrap();
    let log = home.path().join("logs/run.jsonl");
    crate::live::append(&log, step("a", "a1", 10).as_bytes(), 4096);
    let follower = Running::follow(home.path(), &["logs", "--by=thread"]);
    crate::live::append(&log, step("b", "b1", 5).as_bytes(), 4096);
    let groups = &follower.until_total(15)["groups"];
    assert_eq!((&groups[0]["key"], &groups[1]), (&json!({"thread": "b"}), &Value::Null));
    assert_eq!(follower.interrupt().1["groups"].as_array().unwrap().len(), 2);
}
