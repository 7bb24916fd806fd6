//! The cache saves reading, and never changes an answer.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{corpus, files, json, json_lines, result, streams, text, truetally};

const BINARY: &str = env!("CARGO_BIN_EXE_truetally");
const SECRET: &str = "MARK7q2x";

/// A folder with the captures in `in` and the cache in `cache`.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        fs::create_dir(home.path("in")).unwrap();
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn database(&self) -> PathBuf {
        self.path("cache/truetally-cache.db")
    }

    /// The exit status, stdout and stderr of `truetally WORDS`.
    fn run(&self, words: &str) -> (Option<i32>, String, String) {
        let output = self.output(words);
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code(), out, err)
    }

    fn output(&self, words: &str) -> std::process::Output {
        let mut command = truetally();
        command.current_dir(&self.0).env("HOME", self.0.path()).args(words.split(' '));
        command.output().unwrap()
    }

    #[track_caller]
    fn assert_same(&self, words: &str) {
        let [cached, plain] =
            ["--cache cache", "--no-cache"].map(|flag| self.run(&format!("{words} {flag}")));
        assert_eq!(cached, plain, "{words}");
    }

    fn start_sum(&self) -> std::process::Child {
        let mut command = Command::new(BINARY);
        command.current_dir(&self.0).args(["sum", "--json", "in", "--cache", "cache"]);
        command.stdout(Stdio::piped()).spawn().unwrap()
    }

    /// How many bytes `truetally WORDS` reads, from all files.
    #[cfg(target_os = "linux")]
    fn bytes_read(&self, words: &str) -> u64 {
        // Linux adds what a child has read to its parent's count, once the parent has waited for
        // it.
        let script = format!("\"$0\" {words} > /dev/null; grep rchar /proc/$$/io");
        let mut shell = Command::new("/bin/sh");
        shell.current_dir(&self.0).env_clear().env("HOME", self.0.path());
        let output = shell.args(["-c", &script, BINARY]).output().unwrap();
        str::from_utf8(&output.stdout).unwrap()["rchar:".len()..].trim().parse().unwrap()
    }
}

/// Sleeps until the files' stamps are old enough for the cache to trust them.
fn let_stamps_settle() {
    std::thread::sleep(Duration::from_millis(30));
}

fn append(path: &Path, bytes: &[u8]) {
    File::options().append(true).create(true).open(path).unwrap().write_all(bytes).unwrap();
}

/// `capture` with `megabytes` of stderr after its first line, which makes it worth resuming.
fn padded(capture: &[u8], megabytes: usize) -> Vec<u8> {
    let first = capture.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let noise = format!("{}{SECRET}\n", " ".repeat(50_000)).repeat(20 * megabytes);
    [&capture[..first], noise.as_bytes(), &capture[first..]].concat()
}

/// A rollout in two parts, of which the second has the last request.
fn rollout(megabytes: usize) -> (Vec<u8>, Vec<u8>) {
    let mut start = padded(&text(&streams(&corpus("codex/0.177.3/resume/sessions"))[0]), megabytes);
    let last_turn = memchr::memmem::rfind(&start, b"task_started").unwrap();
    let end = start.split_off(last_turn);
    (start, end)
}

/// Changes a count of tokens, and no length.
fn edit(bytes: &mut [u8], rng: &mut Rng) {
    let counts = [&b"tokens\":"[..], b"\"input\":"].map(|key| {
        memchr::memmem::find_iter(bytes, key).map(|at| at + key.len()).collect::<Vec<_>>()
    });
    if let Some(digit) = rng.choice(counts.concat()).and_then(|at| bytes.get_mut(at)) {
        *digit = if *digit == b'7' { b'8' } else { b'7' };
    }
}

