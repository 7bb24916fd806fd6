//! Waits for a pipe with a timeout, on Windows. Windows cannot poll a pipe, so a thread reads
//! ahead.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::process::ChildStdout;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const CHUNK_BYTES: usize = 64 << 10;
/// The shortest timeout. A chunk that is already in the pipe needs a moment to come through the
/// thread.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

/// The agent's stdout.
pub struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    unread: Option<io::Result<Cursor<Vec<u8>>>>,
}

impl From<ChildStdout> for Pipe {
    fn from(mut pipe: ChildStdout) -> Self {
        // The channel has no buffer, so a slow reader slows the agent.
        let (sender, chunks) = mpsc::sync_channel(0);
        thread::spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = pipe.read(&mut buffer).map(|count| buffer[..count].to_vec());
                if chunk.as_ref().is_ok_and(Vec::is_empty) || sender.send(chunk).is_err() {
                    break;
                }
            }
        });
        Self { chunks, unread: None }
    }
}

impl Pipe {
    /// Waits at most `timeout` for input. Returns whether a read would now return at once.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        if self.unread.is_none() {
            match self.chunks.recv_timeout(timeout.max(SHORTEST_WAIT)) {
                Ok(chunk) => self.unread = Some(chunk.map(Cursor::new)),
                Err(reason) => return reason == RecvTimeoutError::Disconnected,
            }
        }
        true
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let next = || Some(self.chunks.recv().ok()?.map(Cursor::new));
        let Some(mut chunk) = self.unread.take().or_else(next).transpose()? else { return Ok(0) };
        let count = chunk.read(buffer)?;
        if chunk.position() < chunk.get_ref().len() as u64 {
            self.unread = Some(Ok(chunk));
        }
        Ok(count)
    }
}

/// Sleeps briefly before a write is tried again. Windows does not say when a pipe has room.
pub fn wait_for_room(_: &File, timeout: Duration) {
    thread::sleep(timeout.min(SHORTEST_WAIT));
}
