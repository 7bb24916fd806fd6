//! `--since` and `--until`, and the files that they leave unread.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::common::{self, codes, corpus, files, json, result, run, scenarios};
#[cfg(unix)]
use crate::live::{exec_end, exec_start};

/// Before every recording in the corpus, and after every file that a test makes old.
const SINCE: &str = "2020-01-01";

fn touch(path: &Path, time: SystemTime) {
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

fn start_of(day: &str) -> SystemTime {
    let time: Timestamp = format!("{day}T00:00:00Z").parse().unwrap();
    SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs()
}

fn make_old(path: &Path) {
    touch(path, SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000));
}

/// Makes a file newer than any window here, whatever the machine's clock says.
fn make_new(path: &Path) {
    touch(path, SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000));
}

/// New copies of `paths`, in one folder.
fn copies(paths: impl IntoIterator<Item = PathBuf>) -> (TempDir, Vec<PathBuf>) {
    let folder = tempdir().unwrap();
    let copy = |path: PathBuf| {
        let copy = folder.path().join(path.file_name().unwrap());
        fs::write(&copy, fs::read(&path).unwrap()).unwrap();
        make_new(&copy);
        copy
    };
    let paths = paths.into_iter().map(copy).collect();
    (folder, paths)
}

fn written(path: PathBuf, lines: &[Value]) -> PathBuf {
    fs::write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    make_new(&path);
    path
}

fn since(when: &str, path: &Path) -> Value {
    json(&run(&["sum", "--json", "--by", "run", "--since", when], [path]))
}

fn record(id: &str, time: impl ToString, basis: &str, tokens: u64) -> Value {
    json!({
        "schemaVersion": 1, "eventId": id, "attemptId": "1", "type": "usage", "basis": basis,
        "counterId": "c", "counterEpoch": "0", "time": time.to_string(),
        "usage": {"inputTokens": tokens, "outputTokens": 0},
    })
}

#[test]
fn a_window_starts_with_since_and_takes_in_the_whole_day_of_until() {
    let folder = tempdir().unwrap();
    let records = [
        record("a", "2026-08-31T23:59:59.999Z", "delta", 1),
        record("b", "2026-09-01T00:00:00Z", "delta", 10),
        record("c", "2026-09-01T23:59:59.999Z", "delta", 100),
        record("d", "2026-09-02T00:00:00Z", "delta", 1000),
    ];
    let path = written(folder.path().join("a.jsonl"), &records);
    for (flags, total) in [
        ("--timezone UTC --since 2026-09-01", 1110),
        ("--timezone UTC --until 2026-09-01", 111),
        ("--timezone UTC --since 2026-09-01 --until 2026-09-01", 110),
        ("--timezone +02:00 --since 2026-09-01 --until 2026-09-01", 11),
        ("--timezone +02:00 --since 2026-09-01T02:00 --until 2026-09-02T02:00", 110),
        ("--timezone +02:00 --since 2026-09-02T00:00:00Z", 1000),
        ("--timezone UTC --until 1969-12-31", 0),
    ] {
        let words: Vec<_> = ["sum", "--json"].into_iter().chain(flags.split(' ')).collect();
        assert_eq!(json(&run(&words, [&path]))["usage"]["totalTokens"], total, "{flags}");
    }
}

#[test]
fn an_age_counts_back_from_now() {
    let (folder, ago) =
        (tempdir().unwrap(), |hours| Timestamp::now() - SignedDuration::from_hours(hours));
    let records = [record("a", ago(200), "delta", 1), record("b", ago(100), "delta", 10)];
    let path = written(folder.path().join("a.jsonl"), &records);
    for (age, total) in [("2w", 11), ("7d", 10), ("12h", 0)] {
        assert_eq!(since(age, &path)["usage"]["totalTokens"], total, "{age}");
    }
}

#[test]
fn only_gaps_in_the_window_count() {
    let (folder, paths) = copies(files(&corpus("codex/0.177.3/sigkill_in_tool/sessions")));
    let gap = &common::json_lines(&run(&["explain", "--gaps", "--json"], &paths))[0];
    let time: Timestamp = gap["time"].as_str().unwrap().parse().unwrap();
    let report = since(&time.to_string(), folder.path());
    assert_eq!(codes(&report), ["unfinished-turn"]);
    // The turn began before this window, and its last usage is the first thing in it.
    let usage = common::json_lines(&run(&["explain", "--json"], &paths));
    let of_turn =
        usage.iter().filter(|row| row["turn"] == gap["turn"] && row["verdict"] == "counted");
    assert_eq!(of_turn.map(|row| row["time"].as_str()).max().unwrap(), gap["time"].as_str());
    let later = since(&(time + SignedDuration::from_millis(1)).to_string(), folder.path());
    assert_eq!(later["usage"]["coverage"], "reported");
}

