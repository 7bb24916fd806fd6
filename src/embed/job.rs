//! Long work on a thread of its own, which its caller can give up at any moment.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Error;
use crate::read::Progress;

/// A flag that asks long work to stop. Clones of a `Cancel` share the flag.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Makes the work fail with `cancelled`, once it has read its next chunk.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }
}

impl Progress for Cancel {
    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Runs `work` so that no panic leaves it. A panic that reached an interpreter would end it.
///
/// # Errors
///
/// The error of `work`, or `internal-error` if it panicked.
pub fn catching<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    // The panic's own message is dropped, because it might quote a capture.
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::internal("This is a bug in truetally. Please report it.")))
}

/// Work that runs on a thread of its own.
pub struct Job {
    cancel: Cancel,
    give_up: Box<dyn Fn() + Send + Sync>,
}

impl Job {
    /// Starts `work`. Its result goes to `done`, which is called exactly once, on any thread.
    pub fn start<T>(
        work: impl FnOnce(&Cancel) -> Result<T, Error> + Send + 'static,
        done: impl FnOnce(Result<T, Error>) + Send + 'static,
    ) -> Self {
        let done = Arc::new(Mutex::new(Some(done)));
        let deliver = move |result| {
            let first = done.lock().ok().and_then(|mut done| done.take());
            if let Some(done) = first {
                done(result);
            }
        };
        let cancel = Cancel::default();
        let (its_cancel, its_deliver) = (cancel.clone(), deliver.clone());
        let run = move || its_deliver(catching(|| work(&its_cancel)));
        if let Err(error) = thread::Builder::new().name("truetally".into()).spawn(run) {
            deliver(Err(Error::internal(error)));
        }
        Self { cancel, give_up: Box::new(move || deliver(Err(Error::cancelled()))) }
    }

    /// Fails the job with `cancelled` at once, unless it is done. This does not wait for the work,
    /// which may be stuck on a pipe or a lost file server.
    pub fn cancel(&self) {
        self.cancel.cancel();
        (self.give_up)();
    }
}
