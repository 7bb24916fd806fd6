//! Harbor's jobs as the sides of a gate.

use std::path::Path;

use serde_json::{Value, json};

use super::suite::{Suite, states};

const LOGIN: &str = "new/login__a1b2c3d";

fn job() -> Suite {
    let suite = Suite::of(&[], &[]);
    let job = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/harbor/job");
    suite.copy(&job, "base");
    suite.copy(&job, "new");
    suite
}

fn edit(suite: &Suite, file: &str, change: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_str(&suite.get(file)).unwrap();
    change(&mut json);
    suite.put(file, &format!("{json:#}"));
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

    suite.put("new/late__0000000/trial.log", "");
    assert_eq!(states(&suite.report(""))[0], ("late", "blocked"));
}
