//! Waits for a pipe with a timeout, on Unix.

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
    /// Waits at most `timeout` for input. Returns whether a read would now return at once.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        wait_for(self.0.as_fd(), PollFlags::POLLIN, timeout)
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// Waits at most `timeout` until `file` takes more bytes.
pub fn wait_for_room(file: &File, timeout: Duration) {
    wait_for(file.as_fd(), PollFlags::POLLOUT, timeout);
}

fn wait_for(file: BorrowedFd<'_>, event: PollFlags, timeout: Duration) -> bool {
    let timeout = timeout.try_into().unwrap_or(PollTimeout::MAX);
    loop {
        match poll(&mut [PollFd::new(file, event)], timeout) {
            Err(Errno::EINTR) => {}
            polled => return polled != Ok(0),
        }
    }
}
