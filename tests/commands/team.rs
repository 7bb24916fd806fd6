//! Usage that travels: labels, what the sender leaves out, merged ledgers, and forgetting.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::{self, codes, corpus, json, result, run, sum};
use crate::ledger_support::{Scratch, assert_error, counts, step};

const RESUME: &str = "codex/0.177.3/resume";

fn saved(scratch: &Scratch, name: &str, words: &[&str], input: PathBuf) -> PathBuf {
    let output = run(words, [input]);
    assert!(matches!(output.status.code(), Some(0 | 3)), "{output:?}");
    scratch.write(name, output.stdout)
}

fn total(summary: &Value) -> u64 {
    summary["usage"]["totalTokens"].as_u64().unwrap_or(0)
}

/// Every folder of the corpus that is one recording.
fn scenarios() -> Vec<PathBuf> {
    let truths = common::files(&corpus("")).into_iter().filter(|it| it.ends_with("truth.json"));
    truths.map(|truth| truth.parent().unwrap().to_owned()).collect()
}

/// A time that divides a recording's usage.
fn middle(scenario: &PathBuf) -> Option<String> {
    let records = common::json_lines(&run(&["export"], [scenario]));
    let usage = records.iter().filter(|record| record["type"] == "usage");
    let times: BTreeSet<_> = usage.filter_map(|record| record["time"].as_str()).collect();
    times.iter().nth(times.len() / 2).filter(|_| times.len() > 1).map(|time| (*time).to_owned())
}

#[test]
fn labels_tasks_and_projects_survive_states_exports_and_ledgers() {
    let (scratch, by) = (Scratch::new(), "--by=label:person,task,project,provider");
    let declared = |verb| [verb, "--label=person=ann", "--task=t"];
    let expected = json(&run(&[&declared("sum")[..], &["--json", by]].concat(), [corpus(RESUME)]));
    let groups = &expected["groups"];
    assert_eq!(
        (&groups[0]["key"]["label:person"], &groups[0]["turns"]["completed"]),
        (&json!("ann"), &json!(4))
    );
    assert!(groups[0]["key"]["project"].is_string() && groups[0]["requests"].as_u64() > Some(3));

    let state = saved(&scratch, "a.state", &declared("scan"), corpus(RESUME));
    let export = saved(&scratch, "a.jsonl", &declared("export"), corpus(RESUME));
    let both = saved(&scratch, "b.state", &["scan"], export.clone());
    for (verb, file) in [("merge", &state), ("sum", &export), ("merge", &both)] {
        assert_eq!(&json(&run(&[verb, "--json", by], [file]))["groups"], groups, "{file:?}");
    }
    scratch.import([export]);
    assert_eq!(&scratch.show(&[by])["groups"], groups);
}

#[test]
fn a_line_that_was_half_written_is_no_gap_beside_a_later_reading_of_its_file() {
    let rollout = common::files(&corpus(RESUME).join("sessions")).remove(0);
    let stream = corpus("opencode/1.0.185/multi_step/run-1.jsonl");
    for whole in [rollout, stream, corpus(RESUME).join("exec-2.jsonl")] {
        let (scratch, text) = (Scratch::new(), fs::read(&whole).unwrap());
        let torn = &text[..text.len() - 20];
        let damaged = [torn, b"\n", &text].concat();
        for (write, read) in [("scan", "merge"), ("export", "sum")] {
            let of = |name, bytes: &[u8]| {
                saved(&scratch, name, &[write], scratch.write("run.jsonl", bytes))
            };
            let (early, late, bad) = (of("early", torn), of("late", &text), of("bad", &damaged));
            let has_gap = |files: &[&PathBuf]| {
                codes(&json(&run(&[read, "--json"], files))).contains(&"malformed-line")
            };
            assert!(has_gap(&[&early]) && has_gap(&[&early, &early]) && has_gap(&[&early, &bad]));
            assert!(!has_gap(&[&early, &late]) && !has_gap(&[&late, &early]), "{write} {whole:?}");
        }
    }
}

