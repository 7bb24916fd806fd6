//! Harbor's jobs and ATIF. `tests/harbor/make_job.py` wrote the job, so each total has a bill.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::suite::{Suite, states};
use crate::common::{self, corpus};

const LOGIN: &str = "new/login__a1b2c3d";

fn job() -> Suite {
    let suite = Suite::of(&[], &[]);
    let job = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/harbor");
    suite.copy(&job, "base");
    suite.copy(&job, "new");
    suite
}

fn edit(suite: &Suite, file: &str, change: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_str(&suite.get(file)).unwrap();
    change(&mut json);
    suite.put(file, &format!("{json:#}"));
}

fn sum(suite: &Suite, path: &str) -> Value {
    common::json(&common::run(&["sum", "--json", "--by=task,attempt"], [suite.path(path)]))
}

fn usage(suite: &Suite, path: &str) -> Value {
    let usage = &sum(suite, path)["usage"];
    json!([usage["totalTokens"], usage["coverage"]])
}

#[test]
fn each_source_of_a_trial_gives_the_bill_once() {
    let suite = job();
    assert_eq!(usage(&suite, "new"), json!([76_926 + 87_120 + 112_366, "reported"]));
    let key = &sum(&suite, LOGIN)["groups"][0]["key"];
    assert_eq!([&key["task"], &key["attempt"]], ["login", "login__a1b2c3d"]);

    let recorded = corpus("codex/0.177.3/resume");
    suite.copy(&recorded.join("sessions"), &format!("{LOGIN}/agent/sessions"));
    let stream = fs::read(recorded.join("exec-1.jsonl")).unwrap();
    suite.put(&format!("{LOGIN}/agent/codex.txt"), &stream);
    for path in [LOGIN.to_owned(), format!("{LOGIN}/agent")] {
        assert_eq!(usage(&suite, &path), json!([76_926, "reported"]), "{path}");
    }
    // The stream has only the first of four turns, which the result gives away.
    fs::remove_dir_all(suite.path(&format!("{LOGIN}/agent/sessions"))).unwrap();
    assert_eq!(usage(&suite, LOGIN), json!([19_190, "partial"]));
    fs::remove_dir_all(suite.path(&format!("{LOGIN}/agent"))).unwrap();
    assert_eq!(usage(&suite, LOGIN), json!([76_926, "reported"]));
}

#[test]
fn a_job_is_a_side() {
    let (suite, result) = (job(), format!("{LOGIN}/result.json"));
    let report = suite.report("");
    assert_eq!([&report["state"], &report["acceptance"]], ["passed", "passed"]);
    assert_eq!(report["solveRate"]["candidate"]["solved"], 3);
    assert_eq!(report["comparison"]["tasks"], 3);

    edit(&suite, &result, |result| result["task_checksum"] = json!("other"));
    assert!(suite.text("").contains("The task itself changed, by its checksum: login"));
    edit(&suite, &result, |result| result["exception_info"] = json!({"exception_type": "Timeout"}));
    assert_eq!(states(&suite.report(""))[0], ("login (codex, gpt-5.5)", "blocked"));
    assert_eq!(usage(&suite, LOGIN), json!([76_926, "partial"]));

    suite.put("base/late__0000000/trial.log", "");
    assert_eq!(usage(&suite, "base")[1], "partial");
}

#[test]
fn copied_steps_count_nothing_and_a_missing_part_is_a_gap() {
    let suite = Suite::of(&[], &[]);
    let step = |number: u64, tokens: u64| {
        let (time, metrics) = (
            format!("2026-01-01T00:00:0{number}Z"),
            json!({"prompt_tokens": tokens, "completion_tokens": 0}),
        );
        json!({"step_id": number, "timestamp": time, "metrics": metrics})
    };
    let put = |file: &str, session: &str, steps: Value, next: Value| {
        let text = format!(
            r#"{{
"schema_version":"ATIF-v1.8","session_id":"{session}","steps":{steps:#},"continued_trajectory_ref":{next}}}"#
        );
        suite.put(file, &text);
    };
    put("new/a.json", "s", json!([step(1, 100)]), json!("b.json"));
    assert_eq!(usage(&suite, "new"), json!([100, "partial"]));
    let (mut copy, mut several) = (step(1, 100), step(3, 7));
    (copy["is_copied_context"], several["llm_call_count"]) = (json!(true), json!(2));
    put("new/b.json", "s-cont-1", json!([copy, step(2, 50), several, step(4, 20)]), Value::Null);
    assert_eq!(usage(&suite, "new"), json!([177, "reported"]));
}
