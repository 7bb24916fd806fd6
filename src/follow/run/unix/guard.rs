//! A process that stops the agent if its supervisor dies.
//!
//! No code of ours runs after SIGKILL. So a shell waits on a pipe that only we hold, and acts if
//! that closes.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

use crate::follow::run::exit::GRACE;

/// `$1` is the mark in the agent's environment, and `$2` the seconds of grace.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
read -r group
read -r _
marked() { grep -ls "$1" /proc/[0-9]*/environ | cut -d/ -f3; }
send() { [ -n "$group" ] && kill -s "$1" -- "-$group"; }
send INT
send CONT
for id in $(marked "$1"); do
    stat=$(cat "/proc/$id/stat")
    [ "$(echo "${stat##*) }" | cut -d' ' -f3)" = "$group" ] || kill -s TERM "$id"
done
waited=0
while send 0 || [ -n "$(marked "$1")" ]; do
    [ "$waited" -ge "$2" ] && { send KILL; kill -s KILL $(marked "$1"); }
    [ "$waited" -gt "$2" ] && exit
    sleep 1
    waited=$((waited + 1))
done
"#;

pub struct Guard(Child);

impl Guard {
    /// It starts before the agent, so that there is no moment without it.
    pub fn start(mark: &str) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "truetally-guard", mark, &GRACE.as_secs().to_string()]);
        shell.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin").current_dir("/");
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.process_group(0).spawn().map(Self)
    }

    pub fn id(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    pub fn watch(&mut self, group: Pid) -> io::Result<()> {
        self.0.stdin.iter_mut().try_for_each(|pipe| writeln!(pipe, "{group}"))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // After a panic nothing holds the agent to its budget, so the closed pipe is to stop it.
        if !std::thread::panicking() {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
