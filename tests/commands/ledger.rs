//! What an import adds to a ledger, and what `show` makes of it.

use std::fs;

use sha2::{Digest, Sha256};

use crate::common::{codes, corpus, files, json, result, run, scenarios, sum, truetally};
use crate::ledger_support::{Scratch, assert_error, counts, step};

const RESUME: &str = "codex/0.177.3/resume";

fn exec(nth: usize) -> Vec<u8> {
    fs::read(corpus(&format!("{RESUME}/exec-{nth}.jsonl"))).unwrap()
}

fn first_lines(bytes: &[u8], count: usize) -> Vec<u8> {
    bytes.split_inclusive(|&byte| byte == b'\n').take(count).flatten().copied().collect()
}

#[test]
fn show_equals_sum_in_any_order_of_import_and_after_the_captures_are_gone() {
    let mut rng = fastrand::Rng::with_seed(6);
    for scenario in scenarios() {
        let scratch = Scratch::new();
        let mut copies: Vec<_> = files(&scenario)
            .iter()
            .filter(|path| !path.ends_with("truth.json"))
            .filter(|path| path.extension().is_some_and(|it| it != "yaml" && it != "md"))
            .filter(|path| !path.to_str().unwrap().ends_with(".meta.json"))
            .filter(|path| !path.iter().any(|part| part == "storage"))
            .map(|path| {
                let name = path.strip_prefix(&scenario).unwrap().to_str().unwrap();
                scratch.write(&format!("in/{name}"), fs::read(path).unwrap())
            })
            .collect();
        let expected = sum([scratch.path("in")]);
        rng.shuffle(&mut copies);
        for copy in copies {
            scratch.command(&["import", "--keep-going"]).arg(copy).output().unwrap();
        }
        fs::remove_dir_all(scratch.path("in")).unwrap();
        assert_eq!(result(&scratch.show(&[])), result(&expected), "{scenario:?}");
        scratch.assert_sound();
    }
}

#[test]
fn importing_again_adds_nothing_however_the_path_is_spelt() {
    let scratch = Scratch::new();
    // With a counter per invocation, a second copy would be a gap.
    let bytes = fs::read(corpus("codex/0.55.0/resume/exec-1.jsonl")).unwrap();
    let path = scratch.write("in/run.jsonl", &bytes);
    assert_eq!(scratch.import(["in/run.jsonl", "in", "--basis=delta"]), [1, 0, 0]);
    let before = scratch.show(&[]);
    for spelling in ["./in/../in/run.jsonl", "in", path.to_str().unwrap()] {
        assert_eq!(scratch.import([spelling]), [0, 0, 1]);
        fs::write(&path, &bytes).unwrap();
    }
    assert_eq!(scratch.show(&[]), before);
    assert_eq!(before["ok"], true);
}

#[test]
fn a_file_that_grows_from_any_point_ends_as_if_it_were_imported_once() {
    let rollout = files(&corpus(&format!("{RESUME}/sessions"))).remove(0);
    let compressed = corpus("codex/0.177.3/large_output/exec-1.jsonl.zst");
    let streams = [&format!("{RESUME}/exec-2.jsonl"), "opencode/1.0.185/multi_step/run-1.jsonl"];
    for original in streams.map(corpus).into_iter().chain([rollout, compressed]) {
        let (scratch, bytes) = (Scratch::new(), fs::read(&original).unwrap());
        for eighths in 0..=8 {
            let path = scratch.write("run.jsonl", &bytes[..bytes.len() * eighths / 8]);
            let expected = if eighths == 0 { [1, 0, 0] } else { [0, 1, 0] };
            assert_eq!(scratch.import([&path]), expected, "{original:?} at {eighths}/8");
            assert_eq!(result(&scratch.show(&[])), result(&sum([path])), "{original:?}");
        }
        scratch.assert_sound();
    }
}

#[test]
fn a_capture_that_is_completed_and_moved_takes_its_old_end_back() {
    let rollout = fs::read(files(&corpus(&format!("{RESUME}/sessions"))).remove(0)).unwrap();
    let exec = fs::read(corpus("codex/0.55.0/resume/exec-1.jsonl")).unwrap();
    for (bytes, cut, name) in [
        (&rollout, rollout.len() - 300, "archive/run.jsonl"),
        (&rollout, rollout.len() - 300, "archive/renamed.jsonl.zst"),
        (&rollout, 50, "run.jsonl.zst"),
        (&exec, exec.len() - 20, "renamed.jsonl"),
        (&exec, exec.len(), "run.jsonl.zst"),
    ] {
        let scratch = Scratch::new();
        scratch.import([scratch.write("run.jsonl", &bytes[..cut])]);
        fs::remove_file(scratch.path("run.jsonl")).unwrap();
        let compressed = name.ends_with("zst").then(|| zstd::encode_all(&bytes[..], 1).unwrap());
        let path = scratch.write(name, compressed.as_ref().unwrap_or(bytes));
        assert_eq!(scratch.import([&path]), [0, 1, 0], "{name}");
        assert_eq!(result(&scratch.show(&[])), result(&sum([path])), "{name}");
        scratch.assert_sound();
    }
}

