//! `truetally follow` against a writer in another process, compared with `sum`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::tempdir;

use crate::common::{self, codes, corpus, result, sum};
use crate::ledger_support::step;
use crate::live::{self, FUTURE, PAST, Rollout, Running, append, command, exec_end, exec_start};

/// An event such as a rotation, which happens to a file that holds `text[..cut]`. Afterwards all of
/// `text` has been written.
type FileEvent = fn(&Path, &[u8], usize);

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

const FILE_EVENTS: [(&str, FileEvent); 8] = [
    ("append", |path, text, cut| append(path, &text[cut..], 97)),
    ("rotation", |path, text, cut| {
        fs::rename(path, path.with_extension("jsonl.1")).unwrap();
        append(path, &text[cut..], 97);
    }),
    ("truncation", |path, text, cut| {
        fs::write(path, "").unwrap();
        append(path, &text[cut..], 97);
    }),
    ("rewrite in place", |path, text, _| {
        fs::write(path, "").unwrap();
        append(path, text, 97);
    }),
    ("rewrite by rename", |path, text, _| {
        append(&path.with_extension("tmp"), text, 97);
        fs::rename(path.with_extension("tmp"), path).unwrap();
    }),
    ("move to the archive", |path, text, cut| {
        let archive = path.ancestors().nth(4).unwrap().join("archived_sessions");
        fs::create_dir(&archive).unwrap();
        fs::rename(path, archive.join("moved.jsonl")).unwrap();
        append(&archive.join("moved.jsonl"), &text[cut..], 97);
    }),
    ("compression", |path, text, _| {
        append(&path.with_extension("jsonl.zst"), &zstd::encode_all(text, 1).unwrap(), 97);
        fs::remove_file(path).unwrap();
    }),
    ("compression, then a resume", |path, text, cut| {
        append(&path.with_extension("jsonl.gz"), &gzip(&text[..cut]), 97);
        fs::remove_file(path).unwrap();
        append(path, text, 97);
        fs::remove_file(path.with_extension("jsonl.gz")).unwrap();
    }),
];

/// Returns once `follow` has read everything that was written under `folder` before the call.
///
/// This writes a marker file and waits for it to be counted. Files are read in order of path, so
/// the marker comes last. It holds a turn that spends nothing.
fn settle(follow: &Running, folder: &Path, markers: u64) {
    let marker =
        format!("{}{{\"type\":\"turn.failed\"}}\n", exec_start(&format!("marker-{markers}")));
    append(&folder.join(format!("zz-{markers}.jsonl")), marker.as_bytes(), 4096);
    follow.until(|change| change["turns"]["failed"] == markers);
}

#[test]
fn no_file_event_loses_or_doubles_a_token() {
    let captures = [
        live::recorded_rollout("0.177.3/resume"),
        live::recorded_rollout("0.55.0/resume"),
        corpus("opencode/1.0.185/multi_step/run-1.jsonl"),
        corpus("codex/0.177.3/resume/exec-2.jsonl"),
    ];
    let mut random = fastrand::Rng::with_seed(5);
    for (event, happen) in FILE_EVENTS {
        for capture in &captures {
            let (home, text) = (tempdir().unwrap(), fs::read(capture).unwrap());
            let (home, cut) = (home.path(), random.usize(16..text.len() - 16));
            let path = home.join("sessions/01/02/capture.jsonl");
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let follow = Running::follow(home, &["."]);
            append(&path, &text[..cut], random.usize(50..5000));
            settle(&follow, home, 1);
            happen(&path, &text, cut);
            let (_, summary) = follow.interrupt();
            let expected = sum([capture, &home.join("zz-1.jsonl")]);
            assert_eq!(result(&summary), result(&expected), "{event} at {cut} of {capture:?}");
        }
    }
}

#[test]
fn new_files_and_folders_are_counted_as_they_are_written() {
    let scenario = corpus("codex/0.177.3/subagent");
    for words in [&["runs"][..], &["runs", "--poll"]] {
        let home = tempdir().unwrap();
        let runs = home.path().join("runs");
        fs::create_dir(&runs).unwrap();
        let follow = Running::follow(home.path(), words);
        for file in common::files(&scenario) {
            let path = runs.join(file.strip_prefix(&scenario).unwrap());
            append(&path, &fs::read(&file).unwrap(), 211);
        }
        let expected =
            common::truetally().current_dir(&home).args(["sum", "--json", "runs"]).output();
        let expected = common::json(&expected.unwrap());
        follow.until(|change| change["usage"] == expected["usage"]);
        follow.signal(Signal::SIGTERM);
        assert_eq!(follow.end(), (0, expected), "{words:?}");
    }
}

