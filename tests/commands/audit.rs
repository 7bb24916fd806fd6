//! `explain`, `export` and `--after` against the summary and the bill, over the whole corpus.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::{self, codes, corpus, json, json_lines, run, sum, truetally};

/// The flags and paths of every recorded case, and the whole corpus as one more.
fn cases() -> Vec<Vec<PathBuf>> {
    let cases: Vec<Value> =
        serde_json::from_slice(&fs::read(corpus("cases.json")).unwrap()).unwrap();
    let words =
        |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap_or_default() };
    let arguments = |case: &Value| {
        let inputs = words(&case["inputs"]).into_iter().map(|path| corpus(&path));
        words(&case["args"]).into_iter().map(PathBuf::from).chain(inputs).collect()
    };
    cases.iter().map(arguments).chain([vec![corpus("")]]).collect()
}

#[test]
fn explained_amounts_and_gaps_add_up_to_the_summary() {
    let add = |rows: &[Value], pointer: &str| -> u64 {
        rows.iter().filter_map(|row| row.pointer(pointer)?.as_u64()).sum()
    };
    for case in cases() {
        let (summary, rows) = (sum(&case), json_lines(&run(&["explain", "--json"], &case)));
        for field in ["totalTokens", "inputTokens", "outputTokens", "cachedInputTokens"] {
            let total = summary["usage"][field].as_u64().unwrap_or(0);
            assert_eq!(add(&rows, &format!("/counted/{field}")), total, "{case:?}");
        }
        assert!(rows.iter().all(|row| (row["verdict"] == "counted") != row["counted"].is_null()));
        let gaps = json_lines(&run(&["explain", "--json", "--gaps"], &case));
        assert_eq!(
            add(&gaps, "/count"),
            add(summary["issues"].as_array().unwrap(), "/count"),
            "{case:?}"
        );
    }
}

#[test]
fn an_export_sums_like_its_inputs_alone_and_beside_them() {
    let folder = tempfile::tempdir().unwrap();
    let export = folder.path().join("export.jsonl");
    for case in cases() {
        fs::write(&export, run(&["export", "--items"], &case).stdout).unwrap();
        let original = sum(&case);
        for summary in [sum([&export]), sum(case.iter().chain([&export]))] {
            for key in ["usage", "turns", "digest", "ok", "mayIncludeEarlierUsage"] {
                assert_eq!(summary[key], original[key], "{key} of {case:?}: {:?}", codes(&summary));
            }
        }
    }
}

#[test]
fn an_export_is_plain_deltas_to_a_reader_that_ignores_our_additions() {
    let mut records = json_lines(&run(&["export"], [corpus("codex/0.177.3")]));
    for record in &mut records {
        record
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !matches!(&**key, "source" | "model" | "time"));
    }
    let folder = tempfile::tempdir().unwrap();
    let stripped = sum([common::write_events(folder.path(), "a.jsonl", &records)]);
    assert_eq!(stripped["usage"], sum([corpus("codex/0.177.3")])["usage"]);
}

#[test]
fn items_are_exported_with_kind_status_and_exit_code_on_request() {
    let items = |words| {
        let records = json_lines(&run(words, [corpus("codex/0.177.3/resume/exec-2.jsonl")]));
        let items = records.into_iter().filter(|record| record["type"] == "item");
        items
            .map(|item| json!([item["kind"], item["status"], item["exitCode"]]))
            .collect::<Vec<_>>()
    };
    assert!(items(&["export", "--items"]).contains(&json!(["command", "completed", 0])));
    assert!(items(&["export"]).is_empty());
}

#[test]
fn skimming_changes_no_recorded_result() {
    for case in cases() {
        let skimmed = json(&run(&["sum", "--json", "--skim"], &case));
        assert_eq!(common::result(&skimmed), common::result(&sum(&case)), "{case:?}");
        assert_eq!(skimmed["skimmed"], true);
    }
}

#[test]
fn each_resumed_invocation_is_charged_its_own_bill() {
    for (scenario, version) in [
        ("codex/0.177.3/resume", "0.177.3"),
        ("codex/0.55.0/resume", "0.55.0"),
        ("codex/0.120.0/app_resume", "0.120.0"),
        ("codex/0.120.0/subagent_forked", "0.120.0"),
    ] {
        let folder = corpus(scenario);
        let truth: Value =
            serde_json::from_slice(&fs::read(folder.join("truth.json")).unwrap()).unwrap();
        let invocations = truth["invocations"].as_array().unwrap();
        let stream = |invocation: &Value| {
            folder.join(format!("{}.jsonl", invocation["name"].as_str().unwrap()))
        };
        for (nth, invocation) in invocations.iter().enumerate() {
            let requests = truth["requests"].as_array().unwrap().iter();
            let own = requests.filter(|request| request["invocation"] == invocation["name"]);
            let bill: u64 = own
                .flat_map(|request| {
                    ["input_tokens", "output_tokens"]
                        .map(|key| request["billed"][key].as_u64().unwrap())
                })
                .sum();
            let mut command = truetally();
            command.args(["sum", "--json", "--runtime-version", version]).arg(stream(invocation));
            for earlier in &invocations[..nth] {
                command.arg("--after").arg(stream(earlier));
            }
            let alone = json(&command.output().unwrap());
            if codes(&alone) != ["child-not-captured"] {
                assert_eq!(
                    (&alone["usage"]["totalTokens"], &alone["ok"]),
                    (&json!(bill), &json!(true)),
                    "{scenario} {nth}"
                );
                assert!(nth == 0 || alone["mayIncludeEarlierUsage"] == false);
            }
            if nth + 1 == invocations.len() {
                let with_rollouts = json(&command.arg(folder.join("sessions")).output().unwrap());
                assert_eq!(
                    with_rollouts["usage"]["totalTokens"], bill,
                    "{scenario} with its rollouts"
                );
                assert_eq!(with_rollouts["ok"], true);
            }
        }
    }
}

#[test]
fn the_tables_read_well() {
    let table = |words: &[&str]| {
        let output = truetally().current_dir(corpus("")).args(words).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    insta::assert_snapshot!("whole", table(&["sum", "codex/0.177.3/resume"]));
    insta::assert_snapshot!("partial", table(&["sum", "opencode/1.19.5/attach/run-1.jsonl"]));
    insta::assert_snapshot!(
        "explain",
        table(&[
            "explain",
            "codex/0.177.3/no_usage/exec-1.jsonl",
            "codex/0.177.3/no_usage/exec-2.jsonl",
            "codex/0.177.3/no_usage/exec-3.jsonl"
        ])
    );
    insta::assert_snapshot!(
        "gaps",
        table(&["explain", "--gaps", "opencode/1.19.5/attach/run-1.jsonl"])
    );
}

#[test]
fn a_review_is_charged_to_the_invocation_that_asked_for_it() {
    let review = corpus("codex/0.120.0/review");
    let (history, rollouts) = (review.join("exec-1.jsonl"), review.join("sessions"));
    let total = |summary: Value| summary["usage"]["totalTokens"].as_u64().unwrap();
    let later = json(&run(&["sum", "--json", "--after"], [&history, &rollouts]));
    assert_eq!(total(sum([&rollouts])) - total(later), 37_029);
}
