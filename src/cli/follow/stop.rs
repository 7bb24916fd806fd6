//! The ways in which `follow` is told to end: a signal or a key, or a reader that has gone away.

use std::io;
use std::sync::{Arc, OnceLock};

use crate::follow::Waker;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Signal,
    #[cfg_attr(windows, allow(dead_code, reason = "only Unix notices it before a write"))]
    OutputClosed,
}

/// A request to end, which any thread may make.
#[derive(Clone)]
pub struct Stop(Arc<OnceLock<Reason>>, Waker);

impl Stop {
    pub fn new(waker: Waker) -> Self {
        Self(Arc::default(), waker)
    }

    pub fn reason(&self) -> Option<Reason> {
        self.0.get().copied()
    }

    pub fn request(&self, reason: Reason) {
        self.0.get_or_init(|| reason);
        self.1.wake();
    }
}

/// Does what Ctrl-C would in the terminal's usual mode, so that an agent in the same pipeline ends.
pub fn interrupt_pipeline() {
    #[cfg(unix)]
    let _ = nix::sys::signal::killpg(nix::unistd::getpgrp(), nix::sys::signal::Signal::SIGINT);
}

/// Catches SIGINT and SIGTERM, or Ctrl-C on Windows. A signal that arrives while the follower is
/// still starting waits here until `forward_to` is called.
pub struct Signals(
    #[cfg(unix)] signal_hook::iterator::Signals,
    #[cfg(unix)] Arc<std::sync::atomic::AtomicBool>,
    #[cfg(windows)] std::sync::mpsc::Receiver<()>,
);

#[cfg(unix)]
impl Signals {
    pub fn catch() -> io::Result<Self> {
        use signal_hook::consts::{SIGINT, SIGTERM};
        use signal_hook::flag;

        // A second signal ends the process at once, even if it is stuck on a full pipe.
        let was_signalled = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&was_signalled))?;
        }
        let signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
        Ok(Self(signals, was_signalled))
    }

    pub fn forward_to(self, stop: Stop) {
        use std::os::fd::AsFd;
        use std::sync::atomic::Ordering;
        use std::thread;

        use nix::errno::Errno;
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

        let (Self(mut signals, was_signalled), by_signal) = (self, stop.clone());
        thread::spawn(move || {
            signals.forever().next();
            by_signal.request(Reason::Signal);
            // `timeout` and some shells deliver one signal twice, so a repeat within a second is
            // ignored.
            thread::sleep(std::time::Duration::from_secs(1));
            was_signalled.store(true, Ordering::SeqCst);
        });
        // This thread notices at once when a reader such as `head` exits. A write would notice only
        // at the next change.
        thread::spawn(move || {
            let stdout = io::stdout();
            let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
            while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
            let closed = PollFlags::POLLERR | PollFlags::POLLHUP;
            if watched[0].revents().is_some_and(|events| events.intersects(closed)) {
                stop.request(Reason::OutputClosed);
            }
        });
    }
}

#[cfg(windows)]
impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (sender, presses) = std::sync::mpsc::channel();
        ctrlc::set_handler(move || _ = sender.send(())).map_err(io::Error::other)?;
        Ok(Self(presses))
    }

    pub fn forward_to(self, stop: Stop) {
        std::thread::spawn(move || {
            if self.0.recv().is_ok() {
                stop.request(Reason::Signal);
            }
            // A second press ends the process at once, even if it is stuck on a full pipe.
            if self.0.recv().is_ok() {
                std::process::exit(130);
            }
        });
    }
}
