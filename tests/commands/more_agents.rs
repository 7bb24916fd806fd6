//! What is particular to Copilot CLI, pi, Qwen Code and Kilo CLI. `cases.rs` has their totals.

use std::fs;

use serde_json::json;

use crate::common::*;
use crate::live::{Running, command};

#[test]
fn local_finds_each_agent_in_its_default_folder_and_by_its_variable() {
    for (recording, default, variable, within, runtime, total) in [
        ("copilot/1.0.102/rewind", ".copilot", "COPILOT_HOME", "", "copilot", 27_138),
        ("pi/1.11.0/fork", ".pi/agent", "PI_CODING_AGENT_DIR", "", "pi", 34_289),
        ("qwen/0.24.4/terminal", ".qwen", "QWEN_HOME", "", "qwen", 73_739),
        ("kilo/7.7.9/fork", ".local/share", "XDG_DATA_HOME", "kilo", "kilo", 29_579),
    ] {
        for (folder, variable) in [(default, "UNRELATED"), ("elsewhere", variable)] {
            let home = tempfile::tempdir().unwrap();
            let folder = home.path().join(folder);
            copy_folder(&corpus(recording), &folder.join(within));
            let mut sum = command(home.path(), &["sum", "--json", "--local", "--by", "runtime"]);
            let summary = json(&sum.env(variable, &folder).output().unwrap());
            let group = &summary["groups"][0];
            assert_eq!(
                [&group["usage"]["totalTokens"], &summary["ok"]],
                [&json!(total), &json!(true)]
            );
            assert!(group.to_string().contains(&format!(r#""runtime":"{runtime}""#)), "{group}");
        }
    }
}

#[test]
fn a_stream_of_kilo_counts_once_beside_its_store_under_any_name_and_is_then_kilos() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("copy.db");
    fs::copy(corpus("kilo/7.7.9/sub_agent/kilo.db"), &store).unwrap();
    let report = json(&run(
        &["sum", "--json", "--by", "runtime"],
        [corpus("kilo/7.7.9/sub_agent/run-1.jsonl"), store],
    ));
    let [group] = &report["groups"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(group["usage"]["totalTokens"], 31_507);
    assert!(group.to_string().contains("kilo"), "{group}");
}

#[test]
fn copilots_usage_file_is_not_counted_beside_its_log_or_its_store() {
    let file = |name| corpus(&format!("copilot/1.0.102/usage_file/{name}"));
    for other in ["usage-1.json", "session-state", "session-store.db"] {
        assert_eq!(
            sum([file("usage-2.json"), file(other)])["usage"]["totalTokens"],
            27_735,
            "{other}"
        );
    }
}

#[test]
fn what_a_rewind_deletes_from_copilots_log_stays_spent_in_follow_and_the_ledger() {
    let home = tempfile::tempdir().unwrap();
    let recorded = files(&corpus("copilot/1.0.102/tool_loop/session-state"));
    let whole =
        fs::read_to_string(recorded.iter().find(|it| it.ends_with("events.jsonl")).unwrap())
            .unwrap();
    let log = home.path().join("events.jsonl");
    fs::write(&log, &whole).unwrap();
    let spent = sum([&log])["usage"]["totalTokens"].clone();
    let import = || command(home.path(), &["ledger", "import", "events.jsonl"]).output().unwrap();
    import();
    let follow = Running::follow(home.path(), &["events.jsonl"]);

    let second_request =
        whole.match_indices("{\"type\":\"assistant.turn_start\"").nth(1).unwrap().0;
    let notice = json!({"type": "session.info", "id": "rewind", "data": {"infoType": "rewind"}});
    fs::write(&log, format!("{}{notice}\n", &whole[..second_request])).unwrap();
    assert!(sum([&log])["usage"]["totalTokens"].as_u64() < spent.as_u64());
    import();
    let shown = json(&command(home.path(), &["ledger", "show", "--json"]).output().unwrap());
    assert_eq!([&follow.interrupt().1, &shown].map(|it| &it["usage"]["totalTokens"]), [&spent; 2]);
}

#[test]
fn two_replies_of_pi_with_one_entry_id_both_count() {
    let folder = tempfile::tempdir().unwrap();
    let session = |name: &str, began: u64| {
        let time = "2026-01-01T00:00:00Z";
        let usage =
            json!({"input": 9, "output": 1, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 10});
        let reply = json!({"role": "assistant", "timestamp": began, "usage": usage});
        let events = [
            json!({"type": "session", "id": name, "timestamp": time, "cwd": "/p"}),
            json!({"type": "message", "id": "0badc0de", "parentId": null, "timestamp": time, "message": reply}),
        ];
        write_events(folder.path(), name, &events)
    };
    assert_eq!(sum([session("a.jsonl", 1), session("b.jsonl", 2)])["usage"]["totalTokens"], 20);
}

#[test]
fn a_stream_of_qwen_that_lost_its_start_is_never_read_by_claude_codes_rules() {
    let folder = tempfile::tempdir().unwrap();
    let stream = fs::read_to_string(corpus("qwen/0.24.4/tool_loop/run-1.jsonl")).unwrap();
    for (start, _) in stream.trim_end().match_indices('\n') {
        let path = folder.path().join("end.jsonl");
        fs::write(&path, &stream[start + 1..]).unwrap();
        let output = run(&["sum", "--json"], [&path]);
        if output.status.code() == Some(2) {
            assert!(String::from_utf8_lossy(&output.stderr).contains("qwen-stream"));
        } else {
            assert_eq!(json(&output)["usage"]["totalTokens"], 28_854, "from byte {start}");
        }
    }
}
