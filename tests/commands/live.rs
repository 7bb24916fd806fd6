//! What the tests of `follow` and `run` share: a running binary, and a writer in another process.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::common::{corpus, files};

/// The timeout for every wait. Only a hang takes this long.
const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The binary, with `home` as its home and working folder.
pub fn command(home: &Path, words: &[&str]) -> Command {
    let mut command = crate::common::process();
    command.env("HOME", home);
    command.current_dir(home).args(words).stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

/// A process whose lines can be waited for.
pub struct Running {
    pub child: Child,
    lines: Receiver<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    /// `follow --json WORDS...`, once it is watching.
    pub fn follow(home: &Path, words: &[&str]) -> Self {
        let running = Self::start(command(home, &["follow", "--json"]).args(words));
        running.line();
        running
    }

    pub fn line(&self) -> String {
        self.lines.recv_timeout(TIMEOUT).expect("the expected line never came")
    }

    pub fn until(&self, is_reached: impl Fn(&Value) -> bool) -> Value {
        let mut lines = std::iter::repeat_with(|| serde_json::from_str(&self.line()).unwrap());
        lines.find(is_reached).unwrap()
    }

    pub fn until_total(&self, total: impl Into<Value>) -> Value {
        let total = total.into();
        self.until(|change| change["usage"]["totalTokens"] == total)
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    /// Waits for the end, and returns the exit status and the last line, if that is JSON.
    pub fn end(mut self) -> (i32, Value) {
        let next = || match self.lines.recv_timeout(TIMEOUT) {
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("it never ended"),
            line => line.ok(),
        };
        let last = std::iter::from_fn(next).last().unwrap_or_default();
        (self.child.wait().unwrap().code().unwrap(), last.parse().unwrap_or_default())
    }

    /// Closes the process's stdin, and expects it to exit successfully.
    #[track_caller]
    pub fn finish(mut self) {
        drop(self.child.stdin.take());
        assert_eq!(self.end().0, 0);
    }

    pub fn interrupt(self) -> (i32, Value) {
        self.signal(Signal::SIGINT);
        self.end()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Appends `bytes` to `path` from another process, in writes of `write_size` bytes.
pub fn append(path: &Path, bytes: &[u8], write_size: usize) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = fs::File::options().create(true).append(true).open(path).unwrap();
    let mut writer = Command::new("dd");
    writer.arg(format!("bs={write_size}")).stdin(Stdio::piped()).stdout(file).stderr(Stdio::null());
    let mut writer = writer.spawn().unwrap();
    writer.stdin.take().unwrap().write_all(bytes).unwrap();
    assert!(writer.wait().unwrap().success());
}

/// The first rollout of a recorded Codex scenario.
pub fn recorded_rollout(scenario: &str) -> PathBuf {
    files(&corpus("codex").join(scenario).join("sessions")).remove(0)
}

/// Makes a scenario's store the one in `home`, with its times moved to the 2300s. Returns its path.
pub fn install_store(home: &Path, scenario: &Path) -> PathBuf {
    let (draft, folder) = (home.join("draft.db"), home.join(".local/share/opencode"));
    fs::write(&draft, fs::read(scenario.join("opencode.db")).unwrap()).unwrap();
    let later = r#"UPDATE session SET time_created = time_created + 10000000000000;
        UPDATE part SET time_created = time_created + 10000000000000;
        UPDATE message SET time_created = time_created + 10000000000000,
            data = replace(data, '"created":1', '"created":11')"#;
    rusqlite::Connection::open(&draft).unwrap().execute_batch(later).unwrap();
    fs::create_dir_all(&folder).unwrap();
    fs::rename(draft, folder.join("opencode.db")).unwrap();
    folder.join("opencode.db")
}

/// A time before any test, and one after.
pub const PAST: &str = "2001-01-01T00:00:00.000Z";
pub const FUTURE: &str = "2201-01-01T00:00:00.000Z";

/// Builds the rollout of one thread, whose requests are half cached and have no output.
pub struct Rollout {
    thread: String,
    time: &'static str,
    turn: String,
    requests: u64,
    total: u64,
    text: String,
}

impl Rollout {
    pub fn new(thread: &str, parent: Option<&str>, time: &'static str) -> Self {
        let (turn, text) = Default::default();
        let mut rollout = Self { thread: thread.into(), time, turn, requests: 0, total: 0, text };
        let meta = json!({"id": thread, "cli_version": "0.177.3", "parent_thread_id": parent});
        rollout.add("session_meta", &meta);
        rollout
    }

    fn add(&mut self, kind: &str, payload: &Value) -> &mut Self {
        self.text +=
            &format!(r#"{{"timestamp":"{}","type":"{kind}","payload":{payload}}}"#, self.time);
        self.text.push('\n');
        self
    }

    pub fn begin(&mut self, time: &'static str) -> &mut Self {
        self.time = time;
        self.turn = format!("{}-turn-{}", self.thread, self.requests);
        self.add("event_msg", &json!({"type": "task_started", "turn_id": self.turn}))
    }

    pub fn spend(&mut self, tokens: u64) -> &mut Self {
        self.requests += 1;
        self.total += tokens;
        let response = format!("{}-response-{}", self.thread, self.requests);
        let record =
            json!({"thread_id": self.thread, "response_id": response, "usage": usage(tokens)});
        let info =
            json!({"total_token_usage": usage(self.total), "last_token_usage": usage(tokens)});
        self.add("token_usage_record", &record);
        self.add("event_msg", &json!({"type": "token_count", "info": info}))
    }

    /// Adds a line of another interface, which is an error.
    pub fn spoil(&mut self) -> &mut Self {
        self.text += "{\"type\":\"turn.started\"}\n";
        self
    }

    pub fn complete(&mut self) -> &mut Self {
        self.add("event_msg", &json!({"type": "task_complete", "turn_id": self.turn}))
    }

    /// The lines that are not written yet.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Appends the lines since the last call to the thread's file among the sessions in `home`.
    pub fn write(&mut self, home: &Path) -> &mut Self {
        let path = home.join(format!(".codex/sessions/2026/01/02/rollout-{}.jsonl", self.thread));
        append(&path, std::mem::take(&mut self.text).as_bytes(), 4096);
        self
    }
}

fn usage(tokens: u64) -> Value {
    json!({"input_tokens": tokens, "cached_input_tokens": tokens / 2, "output_tokens": 0,
        "reasoning_output_tokens": 0, "total_tokens": tokens})
}

/// The lines with which `codex exec` starts a turn in `thread`.
pub fn exec_start(thread: &str) -> String {
    format!(
        "{}\n{{\"type\":\"turn.started\"}}\n",
        json!({"type": "thread.started", "thread_id": thread})
    )
}

/// The line with which `codex exec` ends a turn, when the thread's counter stands at `total`.
pub fn exec_end(total: u64) -> String {
    format!("{}\n", json!({"type": "turn.completed", "usage": usage(total)}))
}

/// Whether a file's mode can deny this user access. For root it cannot.
pub fn has_permissions_enforced() -> bool {
    use std::os::unix::fs::PermissionsExt;
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_permissions(PermissionsExt::from_mode(0o000)).unwrap();
    fs::File::open(file.path()).is_err()
}
