//! `truetally qualify`: every check can pass, can fail, and never passes without evidence.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::{corpus, files, json, run, truetally};

const RESUME: &str = "codex/0.177.3/resume";
const ATTACH: &str = "opencode/1.19.5/attach";

/// The checks that did not pass, as `check:state`, and the exit status.
fn qualify(version: &str, paths: &[PathBuf]) -> (String, i32) {
    let output = run(&["qualify", "--json", "--runtime-version", version], paths);
    let result = json(&output);
    let checks = result["checks"].as_array().unwrap();
    assert_eq!(checks.len(), 6);
    let open = checks.iter().filter(|check| check["state"] != "passed").map(|check| {
        assert!(check["seen"].is_string() && check["next"].is_string(), "{check}");
        format!("{}:{}", check["check"].as_str().unwrap(), check["state"].as_str().unwrap())
    });
    (open.collect::<Vec<_>>().join(" "), output.status.code().unwrap())
}

fn within(scenario: &str, names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(|name| corpus(scenario).join(name)).collect()
}

/// A copy of `path` in `folder`, with every `from` replaced.
fn edited(folder: &Path, path: &Path, from: &str, to: &str) -> PathBuf {
    let (text, copy) = (fs::read_to_string(path).unwrap(), folder.join(path.file_name().unwrap()));
    assert!(text.contains(from), "{from}");
    fs::write(&copy, text.replace(from, to)).unwrap();
    copy
}

#[test]
fn the_recorded_versions_qualify() {
    for (version, scenario) in [
        ("0.55.0", "codex/0.55.0"),
        ("0.120.0", "codex/0.120.0"),
        ("codex=0.177.3", RESUME),
        ("0.177.3", "codex/0.177.3/context_exceeded"),
        ("0.177.3", "codex/0.177.3/fork"),
        ("0.177.3", "codex/0.177.3/app_steer"),
        ("1.2.27", "opencode/1.2.27"),
        ("1.19.5", "opencode/1.19.5"),
        ("2.2.5", "opencode-more/2.2.5/sub_agent"),
        ("2.1.358", "claude/2.1.358/subagent"),
    ] {
        assert_eq!(qualify(version, &[corpus(scenario)]), (String::new(), 0), "{scenario}");
    }
}

#[test]
fn a_check_without_evidence_is_not_passed() {
    for (version, paths, open) in [
        (
            "0.177.3",
            within(RESUME, &["exec-1.jsonl", "exec-2.jsonl"]),
            "version:not-run basis:not-run agreement:not-run",
        ),
        ("0.177.3", within(RESUME, &["sessions"]), "basis:not-run agreement:not-run"),
        // A first turn reads the same under either basis, and so does one that equals it.
        ("0.177.3", within(RESUME, &["exec-1.jsonl", "sessions"]), "basis:not-run"),
        ("0.55.0", vec![corpus("codex/0.55.0/identical_usage")], "basis:not-run"),
        ("1.19.5", within(ATTACH, &["opencode.db"]), "agreement:not-run"),
        ("latest", vec![corpus(RESUME)], "version:blocked basis:blocked"),
        ("0.177.3", vec![corpus(RESUME), corpus(ATTACH)], "version:blocked basis:blocked"),
    ] {
        assert_eq!(qualify(version, &paths), (open.into(), 3), "{paths:?}");
    }
}

#[test]
fn neither_an_empty_file_nor_an_export_passes_anything() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for content in [Vec::new(), run(&["export"], [corpus(RESUME)]).stdout] {
        fs::write(file.path(), content).unwrap();
        let (open, status) = qualify("0.177.3", &[file.path().to_owned()]);
        assert_eq!((open.matches(":not-run").count(), status), (6, 3), "{open}");
    }
}

#[test]
fn a_wrong_version_fails_and_so_does_the_basis_that_it_implies() {
    for (version, scenario, open) in [
        ("0.177.2", RESUME, "version:failed"),
        ("0.55.0", RESUME, "version:failed basis:failed"),
        ("0.177.3", "codex/0.55.0/resume", "version:failed basis:failed"),
        ("1.2.27", ATTACH, "version:failed"),
        ("1.14.48", "opencode/1.14.48", "basis:failed agreement:not-run"),
    ] {
        assert_eq!(qualify(version, &[corpus(scenario)]), (open.into(), 1), "{version}");
    }
}

#[test]
fn a_changed_codex_stream_stops_the_check_that_it_concerns() {
    let stream = corpus(RESUME).join("exec-2.jsonl");
    for (from, to, open, status) in [
        ("item.started", "item.teleported", "event-types:failed", 1),
        ("\"input_tokens\"", "\"prompt_tokens\"", "usage-shape:failed", 1),
        ("44183", "44184", "agreement:failed", 1),
        ("\"in_progress\"}}", "\"in_pro", "event-types:blocked usage-shape:blocked", 3),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut paths = within(RESUME, &["exec-3.jsonl", "sessions"]);
        paths.push(edited(folder.path(), &stream, from, to));
        assert_eq!(qualify("0.177.3", &paths), (open.into(), status), "{to}");
    }
}

#[test]
fn an_opencode_step_that_the_store_lacks_or_contradicts_fails_the_agreement() {
    let stream = corpus(ATTACH).join("run-1.jsonl");
    let text = fs::read_to_string(&stream).unwrap();
    let mut events = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let step = events.find(|event| event["type"] == "step_finish").unwrap()["part"].clone();
    let count = |field: &str| step["tokens"][field].as_u64().unwrap();
    let tokens =
        |more| format!(r#""total":{},"input":{}"#, count("total") + more, count("input") + more);
    for (from, to) in [(step["id"].to_string(), "\"prt_other\"".into()), (tokens(0), tokens(1))] {
        let folder = tempfile::tempdir().unwrap();
        let paths =
            [edited(folder.path(), &stream, &from, &to), corpus(ATTACH).join("opencode.db")];
        assert_eq!(qualify("1.19.5", &paths), ("agreement:failed".into(), 1), "{to}");
    }
}

#[test]
fn input_that_cannot_be_read_twice_is_an_error() {
    for path in ["-", "absent.jsonl"] {
        let output = run(&["qualify", "--runtime-version", "1.0"], [path]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("unreadable-input"));
    }
}

#[test]
fn the_table_says_what_was_seen_what_is_unknown_and_what_to_do() {
    let mut command = truetally();
    command
        .args(["qualify", "--runtime-version", "0.177.3"])
        .arg(corpus(RESUME).join("exec-1.jsonl"));
    let output = command.args(files(&corpus(RESUME).join("sessions"))).output().unwrap();
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
}
