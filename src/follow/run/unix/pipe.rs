//! Waiting for a pipe, for a limited time.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ChildStdout;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// The agent's stdout.
pub struct Pipe(ChildStdout);

impl From<ChildStdout> for Pipe {
    fn from(pipe: ChildStdout) -> Self {
        Self(pipe)
    }
}

impl Pipe {
    /// Whether a read would return at once, after at most `patience`.
    pub fn wait(&mut self, patience: Duration) -> bool {
        wait_for(self.0.as_fd(), PollFlags::POLLIN, patience)
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// Waits at most `patience` until `file` takes more bytes.
pub fn wait_for_room(file: &File, patience: Duration) {
    wait_for(file.as_fd(), PollFlags::POLLOUT, patience);
}

fn wait_for(file: BorrowedFd<'_>, event: PollFlags, patience: Duration) -> bool {
    let patience = patience.try_into().unwrap_or(PollTimeout::MAX);
    loop {
        match poll(&mut [PollFd::new(file, event)], patience) {
            Err(Errno::EINTR) => {}
            polled => return polled != Ok(0),
        }
    }
}
