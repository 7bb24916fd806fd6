//! The agent's process group: its output, its signals and its end.
//!
//! Each of these has a thread of its own, so none of them waits for counting.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use signal_hook::consts::signal::*;
use signal_hook::iterator::Signals;

use crate::cli::complain;
use crate::cli::follow::engine::{self, Event};
use truetally::read::open;

const FORWARDED: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT];

/// A process that the agent left behind may keep its stdout open for ever. Once the agent has
/// ended, this much silence ends the stream.
const SILENCE_MILLIS: u16 = 200;
/// If that process keeps writing, the stream ends this long after the agent.
const LINGER: Duration = Duration::from_secs(1);
/// The most that a pipe holds, and so the most of the agent's own output that is unread at its end.
const PIPE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// The system would not say.
    Unknown,
}

pub struct Agent {
    group: Pid,
    exit: Arc<OnceLock<Exit>>,
}

impl Agent {
    /// Starts `program`, whose stdout becomes stream `number` of the engine.
    pub fn start(
        program: &OsString,
        arguments: &[OsString],
        capture: Option<File>,
        number: usize,
        engine: SyncSender<Event>,
    ) -> io::Result<Self> {
        // SIGCHLD is caught too: if it were left ignored, the exit status would be discarded.
        let caught = FORWARDED.into_iter().filter(|&signal| signal != SIGHUP || !ignores_hangups());
        let mut signals = Signals::new(caught.chain([SIGCHLD]))?;
        let stdout = Some(File::from(io::stdout().as_fd().try_clone_to_owned()?));
        let mut command = Command::new(program);
        let mut child = command.args(arguments).stdout(Stdio::piped()).process_group(0).spawn()?;
        let group = Pid::from_raw(child.id().cast_signed());
        let agent = Self { group, exit: Arc::default() };

        thread::spawn(move || {
            let forwarded = signals.forever().filter(|&signal| signal != SIGCHLD);
            for signal in forwarded.filter_map(|signal| Signal::try_from(signal).ok()) {
                send(group, signal);
            }
        });
        let (pipe, exit, sender) = (child.stdout.take(), agent.exit.clone(), engine.clone());
        thread::spawn(move || {
            exit.get_or_init(|| wait(group, child));
            let _ = sender.send(Event::Wake);
        });
        let exit = agent.exit.clone();
        thread::spawn(move || {
            let tee = |pipe| open::text(Tee { pipe, stdout, capture, exit, since_exit: None });
            engine::relay(
                || pipe.map(tee).ok_or(io::ErrorKind::BrokenPipe.into()),
                number,
                &engine,
            );
        });
        Ok(agent)
    }

    /// How the agent's own process ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        self.exit.get().copied()
    }

    pub fn signal(&self, signal: Signal) {
        send(self.group, signal);
    }

    /// Whether any process is left in the group.
    pub fn has_processes(&self) -> bool {
        killpg(self.group, None).is_ok()
    }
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

/// The agent's stdout, copied to ours and to the capture as it is read.
struct Tee {
    pipe: ChildStdout,
    stdout: Option<File>,
    capture: Option<File>,
    exit: Arc<OnceLock<Exit>>,
    /// When the agent was found to have ended, and how many bytes have come since.
    since_exit: Option<(Instant, usize)>,
}

impl Read for Tee {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.exit.get().is_some() {
                self.since_exit.get_or_insert_with(|| (Instant::now(), 0));
            }
            // Time alone must not end it: behind a slow reader, the agent's last bytes still wait.
            let patience = match self.since_exit.filter(|(exit, _)| exit.elapsed() >= LINGER) {
                Some((_, PIPE_BYTES..)) => return Ok(0),
                Some(_) => 0,
                None => SILENCE_MILLIS,
            };
            match poll(&mut [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)], patience) {
                Ok(0) if self.since_exit.is_some() => return Ok(0),
                Ok(0) | Err(Errno::EINTR) => {}
                _ => break,
            }
        }
        let count = self.pipe.read(buffer)?;
        if let Some((_, bytes)) = &mut self.since_exit {
            *bytes = bytes.saturating_add(count);
        }
        copy(&buffer[..count], &mut self.stdout, "stdout");
        copy(&buffer[..count], &mut self.capture, "the capture");
        Ok(count)
    }
}

/// A copy that fails is given up, and the agent goes on.
fn copy(mut bytes: &[u8], target: &mut Option<File>, name: &str) {
    while let Some(file) = target.as_mut().filter(|_| !bytes.is_empty()) {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Node and Bun make a pipe non-blocking for everyone who shares it.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], SILENCE_MILLIS);
            }
            Err(error) => {
                *target = None;
                if error.kind() != io::ErrorKind::BrokenPipe {
                    complain(&anyhow::anyhow!(
                        "cannot write to {name}, so it is cut short: {error}"
                    ));
                }
            }
        }
    }
}
