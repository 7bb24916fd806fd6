//! Reads files and folders with odd names, links, encodings and permissions.

use std::fs;
use std::io::Write;
use std::path::Path;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::common::{self, codes, corpus, json, result, run, sum, truetally};

const STORE: &str = "opencode/1.2.27/stream_reset/opencode.db";

/// `count` finished OpenCode steps of 10 tokens each, padded to about `size` bytes a step.
fn steps(name: &str, count: usize, size: usize) -> String {
    let step = |nth| {
        let ids = format!(r#""sessionID":"{name}","messageID":"m{nth}""#);
        format!(
            "{{\"type\":\"text\",\"part\":{{\"text\":\"{}\"}}}}\n\
             {{\"type\":\"step_finish\",\"part\":{{\"id\":\"{name}{nth}\",{ids},\"reason\":\"stop\",\"tokens\":{{\"total\":10}}}}}}\n",
            "x".repeat(size),
        )
    };
    (0..count).map(step).collect()
}

fn folder_of(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn total(summary: &Value) -> u64 {
    summary["usage"]["totalTokens"].as_u64().unwrap()
}

fn assert_refused(output: &std::process::Output, message: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(2) && output.stdout.is_empty() && stderr.contains(message),
        "{output:?}"
    );
}

#[test]
fn a_bad_file_in_a_folder_costs_only_itself_and_a_named_one_is_fatal() {
    let (good, other) = (steps("a", 3, 0), steps("b", 2, 0));
    for (code, bad, kept) in [
        ("mixed-interfaces", other.clone() + "{\"type\":\"turn.started\"}\n", 30),
        ("overflow", other.replace(":10}", ":9007199254740991}"), 30),
        ("conflicting-id", other.clone() + &steps("a", 1, 0).replace(":10}", ":11}"), 40),
    ] {
        let folder =
            folder_of(&[("good.jsonl", good.as_bytes()), ("x/BAD.NDJSON", bad.as_bytes())]);
        let named = common::files(folder.path());
        for summary in
            [sum([folder.path()]), json(&run(&["sum", "--json", "--keep-going"], &named))]
        {
            assert_eq!((total(&summary), codes(&summary)), (kept, vec![code]));
        }
        assert_refused(&run(&["sum"], &named), &format!("{code}: {}:", named[1].display()));
        assert_refused(&run(&["sum", "--strict"], [folder.path()]), code);
    }
}

#[test]
fn files_that_are_no_captures_are_listed_as_skipped() {
    let folder = folder_of(&[
        ("run.jsonl", steps("a", 1, 0).as_bytes()),
        ("history.jsonl", b"{\"text\":\"hello\"}\n"),
        ("notes.jsonl", b"just words\n"),
        ("other.jsonl", b"\x00\x01\x02"),
        ("README.md", b"never opened"),
    ]);
    let summary = sum([folder.path()]);
    assert_eq!((&summary["ok"], summary["skipped"].as_array().unwrap().len()), (&json!(true), 3));
}

#[test]
fn a_folder_without_captures_is_not_a_zero() {
    let summary = sum([folder_of(&[]).path()]);
    assert_eq!(
        (&summary["usage"]["totalTokens"], codes(&summary)),
        (&Value::Null, vec!["empty-capture"])
    );
}

#[test]
fn a_missing_file_is_named_and_stays_text() {
    assert_refused(&run(&["sum"], ["no\x1b[2Jfile"]), "unreadable-input: no\\u{1b}[2Jfile:");
}

#[cfg(unix)]
#[test]
fn links_pipes_and_odd_names_do_not_stop_a_walk() {
    use std::os::unix::ffi::OsStrExt;
    let folder = folder_of(&[]);
    let at = |name: &[u8]| folder.path().join(std::ffi::OsStr::from_bytes(name));
    fs::write(at(b"-a \xff\n?%20#.jsonl"), steps("a", 2, 0)).unwrap();
    std::os::unix::fs::symlink(folder.path(), at(b"loop")).unwrap();
    std::os::unix::fs::symlink("gone", at(b"vanished.jsonl")).unwrap();
    nix::unistd::mkfifo(&at(b"pipe.jsonl"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let summary = sum([folder.path()]);
    assert_eq!((total(&summary), codes(&summary)), (20, vec!["unreadable-input"]));
}

#[test]
fn every_encoding_and_compression_reads_alike_from_a_file_or_stdin() {
    let text = steps("é", 3, 5);
    let marked = format!("\u{feff}{text}");
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let (first, second) = text.split_at(100);
    let expected = result(&json(
        &truetally().args(["sum", "--json"]).write_stdin(text.clone()).output().unwrap(),
    ));
    assert_eq!(expected[0]["totalTokens"], 30);
    for bytes in [
        marked.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [gzip(first), gzip(second)].concat(),
        zstd::encode_all(utf16(u16::to_le_bytes).as_slice(), 1).unwrap(),
    ] {
        assert_eq!(result(&sum([folder_of(&[("a.jsonl", &bytes)]).path()])), expected);
        let piped = truetally().args(["sum", "--json", "-"]).write_stdin(bytes).output().unwrap();
        assert_eq!(result(&json(&piped)), expected);
    }
}

#[test]
fn a_cut_compressed_file_keeps_what_was_read() {
    let text = steps("a", 4000, 50);
    for whole in [gzip(&text), zstd::encode_all(text.as_bytes(), 1).unwrap()] {
        let folder = folder_of(&[("a.jsonl.gz", &whole[..whole.len() * 3 / 4])]);
        let summary = sum(common::files(folder.path()));
        assert!(
            (10_000..40_000).contains(&total(&summary)) && codes(&summary).contains(&"source-gap")
        );
    }
}

#[test]
fn a_recorder_may_wrap_events_as_objects_or_as_strings() {
    let text = steps("a", 2, 0);
    let wrap = |wrapper: fn(&str) -> Value| {
        text.lines().map(|line| format!("{}\n", wrapper(line))).collect::<String>()
    };
    for (pointer, wrapped) in [
        ("/log", wrap(|line| json!({"log": format!("{line}\n"), "stream": "stdout"}))),
        ("/a~1b/0", wrap(|line| json!({"a/b": [line.parse::<Value>().unwrap()]}))),
    ] {
        let folder = folder_of(&[("a.jsonl", wrapped.as_bytes())]);
        let summary = json(&run(&["sum", "--json", "--pointer", pointer], [folder.path()]));
        assert_eq!((total(&summary), &summary["ok"]), (20, &json!(true)));
        assert_refused(&run(&["sum"], common::files(folder.path())), "--pointer");
    }
}

#[test]
fn a_list_of_files_may_come_from_stdin() {
    let folder =
        folder_of(&[("a b", steps("a", 1, 0).as_bytes()), ("c", steps("c", 2, 0).as_bytes())]);
    for list in ["a b\r\n  \r\nc\r\n", "a b\0c\0"] {
        let mut command = truetally();
        command.current_dir(folder.path()).args(["sum", "--json", "--files-from", "-"]);
        assert_eq!(total(&json(&command.write_stdin(list).output().unwrap())), 30);
    }
}

#[test]
fn local_reads_both_runtimes_homes() {
    let home = folder_of(&[
        (".codex/archived_sessions/a.jsonl", steps("a", 1, 0).as_bytes()),
        (".codex/elsewhere/b.jsonl", steps("b", 1, 0).as_bytes()),
        (".local/share/opencode/opencode.db", &fs::read(corpus(STORE)).unwrap()),
    ]);
    let local = || {
        truetally().args(["sum", "--json", "--local"]).env("HOME", home.path()).output().unwrap()
    };
    assert_eq!(total(&json(&local())), 10 + 20_691);
    assert_refused(&run(&["sum"], ["--local"]), "CODEX_HOME");
}

#[test]
fn a_binding_file_fills_what_flags_leave_open() {
    let binding = "\u{feff}{\"schemaVersion\":1,\"attemptId\":\"2\",\"taskId\":\"a\",\"runtimeVersion\":\"opencode=1.0.185\"}\r\n";
    let folder = folder_of(&[("binding.json", binding.as_bytes())]);
    let paths = [folder.path().join("binding.json"), corpus("opencode/1.0.185/multi_step")];
    let summary = json(&run(&["sum", "--json", "--task", "b", "--binding"], paths));
    let expected = json!({"taskId": "b", "attemptId": "2", "revision": null, "runtimeVersion": "opencode=1.0.185"});
    assert_eq!((&summary["binding"], &summary["ok"]), (&expected, &json!(true)));
}

#[test]
fn one_large_file_reads_alike_on_any_number_of_threads() {
    let tiny_lines = "x\n".repeat(600_000);
    let text = steps("a", 800, 9000)
        + &tiny_lines
        + &steps("b", 3, 1_500_000)
        + "{\"cut\n"
        + &steps("c", 700, 9000);
    let folder = folder_of(&[("a.jsonl", text.trim_end().as_bytes())]);
    let [one, four] =
        ["1", "4"].map(|jobs| json(&run(&["sum", "--json", "--jobs", jobs], [folder.path()])));
    assert_eq!((total(&one), &one["issues"][0]["line"]), (15_030, &json!(601_607)));
    assert_eq!(one, four);
}

#[test]
fn a_large_file_is_refused_at_its_first_bad_line() {
    let text = ["a", "b", "c", "d"].map(|name| steps(name, 500, 9000) + "{\"cut\n").concat();
    let folder = folder_of(&[("a.jsonl", text.as_bytes())]);
    let output = run(&["sum", "--strict", "--jobs", "4"], [folder.path().join("a.jsonl")]);
    assert_refused(&output, "a.jsonl:1001:");
}

/// A copy of the store in WAL mode, with one more step that is only in the log.
fn live_store(folder: &Path) -> Connection {
    let path = folder.join("opencode.db");
    fs::write(&path, fs::read(corpus(STORE)).unwrap()).unwrap();
    let writer = Connection::open(path).unwrap();
    writer
        .execute_batch(
            "PRAGMA journal_mode = WAL;
             INSERT INTO part SELECT id || 'x', message_id, session_id, time_created, time_updated, data
             FROM part WHERE data ->> '$.tokens.total' = 10128;",
        )
        .unwrap();
    writer
}

#[test]
fn the_store_is_read_with_its_log_and_left_untouched() {
    let (live, copy) =
        (folder_of(&[]), tempfile::Builder::new().prefix("a b?#%41").tempdir().unwrap());
    let writer = live_store(live.path());
    let check = |folder: &Path| {
        let contents = || {
            let files = common::files(folder).into_iter();
            // Readers share the index, and closing a second handle would drop the writer's locks.
            files.map(|path| (path.metadata().unwrap().len(), path)).collect::<Vec<_>>()
        };
        let before = contents();
        assert_eq!(total(&sum([folder])), 20_691 + 10_128);
        assert_eq!(contents(), before);
    };
    check(live.path());
    for name in ["opencode.db", "opencode.db-wal"] {
        fs::copy(live.path().join(name), copy.path().join(name)).unwrap();
    }
    check(copy.path());
    drop(writer);
    check(live.path());
}

#[test]
fn a_damaged_or_foreign_database_is_never_a_clean_result() {
    let store = fs::read(corpus(STORE)).unwrap();
    let folder = folder_of(&[("cut/opencode.db", &store[..store.len() / 2])]);
    assert_eq!(sum([folder.path()])["usage"]["coverage"], "partial");
    let foreign = folder.path().join("foreign.db");
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    assert_refused(&run(&["sum"], [foreign]), "unrecognised-format");
}

#[test]
fn a_bomb_of_repeated_turns_is_refused_and_an_endless_line_is_refused_at_once() {
    let bomb =
        zstd::encode_all("{\"type\":\"turn.started\"}\n".repeat(110_000).as_bytes(), 1).unwrap();
    let folder = folder_of(&[("a.jsonl.zst", &bomb)]);
    assert_refused(&run(&["sum"], common::files(folder.path())), "at most 100,000");
    #[cfg(unix)]
    assert_refused(&run(&["sum", "--strict"], ["/dev/zero"]), "oversized-event: /dev/zero:1");
}

#[test]
fn a_ruined_or_newer_capture_in_a_folder_is_a_gap_and_is_not_skipped() {
    let newer = br#"{"schemaVersion":2,"eventId":"e","attemptId":"a","type":"item"}"#;
    for bad in [("rollout-2026-09-01.jsonl", &[0; 99][..]), ("b.jsonl", newer)] {
        let folder = folder_of(&[("a.jsonl", steps("a", 1, 0).as_bytes()), bad]);
        assert_eq!(codes(&sum([folder.path()])), ["unrecognised-format"]);
        assert_refused(&run(&["sum", "--strict"], [folder.path()]), "unrecognised-format");
    }
}

#[test]
fn history_that_cannot_be_read_is_a_gap() {
    let folder = folder_of(&[("cut.jsonl.gz", &gzip(&steps("a", 1, 0))[..20])]);
    let job = corpus("codex/0.177.3/resume/exec-2.jsonl");
    for history in [folder.path(), Path::new("absent.jsonl")] {
        let output = run(&["sum", "--json", "--keep-going", "--after"], [history, &job]);
        assert_eq!(json(&output)["usage"]["coverage"], "partial", "{history:?}");
    }
}

#[test]
fn a_capture_given_as_a_list_of_files_is_not_printed() {
    let folder = folder_of(&[("list", br#"12:00 {"type":"text","text":"secret"}"#)]);
    let output = run(&["sum", "--keep-going", "--files-from"], [folder.path().join("list")]);
    assert_refused(&output, "entry 1 is JSON, not a path");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("secret"));
}

#[test]
fn bytes_that_are_no_text_are_named_as_such() {
    let folder = folder_of(&[("run.jsonl.xz", b"\xfd7zXZ\0\0\x04")]);
    assert_refused(&run(&["sum"], [folder.path().join("run.jsonl.xz")]), "Only zstd and gzip");
}

#[test]
fn a_store_that_breaks_off_is_fatal_under_strict() {
    let folder = folder_of(&[]);
    let damage = "PRAGMA foreign_keys = OFF; UPDATE message SET id = NULL WHERE id = (SELECT max(id) FROM message)";
    live_store(folder.path()).execute_batch(damage).unwrap();
    assert!(codes(&sum([folder.path()])).contains(&"source-gap"));
    assert_refused(&run(&["sum", "--strict"], [folder.path()]), "unreadable-input");
}
