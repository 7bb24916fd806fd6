//! What the ledger's tests share.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Output;

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{json, truetally};

/// A scratch folder, with a ledger that does not exist yet.
pub struct Scratch {
    folder: TempDir,
    pub ledger: PathBuf,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { ledger: folder.path().join("ledger.db"), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    /// `truetally ledger WORDS...`, in the folder and on its ledger.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = truetally();
        command.current_dir(&self.folder).arg("ledger").args(words);
        command.arg("--ledger").arg(&self.ledger);
        command
    }

    pub fn run(&self, words: &[&str]) -> Output {
        self.command(words).output().unwrap()
    }

    /// Imports, and returns how many captures were added, updated and unchanged.
    #[track_caller]
    pub fn import(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> [u64; 3] {
        counts(&self.command(&["import", "--json"]).args(args).output().unwrap())
    }

    pub fn show(&self, flags: &[&str]) -> Value {
        json(&self.command(&["show", "--json"]).args(flags).output().unwrap())
    }

    pub fn total(&self, flags: &[&str]) -> u64 {
        self.show(flags)["usage"]["totalTokens"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        self.command(&["verify"]).assert().success();
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(&self.ledger).unwrap()
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.ledger).unwrap()
    }
}

#[track_caller]
pub fn counts(output: &Output) -> [u64; 3] {
    assert!(output.status.success(), "{output:?}");
    ["added", "updated", "unchanged"].map(|key| json(output)[key].as_u64().unwrap())
}

#[track_caller]
pub fn assert_error(output: &Output, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let is_error = output.status.code() == Some(2) && output.stdout.is_empty();
    assert!(is_error && stderr.contains(words), "expected {words:?} in {output:?}");
}

/// The line of an OpenCode step that ends its turn.
pub fn step(session: &str, id: &str, total: u64) -> String {
    let part = json!({
        "id": id, "sessionID": session, "messageID": format!("msg_{id}"), "reason": "stop",
        "tokens": {"total": total, "input": total - 1, "output": 1},
    });
    format!("{}\n", json!({"type": "step_finish", "sessionID": session, "part": part}))
}