#[test]
fn an_old_file_is_not_read_and_an_idle_window_is_zero() {
    let (folder, paths) = copies(files(&corpus("codex/0.177.3/resume/sessions")));
    make_old(&paths[0]);
    let after_its_end = last_written(&paths[0]).unwrap() + SignedDuration::from_secs(1);
    for path in [folder.path(), &paths[0]] {
        let report = since(&after_its_end.to_string(), path);
        assert_eq!((&report["usage"]["totalTokens"], &report["ok"]), (&json!(0), &json!(true)));
        assert_eq!((&report["sources"], &report["groups"]), (&json!([]), &json!([])));
    }
}

#[test]
fn a_modification_time_that_was_reset_hides_no_usage() {
    for capture in [
        "codex/0.177.3/resume/sessions",
        "codex/0.177.3/compressed/after-compression",
        "codex/0.177.3/ephemeral/exec-1.jsonl",
        "gemini/0.72.0/json_router/run-1.json",
        "opencode/1.19.5/attach/opencode.db",
        "opencode/1.19.5/attach/run-1.jsonl",
    ] {
        let capture = corpus(capture);
        let (folder, paths) =
            copies(if capture.is_dir() { files(&capture) } else { vec![capture] });
        let expected = since(SINCE, folder.path());
        assert!(expected["usage"]["totalTokens"].as_u64() > Some(0));
        paths.iter().for_each(|path| make_old(path));
        assert_eq!(since(SINCE, folder.path()), expected);
        paths.iter().for_each(|path| touch(path, start_of("2025-01-01")));
        assert_eq!(since("2025-06-01", folder.path())["usage"], expected["usage"]);
    }
}

#[test]
fn a_window_hides_neither_an_empty_folder_nor_a_missing_file() {
    let folder = tempdir().unwrap();
    assert_eq!(codes(&since(SINCE, folder.path())), ["empty-capture"]);
    let missing = run(&["sum", "--since", SINCE], [folder.path().join("absent.jsonl")]);
    assert_eq!(missing.status.code(), Some(2));
}

#[test]
fn an_old_store_is_read_if_its_log_is_new() {
    let (folder, paths) = copies([corpus("opencode/1.19.5/attach/opencode.db")]);
    let total = || since(SINCE, folder.path())["usage"]["totalTokens"].as_u64().unwrap();
    let whole = total();
    let writer = rusqlite::Connection::open(&paths[0]).unwrap();
    writer.execute_batch("PRAGMA journal_mode = WAL; UPDATE session SET title = 'x'").unwrap();
    let log = folder.path().join("opencode.db-wal");
    make_old(&paths[0]);
    make_new(&log);
    assert!(whole > 0 && total() == whole);
}

#[test]
fn a_resumed_stream_is_charged_only_what_it_added_to_an_old_one() {
    let (folder, paths) =
        copies([1, 2].map(|n| corpus(&format!("codex/0.177.3/resume/exec-{n}.jsonl"))));
    make_old(&paths[0]);
    // The thread began before this.
    let when = "2030-01-01";
    let after = ["sum", "--json", "--since", when, "--after", paths[0].to_str().unwrap()];
    for report in [since(when, folder.path()), json(&run(&after, [&paths[1]]))] {
        assert_eq!(report["usage"]["totalTokens"], 46_278 - 19_190);
        assert_eq!(
            (&report["ok"], &report["mayIncludeEarlierUsage"]),
            (&json!(true), &json!(false))
        );
        assert!(report["limits"].to_string().contains("no known time"));
    }
}

#[test]
fn a_normalized_counter_goes_on_from_its_reading_in_an_old_file() {
    let folder = tempdir().unwrap();
    let file = |name: &str, time, tokens| {
        written(folder.path().join(name), &[record(name, time, "cumulative", tokens)])
    };
    make_old(&file("a.jsonl", "2001-01-01T00:00:00Z", 1200));
    file("b.jsonl", "2026-01-01T00:00:00Z", 1700);
    assert_eq!(since(SINCE, folder.path())["usage"]["totalTokens"], 500);
}

