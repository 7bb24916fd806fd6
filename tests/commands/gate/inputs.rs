//! Folders, baseline files and limits.

use serde_json::{Value, json};

use super::suite::{Suite, cut_after, states, stream, whole};
use crate::common::corpus;

/// Saved by the first release from [`recorded`]. It must never be edited.
const BASELINE_V1: &str = include_str!("../../fixtures/baseline-v1.json");

/// The same with the fields that later releases add. It must never be edited either.
const BASELINE_WITH_PARTS: &str = include_str!("../../fixtures/baseline-v1-parts.json");

/// `json` without the fields of these names, at any depth.
fn without(mut json: Value, names: &[&str]) -> Value {
    let strip = |inner: &mut Value| *inner = without(inner.take(), names);
    match &mut json {
        Value::Object(fields) => {
            fields.retain(|name, _| !names.contains(&name.as_str()));
            fields.values_mut().for_each(strip);
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
    json
}

fn recorded() -> Suite {
    let suite = Suite::of(&[], &[]);
    for (scenario, attempt) in [
        ("codex/0.177.3/resume", "two-attempts/1"),
        ("codex/0.177.3/fork", "two-attempts/2"),
        ("codex/0.177.3/ephemeral", "stream-only"),
        ("codex/0.177.3/sigkill_in_tool", "killed/1"),
        ("codex/0.120.0/turn_failed", "failed-turn/1"),
        ("opencode/1.2.27/context_overflow", "opencode/1"),
    ] {
        suite.copy(&corpus(scenario), &format!("new/{attempt}"));
    }
    suite.put("new/scores.jsonl", "{\"score\":1}\n");
    suite
}

#[test]
fn a_version_1_baseline_gives_the_same_report_as_its_folder() {
    let suite = recorded();
    suite.put("v1.json", BASELINE_V1);
    for metric in ["total", "input", "uncached", "output", "requests"] {
        let against = |baseline| {
            let flags = format!("--candidate new --metric {metric} --baseline {baseline}");
            without(suite.json(&flags), &["partialAttempts", "circumstances"])
        };
        assert_eq!(against("v1.json"), against("new"), "{metric}");
    }
}

#[test]
fn a_saved_file_holds_only_counts_and_says_if_some_are_partial() {
    let suite = recorded();
    assert_eq!(suite.json("--candidate new --save saved.json")["state"], "blocked");
    let parsed = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let saved = parsed(&suite.get("saved.json"));
    assert_eq!(
        without(saved.clone(), &["provider", "tier", "recordedNanodollars"]),
        parsed(BASELINE_WITH_PARTS)
    );
    assert_eq!(without(saved, &["name", "runtimes", "parts"]), parsed(BASELINE_V1));
    let report = |path| without(suite.json(&format!("--candidate {path}")), &["path"]);
    assert_eq!(report("saved.json"), report("new"));
}

#[test]
fn entries_that_hold_captures_are_tasks() {
    let suite = Suite::of(&[], &[]);
    let compressed = zstd::encode_all(whole(5).as_bytes(), 0).unwrap();
    suite.put("new/upgrade-1.2.JSONL.zst", &compressed).put("new/upgrade-1.3.ndjson", &whole(5));
    suite.put("new/v1.0/a.jsonl", &whole(5)).put("new/v1.0/scores.jsonl", "{\"score\":1}\n");
    suite.put("new/README.md", "notes").put("new/logs/out.txt", "log");
    suite.put("new/predictions.jsonl", "{\"patch\":\"\"}\n");
    for folder in ["new", "new/", "./new/.", "base/../new"] {
        let report = suite.json(&format!("--candidate {folder}"));
        let tasks = ["upgrade-1.2", "upgrade-1.3", "v1.0"].map(|task| (task, "passed"));
        assert_eq!(states(&report), tasks, "{folder}");
        assert_eq!(report["skipped"], json!(["predictions", "v1.0/scores.jsonl"]));
    }
}

#[test]
fn a_corrupt_capture_blocks_only_its_own_task() {
    let conflict = whole(1000) + &cut_after(999);
    let torn = whole(1000) + "{\"schemaVersion\":1,\"type\":\"usa";
    for corrupt in
        [&conflict, &torn, "error: not logged in\n", "{\n  \"type\": \"turn.started\"\n}\n"]
    {
        for (bad, good) in [("base", "new"), ("new", "base")] {
            let suite = Suite::of(&[&[1000]], &[&[1000]]);
            suite.put(&format!("{bad}/x.jsonl"), corrupt);
            suite.put(&format!("{good}/x.jsonl"), &whole(1000));
            let report = suite.report("");
            assert_eq!(states(&report), [("x", "blocked"), ("t0", "passed")], "{bad}: {corrupt}");
        }
    }
}

#[test]
fn the_reading_flags_apply_as_in_sum() {
    let suite = Suite::of(&[], &[]);
    let wrapped: Vec<_> = stream(7).lines().map(|line| format!("{{\"msg\":{line}}}\n")).collect();
    suite.put("base/a.jsonl", &wrapped.concat());
    assert_eq!(states(&suite.json("--candidate base --pointer /msg")), [("a", "passed")]);

    suite.copy(&corpus("opencode/1.0.185/multi_step"), "new/old/1");
    assert_eq!(suite.json("--candidate new --max-tokens 999999")["state"], "blocked");
    assert_eq!(
        suite.json("--candidate new --max-tokens 999999 --runtime-version 1.0.185")["state"],
        "passed"
    );
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let suite = Suite::of(&[&[1000]], &[&[1050]]);
    suite.run("--candidate base --save tokens.json");
    suite.put("limits.toml", "[tasks.t0]\nmax-increase = \"1%\"\n");
    let report = || suite.json("--baseline tokens.json --candidate new --limits limits.toml");
    let clean = report();
    assert_eq!(clean["state"], "failed");
    for file in ["tokens.json", "limits.toml"] {
        let text = format!("\u{feff}{}", suite.get(file).replace('\n', "\r\n"));
        assert_eq!(suite.put(file, &text).get(file), text);
        assert_eq!(report(), clean);
        suite.put(file, &text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        assert_eq!(report(), clean);
    }
}

#[test]
fn bad_input_is_an_error_that_names_its_cause_and_saves_nothing() {
    let suite = Suite::of(&[], &[&[1000]]);
    suite.put("twice/a.jsonl", &whole(1)).put("twice/a/1.jsonl", &whole(1));
    suite.put("torn/a.jsonl", &(whole(1) + "{\"type\":\n"));
    suite.put("report.json", &suite.json("--candidate new").to_string());
    suite.put("v2.json", &BASELINE_V1.replace("\"schemaVersion\": 1", "\"schemaVersion\": 2"));
    let empty = json!({"kind": "truetally-baseline", "schemaVersion": 1, "tasks": {"a": []}, "skipped": []});
    suite.put("empty.json", &empty.to_string());
    suite.put("typo.toml", "[tasks.t0]\nmax_tokens = 5\n");
    suite.put("fraction.toml", "\n[tasks.t0]\nmax-increase = '0.1'\n");
    for (flags, cause) in [
        ("--baseline missing", "baseline missing: "),
        ("--baseline base", "no entry holds a capture"),
        ("--baseline new/t0/0.jsonl", "nothing in the file names a task"),
        ("--baseline report.json", "neither a folder of tasks nor a file written by"),
        ("--baseline v2.json", "only schemaVersion 1 is known"),
        ("--baseline empty.json", "the task a has no attempts"),
        ("--baseline twice", "a and a.jsonl are both the task a"),
        ("--baseline torn --strict", "malformed-line"),
        ("--limits typo.toml", "typo.toml:2: unknown field `max_tokens`"),
        ("--limits fraction.toml", "fraction.toml:3: expected a percentage"),
        ("--max-increase 0.1", "expected a percentage"),
        ("--max-increase NaN%", "expected a percentage"),
        ("--max-increase=-5%", "expected a percentage"),
        ("--json --junit -", "only one of"),
        ("--min-attempts 0", "--min-attempts"),
    ] {
        let output = suite.run(&format!("--candidate new --save saved.json {flags}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(cause), "{flags}: {message}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{flags}");
        assert!(!suite.path("saved.json").exists());
    }
}

#[test]
fn an_attempt_that_left_only_an_error_message_blocks_its_task() {
    let suite = Suite::of(&[&[1000, 1000]], &[&[1000]]);
    suite.put("new/t0/crashed.jsonl", "Error: 401 Unauthorized\n");
    assert_eq!(states(&suite.report("")), [("t0", "blocked")]);
}

#[test]
fn a_task_that_holds_the_runtimes_own_record_is_one_attempt() {
    let suite = Suite::of(&[], &[]);
    suite.copy(&corpus("codex/0.177.3/resume"), "new/task");
    assert_eq!(suite.json("--candidate new")["tasks"][0]["candidate"]["attempts"], json!([76_926]));
}

#[test]
fn an_agents_home_beside_its_stream_is_the_same_attempt() {
    let (suite, recorded) = (Suite::of(&[], &[]), corpus("gemini/0.72.0/json_router"));
    suite.copy(&recorded.join("tmp"), "new/task/.gemini/tmp");
    suite.put("new/task/run.json", &std::fs::read(recorded.join("run-1.json")).unwrap());
    assert_eq!(suite.json("--candidate new")["tasks"][0]["candidate"]["attempts"], json!([30_029]));
}

#[test]
fn an_attempt_that_printed_no_document_blocks_its_task() {
    let (suite, whole) = (Suite::of(&[], &[]), corpus("gemini/0.72.0/json_router/run-1.json"));
    suite.put("new/task/1.json", &std::fs::read(whole).unwrap()).put("new/task/2.json", "");
    assert_eq!(states(&suite.json("--candidate new")), [("task", "blocked")]);
}

#[test]
fn what_a_version_1_baseline_lacks_is_unknown() {
    let suite = recorded();
    suite.put("v1.json", BASELINE_V1).put("prices.json", super::causes::PRICES);
    let text = |flags| {
        String::from_utf8(suite.run(&format!("--candidate new --baseline v1.json {flags}")).stdout)
            .unwrap()
    };
    assert!(
        text("").contains("and the baseline's is unknown") && !text("").contains("changed from")
    );
    assert!(text("--metric cost --prices prices.json").contains("save it again from the runs"));
}

#[test]
fn a_save_names_what_it_removed_and_an_update_keeps_it() {
    let suite = Suite::of(&[&[1000], &[2000], &[3000, 3001]], &[&[1500]]);
    let save =
        |flags| String::from_utf8(suite.run(&format!("--save b.json {flags}")).stderr).unwrap();
    assert_eq!(save("--candidate base --update"), "");
    let before = suite.get("b.json");
    assert!(save("--candidate new --update").contains("kept 2 tasks in b.json: t1, t2."));
    let after = suite.get("b.json");
    let changed: Vec<_> =
        before.lines().zip(after.lines()).filter(|(old, new)| old != new).collect();
    assert!(changed.len() == 1 && changed[0].1.contains("\"total\":1500"), "{after}");
    assert!(save("--candidate new").contains("removed 2 tasks from b.json: t1, t2."));
    assert_eq!(states(&suite.json("--candidate b.json")), [("t0", "passed")]);

    suite.put("b.json", "notes");
    assert!(save("--candidate new --update").contains("is not a baseline"));
    assert_eq!(suite.get("b.json"), "notes");
}

#[test]
fn sum_groups_by_the_same_layout() {
    let suite = Suite::of(&[], &[]);
    suite.copy(&corpus("codex/0.177.3/resume"), "new/fix/2");
    suite.copy(&corpus("codex/0.120.0/review"), "new/review");
    let groups = |folder| {
        let output =
            crate::common::run(&["sum", "--json", "--by=task,attempt"], [suite.path(folder)]);
        let groups = crate::common::json(&output)["groups"].as_array().unwrap().clone();
        Value::from_iter(groups.iter().map(|group| {
            json!([group["key"]["task"], group["key"]["attempt"], group["usage"]["totalTokens"]])
        }))
    };
    assert_eq!(groups("new"), json!([["fix", "2", 76_926], ["review", "1", 51_771]]));
    suite.put("named/storage/a.jsonl", &whole(5));
    assert_eq!(groups("named"), json!([["storage", "a", 5]]));
    for one_run in ["new/review", "new/review/sessions"] {
        assert_eq!(groups(one_run), json!([[null, null, 51_771]]), "{one_run}");
    }
}
