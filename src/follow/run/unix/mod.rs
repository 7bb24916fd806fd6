//! Runs the agent in a process group of its own, on Unix.
//!
//! Forwarding signals, waiting for the agent's exit and reading its stdout each have a thread, so
//! none of them waits for the counting.

mod strays;
mod terminal;
mod watchdog;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use std::thread;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill, killpg, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use signal_hook::consts::signal::*;
use signal_hook::iterator::{Handle, Signals};

use self::strays::Strays;
use self::terminal::SavedModes;
use self::watchdog::Watchdog;
use super::exit::{AgentStatus, Exit};
use super::launch::Launch;
use super::output;
use super::process::Process;
use crate::follow::Error;
use crate::follow::stream::Message;

/// The signals that are sent on to the agent's process group.
const FORWARDED: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT];

/// A running agent.
pub struct Agent {
    group: Pid,
    status: Arc<AgentStatus>,
    signals: Handle,
    strays: Strays,
    has_terminal: bool,
    modes: Option<SavedModes>,
    _watchdog: Option<Watchdog>,
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.signals.close();
        if let Some(modes) = &self.modes
            && (modes.have_changed() || self.was_told_to_stop())
        {
            modes.reset_screen();
        }
    }
}

impl Agent {
    /// Starts the agent, and the threads that handle its signals, its end and its stdout.
    pub fn start(launch: Launch<'_>, notice: &mut impl FnMut(Error)) -> io::Result<Self> {
        let is_forwarded =
            |&signal: &i32| launch.forwards_signals && (signal != SIGHUP || !ignores_hangups());
        // SIGCHLD is caught too: if it were left ignored, the exit status would be discarded.
        let mut signals =
            Signals::new(FORWARDED.into_iter().filter(is_forwarded).chain([SIGCHLD]))?;
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let mark = format!("TRUETALLY_RUN_{:016X}", RandomState::new().hash_one(()));
        let are_adopted = launch.forwards_signals && strays::adopt_orphans();
        let mut watchdog = Watchdog::start(&mark).map_err(|why| notice(Error::Unguarded(why))).ok();
        let mut command = Command::new(launch.program);
        command.env(&mark, "1").envs(launch.variables.iter().cloned());
        let has_terminal = launch.has_terminal;
        let modes = has_terminal.then(SavedModes::of_stdout).flatten();
        let output = if has_terminal { Stdio::inherit() } else { Stdio::piped() };
        let mut child = command.args(launch.arguments).stdout(output).process_group(0).spawn()?;
        let group = Pid::from_raw(child.id().cast_signed());
        if let Some(Err(reason)) = watchdog.as_mut().map(|watchdog| watchdog.watch(group)) {
            notice(Error::Unguarded(reason));
        }
        let strays = Strays {
            agent: group,
            watchdog: watchdog.as_ref().map(Watchdog::id),
            mark,
            are_adopted,
        };
        let agent = Self {
            group,
            status: Arc::default(),
            signals: signals.handle(),
            strays,
            has_terminal,
            modes,
            _watchdog: watchdog,
        };

        let status = agent.status.clone();
        let strays = agent.strays.clone();
        thread::spawn(move || {
            for signal in signals.forever() {
                if signal == SIGCHLD {
                    strays.reap();
                    continue;
                }
                let is_stop = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal);
                status.is_told_to_stop.fetch_or(is_stop, Ordering::SeqCst);
                if let Ok(signal) = Signal::try_from(signal) {
                    send(group, signal);
                }
            }
        });
        let pipe = child.stdout.take();
        let status = agent.status.clone();
        let sender = launch.relay.clone();
        thread::spawn(move || {
            status.exit.get_or_init(|| wait(group, child, has_terminal));
            sender.send(Message::Wake);
        });
        output::start(pipe, stdout, launch.capture, agent.status.clone(), launch.relay);
        Ok(agent)
    }

    /// How the agent's own process ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        self.status.exit.get().copied()
    }

    /// Whether a signal or a budget has asked the agent to end.
    pub fn was_told_to_stop(&self) -> bool {
        self.status.is_told_to_stop.load(Ordering::SeqCst)
    }

    /// Asks all the agent's processes to end. Returns how many of them had left its group.
    pub fn interrupt(&self) -> usize {
        // Processes outside the group get SIGTERM, since a shell starts a background process with
        // SIGINT ignored. So does a terminal UI, which may take SIGINT to mean only the present turn.
        self.stop(if self.has_terminal { Signal::SIGTERM } else { Signal::SIGINT }, Signal::SIGTERM)
    }

    /// Kills all the agent's processes.
    pub fn kill(&self) {
        // A process outside the group may start another between the search and the signal, so this
        // tries up to three times.
        for _ in 0..3 {
            if self.stop(Signal::SIGKILL, Signal::SIGKILL) == 0 {
                break;
            }
        }
    }

    /// Sends one signal to the agent's group, and another to its processes outside the group.
    /// Returns how many of those there were.
    fn stop(&self, for_group: Signal, for_strays: Signal) -> usize {
        self.status.is_told_to_stop.store(true, Ordering::SeqCst);
        // Unless this process adopts orphans, the end of a parent hides its children, so they are
        // listed first.
        let before = (!self.strays.are_adopted).then(|| self.strays.find());
        send(self.group, for_group);
        let strays = before.unwrap_or_else(|| self.strays.find());
        strays.iter().filter(|&&stray| kill(stray, for_strays).is_ok()).count()
    }

    /// How many of the agent's processes are outside its group.
    pub fn strays(&self) -> usize {
        self.strays.find().len()
    }

    /// The system's processes, if it shows them.
    pub fn processes(&self) -> Vec<Process> {
        let all = self.strays.all();
        all.map(|(id, is_own)| Process::new(id.as_raw().cast_unsigned(), is_own)).collect()
    }

    /// Whether any of the agent's processes is still running.
    pub fn has_processes(&self) -> bool {
        killpg(self.group, None).is_ok() || self.strays() > 0
    }
}

