//! The agent's process group: its output, its signals and its end.
//!
//! Each of these has a thread of its own, so none of them waits for counting.

mod guard;

mod strays;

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

use self::guard::Guard;

use self::strays::Strays;
use super::exit::{Exit, Fate};
use super::launch::Launch;
use super::output;
use crate::follow::Error;
use crate::follow::stream::Message;

const FORWARDED: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT];

pub struct Agent {
    group: Pid,
    fate: Arc<Fate>,
    signals: Handle,
    strays: Strays,
    _guard: Option<Guard>,
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.signals.close();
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
        let mut guard = Guard::start(&mark).map_err(|why| notice(Error::Unguarded(why))).ok();
        let mut command = Command::new(launch.program);
        command.env(&mark, "1");
        let mut child =
            command.args(launch.arguments).stdout(Stdio::piped()).process_group(0).spawn()?;
        let group = Pid::from_raw(child.id().cast_signed());
        if let Some(Err(reason)) = guard.as_mut().map(|guard| guard.watch(group)) {
            notice(Error::Unguarded(reason));
        }
        let strays =
            Strays { agent: group, guard: guard.as_ref().map(Guard::id), mark, are_adopted };
        let agent =
            Self { group, fate: Arc::default(), signals: signals.handle(), strays, _guard: guard };

        let (fate, strays) = (agent.fate.clone(), agent.strays.clone());
        thread::spawn(move || {
            for signal in signals.forever() {
                if signal == SIGCHLD {
                    strays.reap();
                    continue;
                }
                let is_stop = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal);
                fate.is_told_to_stop.fetch_or(is_stop, Ordering::SeqCst);
                Signal::try_from(signal).into_iter().for_each(|signal| send(group, signal));
            }
        });
        let (pipe, fate, sender) = (child.stdout.take(), agent.fate.clone(), launch.relay.clone());
        thread::spawn(move || {
            fate.exit.get_or_init(|| wait(group, child));
            sender.send(Message::Wake);
        });
        output::start(pipe, stdout, launch.capture, agent.fate.clone(), launch.relay);
        Ok(agent)
    }

    /// How the agent's own process ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        self.fate.exit.get().copied()
    }

    /// Whether a signal or a budget has asked it to end.
    pub fn was_told_to_stop(&self) -> bool {
        self.fate.is_told_to_stop.load(Ordering::SeqCst)
    }

    /// Asks all its processes to end. Returns how many are outside its group.
    pub fn interrupt(&self) -> usize {
        // A shell starts a background process with SIGINT ignored.
        self.stop(Signal::SIGINT, Signal::SIGTERM)
    }

    pub fn kill(&self) {
        // A stray may start another between the search and the signal.
        let _ = (0..3).find(|_| self.stop(Signal::SIGKILL, Signal::SIGKILL) == 0);
    }

    fn stop(&self, for_group: Signal, for_strays: Signal) -> usize {
        self.fate.is_told_to_stop.store(true, Ordering::SeqCst);
        // Without adoption, the end of a parent would hide its children.
        let before = (!self.strays.are_adopted).then(|| self.strays.find());
        send(self.group, for_group);
        let strays = before.unwrap_or_else(|| self.strays.find());
        strays.iter().filter(|&&stray| kill(stray, for_strays).is_ok()).count()
    }

    /// How many of its processes are outside its group.
    pub fn strays(&self) -> usize {
        self.strays.find().len()
    }

    /// Whether any of its processes is left.
    pub fn has_processes(&self) -> bool {
        killpg(self.group, None).is_ok() || self.strays() > 0
    }
}

/// Real-time signals have only numbers.
pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("SIG{number}"), |it| it.to_string())
}

/// Whether we run under `nohup`, whose protection the agent inherits only if we leave SIGHUP alone.
///
/// Safe code can only learn that from Linux's `/proc`.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}

fn send(group: Pid, signal: Signal) {
    // It fails only if there is nobody left to signal.
    let _ = killpg(group, signal);
}

/// Waits for the agent to end, and meanwhile does for it what a shell does for a job.
///
/// The terminal is handed over only when the agent reaches for it, so that a pager further down
/// the pipeline keeps it.
fn wait(agent: Pid, mut child: Child) -> Exit {
    // Taking the terminal back is done from the background, which would otherwise stop us.
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
    let terminal = File::open("/dev/tty").ok();
    let hand = |from, to| {
        let terminal = terminal.as_ref().filter(|terminal| tcgetpgrp(terminal) == Ok(from));
        terminal.is_some_and(|terminal| tcsetpgrp(terminal, to).is_ok())
    };
    let exit = loop {
        if ends_by_realtime_signal(agent) {
            let signal = child.wait().ok().and_then(|status| status.signal());
            break signal.map_or(Exit::Unknown, Exit::Signal);
        }
        match waitpid(agent, Some(WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::Exited(_, code)) => break Exit::Code(code),
            Ok(WaitStatus::Signaled(_, signal, _)) => break Exit::Signal(signal as i32),
            Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU))
                if hand(getpgrp(), agent) =>
            {
                send(agent, Signal::SIGCONT);
            }
            Ok(WaitStatus::Stopped(_, Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)) => {
                hand(agent, getpgrp());
                // The SIGCONT that resumes us is forwarded.
                let _ = raise(Signal::SIGSTOP);
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => break Exit::Unknown,
        }
    };
    hand(agent, getpgrp());
    exit
}

/// Looks at the agent's next status without taking it. `waitpid` would take this one and fail,
/// since `nix` has no name for the signal.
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