#[test]
fn a_capture_at_another_path_takes_nothing_back_from_one_that_may_be_its_own() {
    // The first capture is not replaced if its file still exists, or if it holds only the lines
    // with which every invocation starts.
    for (lines, is_deleted) in [(3, false), (2, true)] {
        let scratch = Scratch::new();
        let killed = scratch.write("killed.jsonl", first_lines(&exec(2), lines));
        let next = scratch.write("next.jsonl", exec(2));
        let expected = sum([&killed, &next]);
        scratch.import([&killed]);
        if is_deleted {
            fs::remove_file(killed).unwrap();
        }
        assert_eq!(scratch.import([next]), [1, 0, 0]);
        assert_eq!(result(&scratch.show(&[])), result(&expected));
    }
}

#[test]
fn another_capture_at_the_same_path_takes_nothing_back() {
    let scratch = Scratch::new();
    // The two invocations share their first lines, and the first was killed after them.
    let (killed, next) = (first_lines(&exec(2), 4), exec(3));
    assert_eq!(first_lines(&killed, 2), first_lines(&next, 2));
    for bytes in [&killed, &next] {
        assert_eq!(scratch.import([scratch.write("run.jsonl", bytes)]), [1, 0, 0]);
    }
    let both = [scratch.write("killed.jsonl", killed), scratch.write("next.jsonl", next)];
    assert_eq!(result(&scratch.show(&[])), result(&sum(both)));
    assert_eq!(codes(&scratch.show(&[])), ["unfinished-turn"]);
}

#[test]
fn a_partial_attempt_stays_on_record_when_the_next_reuses_its_file() {
    let scratch = Scratch::new();
    scratch.write("run.jsonl", first_lines(&exec(1), 2));
    scratch.import(["run.jsonl", "--attempt=1"]);
    scratch.write("run.jsonl", exec(1));
    assert_eq!(scratch.import(["run.jsonl", "--attempt=2"]), [1, 0, 0]);
    assert_eq!(codes(&scratch.show(&["--attempt=1"])), ["unfinished-turn"]);
    assert_eq!(scratch.show(&["--attempt=2"])["ok"], true);
}

#[test]
fn a_later_source_closes_a_gap() {
    let (scratch, scenario) = (Scratch::new(), corpus("codex/0.177.3/subagent"));
    scratch.import([scenario.join("exec-1.jsonl")]);
    assert_eq!(codes(&scratch.show(&[])), ["child-not-captured"]);
    assert_eq!(scratch.run(&["show"]).status.code(), Some(3));
    scratch.import([scenario.join("sessions")]);
    scratch.command(&["show"]).assert().success();
}

#[test]
fn a_wider_reading_closes_a_gap_and_a_narrower_one_loses_nothing() {
    let scratch = Scratch::new();
    let long = step("s", "b", 20).replace("\"stop\"", &format!("\"stop\",\"x\":\"{:400}\"", ""));
    scratch.write("run.jsonl", step("s", "a", 10) + &long);
    scratch.import(["run.jsonl", "--max-event-bytes=256"]);
    assert_eq!(codes(&scratch.show(&[])), ["oversized-event"]);
    assert_eq!(scratch.import(["run.jsonl"]), [0, 1, 0]);
    assert_eq!(scratch.import(["run.jsonl", "--max-event-bytes=256"]), [0, 0, 1]);
    assert_eq!((scratch.total(&[]), codes(&scratch.show(&[])).len()), (30, 0));
}

