//! Pins what the commands print for every recording, and opens files that release 0.1.0 wrote.
//!
//! `pins.jsonl` has each case's figures and a hash of each output, so that git shows which cases a
//! commit changes. `pinned-outputs.json.zst` has the outputs themselves, so that a failure shows
//! which lines changed. After a change that is meant to show, run `WRITE_PINS=1 cargo test pins`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use similar::TextDiff;

use crate::common::{codes, corpus, json, result, run, sum, truetally};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A failure shows at most this many lines of the diff of each output.
const MAX_DIFF_LINES: usize = 40;

/// What each pinned command prints for one case, by the name of its hash in `pins.jsonl`.
type Outputs = BTreeMap<String, String>;

fn outputs(case: &Value) -> Outputs {
    let commands: [(&str, &[&str]); 3] = [
        ("summary", &["sum", "--json"]),
        ("explain", &["explain", "--json", "--jobs=1"]),
        ("export", &["export", "--items"]),
    ];
    let stdout = |(name, words): (&str, &[&str])| {
        let rest = ["args", "inputs"].into_iter().filter_map(|key| case[key].as_array()).flatten();
        let rest = rest.map(|word| word.as_str().unwrap());
        let output = truetally().current_dir(corpus("")).args(words).args(rest).output().unwrap();
        (name.to_owned(), String::from_utf8(output.stdout).unwrap())
    };
    commands.map(stdout).into()
}

/// The line of `pins.jsonl` for a case.
fn pin(case: &str, outputs: &Outputs) -> String {
    let summary: Value = serde_json::from_str(&outputs["summary"]).unwrap();
    let mut pin = json!({
        "case": case,
        "codes": codes(&summary),
        "digest": summary["digest"],
        "total": summary["usage"]["totalTokens"],
    });
    for (name, text) in outputs {
        pin[name] = hex::encode(&Sha256::digest(text)[..6]).into();
    }
    format!("{pin}\n")
}

/// The start of a unified diff. Each JSON member gets a line, since a whole summary is only one.
fn diff(title: &str, pinned: &str, printed: &str) -> String {
    let [pinned, printed] = [pinned, printed].map(|text| text.replace(",\"", ",\n\""));
    let diff = TextDiff::from_lines(&pinned, &printed);
    let diff = diff.unified_diff().header(&format!("{title}, pinned"), title).to_string();
    diff.split_inclusive('\n').take(MAX_DIFF_LINES).collect()
}

#[test]
fn every_recording_prints_what_is_pinned() {
    let cases: Vec<Value> =
        serde_json::from_slice(&fs::read(corpus("cases.json")).unwrap()).unwrap();
    let printed: Vec<_> =
        cases.iter().map(|case| (case["name"].as_str().unwrap(), outputs(case))).collect();
    let pins: String = printed.iter().map(|(case, outputs)| pin(case, outputs)).collect();
    let (pins_file, outputs_file) = (fixture("pins.jsonl"), fixture("pinned-outputs.json.zst"));
    if env::var_os("WRITE_PINS").is_some() {
        let json = serde_json::to_vec(&printed).unwrap();
        fs::write(&outputs_file, zstd::encode_all(&json[..], 15).unwrap()).unwrap();
        fs::write(&pins_file, &pins).unwrap();
    }

    let json = zstd::decode_all(fs::File::open(outputs_file).unwrap()).unwrap();
    let pinned: Vec<(String, Outputs)> = serde_json::from_slice(&json).unwrap();
    let pinned: BTreeMap<_, _> = pinned.into_iter().collect();
    let mut changes = String::new();
    for (case, outputs) in &printed {
        for (name, text) in outputs {
            let before = pinned.get(*case).map_or("", |outputs| &outputs[name]);
            changes += &diff(&format!("{case}: {name}"), before, text);
        }
    }
    changes += &diff("pins.jsonl", &fs::read_to_string(pins_file).unwrap(), &pins);
    assert!(changes.is_empty(), "{changes}If this is meant, run with WRITE_PINS=1.");
}

#[test]
fn a_diff_shows_the_member_that_changed() {
    let shown = diff("case", "{\"a\":1,\"b\":2}\n", "{\"a\":1,\"b\":3}\n");
    assert!(shown.ends_with(" {\"a\":1,\n-\"b\":2}\n+\"b\":3}\n"), "{shown}");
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
