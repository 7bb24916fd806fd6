//! What the system shows of a process. Only Linux's `/proc` shows anything.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::command;
use crate::Runtime;

/// A running process.
pub struct Process {
    pub id: u32,
    /// The run started it.
    pub is_own: bool,
    /// The runtime that its program, or the script that it interprets, is named after.
    pub runtime: Option<Runtime>,
    pub arguments: Vec<OsString>,
}

impl Process {
    #[cfg_attr(windows, expect(dead_code, reason = "Windows lists no processes"))]
    pub fn new(id: u32, is_own: bool) -> Self {
        let line = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
        let arguments: Vec<OsString> =
            String::from_utf8_lossy(&line).split('\0').map(Into::into).collect();
        let is_flag = |word: &&OsString| word.as_encoded_bytes().starts_with(b"-");
        let mut names = arguments.iter().filter(|word| !is_flag(word));
        let program = names.next().and_then(|program| command::runtime_of(program));
        // A script is given by its path, which tells `node bin/codex` from `man codex`.
        let script = names.next().filter(|word| word.as_encoded_bytes().contains(&b'/'));
        let runtime = program.or_else(|| command::runtime_of(script?));
        Self { id, is_own, runtime, arguments }
    }

    /// The working folder.
    pub fn folder(&self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/cwd", self.id)).ok()
    }

    /// Whether it is a server that works for other processes.
    pub fn is_daemon(&self) -> bool {
        let commands = self.runtime.map_or(&[][..], |it| it.spec().launch.daemon_commands);
        commands.iter().any(|command| command::has_option(&self.arguments, command))
    }

    /// Whether it has `file` open for writing.
    pub fn writes(&self, file: &Path) -> bool {
        let Ok(file) = file.canonicalize() else { return false };
        let mut open =
            fs::read_dir(format!("/proc/{}/fd", self.id)).into_iter().flatten().flatten();
        // The permissions of such a link are the mode in which its file was opened.
        open.any(|link| {
            fs::read_link(link.path()).is_ok_and(|target| target == file)
                && link.metadata().is_ok_and(|link| !link.permissions().readonly())
        })
    }
}