#[test]
fn a_file_of_ours_given_to_the_wrong_command_names_the_right_one() {
    let scratch = Scratch::new();
    let state = saved(&scratch, "a.state", &["scan"], corpus(RESUME));
    let export = saved(&scratch, "a.jsonl", &["export"], corpus(RESUME));
    scratch.import([&export]);
    for verb in ["merge", "scan"] {
        assert_error(&run(&[verb], [&scratch.ledger]), "`truetally ledger show");
    }
    assert_error(&run(&["follow", "--idle-exit=0"], [&state]), "`truetally merge`");
    assert_error(&run(&["follow", "--idle-exit=0"], [&scratch.ledger]), "`truetally ledger show");
    assert_error(&scratch.run(&["merge", "a.state"]), "`truetally merge`");
    assert_error(&run(&["merge"], [&export]), "`truetally sum`");
}

#[test]
fn another_task_for_the_same_capture_is_reported_and_can_be_made_to_stand() {
    let scratch = Scratch::new();
    scratch.write("run.jsonl", step("s", "a", 10));
    scratch.import(["run.jsonl", "--task=m"]);
    for task in ["--task=a", "--task=z"] {
        let again = scratch.run(&["import", "run.jsonl", task, "--json"]);
        assert_eq!(
            (again.status.code(), &json(&again)["conflicts"][0]["knownAs"]["taskId"]),
            (Some(3), &json!("m"))
        );
        assert_error(&scratch.run(&["show", task]), "nothing in it has that task");
    }
    scratch.import(["run.jsonl", "--task=z", "--relabel"]);
    assert_eq!(scratch.total(&["--task=z"]), 10);
    fs::remove_file(scratch.path("run.jsonl")).unwrap();
    scratch.command(&["relabel", "--task=z", "--to-task=y"]).assert().success();
    assert_eq!((scratch.total(&["--task=y"]), scratch.total(&[])), (10, 10));
    scratch.assert_sound();
}

#[test]
fn two_exports_of_one_run_under_other_names_are_a_conflict() {
    let scratch = Scratch::new();
    let import = |name: &str, person: &str| {
        saved(&scratch, name, &["export", "--task=a", person], corpus(RESUME));
        json(&scratch.run(&["import", "--json", name]))["conflicts"].clone()
    };
    assert_eq!(import("first.jsonl", "--label=who=ann"), Value::Null);
    assert_eq!(import("again.jsonl", "--label=who=ann"), Value::Null);
    assert_eq!(import("other.jsonl", "--label=who=bo")[0]["knownAs"]["labels"]["who"], "ann");
    for (person, flag) in [("ann", "--label=who=ann"), ("bo", "--label=who=bo")] {
        scratch.import(["other.jsonl", "--relabel", flag]);
        let groups = scratch.show(&["--by=label:who"])["groups"].clone();
        assert_eq!(groups.as_array().unwrap().len(), 1);
        assert!(groups[0]["key"].to_string().contains(person), "{groups}");
    }
}

#[test]
fn ledgers_merge_in_any_order_and_a_later_reading_replaces_an_earlier() {
    let (ann, rollout) =
        (Scratch::new(), common::files(&corpus(RESUME).join("sessions")).remove(0));
    let text = fs::read(&rollout).unwrap();
    let weeks = [&text[..text.len() / 2], &text].map(|bytes| {
        ann.import([ann.write("run.jsonl", bytes)]);
        ann.write(&format!("{}.db", bytes.len()), ann.bytes())
    });
    for order in [[0, 1, 1], [1, 0, 0]] {
        let team = Scratch::new();
        for week in order {
            counts(
                &team
                    .command(&["merge", "--json", "--label=person=ann"])
                    .arg(&weeks[week])
                    .output()
                    .unwrap(),
            );
        }
        let shown = team.show(&[]);
        assert_eq!(
            (result(&shown), &shown["binding"]["labels"]),
            (result(&sum([&rollout])), &json!({"person": "ann"}))
        );
        assert_eq!(shown["sources"].as_array().unwrap().len(), 1);
        team.assert_sound();
    }
}