/// Makes one random change to a capture, of a kind that agents, users or log rotation make.
/// `future` holds the bytes that its writer has yet to append.
fn change(path: &mut PathBuf, future: &mut Vec<u8>, sources: &[PathBuf], rng: &mut Rng) {
    let mut bytes = fs::read(&path).unwrap_or_default();
    let is_plain = path.extension().unwrap() == "jsonl";
    match if bytes.is_empty() || !is_plain { 0 } else { rng.u8(..14) } {
        0 => {
            let source = text(rng.choice(sources).unwrap());
            let mut start = if rng.u8(..4) > 0 { padded(&source, 1) } else { source.clone() };
            *future = start.split_off(start.len() - rng.usize(..=source.len()));
            if !is_plain {
                fs::remove_file(&path).unwrap();
                path.set_extension("");
            }
            fs::write(path, start).unwrap();
        }
        1 => {
            future.splice(..0, bytes.split_off(bytes.len().saturating_sub(rng.usize(..3000))));
            fs::write(path, bytes).unwrap();
        }
        2 | 3 => {
            edit(&mut bytes, rng);
            let modified = path.metadata().unwrap().modified().unwrap();
            fs::write(&path, bytes).unwrap();
            File::open(path).unwrap().set_modified(modified).unwrap();
        }
        4 => {
            // An editor saves a longer text under another inode.
            edit(&mut bytes, rng);
            fs::write(path.with_extension("new"), [&bytes[..], b"\n"].concat()).unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        }
        5 => {
            fs::remove_file(&path).unwrap();
            path.set_extension("jsonl.zst");
            fs::write(path, zstd::encode_all(&*bytes, 1).unwrap()).unwrap();
        }
        6 => {
            let old =
                std::mem::replace(path, path.with_file_name(format!("{}.jsonl", rng.u32(..))));
            fs::rename(old, path).unwrap();
        }
        7 => fs::remove_file(path).unwrap(),
        _ => {
            let cut = rng.usize(..=future.len());
            let line_end =
                future[cut..].iter().position(|&byte| byte == b'\n').map(|at| cut + at + 1);
            append(path, future.drain(..line_end.filter(|_| rng.bool()).unwrap_or(cut)).as_slice());
        }
    }
}

/// Calls `check` after each of `steps` random changes to a folder.
fn play_history(seed: u64, steps: usize, mut check: impl FnMut(&Home, &mut Rng)) {
    let (home, mut rng, sources) = (Home::new(), Rng::with_seed(seed), streams(&corpus("")));
    let mut captures = ["in/a.jsonl", "in/b.jsonl"].map(|name| (home.path(name), Vec::new()));
    for _ in 0..steps {
        let (path, future) = rng.choice(&mut captures).unwrap();
        change(path, future, &sources, &mut rng);
        if rng.u8(..4) > 0 {
            let_stamps_settle();
        }
        check(&home, &mut rng);
    }
    for path in files(home.0.path()).iter().filter(|path| !path.starts_with(home.path("in"))) {
        assert!(memchr::memmem::find(&fs::read(path).unwrap(), SECRET.as_bytes()).is_none());
    }
}

#[test]
fn no_history_of_changes_makes_a_cached_answer_differ() {
    const QUESTIONS: [&str; 6] = [
        "sum --json in --by project,model --cost",
        "sum --json in --since 2026-12-25T15:16:10Z",
        "sum --json in --task t --skim",
        "sum --json in --strict",
        "sum --json in --max-event-bytes 2000 --on-reset new-epoch",
        "export in",
    ];
    for seed in 0..3 {
        play_history(seed, 30, |home, rng| {
            home.assert_same("sum --json in");
            let again = rng.choice(QUESTIONS).filter(|_| rng.bool());
            home.assert_same(again.unwrap_or("sum --json in"));
        });
    }
}

#[test]
fn no_history_of_changes_makes_a_resumed_import_differ() {
    play_history(7, 30, |home, _| {
        let [resumed, whole] = [("a.db", ""), ("b.db", " --no-cache")].map(|(ledger, flag)| {
            let receipt = home.run(&format!("ledger import in --ledger {ledger}{flag}"));
            let database = rusqlite::Connection::open(home.path(ledger)).unwrap();
            let query = "SELECT group_concat(sha256 ORDER BY sha256) FROM provenance";
            let hashes: Option<String> = database.query_one(query, [], |row| row.get(0)).unwrap();
            let summary = json(&home.output(&format!("ledger show --json --ledger {ledger}")));
            (receipt, hashes, result(&summary))
        });
        assert_eq!(resumed, whole);
    });
}

