//! A process that stops the agent if its supervisor dies.
//!
//! No code of ours runs after SIGKILL. So a shell waits on a pipe that only the supervisor holds.
//! When the pipe closes, the shell interrupts the agent's processes, and kills them after the grace
//! period.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

use crate::follow::run::exit::GRACE_PERIOD;

/// The shell's script. `$1` is the name of the variable that marks the agent's environment, and
/// `$2` is the grace period in seconds. The first line of stdin is the agent's process group.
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

/// The shell's process. Dropping this ends the shell and leaves the agent alone.
pub struct Watchdog(Child);

impl Watchdog {
    /// Starts the shell. Call this before starting the agent, so that the agent is never unwatched.
    pub fn start(mark: &str) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "truetally-guard", mark, &GRACE_PERIOD.as_secs().to_string()]);
        shell.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin").current_dir("/");
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.process_group(0).spawn().map(Self)
    }

    pub fn id(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    /// Tells the shell the agent's process `group`.
    pub fn watch(&mut self, group: Pid) -> io::Result<()> {
        self.0.stdin.iter_mut().try_for_each(|pipe| writeln!(pipe, "{group}"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // After a panic nothing enforces the budget, so the shell is left to stop the agent when
        // the pipe closes.
        if !std::thread::panicking() {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
