//! The ways in which `follow` is told to end: a signal, or a reader that has gone away.

use std::io;
use std::sync::mpsc::SyncSender;

use super::engine::{Event, Reason};

/// SIGINT and SIGTERM, which are kept from the moment that they are caught.
pub struct Signals(
    #[cfg(unix)] signal_hook::iterator::Signals,
    #[cfg(unix)] std::sync::Arc<std::sync::atomic::AtomicBool>,
);

#[cfg(unix)]
impl Signals {
    pub fn catch() -> io::Result<Self> {
        use signal_hook::consts::{SIGINT, SIGTERM};
        use signal_hook::flag;

        // A second signal ends the process at once, even if it is stuck on a full pipe.
        let was_told = std::sync::Arc::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, std::sync::Arc::clone(&was_told))?;
        }
        let signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
        Ok(Self(signals, was_told))
    }

    pub fn tell(self, engine: SyncSender<Event>) {
        use std::os::fd::AsFd;
        use std::sync::atomic::Ordering;
        use std::thread;

        use nix::errno::Errno;
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

        let (Self(mut signals, was_told), sender) = (self, engine.clone());
        thread::spawn(move || {
            signals.forever().next();
            let _ = sender.send(Event::Stop(Reason::Signal));
            // `timeout` and some shells deliver one signal twice.
            thread::sleep(std::time::Duration::from_secs(1));
            was_told.store(true, Ordering::SeqCst);
        });
        // Without this, a closed pipe would only be noticed at the next change.
        thread::spawn(move || {
            let stdout = io::stdout();
            let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
            while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
            let closed = PollFlags::POLLERR | PollFlags::POLLHUP;
            if watched[0].revents().is_some_and(|events| events.intersects(closed)) {
                let _ = engine.send(Event::Stop(Reason::OutputClosed));
            }
        });
    }
}

#[cfg(not(unix))]
impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self())
    }

    pub fn tell(self, _: SyncSender<Event>) {}
}
