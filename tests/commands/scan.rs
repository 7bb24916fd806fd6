//! `scan` and `merge` give what `sum` gives, however the work is divided, or else an error.

use std::ffi::OsStr;
use std::fs;
use std::process::Output;

use serde_json::{Value, json};

use crate::common::{codes, corpus, files, json, result, run, sum, truetally};

/// Written by the first release. Never regenerate it: every later release must read it.
const STATE_V1: &str = include_str!("../fixtures/state-v1.state");

fn text(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn scan(paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    text(run(&["scan"], paths))
}

fn pipe(words: &[&str], stdin: impl Into<Vec<u8>>) -> Output {
    truetally().args(words).write_stdin(stdin).output().unwrap()
}

fn merged(states: impl Into<Vec<u8>>) -> Value {
    json(&pipe(&["merge", "--json"], states))
}

fn assert_refused(output: &Output, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let refused = output.status.code() == Some(2) && output.stdout.is_empty();
    assert!(refused && stderr.contains(cause) && !stderr.contains("CANARY"), "{cause}: {stderr}");
}

/// `state` with the end line that its other lines call for.
fn resealed(state: &str) -> String {
    use sha2::{Digest, Sha256};
    let lines = &state[..=state.trim_end().rfind('\n').unwrap()];
    let sha256: String = Sha256::digest(lines).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{lines}{}\n", json!({"stateVersion": 3, "end": {"sha256": sha256}}))
}

fn step(id: usize, total: u64) -> String {
    let tokens = json!({"total": total, "input": total, "output": 0, "reasoning": 0,
        "cache": {"read": 0, "write": 0}});
    let part = json!({"id": format!("prt_{id}"), "sessionID": "ses_1", "messageID": "msg_1",
        "type": "step-finish", "reason": "stop", "tokens": tokens, "text": "CANARY"});
    format!("{}\n", json!({"type": "step_finish", "sessionID": "ses_1", "part": part}))
}

#[test]
fn any_division_of_the_corpus_merges_to_its_sum() {
    let mut captures = files(&corpus(""));
    captures.retain(|path| path.extension().is_some_and(|end| end != "json" && end != "md"));
    let mut expected = sum(&captures);
    for seed in 0..2 {
        fastrand::Rng::with_seed(seed).shuffle(&mut captures);
        let states: Vec<_> = captures.chunks(23).map(scan).collect();
        // The windows overlap, so most states arrive twice.
        let join = |pair: &[String]| text(pipe(&["merge", "--state"], pair.concat()));
        let summary = merged(states.windows(2).map(join).collect::<String>());
        expected["duplicates"] = summary["duplicates"].clone();
        assert_eq!(summary, expected, "seed {seed}");
    }
}

#[test]
fn a_child_in_another_state_closes_its_gap_in_the_last_merge() {
    let folder = corpus("codex/0.177.3/subagent");
    let parent = text(pipe(&["merge", "--state"], scan([folder.join("exec-1.jsonl")])));
    assert!(codes(&merged(parent.clone())).contains(&"child-not-captured"));
    let whole = merged(parent + &scan([folder.join("sessions")]));
    assert_eq!(result(&whole), result(&sum([folder])));
    assert!(codes(&whole).is_empty());
}

#[test]
fn a_state_of_version_1_still_opens_and_counts_once_beside_a_new_scan() {
    let expected: Value =
        serde_json::from_str(include_str!("../fixtures/state-v1.expected.json")).unwrap();
    let summary = merged(STATE_V1);
    assert_eq!(result(&summary), result(&expected));
    assert_eq!(summary["binding"], expected["binding"]);
    assert_eq!(json!(codes(&summary)), expected["codes"]);
    let again = scan(["codex/0.120.0/review", "opencode/1.19.5/revert"].map(corpus));
    assert_eq!(result(&merged(again + STATE_V1)), result(&expected));
}

#[test]
fn a_state_that_lost_any_line_or_its_tail_is_refused() {
    let lines: Vec<_> = STATE_V1.split_inclusive('\n').collect();
    for index in 0..lines.len() {
        let (before, after) = (lines[..index].concat(), lines[index + 1..].concat());
        for damaged in [before.clone() + &after, before.clone() + &lines[index][..40], before] {
            assert_refused(&pipe(&["merge"], damaged), "unreadable-input");
        }
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (input, cause) in [
        (STATE_V1.replacen(r#""recorded":true"#, r#""recorded":false"#, 1), "checksum"),
        (STATE_V1.replace(r#""stateVersion":1"#, r#""stateVersion":4"#), "Upgrade truetally"),
        (
            resealed(&STATE_V1.replace(r#""runtime":"codex""#, r#""runtime":"later""#)),
            "Upgrade truetally",
        ),
        (resealed(&STATE_V1.replace(r#"{"request":"#, r#"{"later":"#)), "Upgrade truetally"),
        (STATE_V1.replace(r#"{"request":"#, r#"{"later":"#), "checksum"),
        (step(1, 5), "This is no state"),
        ("x".repeat(33 << 20), "over 32 MiB"),
    ] {
        assert_refused(&pipe(&["merge"], input), cause);
    }
    assert_refused(&pipe(&["scan", "--on-reset=new-epoch"], ""), "order");
    assert_refused(&pipe(&["merge", "--state", "--json"], STATE_V1), "--json");
}

#[test]
fn a_state_reads_alike_however_it_was_saved() {
    let windows = format!("\u{feff}{}", STATE_V1.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let zstd = zstd::encode_all(STATE_V1.as_bytes(), 1).unwrap();
    for bytes in [utf16, zstd, windows.into(), STATE_V1.trim_end().into()] {
        assert_eq!(merged(bytes), merged(STATE_V1));
    }
}

#[test]
fn a_conflict_is_fatal_at_whichever_stage_meets_it() {
    let states = [5, 6].map(|total| text(pipe(&["scan"], step(1, total)))).concat();
    assert_refused(&pipe(&["merge"], states.clone()), "conflicting-id");
    assert_refused(&pipe(&["merge", "--state"], states), "conflicting-id");
    assert_refused(&pipe(&["scan"], step(1, 5) + &step(1, 6)), "conflicting-id");
}

#[test]
fn a_long_thread_takes_several_lines_and_holds_no_content() {
    let state = text(pipe(&["scan"], (0..2500).map(|id| step(id, 2)).collect::<String>()));
    assert_eq!(state.matches(r#""key":"opencode/ses_1""#).count(), 3);
    assert!(!state.contains("CANARY"));
    assert_eq!(merged(state)["usage"]["totalTokens"], 5000);
}

#[test]
fn an_empty_scan_is_a_gap_only_if_every_scan_is_empty() {
    let folder = tempfile::tempdir().unwrap();
    let empty = scan([folder.path()]);
    assert_eq!(codes(&merged(empty.clone())), ["empty-capture"]);
    assert_eq!(merged(empty + STATE_V1), merged(STATE_V1));
}

#[test]
fn every_file_in_a_folder_must_be_a_state() {
    let folder = tempfile::tempdir().unwrap();
    let merge = || run(&["merge", "--json"], [folder.path()]);
    assert_refused(&merge(), "holds no state");
    fs::write(folder.path().join("a"), STATE_V1).unwrap();
    assert_eq!(json(&merge()), merged(STATE_V1));
    fs::write(folder.path().join("failed-scan"), "").unwrap();
    assert_refused(&merge(), "failed-scan");
}

/// Never regenerate this fixture either.
#[test]
fn a_state_of_version_2_opens() {
    let summary = merged(include_str!("../fixtures/state-v2.state"));
    assert_eq!((&summary["usage"]["totalTokens"], codes(&summary)), (&json!(76_926), vec![]));
}

/// Never regenerate this fixture either.
#[test]
fn a_state_of_version_3_opens() {
    let summary = merged(include_str!("../fixtures/state-v3.state"));
    assert_eq!((&summary["usage"]["totalTokens"], codes(&summary)), (&json!(222_373), vec![]));
}
