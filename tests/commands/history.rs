//! The history outlives the logs, counts nothing twice, and never overrules a log.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use truetally::ledger::History;
use truetally::read::{Reader, Search};

use crate::common::{claude_reply, corpus, files, json, result, scenarios, text, truetally};

const TRANSCRIPT: &str = ".claude/projects/-p/s.jsonl";

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn history(&self) -> PathBuf {
        let folder =
            if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
        self.path(folder).join("truetally/history.db")
    }

    fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn run_with(&self, words: &str, variables: &[(&str, &str)]) -> Output {
        let mut command = truetally();
        command.current_dir(&self.0).env("HOME", self.0.path()).env("TZ", "UTC");
        command.envs(variables.iter().copied()).args(words.split_whitespace()).output().unwrap()
    }

    fn run(&self, words: &str) -> Output {
        self.run_with(words, &[])
    }

    fn sum(&self, flags: &str) -> Value {
        json(&self.run(&format!("sum --local --json {flags}")))
    }

    /// The total, and the part of it that comes from logs that are gone.
    fn totals(&self) -> (u64, u64) {
        let summary = self.sum("");
        (total(&summary), summary["goneTokens"].as_u64().unwrap_or(0))
    }

    #[track_caller]
    fn assert_sound(&self) {
        let verdict = self.run("ledger verify --history");
        assert!(verdict.status.success(), "{verdict:?}");
    }
}

fn total(summary: &Value) -> u64 {
    summary["usage"]["totalTokens"].as_u64().unwrap_or(0)
}

