//! Pins what the commands print for every recording, and opens files that release 0.1.0 wrote.
//!
//! After a change that is meant to show, run `WRITE_PINS=1 cargo test pins` and read the diff.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{codes, corpus, json, result, run, sum, truetally};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn short_hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The figures of a case, and a hash of each output that is too long to keep.
fn pin(case: &Value) -> Value {
    let stdout = |words: &[&str]| {
        let rest = ["args", "inputs"].into_iter().filter_map(|key| case[key].as_array()).flatten();
        let rest = rest.map(|word| word.as_str().unwrap());
        truetally().current_dir(corpus("")).args(words).args(rest).output().unwrap().stdout
    };
    let printed = stdout(&["sum", "--json"]);
    let summary: Value = serde_json::from_slice(&printed).unwrap();
    json!({
        "case": case["name"],
        "codes": codes(&summary),
        "digest": summary["digest"],
        "explain": short_hash(&stdout(&["explain", "--json", "--jobs=1"])),
        "export": short_hash(&stdout(&["export", "--items"])),
        "summary": short_hash(&printed),
        "total": summary["usage"]["totalTokens"],
    })
}

#[test]
fn every_recording_prints_what_is_pinned() {
    let cases: Vec<Value> =
        serde_json::from_slice(&fs::read(corpus("cases.json")).unwrap()).unwrap();
    let pins: Vec<_> = cases.iter().map(pin).collect();
    if env::var_os("WRITE_PINS").is_some() {
        let lines: String = pins.iter().map(|pin| format!("{pin}\n")).collect();
        fs::write(fixture("pins.jsonl"), lines).unwrap();
    }
    let pinned = fs::read_to_string(fixture("pins.jsonl")).unwrap();
    let pinned = pinned.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let pinned: BTreeMap<_, _> = pinned.map(|pin| (pin["case"].to_string(), pin)).collect();
    let changes = pins.iter().filter_map(|now| {
        let before = pinned.get(&now["case"].to_string()).unwrap_or(&Value::Null);
        (before != now).then(|| format!("-{before}\n+{now}\n"))
    });
    let changes: String = changes.collect();
    assert!(changes.is_empty(), "{changes}If this is meant, run with WRITE_PINS=1.");
    assert_eq!(pins.len(), pinned.len());
}

/// The recordings from which release 0.1.0 wrote the fixtures named `corpus-v1`.
fn recordings_v1() -> Vec<PathBuf> {
    fs::read_to_string(fixture("corpus-v1.list")).unwrap().lines().map(corpus).collect()
}

#[test]
fn a_released_export_adds_up_alone_and_counts_once_beside_its_sources() {
    let (export, sources) = (fixture("corpus-v1.export.jsonl.zst"), recordings_v1());
    let expected = sum(&sources);
    assert_eq!(sum([&export])["usage"], expected["usage"]);
    assert_eq!(sum(sources.iter().chain([&export]))["usage"], expected["usage"]);
}

#[test]
fn a_released_state_adds_up_alone_and_counts_once_beside_a_new_scan() {
    let (state, sources) = (fixture("corpus-v1.state.zst"), recordings_v1());
    let expected = result(&sum(&sources));
    assert_eq!(result(&json(&run(&["merge", "--json"], [&state]))), expected);
    let folder = tempfile::tempdir().unwrap();
    let scan = folder.path().join("new.state");
    fs::write(&scan, run(&["scan"], &sources).stdout).unwrap();
    assert_eq!(result(&json(&run(&["merge", "--json"], [&state, &scan]))), expected);
}
