//! Runs the binary and reads what it prints.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Output;

use assert_cmd::Command;
use serde_json::Value;

pub use crate::recordings::*;

/// The binary under test, cut off from the real user's folders.
pub fn truetally() -> Command {
    Command::from_std(process())
}

/// The same, for a test that talks to the process while it runs.
pub fn process() -> std::process::Command {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_truetally"));
    // Any other variable might name an agent's folder or one of our own settings.
    let needed =
        ["PATH", "TMPDIR", "TEMP", "SYSTEMROOT"].map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(needed.into_iter().flatten());
    command.env("HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-home"));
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

/// Writes `events` to `name` in `folder`, one to a line.
pub fn write_events(folder: &Path, name: &str, events: &[Value]) -> PathBuf {
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    std::fs::write(folder.join(name), lines).unwrap();
    folder.join(name)
}

/// The line of a Claude Code reply of 110 tokens. `more` adds members, such as `cwd` or `agentId`.
pub fn claude_reply(session: &str, id: &str, time: impl ToString, more: Value) -> String {
    let usage = serde_json::json!({"input_tokens": 100, "output_tokens": 10});
    let mut line = serde_json::json!({
        "type": "assistant", "sessionId": session, "uuid": id, "isSidechain": false,
        "timestamp": time.to_string(),
        "message": {"id": id, "model": "m", "stop_reason": "end_turn", "usage": usage},
    });
    line.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    format!("{line}\n")
}

/// Copies every file under `from` to the same place under `to`.
pub fn copy_folder(from: &Path, to: &Path) {
    for file in files(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(copy, std::fs::read(file).unwrap()).unwrap();
    }
}

/// Sets a file's modification time to `time`, which is in RFC 3339.
pub fn touch(path: &Path, time: &str) {
    let since_epoch = time.parse::<jiff::Timestamp>().unwrap().as_duration().unsigned_abs();
    let file = std::fs::File::options().write(true).open(path).unwrap();
    file.set_modified(std::time::UNIX_EPOCH + since_epoch).unwrap();
}