#[test]
fn every_recording_gives_the_same_report_from_the_cache() {
    let home = Home::new();
    std::os::unix::fs::symlink(corpus(""), home.path("corpus")).unwrap();
    for words in ["sum --json", "sum --json --by session --cost", "scan"] {
        let words = format!("{words} corpus");
        home.run(&format!("{words} --cache cache"));
        home.assert_same(&words);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_unchanged_file_is_not_read_and_a_grown_one_only_once() {
    let commands = [
        "sum in --cache cache",
        "ledger import in --ledger ledger.db",
        "follow in --cache cache --idle-exit 0",
    ];
    for words in commands {
        let (home, (start, end)) = (Home::new(), rollout(10));
        fs::write(home.path("in/a.jsonl"), &start).unwrap();
        let_stamps_settle();
        assert!(home.bytes_read(words) > start.len() as u64, "{words}");
        assert!(home.bytes_read(words) < 300_000, "{words}");
        append(&home.path("in/a.jsonl"), &end);
        // The old bytes are checked, and a ledger does not read them a second time for its hash.
        assert!(home.bytes_read(words) < start.len() as u64 + 1_000_000, "{words}");
    }
}

#[test]
fn an_edit_of_the_same_length_is_seen_anywhere_in_a_file_that_also_grew() {
    use crate::ledger_support::step;

    // The larger file is decoded in segments, whose checksums must combine.
    for megabytes in [2, 18] {
        let home = Home::new();
        let (path, noise) = (home.path("in/a.jsonl"), padded(b"", megabytes));
        let (early, late) = noise.split_at(noise.len() / 20 / megabytes * 7);
        let write = |total, blank_lines: &[u8]| {
            let [first, edited] = [step("s", "a", 10), step("s", "b", total)];
            fs::write(
                &path,
                [first.as_bytes(), early, edited.as_bytes(), late, blank_lines].concat(),
            )
            .unwrap();
            let_stamps_settle();
        };
        let total = || {
            json(&home.output("sum --json in --jobs 2 --cache cache"))["usage"]["totalTokens"]
                .clone()
        };
        write(100, b"");
        assert_eq!(total(), 110);
        write(900, b"\n");
        assert_eq!(total(), 910);

        // A checksum that did not match the unedited bytes would cost a second pass over them.
        #[cfg(target_os = "linux")]
        for _ in 0..2 {
            append(&path, b"\n");
            let read = home.bytes_read("sum --json in --jobs 2 --cache cache");
            assert!(read < noise.len() as u64 + 500_000, "{read}");
        }
    }
}

#[test]
fn following_starts_from_the_cache_and_ends_like_a_replay() {
    let (home, (start, end)) = (Home::new(), rollout(1));
    for part in [&start[..], &end[..end.len() / 2], &end[end.len() / 2..], b""] {
        append(&home.path("in/a.jsonl"), part);
        let_stamps_settle();
        let lines = json_lines(&home.output("follow in --json --cache cache --idle-exit 0"));
        let replay = json(&home.output("sum in --json"));
        assert_eq!(result(lines.last().unwrap()), result(&replay));
        assert_eq!(lines[0]["usage"]["totalTokens"], replay["usage"]["totalTokens"]);
    }
}

#[test]
fn only_the_users_own_folders_are_cached_unasked_and_only_for_their_owner() {
    let home = Home::new();
    fs::create_dir_all(home.path(".codex/sessions")).unwrap();
    fs::write(home.path(".codex/sessions/a.jsonl"), rollout(0).0).unwrap();
    let folder = home.path(if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" });
    for words in ["sum .codex", "sum --local --no-cache", "statusline --no-cache", "--no-cache"] {
        assert_ne!(home.run(words).0, Some(2), "{words}");
        assert!(!folder.exists(), "{words}");
    }
    for words in ["sum --local", "statusline"] {
        home.run(words);
        let mode = |name| folder.join(name).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(["truetally", "truetally/truetally-cache.db"].map(mode), [0o700, 0o600]);
        fs::remove_dir_all(&folder).unwrap();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_ledger_is_checked_only_if_something_else_has_touched_it() {
    use crate::ledger_support::step;

    let (home, import) = (Home::new(), "ledger import in --ledger l.db");
    let steps = |name: &str, count| {
        String::from_iter((0..count).map(|nth| step(name, &format!("{name}{nth}"), 10)))
    };
    fs::write(home.path("in/a.jsonl"), steps("a", 3)).unwrap();
    home.run(import);
    // A large table makes the integrity check visible in the count of bytes read.
    let sql =
        |text| rusqlite::Connection::open(home.path("l.db")).unwrap().execute_batch(text).unwrap();
    sql("CREATE TABLE ballast AS SELECT zeroblob(3000000)");
    for (name, is_checked) in [("b", true), ("c", false), ("d", false)] {
        fs::write(home.path(&format!("in/{name}.jsonl")), steps(name, 1)).unwrap();
        assert_eq!(home.bytes_read(import) > 3_000_000, is_checked, "{name}");
    }
    fs::rename(home.path("in/a.jsonl"), home.path("in/moved.jsonl")).unwrap();
    assert_eq!(home.run(import).1, "0 captures added, 1 updated, 3 unchanged.\n");

    let_stamps_settle();
    sql("UPDATE record SET checksum = zeroblob(32) WHERE id = (SELECT max(id) FROM record)");
    assert!(home.run(import).2.contains("checksum"));
}

#[test]
fn forgetting_deletes_the_ledgers_cache() {
    let home = Home::new();
    fs::write(home.path("in/a.jsonl"), rollout(1).0).unwrap();
    home.run("ledger import in --ledger l.db --label a=b");
    assert!(home.path("l.db-cache").exists());
    assert_eq!(home.run("ledger forget --ledger l.db --label a=b --yes").0, Some(0));
    assert!(!home.path("l.db-cache").exists());
}

/// A home with a few rollouts, and the summary of them.
fn archive() -> (Home, Value) {
    let home = Home::new();
    for (nth, path) in streams(&corpus("codex/0.177.3")).iter().enumerate().take(20) {
        fs::write(home.path(&format!("in/{nth}.jsonl")), text(path)).unwrap();
    }
    let_stamps_settle();
    let summary = json(&home.output("sum --json in"));
    (home, summary)
}

#[test]
fn a_cache_that_is_damaged_or_cannot_be_used_costs_only_time() {
    let ((home, expected), mut rng) = (archive(), Rng::with_seed(1));
    let check = || assert_eq!(json(&home.output("sum --json in --cache cache")), expected);
    check();
    let sound = fs::read(home.database()).unwrap();
    for round in 0..30 {
        let mut bytes = sound.clone();
        match round % 3 {
            0 => bytes.truncate(rng.usize(..sound.len())),
            1 => (0..40).for_each(|_| bytes[rng.usize(..sound.len())] = rng.u8(..)),
            _ => rng.fill(&mut bytes[4096 * (round / 3 % 4)..][..4096]),
        }
        fs::write(home.database(), bytes).unwrap();
        check();
    }
    fs::write(home.database(), "no database").unwrap();
    (0..2).for_each(|_| check());
    assert!(fs::read(home.database()).unwrap().starts_with(b"SQLite"));

    let lock = rusqlite::Connection::open(home.database()).unwrap();
    lock.execute_batch("BEGIN EXCLUSIVE").unwrap();
    check();
    drop(lock);
    fs::remove_file(home.database()).unwrap();
    assert!(Command::new("mkfifo").arg(home.database()).status().unwrap().success());
    check();
    fs::remove_dir_all(home.path("cache")).unwrap();
    fs::write(home.path("cache"), "a file in place of the folder").unwrap();
    check();

    // No file may grow past 16 KiB, as on a full disk.
    let script = "trap '' XFSZ; ulimit -f 32; exec \"$0\" sum --json in --cache full";
    let full = Command::new("sh").current_dir(&home.0).args(["-c", script, BINARY]).output();
    assert_eq!(json(&full.unwrap()), expected);
}

#[test]
fn writers_that_meet_or_are_killed_cost_only_time() {
    let ((home, expected), mut rng) = (archive(), Rng::with_seed(2));
    let began = Instant::now();
    let all: Vec<_> = (0..8).map(|_| home.start_sum()).collect();
    for child in all {
        assert_eq!(json(&child.wait_with_output().unwrap()), expected);
    }
    let (one_run, mut kills) = (began.elapsed() / 4, 0);
    for round in 0..30 {
        fs::remove_file(home.database()).unwrap();
        let mut child = home.start_sum();
        let (journal, began) = (home.path("cache/truetally-cache.db-journal"), Instant::now());
        // Every other kill is aimed at a transaction.
        let wait = if round % 2 == 0 { one_run.mul_f64(rng.f64()) } else { one_run };
        while began.elapsed() < wait && !(round % 2 == 1 && journal.exists()) {}
        child.kill().unwrap();
        kills += usize::from(child.wait().unwrap().code().is_none());
        assert_eq!(json(&home.start_sum().wait_with_output().unwrap()), expected);
    }
    assert!(kills > 0);
}