#[test]
fn what_is_sent_for_a_window_adds_up_as_sum_does_and_has_no_paths() {
    let scratch = Scratch::new();
    for scenario in scenarios() {
        let Some(middle) = middle(&scenario) else { continue };
        let states = ["since", "until"].map(|end| {
            let window = format!("--{end}={middle}");
            let state = saved(&scratch, end, &["scan", "--no-paths", &window], scenario.clone());
            let expected = json(&run(&["sum", "--json", &window], [&scenario]));
            assert_eq!(
                total(&json(&run(&["merge", "--json"], [&state]))),
                total(&expected),
                "{scenario:?} {end}"
            );
            let text = fs::read_to_string(&state).unwrap();
            assert!(!text.contains("corpus") && !text.contains(r#"":"/"#), "{scenario:?}");
            state
        });
        assert_eq!(
            total(&json(&run(&["merge", "--json"], states))),
            total(&sum([&scenario])),
            "{scenario:?}"
        );
    }
}

#[test]
fn forgetting_the_past_leaves_what_came_after_it() {
    for scenario in scenarios() {
        let Some(middle) = middle(&scenario) else { continue };
        let scratch = Scratch::new();
        scratch.run(&["import", scenario.to_str().unwrap()]);
        let (before, all) = (format!("--before={middle}"), scratch.total(&[]));
        let later = scratch.total(&[&format!("--since={middle}")]);
        let output = scratch.run(&["forget", &before, "--yes", "--json"]);
        assert!(output.status.success(), "{scenario:?}: {output:?}");
        let (gone, left) = (json(&output)["tokens"].as_u64().unwrap(), scratch.total(&[]));
        assert_eq!((gone + left, left), (all, later), "{scenario:?}");
        scratch.assert_sound();
        scratch.run(&["import", scenario.to_str().unwrap()]);
        assert_eq!(scratch.show(&[])["usage"], sum([&scenario])["usage"], "{scenario:?} again");
        scratch.assert_sound();
    }
}

#[test]
fn forgetting_shows_first_and_then_leaves_no_trace() {
    for what in ["--label=person=someone", "--project=secret-plan"] {
        let scratch = Scratch::new();
        let record = |id: &str, project: &str, tokens: u64| {
            json!({"schemaVersion": 1, "eventId": id, "attemptId": id, "type": "usage", "counterId": "c",
                "counterEpoch": "1", "basis": "delta", "usage": {"totalTokens": tokens}, "project": project})
            .to_string()
        };
        let secret = scratch.write("secret-plan.jsonl", record("a", "/srv/secret-plan", 7));
        scratch.import([secret.to_str().unwrap(), "--label=person=someone"]);
        scratch.import([scratch.write("open.jsonl", record("b", "/srv/open", 100))]);
        let bytes = scratch.bytes();
        let has = |word: &str| memchr::memmem::find(&scratch.bytes(), word.as_bytes()).is_some();
        assert_eq!(json(&scratch.run(&["forget", what, "--json"]))["tokens"], 7);
        assert!(scratch.bytes() == bytes && has("secret-plan") && has("someone"));

        scratch.command(&["forget", what, "--yes"]).assert().success();
        assert!(!has("secret-plan") && !has("someone"));
        let records =
            scratch.database().query_one("SELECT count(*) FROM record", [], |row| row.get(0));
        assert_eq!((scratch.total(&[]), records), (100, Ok(1)));
        assert_error(&scratch.run(&["forget", what]), "nothing of that to forget");
        scratch.assert_sound();
    }
}