#[test]
fn changes_behind_links_are_noticed() {
    let home = tempdir().unwrap();
    let at = |name: &str| home.path().join(name);
    let turn = |name: &str, total| {
        append(&at(name), (exec_start(name) + &exec_end(total)).as_bytes(), 4096)
    };
    let link = |target: &str, name: &str| {
        symlink(at(target), at("elsewhere/link")).unwrap();
        fs::rename(at("elsewhere/link"), at(name)).unwrap();
    };
    for folder in ["runs", "elsewhere/folder", "links"] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    append(&at("elsewhere/a.jsonl"), exec_start("a").as_bytes(), 4096);
    turn("elsewhere/first.jsonl", 1);
    link("elsewhere/a.jsonl", "runs/a.jsonl");
    link("elsewhere/first.jsonl", "links/latest.jsonl");
    link("runs", "runs/loop");
    let follow = Running::follow(home.path(), &["runs", "links/latest.jsonl"]);

    append(&at("elsewhere/a.jsonl"), exec_end(20).as_bytes(), 4096);
    follow.until_total(21);
    turn("elsewhere/second.jsonl", 300);
    link("elsewhere/second.jsonl", "links/latest.jsonl");
    follow.until_total(321);
    link("elsewhere/folder", "runs/folder");
    settle(&follow, &at("runs"), 1);
    turn("elsewhere/folder/b.jsonl", 4000);
    follow.until_total(4321);
    assert!(!follow.interrupt().1["sources"].to_string().contains("loop"));
}

#[test]
fn every_scenario_ends_as_its_sum_does() {
    for scenario in common::scenarios() {
        let followed = common::run(&["follow", "--json", "--idle-exit", "0"], [&scenario]);
        let summed = common::run(&["sum", "--json"], [&scenario]);
        let summary = common::json_lines(&followed).pop().unwrap();
        assert_eq!(
            (followed.status, summary),
            (summed.status, common::json(&summed)),
            "{scenario:?}"
        );
    }
}

#[test]
fn a_running_turn_and_a_half_line_are_gaps_only_at_the_end() {
    let home = tempdir().unwrap();
    let mut follow =
        Running::start(command(home.path(), &["follow", "--json"]).stdin(Stdio::piped()));
    let mut stdin = follow.child.stdin.take().unwrap();
    write!(stdin, "{}{}{}{{\"type\":\"turn.comp", exec_start("a"), exec_end(100), exec_start("b"))
        .unwrap();
    let change = follow
        .until(|change| change["turns"]["unfinished"] == 1 && change["turns"]["completed"] == 1);
    assert_eq!(change["usage"]["coverage"], "reported");
    drop(stdin);
    let (status, summary) = follow.end();
    assert_eq!((status, codes(&summary)), (3, vec!["unfinished-turn", "malformed-line"]));
}

#[test]
fn what_a_truncation_really_lost_is_a_gap() {
    let text = fs::read_to_string(live::recorded_rollout("0.177.3/resume")).unwrap();
    let record = text.find("token_usage_record").unwrap();
    let next_line = record + text[record..].find('\n').unwrap() + 1;
    let home = tempdir().unwrap();
    let path = home.path().join("rollout.jsonl");
    append(&path, &text.as_bytes()[..record], 4096);
    let follow = Running::follow(home.path(), &["rollout.jsonl"]);
    fs::write(&path, &text[next_line..]).unwrap();
    let (status, summary) = follow.interrupt();
    assert_eq!(status, 3);
    assert!(["malformed-line", "source-gap"].iter().all(|code| codes(&summary).contains(code)));
}

#[test]
fn files_as_people_save_them_are_followed_like_clean_ones() {
    let clean = corpus("opencode/1.0.185/multi_step/run-1.jsonl");
    let text = format!("\u{feff}{}", fs::read_to_string(&clean).unwrap().replace('\n', "\r\n"));
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [gzip(text.as_bytes()), wide, text.into_bytes()] {
        let home = tempdir().unwrap();
        let (path, cut) = (home.path().join("run.jsonl"), (bytes.len() / 2) | 1);
        append(&path, &bytes[..cut], 4096);
        let follow = Running::follow(home.path(), &["run.jsonl"]);
        append(&path, &bytes[cut..], 333);
        assert_eq!(result(&follow.interrupt().1), result(&sum([&clean])));
    }
}

#[test]
fn more_files_than_may_be_open_are_all_followed() {
    let home = tempdir().unwrap();
    let paths: Vec<_> = (0..300).map(|n| home.path().join(format!("{n}.jsonl"))).collect();
    for (n, path) in paths.iter().enumerate() {
        fs::write(path, exec_start(&n.to_string())).unwrap();
    }
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_truetally")]);
    let follow =
        Running::start(limited.args(["follow", "--json"]).arg(home.path()).stdout(Stdio::piped()));
    follow.line();
    for path in &paths {
        fs::File::options()
            .append(true)
            .open(path)
            .unwrap()
            .write_all(exec_end(10).as_bytes())
            .unwrap();
    }
    follow.until_total(3000);
    let (status, summary) = follow.interrupt();
    assert_eq!((status, result(&summary)), (0, result(&sum([home.path()]))));
}

