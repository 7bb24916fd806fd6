//! What the integration tests share.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Output;

use assert_cmd::Command;
use serde_json::Value;

/// A path under `corpus/`.
pub fn corpus(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(path)
}

/// The binary under test, cut off from the real user's folders.
pub fn truetally() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_truetally"));
    command.env("HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-home"));
    command.env_remove("CODEX_HOME").env_remove("XDG_DATA_HOME");
    command
}

/// Runs `truetally WORDS... PATHS...`.
pub fn run(words: &[&str], paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
    truetally().args(words).args(paths).output().unwrap()
}

/// The JSON that a command printed.
pub fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"))
}

/// The JSON Lines that a command printed.
pub fn json_lines(output: &Output) -> Vec<Value> {
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The summary of `truetally sum --json PATHS...`.
pub fn sum(paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Value {
    json(&run(&["sum", "--json"], paths))
}

/// The parts of a summary that depend on nothing but the captures.
pub fn result(summary: &Value) -> [Value; 3] {
    ["usage", "turns", "digest"].map(|key| summary[key].clone())
}

/// The codes of a summary's issues.
pub fn codes(summary: &Value) -> Vec<&str> {
    let issues = summary["issues"].as_array().unwrap();
    issues.iter().map(|issue| issue["code"].as_str().unwrap()).collect()
}

/// Every file under `folder`, in order of path.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

/// The folder of every recorded scenario.
pub fn scenarios() -> Vec<PathBuf> {
    let truths = files(&corpus("")).into_iter().filter(|path| path.ends_with("truth.json"));
    truths.map(|truth| truth.parent().unwrap().to_owned()).collect()
}

/// The text of a capture, decompressed if need be.
pub fn text(path: &Path) -> Vec<u8> {
    let bytes = std::fs::read(path).unwrap();
    if path.extension().is_some_and(|extension| extension == "zst") {
        return zstd::decode_all(bytes.as_slice()).unwrap();
    }
    bytes
}

/// The captures under `folder` that are lines of text.
pub fn streams(folder: &Path) -> Vec<PathBuf> {
    let is_stream = |path: &PathBuf| {
        path.extension()
            .is_some_and(|extension| extension != "json" && extension != "db" && extension != "md")
    };
    files(folder).into_iter().filter(is_stream).collect()
}

/// Writes `events` to `name` in `folder`, one to a line.
pub fn write_events(folder: &Path, name: &str, events: &[Value]) -> PathBuf {
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    std::fs::write(folder.join(name), lines).unwrap();
    folder.join(name)
}

/// A proptest configuration that runs the same `cases` every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
