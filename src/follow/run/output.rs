//! Reads the agent's stdout for counting, passes it on unchanged, and copies it to the `--capture`
//! file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::ChildStdout;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::exit::AgentStatus;
use super::pipe::{self, Pipe};
use crate::follow::Error;
use crate::follow::stream::{Message, Relay};

/// A process that the agent left behind may keep its stdout open for ever. Once the agent has
/// ended, this much silence ends the stream.
const SILENCE_TIMEOUT: Duration = Duration::from_millis(200);
/// If such a process keeps writing, the stream ends this long after the agent.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);
/// The most that a pipe can hold, and so the most of the agent's own output that is unread when it
/// ends.
const PIPE_BYTES: usize = 1 << 20;
/// Once an agent that was told to stop has ended, we wait this long for whatever reads our stdout.
/// A stalled pager then no longer keeps the run alive.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts a thread that feeds the agent's `pipe` to `relay`, and copies it to `stdout` and
/// `capture`. An agent that has the terminal has no pipe, and its stream is empty.
pub fn start(
    pipe: Option<ChildStdout>,
    stdout: File,
    capture: Option<File>,
    status: Arc<AgentStatus>,
    relay: Relay,
) {
    let output = pipe.map(|pipe| Output::new(pipe.into(), stdout, capture, status, relay.clone()));
    thread::spawn(move || match output {
        Some(output) => relay.run(Ok(output)),
        None => relay.run(Ok(io::empty())),
    });
}

/// A reader of the agent's stdout that also writes each chunk to its two copies.
struct Output {
    pipe: Pipe,
    /// The copy to our own stdout. This is `None` after a failed write.
    stdout: Option<StdoutWriter>,
    /// The copy to the `--capture` file. This is `None` if there is none, or after a failed write.
    capture: Option<File>,
    status: Arc<AgentStatus>,
    relay: Relay,
    /// When the agent was found to have ended, and how many bytes have come since.
    since_exit: Option<(Instant, usize)>,
}

/// A thread that writes to our stdout. A blocked write cannot be interrupted, but its thread can be
/// abandoned.
struct StdoutWriter {
    chunks: Sender<Vec<u8>>,
    /// The result of each write.
    written: Receiver<io::Result<()>>,
    /// A chunk was sent, and its result has not come yet.
    is_busy: bool,
}

impl Output {
    fn new(
        pipe: Pipe,
        mut stdout: File,
        capture: Option<File>,
        status: Arc<AgentStatus>,
        relay: Relay,
    ) -> Self {
        let ((chunks, inbox), (done, written)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        thread::spawn(move || {
            inbox.iter().try_for_each(|chunk| done.send(write_all(&mut stdout, &chunk)))
        });
        let stdout = Some(StdoutWriter { chunks, written, is_busy: false });
        Self { pipe, stdout, capture, status, relay, since_exit: None }
    }

    /// Waits until the last chunk has been passed on, so that a slow reader slows the agent.
    fn wait_for_reader(&mut self) {
        while let Some(writer) = self.stdout.as_mut().filter(|writer| writer.is_busy) {
            let is_ending = self.status.is_told_to_stop.load(Ordering::SeqCst)
                && self.status.exit.get().is_some();
            let timeout = if is_ending { STALL_TIMEOUT } else { SILENCE_TIMEOUT };
            let reason = match writer.written.recv_timeout(timeout) {
                Ok(Ok(())) => {
                    writer.is_busy = false;
                    return;
                }
                Ok(Err(reason)) => reason,
                Err(RecvTimeoutError::Timeout) if !is_ending => continue,
                Err(_) => io::Error::other("its reader takes nothing"),
            };
            self.stdout = None;
            self.report("stdout", reason);
        }
    }

    /// Reports that the copy to `target` has failed. A closed pipe, as after `| head`, is not worth
    /// a notice.
    fn report(&self, target: &'static str, reason: io::Error) {
        if reason.kind() != io::ErrorKind::BrokenPipe {
            self.relay.send(Message::Notice(Box::new(Error::CopyFailed { target, reason })));
        }
    }

    /// Waits for the agent's next bytes. Returns `false` if none will come.
    fn has_more(&mut self) -> bool {
        loop {
            if self.status.exit.get().is_some() {
                self.since_exit.get_or_insert_with(|| (Instant::now(), 0));
            }
            // Time alone must not end the stream. If our own stdout is read slowly, the agent's
            // last bytes may still be in the pipe, so up to a full pipe is read without waiting.
            let timeout = match self.since_exit.filter(|(exit, _)| exit.elapsed() >= LINGER_TIMEOUT)
            {
                Some((_, PIPE_BYTES..)) => return false,
                Some(_) => Duration::ZERO,
                None => SILENCE_TIMEOUT,
            };
            let is_ready = self.pipe.wait(timeout);
            if is_ready || self.since_exit.is_some() {
                return is_ready;
            }
        }
    }
}

/// The text is always taken for UTF-8. If the bytes FF FE could make it UTF-16, as they do in a
/// file, a tool that printed them first would hide every event from the budget.
impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait_for_reader();
        let count = if self.has_more() { self.pipe.read(buffer)? } else { 0 };
        if let Some((_, bytes)) = &mut self.since_exit {
            *bytes = bytes.saturating_add(count);
        }
        if let Some(writer) = self.stdout.as_mut().filter(|_| count > 0) {
            writer.is_busy = writer.chunks.send(buffer[..count].to_vec()).is_ok();
        }
        if let Some(Err(reason)) =
            self.capture.as_mut().map(|file| write_all(file, &buffer[..count]))
        {
            self.capture = None;
            self.report("the capture", reason);
        }
        Ok(count)
    }
}

/// Like [`Write::write_all`], and waits if `file` is a non-blocking pipe that is full.
fn write_all(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Node and Bun make a pipe non-blocking for everyone who shares it.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                pipe::wait_for_room(file, SILENCE_TIMEOUT);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
