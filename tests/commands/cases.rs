//! Replays the written cases in `tests/cases/` and the recorded ones in `corpus/`.
//! `corpus/README.md` describes their format.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::{codes, corpus, json, truetally};

/// Planted in the prompts, commands and errors of some cases.
const CANARY: &str = "CANARY-7f3a";

fn cases(path: &str) -> Vec<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let cases: Vec<Value> = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(!cases.is_empty());
    cases
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().map(|item| item.as_str().unwrap())
}

/// Spells out each `<<300*A>>`.
fn expand(text: &Value) -> String {
    let mut pieces = text.as_str().unwrap().split("<<");
    let start = pieces.next().unwrap().to_owned();
    pieces.fold(start, |text, piece| {
        let (repeat, rest) = piece.split_once(">>").unwrap();
        let (count, letter) = repeat.split_once('*').unwrap();
        text + &letter.repeat(count.parse().unwrap()) + rest
    })
}

fn write_file(case: &Value, path: PathBuf, text: &str) -> PathBuf {
    let mut bytes = text.as_bytes().to_vec();
    if case["encoding"] == "utf-16" {
        bytes = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    }
    if path.extension().is_some_and(|extension| extension == "gz") {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&bytes).unwrap();
        bytes = gzip.finish().unwrap();
    }
    fs::write(&path, bytes).unwrap();
    path
}

fn check_sum(case: &Value, paths: Vec<PathBuf>) {
    let name = &case["name"];
    let output = truetally()
        .args(["sum", "--json"])
        .args(strings(&case["args"]))
        .args(paths)
        .output()
        .unwrap();
    let (status, stderr) = (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr));
    assert!(!format!("{output:?}").contains(CANARY), "{name} printed content");
    if let Some(code) = case["error"].as_str() {
        assert!(
            status == 2 && output.stdout.is_empty() && stderr.contains(code),
            "{name}: {output:?}"
        );
        return;
    }
    let summary = json(&output);
    let (usage, total) = (&summary["usage"], summary["usage"]["totalTokens"].as_u64());
    let bounds = case["totalTokens"][0].as_u64()..=case["totalTokens"][1].as_u64();
    let measured = if case["totalTokens"].is_null() { total } else { total.or(Some(0)) };
    assert!(bounds.contains(&measured), "{name}: {total:?} is outside {bounds:?}");
    match case["coverage"].as_str().unwrap() {
        "any" => {}
        "exact-or-partial" if total == case["billed"].as_u64() => {}
        "exact-or-partial" => assert_eq!(usage["coverage"], "partial", "{name}"),
        wanted => assert_eq!(usage["coverage"], wanted, "{name}"),
    }
    for (key, wanted) in case["usage"].as_object().into_iter().flatten() {
        assert_eq!(&usage[key], wanted, "{name}: {key}");
    }
    if let Some(code) = case["issue"].as_str() {
        assert!(codes(&summary).contains(&code), "{name}: {:?}", codes(&summary));
    }
    assert_eq!(usage["coverage"] == "partial", !codes(&summary).is_empty(), "{name}");
    assert_eq!(status, if summary["ok"] == true { 0 } else { 3 }, "{name}");
    assert!(case["exit"].is_null() || case["exit"] == status, "{name}: exit status {status}");
}

#[test]
fn the_envelope_contract_holds_byte_for_byte() {
    for case in cases("tests/cases/steps.json") {
        let output = truetally().arg("steps").write_stdin(expand(&case["stdin"])).output().unwrap();
        let text = |bytes| Value::from(String::from_utf8(bytes).unwrap());
        let got = [output.status.code().into(), text(output.stdout), text(output.stderr)];
        assert_eq!(
            got,
            ["exit", "stdout", "stderr"].map(|key| case[key].clone()),
            "{}",
            case["name"]
        );
    }
}

#[test]
fn each_rule_holds_on_its_own() {
    for case in ["tests/cases/rules.json", "tests/cases/field.json"].into_iter().flat_map(cases) {
        let folder = tempfile::tempdir().unwrap();
        let files = case["files"].as_object().unwrap().iter();
        let paths =
            files.map(|(name, text)| write_file(&case, folder.path().join(name), &expand(text)));
        check_sum(&case, paths.collect());
    }
}

#[test]
fn each_recording_gives_its_bill_or_says_what_is_missing() {
    for case in cases("corpus/cases.json") {
        check_sum(&case, strings(&case["inputs"]).map(corpus).collect());
    }
}