/// When a plain rollout's last line was written.
fn last_written(path: &Path) -> Option<Timestamp> {
    let line: Value = serde_json::from_str(fs::read_to_string(path).ok()?.lines().last()?).ok()?;
    line["timestamp"].as_str()?.parse().ok()
}

#[test]
fn leaving_old_rollouts_unread_changes_no_result() {
    let mut compared = 0;
    for scenario in scenarios().iter().filter(|scenario| scenario.join("sessions").exists()) {
        // A review's parent writes its end within the two seconds for which a file still counts
        // as new, so the child is never old while that end is in the window.
        if scenario.ends_with("review") || scenario.ends_with("app_review") {
            continue;
        }
        let streams = files(scenario).into_iter().filter(|path| path.parent() == Some(scenario));
        let (folder, paths) = copies(streams.chain(files(&scenario.join("sessions"))));
        let mut ends: Vec<_> =
            paths.iter().filter_map(|path| Some((last_written(path)?, path))).collect();
        ends.sort();
        let cut = |end: &Timestamp| (*end + SignedDuration::from_millis(1)).to_string();
        let whole: Vec<_> = ends.iter().map(|(end, _)| since(&cut(end), folder.path())).collect();
        for ((end, path), whole) in ends.iter().zip(whole) {
            make_old(path);
            let skipping = since(&cut(end), folder.path());
            assert_eq!(result(&skipping), result(&whole), "{path:?}");
            assert_eq!((codes(&skipping), &skipping["groups"]), (codes(&whole), &whole["groups"]));
            compared += 1;
        }
    }
    assert!(compared > 25, "{compared}");
}

#[test]
fn an_old_sub_agent_still_closes_its_gap() {
    let scenario = corpus("codex/0.177.3/subagent/sessions");
    let (folder, paths) = copies(files(&scenario));
    assert_eq!(codes(&since(SINCE, &paths[0])), ["child-not-captured"]);
    let child = fs::read_to_string(&paths[1]).unwrap();
    fs::write(&paths[1], child.replace(r#""timestamp":"2026-"#, r#""timestamp":"2001-"#)).unwrap();
    make_old(&paths[1]);
    let report = since(SINCE, folder.path());
    assert_eq!((&report["ok"], report["sources"].as_array().unwrap().len()), (&json!(true), 1));
}

#[test]
#[cfg(unix)]
fn a_stream_with_no_times_is_dated_by_its_thread_and_the_files_beside_it() {
    let begun_on = |day| {
        let hex = format!(
            "{:012x}",
            start_of(day).duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis()
        );
        format!("{}-{}-7000-8000-000000000000", &hex[..8], &hex[8..])
    };
    // The thread, whether a new file lies beside the stream, and whether the stream counts.
    for (thread, has_new_neighbour, counts) in [
        (begun_on("2025-07-01"), true, true),
        (begun_on("2025-02-01"), false, false),
        (begun_on("2025-04-01"), false, true),
        (begun_on("2025-04-01"), true, true),
        ("no-time".to_owned(), false, true),
        ("no-time".to_owned(), true, false),
    ] {
        let folder = tempdir().unwrap();
        let stream = folder.path().join("stream.jsonl");
        fs::write(&stream, exec_start(&thread) + &exec_end(1000)).unwrap();
        touch(&stream, start_of("2025-03-01"));
        if has_new_neighbour {
            let idle = record("e", "2025-08-01T00:00:00Z", "delta", 0);
            written(folder.path().join("new.jsonl"), &[idle]);
        }
        let report = since("2025-06-01", folder.path());
        let expected =
            if counts { (json!(1000), vec![]) } else { (Value::Null, vec!["undated-capture"]) };
        let tokens = Some(&report["usage"]["totalTokens"]).filter(|tokens| **tokens != 0);
        let found = (tokens.cloned().unwrap_or_default(), codes(&report));
        assert_eq!(found, expected, "{thread} {has_new_neighbour}");
    }
}

#[test]
fn a_file_time_from_before_any_agent_dates_nothing() {
    let captures = ["gemini/0.72.0/json_router/run-1.json", "codex/0.177.3/ephemeral/exec-1.jsonl"];
    let (folder, paths) = copies(captures.map(corpus));
    let expected = since(SINCE, folder.path());
    touch(&paths[0], start_of("1980-01-01"));
    assert_eq!(since(SINCE, folder.path()), expected);
}
