//! Waiting for a pipe, for a limited time. Windows cannot poll one, so a thread reads ahead.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::process::ChildStdout;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const CHUNK_BYTES: usize = 64 << 10;
/// The least that a wait takes. A chunk that is in the pipe needs a moment to pass the thread.
const HANDOVER: Duration = Duration::from_millis(50);

/// The agent's stdout.
pub struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    unread: Option<io::Result<Cursor<Vec<u8>>>>,
}

impl From<ChildStdout> for Pipe {
    fn from(mut pipe: ChildStdout) -> Self {
        // With no room in between, a slow reader slows the agent.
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
    /// Whether a read would return at once, after at most `patience`.
    pub fn wait(&mut self, patience: Duration) -> bool {
        if self.unread.is_none() {
            match self.chunks.recv_timeout(patience.max(HANDOVER)) {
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

/// Waits until `file` may take more bytes. Nothing says when it does.
pub fn wait_for_room(_: &File, patience: Duration) {
    thread::sleep(patience.min(HANDOVER));
}