/// The name of a signal, such as `SIGINT`. A real-time signal has only a number, as in `SIG34`.
pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("SIG{number}"), |it| it.to_string())
}

/// Whether we run under `nohup`, whose protection the agent inherits only if we leave SIGHUP alone.
///
/// Without unsafe code, only Linux's `/proc` can tell which signals are ignored.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}

fn send(group: Pid, signal: Signal) {
    // Sending fails only if the group has no process left.
    let _ = killpg(group, signal);
}

/// Waits for the agent to end. In the meantime this does a shell's job control: it gives the agent
/// the terminal when needed, and stops this process when the agent is stopped by Ctrl-Z.
///
/// Unless the agent `has_terminal` as its stdout, the terminal is handed over only when the agent
/// tries to use it, so that a pager further down the pipeline keeps it.
fn wait(agent: Pid, mut child: Child, has_terminal: bool) -> Exit {
    // The terminal is taken back from the background, and SIGTTOU would stop us for that.
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
    let terminal = File::open("/dev/tty").ok();
    let hand = |from, to| {
        let terminal = terminal.as_ref().filter(|terminal| tcgetpgrp(terminal) == Ok(from));
        terminal.is_some_and(|terminal| tcsetpgrp(terminal, to).is_ok())
    };
    let exit = loop {
        if has_terminal && hand(getpgrp(), agent) {
            // Any of the agent's processes may have been stopped for using the terminal too early.
            send(agent, Signal::SIGCONT);
        }
        if ends_by_realtime_signal(agent) {
            let signal = child.wait().ok().and_then(|status| status.signal());
            break signal.map_or(Exit::Unknown, Exit::Signal);
        }
        match waitpid(agent, Some(WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::Exited(_, code)) => break Exit::Code(code),
            Ok(WaitStatus::Signaled(_, signal, _)) => break Exit::Signal(signal as i32),
            Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU))
                if hand(getpgrp(), agent) || hand(agent, agent) =>
            {
                send(agent, Signal::SIGCONT);
            }
            // A terminal UI reads Ctrl-Z as a key, and may then stop itself with SIGSTOP.
            Ok(WaitStatus::Stopped(_, signal)) if has_terminal || signal != Signal::SIGSTOP => {
                hand(agent, getpgrp());
                // The SIGCONT that later resumes this process is forwarded, and so resumes the
                // agent too.
                let _ = raise(Signal::SIGSTOP);
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => break Exit::Unknown,
        }
    };
    hand(agent, getpgrp());
    exit
}

/// Whether the agent's next status is death by a real-time signal. This peeks at the status without
/// consuming it. `waitpid` would consume it and then fail, since `nix` has no name for the signal.
#[cfg(target_os = "linux")]
fn ends_by_realtime_signal(agent: Pid) -> bool {
    use nix::sys::wait::{Id, waitid};
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT;
    waitid(Id::Pid(agent), flags) == Err(Errno::EINVAL)
}

#[cfg(not(target_os = "linux"))]
fn ends_by_realtime_signal(_: Pid) -> bool {
    false
}