#[test]
fn each_attempt_of_a_resumed_thread_gets_only_its_own_spend() {
    let reading = |nth| {
        let summary = sum([corpus(&format!("{RESUME}/exec-{nth}.jsonl"))]);
        summary["usage"]["totalTokens"].as_u64().unwrap()
    };
    let readings = [0, reading(1), reading(2), reading(3), reading(4)];
    // The number 0 stands for the rollouts, which are bound to no attempt.
    for order in [&[1, 2, 3, 4][..], &[4, 3, 2, 1], &[3, 0, 1, 4, 2], &[0, 2, 4, 1, 3]] {
        let scratch = Scratch::new();
        for &nth in order {
            if nth == 0 {
                scratch.import([corpus(&format!("{RESUME}/sessions"))]);
            } else {
                scratch.write("run.jsonl", exec(nth));
                scratch.import(["run.jsonl", "--task=t", &format!("--attempt={nth}")]);
            }
        }
        for nth in 1..=4 {
            let own = readings[nth] - readings[nth - 1];
            assert_eq!(scratch.total(&[&format!("--attempt={nth}")]), own, "{order:?}");
        }
        assert_eq!(scratch.total(&["--task=t"]), readings[4]);
    }
}

#[test]
fn filters_choose_a_task_an_attempt_or_a_thread() {
    let scratch = Scratch::new();
    for (task, attempt, total) in [("a", "1", 100), ("a", "2", 20), ("b", "1", 3)] {
        let id = format!("{task}{attempt}");
        scratch.write("run.jsonl", step(&id, &id, total));
        scratch.import(["run.jsonl", "--task", task, "--attempt", attempt]);
    }
    let cases: [(&[&str], u64); 5] = [
        (&[], 123),
        (&["--task=a"], 120),
        (&["--attempt=1"], 103),
        (&["--task=a", "--attempt=1"], 100),
        (&["--thread=a2"], 20),
    ];
    for (flags, total) in cases {
        assert_eq!(scratch.total(flags), total, "{flags:?}");
    }
    for flag in ["--task=c", "--attempt=3", "--thread=b2"] {
        assert_error(&scratch.run(&["show", flag]), "nothing in it has that");
    }
}

#[test]
fn a_named_capture_that_conflicts_changes_nothing() {
    let cases = [
        (10, step("s", "a", 11), "conflicting-id"),
        (10, step("other-session", "a", 10), "conflicting-id"),
        (1 << 52, step("s", "a", 11), "conflicting-id"),
        (1 << 52, step("s", "b", 1 << 52), "overflow"),
    ];
    for (stored, line, code) in cases {
        let scratch = Scratch::new();
        scratch.import([scratch.write("old.jsonl", step("s", "a", stored))]);
        let before = scratch.bytes();
        scratch.write("in/good.jsonl", step("t", "c", 5));
        scratch.write("good.jsonl", step("u", "d", 5));
        scratch.write("bad.jsonl", step("s", "e", 5) + &line);
        let output = scratch.run(&["import", "in", "good.jsonl", "bad.jsonl"]);
        assert_error(&output, code);
        assert_error(&output, "bad.jsonl");
        assert!(scratch.bytes() == before, "{code}");
    }
}

#[test]
fn in_a_folder_only_the_capture_that_conflicts_is_refused() {
    let scratch = Scratch::new();
    scratch.import([scratch.write("old.jsonl", step("s", "a", 10))]);
    scratch.write("in/1.jsonl", step("t", "b", 200));
    scratch.write("in/2.jsonl", step("s", "c", 5) + &step("s", "a", 11));
    scratch.write("in/3.jsonl", step("t", "b", 201));
    scratch.write("in/4.jsonl", step("u", "d", 3000));
    scratch.write("in/notes.jsonl", "{\"note\":1}\n");
    let output = scratch.run(&["import", "in"]);
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(
        lines[0],
        "2 captures added, 0 updated, 0 unchanged, 2 refused; 1 other file skipped."
    );
    for (line, name) in [(lines[1], "2.jsonl"), (lines[2], "3.jsonl")] {
        assert!(line.starts_with("  conflicting-id: ") && line.contains(name), "{line}");
    }
    assert_eq!(scratch.total(&[]), 3210);
    scratch.assert_sound();
}

#[test]
fn a_bad_file_in_a_folder_is_a_gap_until_it_is_mended() {
    let scratch = Scratch::new();
    scratch.write("in/good.jsonl", step("s", "a", 10));
    scratch.write("in/bad.jsonl", step("t", "b", 5) + "{\"type\":\"turn.started\"}\n");
    for _ in 0..2 {
        let output = scratch.run(&["import", "in", "--json"]);
        assert_eq!(output.status.code(), Some(3));
        assert_eq!(json(&output)["refused"][0]["code"], "mixed-interfaces");
        assert_eq!(result(&scratch.show(&[])), result(&sum([scratch.path("in")])));
    }
    scratch.write("in/bad.jsonl", step("t", "b", 5));
    assert_eq!(scratch.import(["in"]), [1, 0, 1]);
    assert_eq!(result(&scratch.show(&[])), result(&sum([scratch.path("in")])));
}

