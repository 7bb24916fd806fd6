//! What the gate does with no flags: outcomes, missing attempts, and changes to a baseline.

use serde_json::json;

use super::suite::{Suite, states, whole};
use crate::common::{self, corpus};

const THREE: &[&[u64]] = &[&[1000, 1010, 990], &[1000, 1010, 990], &[1000, 1010, 990]];

#[test]
fn saving_by_giving_up_fails() {
    let suite = Suite::of(THREE, &[&[300_u64, 303, 297][..]; 3]);
    let reward = |side: &str, reward: &str| {
        for index in 0..9 {
            suite.put(&format!("{side}/t{}/{}.reward.txt", index / 3, index % 3), reward);
        }
    };
    reward("new", "0\n");
    assert!(suite.text("").contains("This judges token use only"));
    reward("base", "1\n");
    suite.run("--candidate base --save b.json");
    let report = suite.json("--candidate new --baseline b.json");
    assert_eq!([&report["state"], &report["acceptance"]], ["failed", "failed"]);
    assert_eq!(report["solveRate"]["baseline"]["tokensPerSolved"], 1000.0);
    reward("new", "1.0");
    assert_eq!(suite.report("")["state"], "passed");
    std::fs::remove_file(suite.path("new/t0/0.reward.txt")).unwrap();
    assert_eq!(suite.report("")["state"], "blocked");
    suite.put("new/t0/0.reward.txt", "maybe");
    assert_eq!(suite.run("--candidate new").status.code(), Some(2));
}

#[test]
fn missing_attempts_and_missing_limits_are_no_silent_pass() {
    let suite = Suite::of(&[&[1000, 1000, 1000]], &[&[1000, 1000]]);
    assert!(suite.text("").contains("Fewer attempts than the baseline: t0 (2 of 3)."));
    assert_eq!(suite.json("--candidate new")["state"], "blocked");
    std::fs::create_dir(suite.path("new/t0/2")).unwrap();
    assert_eq!(states(&suite.report("")), [("t0", "blocked")]);
}

#[test]
fn a_failed_gate_keeps_its_baseline_until_the_change_is_accepted() {
    let suite = Suite::of(THREE, &[&[2000, 2010, 1990], THREE[1], THREE[2]]);
    suite.run("--candidate base --save b.json");
    let state = |flags| {
        suite.json(&format!("--candidate new --baseline b.json --save ./b.json {flags}"))["state"]
            .clone()
    };
    assert_eq!(["", "", "--accept", ""].map(state), ["failed", "failed", "failed", "passed"]);
}

#[test]
fn one_task_is_updated_from_the_suite_or_from_its_own_folder() {
    let suite = Suite::of(THREE, &[&[5, 5], &[6, 6]]);
    for flags in ["new --task t0", "new/t0 --task t0", "new/t0 --update"] {
        suite.run("--candidate base --save b.json");
        suite.run(&format!("--save b.json --candidate {flags}"));
        let report = suite.json("--candidate b.json");
        let tasks = report["tasks"].as_array().unwrap().iter();
        let means: Vec<_> = tasks.map(|task| task["candidate"]["mean"].clone()).collect();
        assert_eq!(means, [5.0, 1000.0, 1000.0], "{flags}");
    }
    suite.put("new/added/1.jsonl", &whole(5));
    for flags in ["new/added --update", "new --task typo"] {
        assert_eq!(suite.run(&format!("--save b.json --candidate {flags}")).status.code(), Some(2));
    }
}

#[test]
fn an_export_a_state_and_a_ledger_are_sides() {
    let (suite, run) = (Suite::of(&[], &[]), corpus("codex/0.177.3/resume"));
    suite.copy(&run, "new/login/1");
    let write = |command: &str, file: &str| {
        let mut truetally = common::truetally();
        truetally.current_dir(suite.path("")).args(command.split(' '));
        let output = truetally.args(["--task=login", "--attempt=1"]).arg(&run).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        if !suite.path(file).exists() {
            suite.put(file, &output.stdout);
        }
        let report = suite.json(&format!("--candidate new --baseline {file}"));
        assert_eq!(report["state"], "passed", "{file}");
        assert_eq!(report["tasks"][0]["baseline"]["attempts"], json!([76_926]), "{file}");
    };
    write("export", "a.jsonl");
    write("scan", "a.state");
    write("ledger import --ledger a.db", "a.db");
}

#[cfg(unix)]
#[test]
fn an_endless_file_of_limits_is_refused() {
    let output = Suite::of(&[], THREE).run("--candidate new --limits /dev/zero");
    assert!(String::from_utf8_lossy(&output.stderr).contains("larger than 4 MiB"), "{output:?}");
}

#[test]
fn an_annotation_keeps_a_name_as_text() {
    let suite = Suite::of(&[], &[]);
    suite.put("new/a,b%0A.jsonl", &whole(9));
    let output = suite.run("--candidate new --max-tokens 5 --annotations -").stdout;
    let text = String::from_utf8(output).unwrap();
    assert!(
        text.contains("\n::error title=a%2Cb%250A failed (total)::an attempt used 9"),
        "{text}"
    );
}
