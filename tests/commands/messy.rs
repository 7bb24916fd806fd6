//! Gives one table of oddly saved and damaged files to every command that reads captures.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::Value;

use crate::common::{codes, corpus, json};
use crate::ledger_support::step;
use crate::live::{self, FUTURE, Rollout, command, exec_end, exec_start};

/// A name, a file's bytes, and the total and the gaps that they must give.
type Case = (&'static str, Vec<u8>, u64, &'static [&'static str]);

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd_long(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(31).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// `text` holds two requests of 10 and 20 tokens.
fn saved(text: &str) -> Vec<Case> {
    let (bytes, marked) = (text.as_bytes(), format!("\u{feff}{text}"));
    let (first, second) = bytes.split_at(50);
    let packed = gzip(bytes);
    let events: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    let each = |spell: fn(&Value) -> String| events.iter().map(spell).collect::<String>().into();
    vec![
        ("clean", bytes.into(), 30, &[]),
        ("byte-order mark", marked.clone().into(), 30, &[]),
        ("UTF-16", marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), 30, &[]),
        ("CRLF and blank lines", text.replace('\n', "\r\n\r\n").into(), 30, &[]),
        ("no last newline", text.trim_end().into(), 30, &[]),
        ("colour codes", format!("\x1b[32mstarting\x1b[0m\n{text}").into(), 30, &[]),
        ("jq .", each(|event| format!("{event:#}\n")), 30, &[]),
        ("jq -s .", format!("{:#}", Value::from(events.clone())).into(), 30, &[]),
        ("jq -sc .", Value::from(events.clone()).to_string().into(), 30, &[]),
        ("events with lone CRs", each(|event| format!("data: {event}\r\r")), 30, &[]),
        (
            "events over several data lines",
            each(|event| format!("data: {}\n\n", format!("{event:#}").replace('\n', "\ndata: "))),
            30,
            &[],
        ),
        (
            "comments between data lines",
            each(|event| {
                format!("data: {}\n\n", format!("{event:#}").replace('\n', "\n: ping\ndata: "))
            }),
            30,
            &[],
        ),
        ("torn line", format!("{text}{}", &text[..30]).into(), 30, &["malformed-line"]),
        ("zstd", zstd::encode_all(bytes, 1).unwrap(), 30, &[]),
        ("zstd --long=31", zstd_long(bytes), 30, &[]),
        ("joined gzip", [gzip(first), gzip(second)].concat(), 30, &[]),
        ("zero-padded gzip", [&packed[..], &[0; 700]].concat(), 30, &[]),
        ("cut gzip", packed[..packed.len() - 4].into(), 30, &["source-gap"]),
    ]
}

fn output(home: &Path, words: &[&str], stdin: Option<&str>) -> Output {
    let stdin = stdin.map_or(Stdio::null(), |name| fs::File::open(home.join(name)).unwrap().into());
    command(home, words).stdin(stdin).output().unwrap()
}

/// The summary that each command gives of `path`, which may be `-` for the file `stdin`.
fn summaries(home: &Path, path: &str, stdin: Option<&str>) -> [(&'static str, Value); 4] {
    let run = |words: &[&str]| output(home, words, stdin);
    let followed = match stdin {
        Some(_) => run(&["follow", "--json", path]),
        None => run(&["follow", "--json", "--idle-exit=0", path]),
    };
    let followed = crate::common::json_lines(&followed).pop().unwrap();
    fs::write(home.join("state"), run(&["scan", path]).stdout).unwrap();
    let ledger = format!("--ledger={}.db", stdin.is_some());
    run(&["ledger", "import", path, &ledger]);
    [
        ("sum", json(&run(&["sum", "--json", path]))),
        ("follow", followed),
        ("scan", json(&run(&["merge", "--json", "state"]))),
        ("ledger", json(&run(&["ledger", "show", "--json", &ledger]))),
    ]
}

#[track_caller]
fn check(summary: &Value, total: u64, gaps: &[&str], what: &str) {
    let found = (summary["usage"]["totalTokens"].as_u64(), codes(summary));
    assert_eq!(found, (Some(total), gaps.to_vec()), "{what}");
}

#[test]
fn a_file_reads_alike_in_every_command_however_it_was_saved() {
    let mut rollout = Rollout::new("own", None, FUTURE);
    let text = rollout.begin(FUTURE).spend(10).spend(20).complete().text().to_owned();
    for (name, bytes, total, gaps) in saved(&text) {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        live::append(&home.join("logs/rollout-own.jsonl"), &bytes, 4096);
        for (path, stdin) in [("logs", None), ("-", Some("logs/rollout-own.jsonl"))] {
            for (command, summary) in summaries(home, path, stdin) {
                check(&summary, total, gaps, &format!("{name}: {command} {path}"));
            }
        }
        fs::write(home.join("stream"), exec_start("own") + &exec_end(30)).unwrap();
        let agent = "mkdir .codex; mv logs .codex/sessions; cat stream";
        output(home, &["run", "--summary=summary", "--", "sh", "-c", agent], None);
        let summary = fs::read_to_string(home.join("summary")).unwrap().parse().unwrap();
        check(&summary, total, gaps, &format!("{name}: run"));
    }
}

fn close(path: &Path, mode: u32) {
    fs::create_dir_all(path.join("inner")).unwrap();
    fs::write(path.join("inner/hidden.jsonl"), step("h", "h", 5)).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn a_bad_entry_in_a_folder_costs_only_itself_in_every_command() {
    const UNREADABLE: &[&str] = &["unreadable-input"];
    type Spoil = fn(&Path);
    let mut cases: Vec<(&str, Spoil, &[&str])> = vec![
        ("no capture", |at| fs::write(at.join("a.jsonl"), "{\"a\":1}\n").unwrap(), &[]),
        ("broken link to nothing much", |at| symlink("gone", at.join("README")).unwrap(), &[]),
        ("broken link to a capture", |at| symlink("gone", at.join("a.jsonl")).unwrap(), UNREADABLE),
        ("broken link to sessions", |at| symlink("gone", at.join("sessions")).unwrap(), UNREADABLE),
        (
            "log of a lost store",
            |at| fs::write(at.join("opencode.db-wal"), "x").unwrap(),
            UNREADABLE,
        ),
        (
            "packed store",
            |at| fs::write(at.join("opencode.db.gz"), gzip(b"SQLite format 3\0\x01\xff")).unwrap(),
            &["unrecognised-format"],
        ),
        (
            "two formats",
            |at| fs::write(at.join("a.jsonl"), step("a", "a", 1) + &exec_start("a")).unwrap(),
            &["mixed-interfaces"],
        ),
        (
            "largest total",
            |at| fs::write(at.join("a.jsonl"), step("a", "a", (1 << 53) - 1)).unwrap(),
            &["overflow"],
        ),
        (
            "chain of double links",
            |at| {
                for nth in 0..26 {
                    fs::create_dir(at.join(format!("d{nth}"))).unwrap();
                    for link in ["a", "b"].iter().filter(|_| nth > 0) {
                        symlink(format!("../d{nth}"), at.join(format!("d{}/{link}", nth - 1)))
                            .unwrap();
                    }
                }
            },
            &[],
        ),
    ];
    if live::has_permissions_enforced() {
        cases.extend::<[(_, Spoil, _); 4]>([
            (
                "file in a folder that may not be entered",
                |at| {
                    live::append(&at.join("closed/hidden.jsonl"), step("h", "h", 5).as_bytes(), 99);
                    fs::set_permissions(at.join("closed"), PermissionsExt::from_mode(0o444))
                        .unwrap();
                },
                UNREADABLE,
            ),
            ("folder that may not be listed", |at| close(&at.join("closed"), 0o000), UNREADABLE),
            ("folder that may not be entered", |at| close(&at.join("closed"), 0o444), UNREADABLE),
            (
                "link into a closed folder",
                |at| {
                    close(&at.join("../closed"), 0o000);
                    symlink("../closed/inner", at.join("link")).unwrap();
                },
                UNREADABLE,
            ),
        ]);
    }
    for (name, spoil, gaps) in cases {
        let home = tempfile::tempdir().unwrap();
        let (home, logs) = (home.path(), home.path().join("logs"));
        live::append(&logs.join("good.jsonl"), step("g", "g", 30).as_bytes(), 4096);
        spoil(&logs);
        for (command, summary) in summaries(home, "logs", None) {
            // The ledger refuses what would leave it without a total, and keeps no trace of that.
            let gaps = if command == "ledger" && gaps == ["overflow"] { &[] } else { gaps };
            check(&summary, 30, gaps, &format!("{name}: {command}"));
        }
        for closed in [home.join("closed"), logs.join("closed")] {
            let _ = fs::set_permissions(closed, PermissionsExt::from_mode(0o755));
        }
    }
}

#[test]
fn a_bomb_is_refused_by_every_command_on_stdin() {
    let home = tempfile::tempdir().unwrap();
    let bomb = zstd::encode_all("{\"type\":\"turn.started\"}\n".repeat(110_000).as_bytes(), 1);
    fs::write(home.path().join("bomb"), bomb.unwrap()).unwrap();
    for words in [&["sum"][..], &["follow"], &["scan"], &["ledger", "import"]] {
        let output = output(home.path(), words, Some("bomb"));
        let is_named = String::from_utf8_lossy(&output.stderr).contains("at most 100,000");
        assert!(output.status.code() == Some(2) && is_named, "{words:?}");
    }
}

#[test]
fn a_fault_in_one_local_source_is_a_gap_beside_the_others_totals() {
    let store = fs::read(corpus("opencode/1.2.27/stream_reset/opencode.db")).unwrap();
    let local = |home: &Path, codex_home: &str, words: &[&str]| {
        let mut command = command(home, words);
        let output = command
            .args(["--local", "--json", "--no-history"])
            .env("CODEX_HOME", codex_home)
            .output();
        crate::common::json_lines(&output.unwrap()).pop().unwrap()
    };
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let path = home.join(".local/share/opencode/opencode.db");
    live::append(&path, &store, 4096);
    fs::create_dir(home.join("linked")).unwrap();
    symlink("gone", home.join("linked/sessions")).unwrap();
    for codex_home in ["misspelt", "linked"] {
        let summary = local(home, codex_home, &["sum"]);
        assert_eq!(summary["usage"]["totalTokens"], 20_691);
        for summary in [summary, local(home, codex_home, &["follow", "--idle-exit=0"])] {
            assert!(codes(&summary).contains(&"unreadable-input"), "{codex_home}: {summary}");
        }
    }
    Rollout::new("a", None, FUTURE).begin(FUTURE).spend(7).complete().write(home);
    if live::has_permissions_enforced() {
        let set =
            |mode| fs::set_permissions(path.parent().unwrap(), PermissionsExt::from_mode(mode));
        set(0o111).unwrap();
        assert!(codes(&local(home, ".codex", &["sum"])).contains(&"unreadable-input"));
        set(0o755).unwrap();
    }
    fs::write(&path, "no database").unwrap();
    let summary = local(home, ".codex", &["sum"]);
    assert_eq!((&summary["usage"]["totalTokens"], &summary["ok"]), (&7.into(), &false.into()));
}

#[test]
fn a_pipe_in_place_of_a_stores_log_hangs_nothing() {
    let home = tempfile::tempdir().unwrap();
    let store = fs::read(corpus("opencode/1.2.27/stream_reset/opencode.db")).unwrap();
    live::append(&home.path().join("logs/opencode.db"), &store, 4096);
    let log = home.path().join("logs/opencode.db-wal");
    nix::unistd::mkfifo(&log, nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (command, summary) in summaries(home.path(), "logs", None) {
        assert_eq!(summary["usage"]["totalTokens"], 20_691, "{command}");
    }
}