fn stderr(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

/// Sleeps until the files' stamps are old enough for the cache to trust them.
fn let_stamps_settle() {
    std::thread::sleep(Duration::from_millis(30));
}

fn replies(session: &str, ids: &str) -> String {
    let reply = |(nth, id)| {
        claude_reply(session, id, format!("2026-12-26T10:00:{nth:02}Z"), json!({"cwd": "/p"}))
    };
    ids.split(' ').enumerate().map(reply).collect()
}

/// The runtime's own records in a scenario, each with the path that it has in a home.
fn logs_of(scenario: &Path) -> Vec<(PathBuf, PathBuf)> {
    let homes = [
        ("projects", ".claude"),
        ("sessions", ".codex"),
        ("tmp", ".gemini"),
        ("opencode.db", ".local/share/opencode"),
    ];
    let in_home = |file: PathBuf| {
        let name = file.strip_prefix(scenario).unwrap();
        let (_, folder) = homes.iter().find(|(top, _)| name.starts_with(top))?;
        Some((Path::new(folder).join(name), file))
    };
    files(scenario).into_iter().filter_map(in_home).collect()
}

#[test]
fn answers_that_are_added_up_in_parts_equal_those_of_the_whole() {
    let home = Home::new();
    for (name, file) in scenarios().iter().flat_map(|scenario| logs_of(scenario)) {
        home.write(name, fs::read(file).unwrap());
    }
    let_stamps_settle();
    for flags in [
        "",
        "--by month,model --cost",
        "--by session --cost",
        "--by project,provider",
        "--by turn",
        "--by hour --timezone Asia/Kolkata",
        "--by hour --timezone America/Chicago",
        "--by day --since 2026-12-25T15:16:10Z --until 2026-12-26T21:10:00Z --cost",
        "--by day --since 2026-12-25T15:16:40Z --until 2026-12-26T21:13:35Z --cost",
        "--by model --only runtime=codex",
    ] {
        let whole = home.sum(&format!("{flags} --no-history --no-cache"));
        assert!(total(&whole) > 0);
        assert_eq!(home.sum(flags), whole, "{flags}");
        assert_eq!(home.sum(flags), whole, "{flags}, from the cache");
    }
    for words in ["why --json", "why 01a2adc5-ac64 --json", "statusline --since 2026-12-01"] {
        let whole = home.run(&format!("{words} --no-history"));
        assert!(whole.status.success(), "{whole:?}");
        assert_eq!(home.run(words).stdout, whole.stdout, "{words}");
    }
    home.assert_sound();
}

#[test]
fn deleting_the_logs_of_any_recording_one_by_one_changes_no_result() {
    let mut rng = Rng::with_seed(1);
    for scenario in scenarios() {
        let home = Home::new();
        let mut logs = logs_of(&scenario);
        for (name, file) in &logs {
            home.write(name, fs::read(file).unwrap());
        }
        if logs.is_empty() {
            continue;
        }
        let before = home.sum("");
        rng.shuffle(&mut logs);
        for (name, _) in logs {
            fs::remove_file(home.path(&name)).unwrap();
            assert_eq!(result(&home.sum("")), result(&before), "{scenario:?} without {name:?}");
        }
        assert_eq!(home.sum("")["goneTokens"].as_u64().unwrap_or(0), total(&before));
        assert_eq!(result(&home.sum("--skim")), result(&before), "{scenario:?}");
    }
}

/// A log of a recording, of which an agent has written a part.
struct Log {
    name: PathBuf,
    text: Vec<u8>,
    written: usize,
    /// The most that any reading has seen.
    seen: usize,
}

impl Log {
    /// Makes one random change, of a kind that agents make.
    fn change(&mut self, home: &Home, rng: &mut Rng) {
        let _ = fs::remove_file(home.path(&self.name));
        match rng.u8(..8) {
            0 | 1 => {
                self.written = self.seen;
                return;
            }
            2 => self.written = rng.usize(..=self.written),
            3 if self.name.starts_with(".codex") => {
                let name = self.name.file_name().unwrap();
                self.name = Path::new(".codex/archived_sessions").join(name);
                self.written = rng.usize(self.seen..=self.text.len());
            }
            _ => self.written = rng.usize(self.seen..=self.text.len()),
        }
        self.seen = self.seen.max(self.written);
        home.write(&self.name, &self.text[..self.written]);
    }
}

#[test]
fn no_history_of_appends_moves_rewinds_and_deletions_loses_or_doubles_usage() {
    let recordings = [
        "claude/2.1.358/fork",
        "claude/2.1.358/subagent",
        "claude/2.0.77/fork",
        "codex/0.120.0/subagent_forked",
        "codex/0.177.3/app_revert",
        "codex/0.177.3/fork",
        "gemini/0.72.0/resume",
        "gemini/0.72.0/sub_agent",
    ];
    for (seed, recording) in (0..).zip(recordings) {
        let (home, seen, mut rng) = (Home::new(), Home::new(), Rng::with_seed(seed));
        let log = |(name, file): (_, PathBuf)| Log { name, text: text(&file), written: 0, seen: 0 };
        let mut logs: Vec<_> = logs_of(&corpus(recording)).into_iter().map(log).collect();
        logs.retain(|log| log.name.extension().unwrap() == "jsonl" && !log.text.is_empty());
        let first_names: Vec<_> = logs.iter().map(|log| log.name.clone()).collect();
        home.write(&logs[0].name, "");
        for step in 0..25 {
            let nth = rng.usize(..logs.len());
            logs[nth].change(&home, &mut rng);
            seen.write(&first_names[nth], &logs[nth].text[..logs[nth].seen]);
            if rng.bool() {
                let_stamps_settle();
            }
            let found = home.sum("");
            let most = total(&seen.sum("--no-history --no-cache"));
            // A log that is cut within a reply says less about it, and the log wins.
            if logs.iter().all(|log| log.written == log.seen) && !recording.starts_with("claude") {
                assert_eq!(total(&found), most, "{recording}, step {step}");
            }
            assert!(total(&found) <= most, "{recording}, step {step}");
            assert_eq!(result(&found), result(&home.sum("--no-cache")), "{recording}, step {step}");
        }
        for log in &logs {
            home.write(&log.name, &log.text);
        }
        let whole = home.sum("--no-history");
        assert_eq!(home.sum(""), whole, "{recording}");
        for log in &logs {
            fs::remove_file(home.path(&log.name)).unwrap();
        }
        assert_eq!(result(&home.sum("")), result(&whole), "{recording}");
        home.assert_sound();
    }
}

#[test]
fn a_rewound_request_stays_and_an_edited_one_is_what_its_log_says() {
    let home = Home::new();
    home.write(TRANSCRIPT, replies("s", "a b c") + r#"{"type":"assistant","mess"#);
    assert_eq!(home.totals(), (330, 0));
    home.write(TRANSCRIPT, replies("s", "a d"));
    assert_eq!(home.totals(), (440, 220));
    assert_eq!(home.sum("")["issues"], json!([]));
    home.write(TRANSCRIPT, replies("s", "a d b").replace(":100", ":50"));
    assert_eq!(home.totals(), (290, 110));
    fs::remove_dir_all(home.path(".claude")).unwrap();
    assert_eq!(home.totals(), (290, 290));
    let text = String::from_utf8(home.run("sum --local").stdout).unwrap();
    assert!(text.contains("From logs that are gone: 290 tokens (100%)."), "{text}");
    assert_eq!(total(&json(&home.run("why --json"))), 290);
    assert_eq!(total(&home.sum("--since 2026-12-26T10:00:02Z")), 170);
    assert_eq!(total(&home.sum("--task t --by task")["groups"][0]), 290);
    home.assert_sound();
}

#[test]
fn a_session_that_was_deleted_from_a_store_stays() {
    let home = Home::new();
    let store = ".local/share/opencode/opencode.db";
    home.write(store, fs::read(corpus("opencode/1.19.5/attach/opencode.db")).unwrap());
    let before = home.sum("");
    let database = rusqlite::Connection::open(home.path(store)).unwrap();
    database
        .execute_batch(
            "DELETE FROM event; DELETE FROM part; DELETE FROM message; DELETE FROM session",
        )
        .unwrap();
    drop(database);
    assert!(total(&before) > 0);
    assert_eq!(home.totals(), (total(&before), total(&before)));
}

#[test]
fn a_deleted_log_counts_only_where_its_folder_is_read() {
    let home = Home::new();
    home.write("one/projects/-p/s.jsonl", replies("s", "a b"));
    home.write("two/projects/-p/t.jsonl", replies("t", "c"));
    std::os::unix::fs::symlink("one", home.path("link")).unwrap();
    let total_in = |folder| {
        total(&json(&home.run_with("sum --local --json", &[("CLAUDE_CONFIG_DIR", folder)])))
    };
    assert_eq!(["one", "two"].map(total_in), [220, 110]);
    fs::remove_dir_all(home.path("one/projects")).unwrap();
    assert_eq!(["one", "two", "link"].map(total_in), [220, 110, 220]);
    assert_eq!(total(&json(&home.run("sum --json one two"))), 110);
}

#[test]
fn the_history_is_announced_once_is_private_and_can_be_turned_off() {
    let home = Home::new();
    home.write(TRANSCRIPT, replies("s", "a"));
    home.run("sum --local --no-history");
    home.run("statusline");
    home.run_with("sum --local", &[("CI", "true")]);
    home.run_with("sum --local", &[("TRUETALLY_HISTORY", "off")]);
    assert!(!home.history().exists());

    let first = home.run_with("sum --local --history", &[("CI", "true")]);
    assert!(stderr(&first).contains(home.history().to_str().unwrap()), "{first:?}");
    assert_eq!(stderr(&home.run("sum --local")), "");
    assert_eq!(home.history().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    home.write(TRANSCRIPT, replies("s", "a b"));
    home.run("statusline");
    home.write(TRANSCRIPT, replies("s", "c"));
    assert_eq!(total(&home.sum("--no-history")), 110);
    assert_eq!(home.totals(), (330, 220));
}

#[test]
fn a_locked_or_damaged_history_costs_one_line_and_is_never_replaced() {
    let home = Home::new();
    home.write(TRANSCRIPT, replies("s", "a b"));
    home.sum("");
    home.write(TRANSCRIPT, replies("s", "a c"));
    let answer = |words| {
        let output = home.run(words);
        assert_eq!(stderr(&output).lines().count(), 1, "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let writer = rusqlite::Connection::open(home.history()).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(answer("statusline --since 2026-12-01").starts_with("330 tokens"));
    drop(writer);
    assert_eq!(home.totals(), (330, 110));

    for damaged in [&b"not a database, though long enough to be read as one"[..], b""] {
        fs::write(home.history(), damaged).unwrap();
        let summary = answer("sum --local --json");
        assert!(summary.contains(r#""totalTokens":220"#) && summary.contains("history could not"));
        assert_eq!(fs::read(home.history()).unwrap(), damaged);
    }
}

#[test]
fn a_forgotten_session_is_gone_unless_its_log_brings_it_back() {
    let home = Home::new();
    home.write(TRANSCRIPT, replies("session-1", "a b"));
    home.write(".claude/projects/-p/t.jsonl", replies("other-2", "c"));
    let_stamps_settle();
    home.sum("--cache elsewhere");
    fs::remove_file(home.path(TRANSCRIPT)).unwrap();
    assert_eq!(total(&home.sum("--cache elsewhere")), 330);
    let forget =
        |id| json(&home.run(&format!("ledger forget --history --session {id} --yes --json")));

    let gone = forget("session");
    assert_eq!([&gone["tokens"], &gone["stillOnDisk"]], [220, 0]);
    assert!(memchr::memmem::find(&fs::read(home.history()).unwrap(), b"s.jsonl").is_none());
    assert_eq!(total(&home.sum("--cache elsewhere")), 110);
    assert_eq!(forget("other")["stillOnDisk"], 1);
    assert_eq!(total(&home.sum("--cache elsewhere")), 110);
    fs::remove_dir_all(home.path(".claude")).unwrap();
    assert_eq!(home.totals(), (110, 110));
}

#[test]
fn facts_that_are_added_count_once_beside_the_logs() {
    let home = Home::new();
    home.write(TRANSCRIPT, replies("s", "a b"));
    for ids in ["a b c", "a b c", "a b c d"] {
        home.write("sent.jsonl", replies("s", ids));
        let state = Reader::new(Default::default()).read(&Search::new([home.path("sent.jsonl")]));
        History::at(home.history()).add(&state.unwrap()).unwrap();
        assert_eq!(home.totals(), (110 * ids.split(' ').count() as u64, 0));
    }
    home.assert_sound();
}

#[cfg(target_os = "linux")]
#[test]
fn after_an_append_only_the_family_of_that_log_is_opened() {
    let home = Home::new();
    home.write(TRANSCRIPT, replies("s", "a"));
    let filler =
        format!("{}\n", json!({"type": "summary", "summary": "x".repeat(900)})).repeat(900);
    for name in ["t", "u", "v"] {
        home.write(format!(".claude/projects/-p/{name}.jsonl"), replies(name, name) + &filler);
    }
    let_stamps_settle();
    home.sum("--by day");
    home.write(TRANSCRIPT, replies("s", "a b"));
    // Linux adds what a child has read to its parent's count, once the parent has waited for it.
    let script = "\"$0\" sum --local --by day --json; grep rchar /proc/$$/io";
    let mut shell = std::process::Command::new("/bin/sh");
    shell.env_clear().env("HOME", home.0.path()).env("TZ", "UTC");
    let output = shell.args(["-c", script, env!("CARGO_BIN_EXE_truetally")]).output().unwrap();
    let (summary, bytes) = str::from_utf8(&output.stdout).unwrap().split_once("rchar:").unwrap();
    assert_eq!(total(&serde_json::from_str(summary).unwrap()), 550);
    assert!(bytes.trim().parse::<usize>().unwrap() < filler.len(), "{bytes}");
}

#[test]
fn a_ledger_keeps_one_reading_of_a_chat_that_is_written_anew_at_each_step() {
    let home = Home::new();
    let (_, file) = logs_of(&corpus("gemini/0.38.2/resume")).into_iter().next_back().unwrap();
    let chat: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    for length in 2..=chat["messages"].as_array().unwrap().len() {
        let mut start = chat.clone();
        start["messages"].as_array_mut().unwrap().truncate(length);
        let keys = ["sessionId", "projectHash", "startTime", "lastUpdated", "messages"];
        let members = keys.map(|key| format!("\"{key}\":{}", start[key]));
        home.write("session-1.json", format!("{{{}}}", members.join(",")));
        assert!(home.run("ledger import session-1.json").status.success());
    }
    assert_eq!(json(&home.run("ledger verify --json"))["captures"], 1);
    let (kept, read) = (home.run("ledger show --json"), home.run("sum session-1.json --json"));
    assert_eq!(result(&json(&kept)), result(&json(&read)));
}