#[test]
fn with_no_input_it_counts_the_local_folders_from_now() {
    let home = tempdir().unwrap();
    let mut resumed = Rollout::new("resumed", None, PAST);
    resumed.begin(PAST).spend(1000).complete().write(home.path());
    Rollout::new("untouched", None, FUTURE).begin(FUTURE).spend(7).write(home.path());
    let follow = Running::follow(home.path(), &[]);
    resumed.begin(FUTURE).spend(20).complete().write(home.path());
    follow.until_total(20);
    let (status, summary) = follow.interrupt();
    assert_eq!((status, &summary["usage"]["totalTokens"]), (0, &20.into()));
    assert_eq!(summary["sources"].as_array().unwrap().len(), 1, "history is not opened");
}

#[test]
fn local_folders_that_stay_quiet_spent_nothing_unless_they_hold_no_capture() {
    let home = tempdir().unwrap();
    let follow = || Running::follow(home.path(), &["--local", "--idle-exit", "0"]).end();
    assert_eq!(codes(&follow().1), ["empty-capture"]);
    Rollout::new("old", None, PAST).begin(PAST).spend(1000).complete().write(home.path());
    let (status, summary) = follow();
    assert_eq!((status, &summary["usage"]["totalTokens"], codes(&summary)), (0, &0.into(), vec![]));
}

#[test]
fn of_the_local_store_only_sessions_with_new_rows_are_read() {
    let (home, scenario) = (tempdir().unwrap(), corpus("opencode/1.19.5/attach"));
    let store = rusqlite::Connection::open(live::install_store(home.path(), &scenario)).unwrap();
    let hold_back = "CREATE TEMP TABLE late AS SELECT * FROM part
            WHERE session_id IN (SELECT id FROM session WHERE parent_id IS NOT NULL);
        DELETE FROM part WHERE id IN (SELECT id FROM late)";
    store.execute_batch(hold_back).unwrap();
    let follow = Running::follow(home.path(), &[]);
    store.execute_batch("INSERT INTO part SELECT * FROM late").unwrap();
    let spent = "SELECT sum(data ->> '$.tokens.total') FROM late";
    let spent: i64 = store.query_row(spent, [], |row| row.get(0)).unwrap();
    follow.until_total(spent);
    assert_eq!(follow.interrupt().1["usage"]["totalTokens"], spent);
}

#[test]
fn local_folders_that_do_not_exist_yet_are_picked_up() {
    let home = tempdir().unwrap();
    let follow = Running::follow(home.path(), &[]);
    Rollout::new("first", None, FUTURE).begin(FUTURE).spend(20).write(home.path());
    assert_eq!(follow.until_total(20)["turns"]["unfinished"], 1);
}

#[test]
fn rows_that_are_added_to_a_store_or_updated_in_it_are_counted() {
    let (home, recorded) = (tempdir().unwrap(), corpus("opencode/1.19.5/attach/opencode.db"));
    let path = home.path().join("opencode.db");
    fs::write(&path, fs::read(&recorded).unwrap()).unwrap();
    let store = rusqlite::Connection::open(&path).unwrap();
    let empty = "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF;
        CREATE TEMP TABLE messages AS SELECT * FROM message;
        CREATE TEMP TABLE parts AS SELECT * FROM part; DELETE FROM part; DELETE FROM message;
        -- The other totals are ahead of their rows, which is a gap until the rows come.
        UPDATE session SET tokens_input = 0, tokens_output = 0, tokens_reasoning = 0,
            tokens_cache_read = 0, tokens_cache_write = 0 WHERE title LIKE '%fork%';";
    store.execute_batch(empty).unwrap();
    let follow = Running::follow(home.path(), &["."]);
    let mut ids = store.prepare("SELECT id FROM messages ORDER BY id").unwrap();
    let ids: Vec<String> =
        ids.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    for (markers, id) in (1..).zip(&ids) {
        for change in [
            "INSERT INTO message SELECT id, session_id, time_created, time_created,
                json_remove(data, '$.finish', '$.time.completed') FROM messages WHERE id = ?1",
            "INSERT INTO part SELECT * FROM parts WHERE message_id = ?1",
        ] {
            store.execute(change, [id]).unwrap();
        }
        settle(&follow, home.path(), markers);
        let complete =
            "REPLACE INTO message(rowid, id, session_id, time_created, time_updated, data)
            SELECT (SELECT rowid FROM message WHERE id = ?1), * FROM messages WHERE id = ?1";
        store.execute(complete, [id]).unwrap();
    }
    let expected = sum([home.path()]);
    assert_eq!(expected["usage"]["totalTokens"], sum([&recorded])["usage"]["totalTokens"]);
    settle(&follow, home.path(), ids.len() as u64 + 1);
    let (followed, summed) = (follow.interrupt().1, sum([home.path()]));
    assert_eq!(result(&followed), result(&summed), "{}\n{}", followed["issues"], summed["issues"]);
}

