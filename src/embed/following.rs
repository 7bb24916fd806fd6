//! A follower that gives one change for each call, as an iterator does.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Cancel, Error, lock, options, report_json, to_json};
use crate::read::Reader;
use crate::request::{FollowLoop, Request};

/// How soon a wait notices that it was stopped or cancelled.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// These options choose among finished usage, so they do not apply to a live total.
const REFUSED_OPTIONS: [&str; 6] = ["after", "since", "until", "only", "sort", "top"];

/// Counts files and folders while they grow. Clones of a `Following` share one follower.
///
/// ```
/// use truetally::embed::{Cancel, Following};
///
/// let paths = vec!["corpus/codex/0.177.3/resume".into()];
/// let following = Following::start(paths, r#"{"idleExit": 0}"#)?;
/// while let Some(totals) = following.next(&Cancel::default())? {
///     assert!(totals.contains(r#""totalTokens":76926"#));
/// }
/// assert!(following.finish()?.contains(r#""ok":true"#));
/// # Ok::<(), truetally::embed::Error>(())
/// ```
#[derive(Clone)]
pub struct Following {
    request: Arc<Request>,
    is_stopped: Arc<AtomicBool>,
    stage: Arc<Mutex<Stage>>,
}

enum Stage {
    /// The reader only lends its threads to the loop. They end when the following does.
    Live(Box<FollowLoop>, Box<Reader>),
    /// The following has ended with this summary or error.
    Finished(Result<String, Error>),
}

impl Following {
    /// Reads what is at `paths` already. With the option `local`, it follows this user's own agent
    /// folders from now on instead.
    ///
    /// # Errors
    ///
    /// If an option is invalid, or a capture that may not be set aside is missing or bad.
    pub fn start(paths: Vec<PathBuf>, options: &str) -> Result<Self, Error> {
        let request = Arc::new(options::parse(paths, options, &REFUSED_OPTIONS)?);
        if request.search.local != request.search.paths.is_empty() {
            return Err(Error::invalid_option("local", "give either this or some paths"));
        }
        let threads = request.reader(None)?;
        let live = threads.install(|| FollowLoop::start(request.clone(), None))?;
        let stage = Arc::new(Mutex::new(Stage::Live(live.into(), threads.into())));
        Ok(Self { request, is_stopped: Arc::default(), stage })
    }

    /// Waits for the next line of `truetally follow --json`. The first comes at once. There is
    /// none after [`stop`](Self::stop), the end of every pipe, or `idleExit` seconds of quiet.
    ///
    /// # Errors
    ///
    /// If a capture that may not be set aside is bad, which ends the following, or on `cancel`.
    pub fn next(&self, cancel: &Cancel) -> Result<Option<String>, Error> {
        let stage = &mut *lock(&self.stage)?;
        let Stage::Live(live, threads) = stage else { return Ok(None) };
        let wait_for_change = |live: &mut FollowLoop| -> Result<_, Error> {
            if self.is_stopped.load(Ordering::Relaxed) {
                return Ok(ControlFlow::Break(Ok(None)));
            }
            if let Err(cancelled) = cancel.check() {
                return Ok(ControlFlow::Break(Err(cancelled)));
            }
            // The notices are dropped, because each is also a gap that the summary names.
            live.follower.notices();
            Ok(match live.take_change()? {
                Some(change) => ControlFlow::Break(to_json(&change).map(Some)),
                None => ControlFlow::Continue(STOP_CHECK_INTERVAL),
            })
        };
        match threads.install(|| live.run(wait_for_change)) {
            Ok(Some(result)) => result,
            Ok(None) => {
                self.stop();
                Ok(None)
            }
            Err(error) => {
                *stage = Stage::Finished(Err(error.clone()));
                Err(error)
            }
        }
    }

    /// Ends the wait of [`next`](Self::next), now or later. Any thread may call it.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Stops, reads what is left, and gives the summary. Later calls give the same one.
    ///
    /// # Errors
    ///
    /// If a capture that may not be set aside is bad.
    pub fn finish(&self) -> Result<String, Error> {
        self.stop();
        let stage = &mut *lock(&self.stage)?;
        let summary = match std::mem::replace(stage, Stage::Finished(Ok(String::new()))) {
            Stage::Live(live, threads) => threads.install(|| self.summarize(*live)),
            Stage::Finished(summary) => summary,
        };
        *stage = Stage::Finished(summary.clone());
        summary
    }

    fn summarize(&self, live: FollowLoop) -> Result<String, Error> {
        let mut finished = live.finish()?;
        if finished.state.tally()?.tokens().total_tokens.is_none() {
            // Only the follower knows whether a time in which nothing happened is a true zero.
            return to_json(&finished.summary()?);
        }
        report_json(&self.request, &mut finished.state)
    }
}