#[test]
fn stdin_continues_an_earlier_stream_only_within_one_attempt() {
    for (flags, second, unfinished) in [(&[][..], [1, 0, 0], 1), (&["--attempt=1"], [0, 1, 0], 0)] {
        let scratch = Scratch::new();
        let import = |bytes| {
            let mut command = scratch.command(&["import", "--json", "-"]);
            counts(&command.args(flags).write_stdin(bytes).output().unwrap())
        };
        assert_eq!(import(first_lines(&exec(1), 2)), [1, 0, 0]);
        assert_eq!(import(exec(1)), second);
        assert_eq!(import(exec(1)), [0, 0, 1]);
        let turns = &scratch.show(&[])["turns"];
        assert!(turns["completed"] == 1 && turns["unfinished"] == unfinished, "{turns}");
    }
}

#[test]
fn a_live_store_is_followed_through_its_log_and_what_it_deletes_stays() {
    let (scratch, original) = (Scratch::new(), corpus("opencode/1.2.27/stderr_noise/opencode.db"));
    let path = scratch.write("opencode.db", fs::read(&original).unwrap());
    let store = rusqlite::Connection::open(&path).unwrap();
    let change = |sql| store.execute_batch(sql).unwrap();
    change(
        "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = OFF;
         CREATE TEMP TABLE sessions AS SELECT * FROM session; DELETE FROM session",
    );
    assert_eq!(scratch.import([&path]), [1, 0, 0]);
    change("INSERT INTO session SELECT * FROM sessions");
    assert_eq!(scratch.import([&path]), [0, 1, 0]);
    assert_eq!(scratch.import([&path]), [0, 0, 1]);
    assert_eq!(result(&scratch.show(&[])), result(&sum([&original])));

    for deletion in ["DELETE FROM part", "DELETE FROM session", "DELETE FROM message"] {
        change(deletion);
        scratch.import([&path]);
        assert_eq!(result(&scratch.show(&[])), result(&sum([&original])), "{deletion}");
    }
    scratch.assert_sound();
}

#[test]
fn each_capture_has_its_provenance() {
    let scratch = Scratch::new();
    let rollout = files(&corpus("codex/0.177.3/large_output/sessions")).remove(0);
    scratch.import([rollout.to_str().unwrap(), "--task=t", "--attempt=2", "--revision=abc"]);
    let query = "SELECT concat_ws(' ', sha256, bytes, format, runtime_version, task, attempt, \
                 revision) FROM provenance";
    let row: String = scratch.database().query_one(query, [], |row| row.get(0)).unwrap();
    let bytes = fs::read(rollout).unwrap();
    let sha256: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(row, format!("{sha256} {} codex-rollout 0.177.3 t 2 abc", bytes.len()));
}

#[test]
fn no_content_reaches_the_ledger() {
    let scratch = Scratch::new();
    let capture = r#"{"type":"thread.started","thread_id":"thread-kept"}
{"type":"turn.started"}
CANARY on stderr
{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"CANARY"}}
{"type":"item.completed","item":{"id":"2","type":"command_execution","command":"CANARY"}}
{"type":"turn.failed","error":{"message":"CANARY"}}
{"type":"item.completed","item":{"text":"CANARY"#;
    scratch.import([scratch.write("run.jsonl", capture)]);
    let (database, mut stored) = (scratch.database(), scratch.bytes());
    let mut query = database.prepare("SELECT facts FROM record").unwrap();
    for facts in query.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap() {
        stored.extend(zstd::decode_all(&*facts.unwrap()).unwrap());
    }
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("thread-kept") && !stored.contains("CANARY"));
}

#[test]
fn the_default_ledger_is_in_the_data_folder() {
    let scratch = Scratch::new();
    let mut import = truetally();
    import.env("XDG_DATA_HOME", scratch.path("data")).args(["ledger", "import"]);
    import.write_stdin(step("s", "a", 10)).assert().success();
    let output =
        run(&["ledger", "show", "--json", "--ledger"], [scratch.path("data/truetally/ledger.db")]);
    assert_eq!(json(&output)["usage"]["totalTokens"], 10);
}

#[test]
fn a_missing_or_empty_ledger_is_not_a_zero() {
    let scratch = Scratch::new();
    for command in ["show", "verify"] {
        assert_error(&scratch.run(&[command]), "there is none");
    }
    assert!(!scratch.ledger.exists());
    scratch.write("ledger.db", "");
    assert_eq!(codes(&scratch.show(&[])), ["empty-capture"]);
}
