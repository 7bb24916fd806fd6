//! Suites of made-up runs, in a scratch folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common;

/// Holds the baseline in `base` and the candidate in `new`.
pub struct Suite(TempDir);

impl Suite {
    /// The tasks are `t0`, `t1` and so on, each with the totals of its attempts.
    pub fn of(before: &[&[u64]], after: &[&[u64]]) -> Self {
        let suite = Self(tempfile::tempdir().unwrap());
        for (side, tasks) in [("base", before), ("new", after)] {
            fs::create_dir(suite.path(side)).unwrap();
            for (task, attempts) in tasks.iter().enumerate() {
                for (attempt, &total) in attempts.iter().enumerate() {
                    suite.put(&format!("{side}/t{task}/{attempt}.jsonl"), &whole(total));
                }
            }
        }
        suite
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn put(&self, path: &str, content: &(impl AsRef<[u8]> + ?Sized)) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    pub fn get(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn copy(&self, folder: &Path, to: &str) {
        for file in common::files(folder) {
            let name = file.strip_prefix(folder).unwrap().display();
            self.put(&format!("{to}/{name}"), &fs::read(&file).unwrap());
        }
    }

    pub fn run(&self, flags: &str) -> Output {
        let mut command = common::truetally();
        command.current_dir(&self.0).env_remove("CLICOLOR_FORCE").env_remove("COLUMNS");
        command.arg("gate").args(flags.split_whitespace()).output().unwrap()
    }

    /// The JSON report, with which the exit status must agree.
    pub fn json(&self, flags: &str) -> Value {
        let output = self.run(&format!("{flags} --json"));
        let report = common::json(&output);
        let states = ["passed", "failed", "an error", "blocked"];
        assert_eq!(report["state"], states[output.status.code().unwrap() as usize]);
        report
    }

    /// The JSON report on both sides.
    pub fn report(&self, flags: &str) -> Value {
        self.json(&format!("--baseline base --candidate new {flags}"))
    }

    /// What is printed about both sides.
    pub fn text(&self, flags: &str) -> String {
        let output = self.run(&format!("--baseline base --candidate new {flags}"));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// Each task's name and state, in the report's order.
pub fn states(report: &Value) -> Vec<(&str, &str)> {
    let tasks = report["tasks"].as_array().unwrap().iter();
    tasks.map(|task| (task["task"].as_str().unwrap(), task["state"].as_str().unwrap())).collect()
}

fn record(kind: &str, mut fields: Value) -> String {
    (fields["type"], fields["eventId"]) = (json!(kind), json!(kind));
    (fields["schemaVersion"], fields["attemptId"]) = (json!(1), json!("a"));
    format!("{fields}\n")
}

/// Normalized records of a turn that never ends.
pub fn cut_after(total: u64) -> String {
    let usage = json!({
        "counterId": "c", "counterEpoch": "0", "basis": "delta",
        "usage": {"inputTokens": total - total / 10, "outputTokens": total / 10},
    });
    record("turn-started", json!({"turnId": "t"})) + &record("usage", usage)
}

pub fn whole(total: u64) -> String {
    cut_after(total) + &record("turn-completed", json!({"turnId": "t"}))
}

pub fn failed_after(total: u64) -> String {
    cut_after(total) + &record("turn-failed", json!({"turnId": "t"}))
}

/// An exec stream of one turn. It shows no requests, and may include earlier usage.
pub fn stream(total: u64) -> String {
    let usage = json!({"input_tokens": total, "output_tokens": 0, "reasoning_output_tokens": 0});
    let events = [
        json!({"type": "thread.started", "thread_id": "t"}),
        json!({"type": "turn.started"}),
        json!({"type": "turn.completed", "usage": usage}),
    ];
    events.map(|event| format!("{event}\n")).concat()
}