#[test]
fn a_budget_ends_it_once_it_is_passed_and_not_when_it_is_met() {
    for (metric, limit) in [("total", "100"), ("uncached", "50")] {
        let home = tempdir().unwrap();
        let follow =
            Running::follow(home.path(), &[".", "--max-tokens", limit, "--metric", metric]);
        let mut rollout = Rollout::new("thread", None, PAST);
        rollout.begin(PAST).spend(100).write(home.path());
        follow.until_total(100);
        rollout.spend(2).write(home.path());
        let (status, summary) = follow.end();
        assert_eq!((status, &summary["usage"]["totalTokens"]), (1, &Value::from(102)), "{metric}");
    }
}

#[test]
fn a_closed_output_ends_it_quietly() {
    let home = tempdir().unwrap();
    let mut follow = command(home.path(), &["follow", "--json", "."]);
    let mut child = follow.stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    Rollout::new("thread", None, PAST).begin(PAST).spend(1).write(home.path());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let home = tempdir().unwrap();
    fs::write(home.path().join("mixed.jsonl"), exec_start("a") + &step("s", "a", 1)).unwrap();
    for (words, cause) in [
        (&["missing.jsonl"][..], "unreadable-input: missing.jsonl"),
        (&["mixed.jsonl", "--idle-exit=0"], "mixed-interfaces: mixed.jsonl"),
        (&[".", "--idle-exit=-1"], "--idle-exit"),
        (&[".", "--metric", "uncached"], "--max-tokens"),
    ] {
        let output = command(home.path(), &["follow"]).args(words).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{words:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn a_store_that_cannot_be_read_is_reported_while_following() {
    use std::io::BufRead;
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("opencode.db"), [0x5a; 4096]).unwrap();
    let mut follow = command(home.path(), &["follow", "--json", "."]);
    let mut follower = Running::start(follow.stderr(Stdio::piped()));
    let mut stderr = std::io::BufReader::new(follower.child.stderr.take().unwrap()).lines();
    assert!(stderr.next().unwrap().unwrap().contains("unreadable-input: ./opencode.db"));
    assert_eq!(follower.interrupt().0, 3);
}

#[test]
#[cfg(target_os = "linux")]
fn an_append_costs_its_own_bytes_whatever_the_log_starts_with_and_however_many_grow() {
    use crate::ledger_support::step;
    const FILES: u64 = 80;
    let home = tempfile::tempdir().unwrap();
    let follower = Running::follow(home.path(), &["."]);
    let history = format!("\x1b[32mstarting\x1b[0m\n{}\n", "x".repeat(100_000));
    let mut bytes_read = Vec::new();
    for round in 1..=2 {
        for nth in 0..FILES {
            let path = home.path().join(format!("{nth}.jsonl"));
            let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
            let text = if round == 1 { &history } else { "" }.to_owned();
            let text = text + &step(&format!("s{nth}"), &format!("{nth}-{round}"), 10);
            std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
        }
        follower.until_total(round * FILES * 10);
        let counters = fs::read_to_string(format!("/proc/{}/io", follower.child.id())).unwrap();
        bytes_read.push(counters.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap());
    }
    // If the 16 files that are not open were read from their start again, that alone would take 1.6
    // MB.
    assert!(bytes_read[1] - bytes_read[0] < 1_000_000, "{bytes_read:?}");
}

#[test]
fn since_counts_what_the_own_folders_had_before_the_start_and_cost_prices_it() {
    let home = tempdir().unwrap();
    let home = home.path();
    let earlier = (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(10)).to_string();
    let mut rollout = Rollout::new("own", None, PAST);
    rollout
        .begin(PAST)
        .spend(1000)
        .complete()
        .begin(earlier.leak())
        .spend(70)
        .complete()
        .write(home);
    let follow = Running::follow(home, &["--local", "--since=1h", "--cost"]);
    rollout.begin(FUTURE).spend(5).complete().write(home);
    follow.until_total(75);
    let (status, summary) = follow.interrupt();
    assert_eq!((status, &summary["usage"]["totalTokens"]), (0, &75.into()));
    assert!(summary["listPriceEstimate"].is_object(), "{summary}");
}
