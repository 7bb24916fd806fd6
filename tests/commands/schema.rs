//! `docs/summary.schema.json` describes what the commands really print.

use crate::common::{self, corpus, scenarios, sum, truetally};
use serde_json::{Value, json};

fn schema() -> Value {
    serde_json::from_str(include_str!("../../docs/summary.schema.json")).unwrap()
}

fn validator() -> impl Fn(&Value) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:summary", schema()).unwrap();
    let index = compiler.compile("urn:summary", &mut schemas).unwrap();
    move |summary| schemas.validate(summary, index).map_err(|error| format!("{error:#}"))
}

#[test]
fn real_summaries_fit_the_schema() {
    let validate = validator();
    for scenario in scenarios() {
        assert_eq!(validate(&sum([&scenario])), Ok(()), "{scenario:?}");
    }
    let unmeasured = truetally().args(["sum", "--json", "--task=t"]).write_stdin("").output();
    assert_eq!(validate(&common::json(&unmeasured.unwrap())), Ok(()));
}

#[test]
fn the_schema_describes_every_field_of_a_summary() {
    let schema = schema();
    let flags = "sum --json --cost --by session --top 1 --until 2100-01".split(' ');
    let report = common::json(&common::run(&Vec::from_iter(flags), [corpus("opencode")]));
    assert_eq!(validator()(&report), Ok(()));
    let groups = (&report["groups"][0], &schema["properties"]["groups"]["items"]);
    for (object, schema) in [(&report, &schema), groups] {
        for key in object.as_object().unwrap().keys() {
            assert!(schema["properties"][key]["description"].is_string(), "{key}");
        }
    }
}

#[test]
fn the_schema_allows_additions_and_refuses_wrong_values() {
    let (validate, summary) = (validator(), sum([corpus("codex/0.177.3/resume")]));
    for (key, value, fits) in [
        ("addedLater", json!(1), true),
        ("groups", json!([{"key": {"model": null}, "usage": summary["usage"]}]), true),
        ("run", json!({"exitCode": null, "signal": "SIGINT", "stoppedBy": "max-tokens"}), true),
        ("groups", json!([{"key": {}}]), false),
        ("run", json!({"exitCode": "0", "signal": null, "stoppedBy": null}), false),
        ("usage", json!({"coverage": "reported"}), false),
        ("duplicates", json!(-1), false),
        ("schemaVersion", json!(2), false),
    ] {
        let mut changed = summary.clone();
        changed[key] = value;
        assert_eq!(validate(&changed).is_ok(), fits, "{key}: {}", changed[key]);
    }
}
