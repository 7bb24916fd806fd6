//! The ledger as a file: its format, damage to it, and a disk that fills.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{corpus, json, result};
use crate::ledger_support::{Scratch, assert_error, step};

const IMPORT: &[&str] = &["import", "new.jsonl"];

/// A ledger of two captures, and a third capture that is not in it.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.import([scratch.write("first.jsonl", step("s", "a", 10))]);
    scratch.import([scratch.write("second.jsonl", step("t", "b", 20))]);
    scratch.write("new.jsonl", step("u", "c", 30));
    scratch
}

/// Changes a capture's row as another release would have written it, with a right checksum.
fn edit_provenance(scratch: &Scratch, id: i64, edit: impl FnOnce(&mut Value)) {
    let database = scratch.database();
    let query = "SELECT about FROM capture WHERE id = ?";
    let about: String = database.query_one(query, [id], |row| row.get(0)).unwrap();
    let mut about = about.parse().unwrap();
    edit(&mut about);
    let (about, update) =
        (about.to_string(), "UPDATE capture SET about = ?, checksum = ? WHERE id = ?");
    database.execute(update, (&about, Sha256::digest(&about).as_slice(), id)).unwrap();
}

fn format(scratch: &Scratch) -> i32 {
    scratch.database().pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

/// Never write this fixture again: it stands for the ledgers that users have.
#[test]
fn a_ledger_of_format_1_opens_and_takes_more() {
    let scratch = Scratch::new();
    scratch.write("ledger.db", include_bytes!("../fixtures/ledger-v1.db"));
    let expected: Value = serde_json::from_str(include_str!("../fixtures/ledger-v1.json")).unwrap();
    assert_eq!(result(&scratch.show(&[])), result(&expected));
    assert_eq!(scratch.total(&["--task=resume", "--attempt=2"]), expected["secondAttemptTokens"]);
    scratch.assert_sound();
    assert_eq!(format(&scratch), 1, "reading changes nothing");

    // When this release reads the same captures, it must recognise them and not count them again.
    for name in expected["captures"].as_array().unwrap() {
        scratch.import([corpus(name.as_str().unwrap())]);
    }
    scratch.import([scratch.write("new.jsonl", step("s", "a", 10))]);
    assert_eq!(scratch.total(&[]), expected["usage"]["totalTokens"].as_u64().unwrap() + 10);
    assert_eq!(format(&scratch), 3);
    scratch.assert_sound();
}

#[test]
fn a_file_that_cannot_be_used_gets_a_clear_error_and_no_write() {
    type Harm = fn(&Scratch);
    let cases: [(Harm, &str); 8] = [
        (
            |it| {
                let journal = format!("{}-journal", it.database().path().unwrap());
                nix::unistd::mkfifo(&*journal, nix::sys::stat::Mode::S_IRWXU).unwrap();
            },
            "not a regular file",
        ),
        (
            |it| edit_provenance(it, 1, |about| about["source"]["format"] = json!("later")),
            "Upgrade truetally",
        ),
        (|it| it.database().execute_batch("PRAGMA user_version = 4").unwrap(), "Upgrade truetally"),
        (|it| it.database().execute_batch("DROP TABLE record").unwrap(), "damaged"),
        (|it| _ = it.write("ledger.db", step("s", "a", 10)), "is not a ledger"),
        (|it| _ = it.write("ledger.db", &it.bytes()[..10_000]), "damaged"),
        (
            |it| {
                let mut bytes = it.bytes();
                bytes[4096..].fill(0xa5);
                it.write("ledger.db", bytes);
            },
            "damaged",
        ),
        (
            |it| {
                let store = corpus("opencode/1.19.5/revert/opencode.db");
                it.write("ledger.db", fs::read(store).unwrap());
            },
            "is not a ledger",
        ),
    ];
    for (harm, words) in cases {
        let scratch = scratch();
        harm(&scratch);
        let before = scratch.bytes();
        for command in [IMPORT, &["show"], &["verify"]] {
            assert_error(&scratch.run(command), words);
            assert!(scratch.bytes() == before, "{command:?} wrote");
        }
    }
}

#[test]
fn verify_names_what_disagrees() {
    // The last column says whether the total itself is in doubt.
    let cases = [
        (
            "UPDATE record SET facts = x'00' WHERE capture = 2",
            "second.jsonl: its observations fail",
            true,
        ),
        ("DELETE FROM record WHERE capture = 1", "first.jsonl: it has 0 of 1 records", true),
        (
            "UPDATE capture SET about = replace(about, 'whole', 'live') WHERE id = 2",
            "second.jsonl: its provenance",
            true,
        ),
        ("DELETE FROM capture WHERE id = 1", "capture 1: its records are there", true),
        (
            "UPDATE capture SET stated_tokens = 9 WHERE id = 1",
            "state 10 tokens, and its row 9",
            false,
        ),
        ("DELETE FROM identity WHERE record = 2", "second.jsonl: one of its ids", false),
        ("INSERT INTO identity VALUES (1, 1)", "the index has 3 ids, and the records 2", false),
    ];
    for (edit, words, is_fatal) in cases {
        let scratch = scratch();
        scratch.database().execute_batch(&format!("PRAGMA foreign_keys = OFF; {edit}")).unwrap();
        let (before, output) = (scratch.bytes(), scratch.run(&["verify", "--json"]));
        let found = &json(&output)["disagreements"];
        assert_eq!((output.status.code(), found.as_array().unwrap().len()), (Some(1), 1), "{edit}");
        assert!(found[0].as_str().unwrap().contains(words), "{found}");
        if is_fatal {
            assert_error(&scratch.run(&["show"]), "damaged");
            assert_error(&scratch.run(IMPORT), "damaged");
        }
        assert!(scratch.bytes() == before, "{edit}");
    }
}

#[test]
fn a_ledger_whose_index_is_damaged_lets_no_conflict_in() {
    for edit in ["DELETE FROM identity", "UPDATE identity SET key = key / 2"] {
        let scratch = scratch();
        scratch.database().execute_batch(edit).unwrap();
        let before = scratch.bytes();
        scratch.write("new.jsonl", step("s", "a", 11));
        assert_error(&scratch.run(IMPORT), "damaged");
        assert!(scratch.bytes() == before && scratch.total(&[]) == 30, "{edit}");
    }
}

#[test]
fn verify_prints_the_total_and_the_digest_of_a_sound_ledger() {
    let scratch = scratch();
    let digest = scratch.show(&[])["digest"].as_str().unwrap().to_owned();
    let expected = format!("The ledger is sound: 2 captures, 30 tokens.\n{digest}\n");
    scratch.command(&["verify"]).assert().success().stdout(expected);
}

#[cfg(unix)]
#[test]
fn a_full_disk_gets_a_clear_error_and_loses_nothing() {
    let scratch = scratch();
    let steps: String = (0..8000).map(|nth| step("u", &format!("part-{nth}"), 10)).collect();
    let (large, before) = (scratch.write("large.jsonl", steps), scratch.bytes());
    // Shells count this limit in blocks of 512 or 1,024 bytes. The import needs more than either.
    let output = std::process::Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 100; exec "$@""#, "sh"])
        .args([env!("CARGO_BIN_EXE_truetally"), "ledger", "import", "--ledger"])
        .args([&scratch.ledger, &large])
        .output()
        .unwrap();
    assert_error(&output, "the disk is full");
    scratch.assert_sound();
    assert!(scratch.bytes() == before);
    scratch.import([large]);
    assert_eq!(scratch.total(&[]), 80_030);
}

#[test]
fn importing_again_replaces_what_an_earlier_reader_drew_from_the_same_bytes() {
    for first_flags in [&[][..], &["--task=t"], &["--max-event-bytes=999999"]] {
        let scratch = Scratch::new();
        let bytes = step("s", "a", 10);
        // The row is edited as if an earlier reader had found two steps in the bytes of one.
        scratch.write("run.jsonl", bytes.clone() + &step("s", "phantom", 9));
        scratch.import([&["run.jsonl"], first_flags].concat());
        scratch.write("run.jsonl", &bytes);
        edit_provenance(&scratch, 1, |about| {
            let sha256: String =
                Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
            about["extent"] = json!({"bytes": bytes.len(), "sha256": sha256});
            about["method"].as_object_mut().unwrap().remove("reader").unwrap();
        });
        assert_eq!(scratch.total(&[]), 19);
        assert_eq!(scratch.import(["run.jsonl"])[1], 1, "{first_flags:?}");
        assert_eq!(scratch.total(&[]), 10, "{first_flags:?}");
        assert_eq!(scratch.import(["run.jsonl"]), [0, 0, 1], "{first_flags:?}");
        scratch.assert_sound();
    }
}

#[test]
fn a_fact_from_a_later_release_asks_for_an_upgrade() {
    let scratch = scratch();
    let record = json!({"runtime": "opencode", "thread": "s", "runs": [{"facts": [[1, null, {"later": {}}]]}]});
    let facts = zstd::encode_all(record.to_string().as_bytes(), 1).unwrap();
    let update = "UPDATE record SET facts = ?, checksum = ? WHERE capture = 1";
    scratch.database().execute(update, (&facts, Sha256::digest(&facts).as_slice())).unwrap();
    for command in [IMPORT, &["show"], &["verify"]] {
        assert_error(&scratch.run(command), "does not know. Upgrade truetally");
    }
}

#[test]
fn a_ledger_that_was_cut_to_nothing_is_not_sound() {
    let scratch = scratch();
    scratch.write("ledger.db", "");
    assert_error(&scratch.run(&["verify"]), "it is empty");
}

#[test]
fn a_locked_store_is_reported_as_locked() {
    let scratch = Scratch::new();
    let store = fs::read(corpus("opencode/1.19.5/revert/opencode.db")).unwrap();
    let writer = rusqlite::Connection::open(scratch.write("opencode.db", store)).unwrap();
    writer
        .execute_batch(
            "PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE; UPDATE session SET title = 'x'",
        )
        .unwrap();
    let output = scratch.run(&["import", "opencode.db"]);
    assert_error(&output, "keeps it locked. Try again when that has ended.\n");
}

/// Never write this fixture again: it stands for the ledgers of format 2 that users have.
#[test]
fn a_ledger_of_format_2_opens() {
    let scratch = Scratch::new();
    scratch.write("ledger.db", include_bytes!("../fixtures/ledger-v2.db"));
    assert_eq!((scratch.total(&[]), scratch.total(&["--attempt=1"])), (76_926, 19_190));
    assert_eq!(scratch.show(&["--by=label:person"])["groups"][0]["key"]["label:person"], "a");
    let run = &json(&scratch.run(&["runs", "--json"]))["runs"][0];
    assert_eq!((&run["status"], &run["budget"]), (&"done".into(), &"nightly".into()));
    assert_eq!(format(&scratch), 2, "reading changes nothing");
    scratch.import([scratch.write("new.jsonl", step("s", "a", 10))]);
    assert_eq!((format(&scratch), scratch.total(&[])), (3, 76_936));
    scratch.assert_sound();
}

#[test]
fn a_kill_during_the_migration_leaves_a_sound_ledger_of_either_format() {
    let old =
        fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/ledger-v1.db")).unwrap();
    let scratch = Scratch::new();
    let capture = scratch.write("new.jsonl", step("new", "new", 5));
    let import = || {
        fs::write(&scratch.ledger, &old).unwrap();
        let mut import = std::process::Command::new(env!("CARGO_BIN_EXE_truetally"));
        import.args(["ledger", "import"]).arg(&capture).arg("--ledger").arg(&scratch.ledger);
        import.stdout(std::process::Stdio::null()).spawn().unwrap()
    };
    let start = std::time::Instant::now();
    assert!(import().wait().unwrap().success());
    let (whole_time, after) = (start.elapsed(), scratch.total(&[]));
    for tenths in 1..=12 {
        let mut import = import();
        std::thread::sleep(whole_time * tenths / 10);
        import.kill().and_then(|()| import.wait()).unwrap();
        scratch.assert_sound();
        let format: i32 =
            scratch.database().pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
        let found =
            (format, scratch.database().table_exists(None, "run").unwrap(), scratch.total(&[]));
        assert!([(1, false, after - 5), (3, true, after)].contains(&found), "{found:?}");
    }
}

/// Never write this fixture again: it stands for the ledgers of format 3 that users have.
#[test]
fn a_ledger_of_format_3_opens() {
    let scratch = Scratch::new();
    scratch.write("ledger.db", include_bytes!("../fixtures/ledger-v3.db"));
    // Only the stored checkout of a Codex thread gives Gemini's chat this project.
    assert_eq!((scratch.total(&[]), scratch.total(&["--only=project=shop"])), (222_373, 116_074));
    scratch.assert_sound();
}
