//! The library as other languages call it: options go in as JSON, and results come out as JSON.
//!
//! - [`sum`] adds up files and folders.
//! - A [`Reconciler`] takes bytes as they arrive, and saves and merges its state.
//! - A [`Following`] counts files while they grow.
//! - A [`Job`] runs any of these on a thread of its own, and can be cancelled.
//!
//! The options are the flags of `truetally sum`, in camel case. `docs/bindings.md` lists them.
//!
//! ```
//! use truetally::embed::{self, Cancel};
//!
//! let paths = vec!["corpus/codex/0.177.3/resume".into()];
//! let summary = embed::sum(paths, r#"{"by": ["model"], "cost": true}"#, &Cancel::default())?;
//! assert!(summary.contains(r#""totalTokens":76926"#));
//! # Ok::<(), embed::Error>(())
//! ```

mod error;
mod following;
mod job;
mod options;
mod reconciler;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::thread;

use serde::Serialize;

pub use self::error::Error;
pub use self::following::Following;
pub use self::job::{Cancel, Job, catching};
pub use self::reconciler::Reconciler;
use crate::State;
use crate::read::Reader;
use crate::report::Report;
use crate::request::Request;
use crate::steps::Envelope;

/// What `truetally sum --json` prints for these `paths` and `options`.
///
/// # Errors
///
/// If an option is invalid, the command would exit with 2, or the work is cancelled.
pub fn sum(paths: Vec<PathBuf>, options: &str, cancel: &Cancel) -> Result<String, Error> {
    let request = options::parse(paths, options, &["poll", "idleExit"])?;
    let reader = cancellable_reader(&request, cancel)?;
    let answer = request.answer(reader);
    // The reader reports a cancelled read as `unreadable-input`, so this check comes first.
    cancel.check()?;
    let (state, report) = answer?;
    // Freeing an archive's facts is slow, so another thread does it while the caller goes on.
    let _ = thread::Builder::new().spawn(move || drop(state));
    json_of(&report)
}

/// What `truetally steps` prints for this envelope.
///
/// # Errors
///
/// With the `USAGE_` code that the command would print.
pub fn steps(bytes: &[u8]) -> Result<String, Error> {
    let mut envelope = Envelope::default();
    envelope.feed(bytes)?;
    to_json(&envelope.finish()?)
}

fn cancellable_reader(request: &Request, cancel: &Cancel) -> Result<Reader, Error> {
    Ok(request.reader(request.cache())?.with_progress(cancel.clone()))
}

/// The answer to the request's query, as `truetally sum --json` prints it.
fn report_json(request: &Request, state: &mut State) -> Result<String, Error> {
    json_of(&request.report(state)?)
}

fn json_of(report: &Report) -> Result<String, Error> {
    let mut json = Vec::new();
    report.write_json(&mut json).map_err(Error::internal)?;
    String::from_utf8(json).map_err(Error::internal)
}

fn to_json(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(Error::internal)
}

/// Locks `shared`, and fails if a panic poisoned it. The panic may have left the facts half
/// changed, and then no total can be trusted.
fn lock<T>(shared: &Mutex<T>) -> Result<MutexGuard<'_, T>, Error> {
    shared.lock().map_err(|_| Error::internal("an earlier call failed halfway"))
}
