//! A follower that is asked for one change at a time, as an iterator is.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;

use super::{Cancel, Error, Request, lock, to_json};
use crate::follow::{Feed, Follower, GroupTotals, Settings, Totals};
use crate::read::Reader;

/// How soon a wait notices that it was stopped or cancelled.
const CHECK: Duration = Duration::from_millis(100);

/// These choose among finished usage, and a live total has no such choice.
const REFUSED: [&str; 6] = ["after", "since", "until", "only", "sort", "top"];

/// Counts files and folders while they grow. Its clones share one follower.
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
    is_stopped: Arc<AtomicBool>,
    stage: Arc<Mutex<Stage>>,
}

enum Stage {
    Live(Box<Live>),
    /// With the summary.
    Finished(Result<String, Error>),
}

struct Live {
    follower: Follower,
    request: Request,
    paths: Vec<PathBuf>,
    /// Only its threads are used.
    threads: Reader,
    feed: Feed,
    shown: Option<Totals>,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    totals: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<GroupTotals>>,
}

impl Following {
    /// Reads what is at `paths` already. With the option `local`, it follows this user's own agent
    /// folders from now on instead.
    ///
    /// # Errors
    ///
    /// If an option is invalid, or a capture that may not be set aside is missing or bad.
    pub fn start(paths: Vec<PathBuf>, options: &str) -> Result<Self, Error> {
        let request = Request::parse(options, &REFUSED)?;
        if request.search.local != paths.is_empty() {
            return Err(Error::invalid_option("local", "give either this or some paths"));
        }
        let settings = Settings {
            options: request.options.clone(),
            template: request.search.template.clone(),
            poll: request.poll,
            cache: request.cache(),
            ..Settings::default()
        };
        let threads = request.reader(&Cancel::default())?;
        let follower = threads.install(|| match paths.as_slice() {
            [] => Follower::local(&settings),
            paths => Follower::start(paths, &settings),
        })?;
        let live = Live { follower, request, paths, threads, feed: Feed::default(), shown: None };
        Ok(Self {
            is_stopped: Arc::default(),
            stage: Arc::new(Mutex::new(Stage::Live(live.into()))),
        })
    }

    /// Waits for the next line of `truetally follow --json`. The first comes at once. There is
    /// none after [`stop`](Self::stop), the end of every pipe, or `idleExit` seconds of quiet.
    ///
    /// # Errors
    ///
    /// If a capture that may not be set aside is bad, which ends the following, or on `cancel`.
    pub fn next(&self, cancel: &Cancel) -> Result<Option<String>, Error> {
        let stage = &mut *lock(&self.stage)?;
        let Stage::Live(live) = stage else { return Ok(None) };
        while !self.is_stopped.load(Ordering::Relaxed) {
            cancel.check()?;
            match live.threads.clone().install(|| live.advance()) {
                Ok(Advance::Changed(change)) => return to_json(&change).map(Some),
                Ok(Advance::Waited) => {}
                Ok(Advance::Ended) => self.stop(),
                Err(error) => {
                    *stage = Stage::Finished(Err(error.clone()));
                    return Err(error);
                }
            }
        }
        Ok(None)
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
            Stage::Live(live) => live.threads.clone().install(|| live.finish()),
            Stage::Finished(summary) => summary,
        };
        *stage = Stage::Finished(summary.clone());
        summary
    }
}

enum Advance {
    Changed(Box<Change>),
    Waited,
    Ended,
}

impl Live {
    fn advance(&mut self) -> Result<Advance, Error> {
        // Each of these faults is a gap too, which the summary names.
        self.follower.notices();
        let totals = self.follower.totals()?;
        if self.shown.replace(totals) != Some(totals) {
            let is_split = !self.request.query.by.is_empty();
            let report = is_split.then(|| self.request.report(self.follower.state(), &self.paths));
            let groups = report.transpose()?.map(|report| self.feed.changes(&report));
            return Ok(Advance::Changed(Box::new(Change { totals, groups })));
        }
        let left = self.request.idle_exit.map(|limit| limit.saturating_sub(self.follower.idle()));
        if self.follower.streams_ended()
            || left == Some(Duration::ZERO) && !self.follower.catch_up()?
        {
            return Ok(Advance::Ended);
        }
        self.follower.step(left.map_or(CHECK, |left| left.min(CHECK)))?;
        Ok(Advance::Waited)
    }

    fn finish(self) -> Result<String, Error> {
        let mut finished = self.follower.finish()?;
        if finished.state.tally()?.tokens().total_tokens.is_none() {
            // Only this knows whether a time in which nothing happened is a true zero.
            return to_json(&finished.summary()?);
        }
        self.request.summary(&mut finished.state, &self.paths)
    }
}
