//! Counts bytes that the caller feeds in, from any number of sources at once.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::{Cancel, Error, Request, cancellable_reader, lock, report_json, to_json};
use crate::follow::Totals;
use crate::read::driver::feed;
use crate::read::{self, Search, state_file};
use crate::{Capture, Filter, OnReset, Options, Origin, State};

/// What a summary cites if there is no capture at all.
const NO_SOURCE: &str = "stream";

const CANNOT_GO_ON: &str = "A saved state has a stream of this name, and cannot go on from its \
    middle. Feed a stream from its first byte under a new name: what is known already counts once.";

/// Takes captures in chunks, and gives their summary at any time. Its clones share one state.
///
/// ```
/// use truetally::embed::Reconciler;
///
/// let reconciler = Reconciler::new("{}")?;
/// for chunk in std::fs::read("corpus/opencode/1.0.185/multi_step/run-1.jsonl")?.chunks(100) {
///     reconciler.feed("stdout", chunk)?;
/// }
/// reconciler.end("stdout")?;
///
/// let elsewhere = Reconciler::new("{}")?;
/// elsewhere.merge(&reconciler.save()?)?;
/// assert_eq!(elsewhere.summary()?, reconciler.summary()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Reconciler {
    request: Arc<Request>,
    counted: Arc<Mutex<Counted>>,
    /// How many captures were begun. This number gives the next capture its place in the order.
    begun: Arc<AtomicU32>,
}

/// What the clones of a reconciler share.
#[derive(Default)]
struct Counted {
    /// The facts that stay true whatever the open sources bring next.
    state: State,
    /// The sources that have been fed and not ended, by name.
    open: BTreeMap<String, OpenSource>,
    /// The names of the captures in merged states. No stream may be fed under one of these names.
    merged: HashSet<String>,
}

/// A capture that the caller is still feeding.
struct OpenSource {
    capture: Capture,

    /// The capture has had an error, whose gap is already in the state.
    has_failed: bool,
}

impl Reconciler {
    /// A reconciler that knows nothing yet.
    ///
    /// # Errors
    ///
    /// If an option is invalid.
    pub fn new(options: &str) -> Result<Self, Error> {
        let request =
            super::options::parse(Vec::new(), options, &["local", "after", "poll", "idleExit"])?;
        let mut state = State::new();
        state.set_filter(Filter { live: true, ..request.query.window.filter() });
        let counted = Arc::new(Mutex::new(Counted { state, ..Counted::default() }));
        Ok(Self { request: Arc::new(request), counted, begun: Arc::default() })
    }

    /// Takes in the next bytes of the capture called `source`, which is UTF-8 text.
    ///
    /// # Errors
    ///
    /// If the capture cannot be trusted, unless the option `keepGoing` makes that a gap. What came
    /// before still counts, and the summary has a gap under the error's code.
    ///
    /// Also if a [merged](Self::merge) state has a capture of this name. A state does not record
    /// its position in a stream, and the rest of a stream, read without its start, may count
    /// something twice.
    pub fn feed(&self, source: &str, bytes: &[u8]) -> Result<(), Error> {
        let Counted { state, open, merged } = &mut *lock(&self.counted)?;
        if merged.contains(source) && !open.contains_key(source) {
            return Err(Error::invalid_option(format_args!("source: {source}"), CANNOT_GO_ON));
        }
        let source = open.entry(source.to_owned()).or_insert_with(|| self.begin(source));
        self.excuse(source.feed(bytes, state))
    }

    /// Ends the capture called `source`, so that a last line with no newline counts too. More bytes
    /// under that name begin another capture.
    ///
    /// # Errors
    ///
    /// As for [`feed`](Self::feed), and if no event was recognised.
    pub fn end(&self, source: &str) -> Result<(), Error> {
        let Counted { state, open, .. } = &mut *lock(&self.counted)?;
        let source = match open.remove(source) {
            Some(source) if source.has_failed => return Ok(()),
            Some(source) => source,
            None if state.sources().any(|known| known.origin.path == source) => return Ok(()),
            // A source that was never fed is an empty capture.
            None => self.begin(source),
        };
        let origin = source.origin();
        let last = source.capture.finish();
        let failure = last.as_ref().err().cloned();
        state.merge(last.unwrap_or_else(|error| State::set_aside(origin, &error)));
        self.excuse(failure.map_or(Ok(()), Err))
    }

    /// Adds the files and folders at `paths`, as they are now.
    ///
    /// # Errors
    ///
    /// As for [`sum`](super::sum). Nothing is added then.
    pub fn read(&self, paths: Vec<PathBuf>, cancel: &Cancel) -> Result<(), Error> {
        let mut search = self.request.search.clone();
        let reader = cancellable_reader(&self.request, cancel)?;
        search.paths = paths;
        let own = std::mem::take(&mut search.local).then(|| {
            let own = Search { template: search.template.clone(), ..Search::local() };
            self.request.read_for_merge(&reader, &own)
        });
        let mut inputs = search.inputs(reader.options.strict)?;
        for input in &mut inputs {
            input.origin.order = self.begun.fetch_add(1, Ordering::Relaxed);
        }
        let facts = reader.read_all(inputs);
        cancel.check()?;
        let mut facts = facts?;
        facts.merge(own.transpose()?.unwrap_or_default());
        lock(&self.counted)?.state.merge(facts);
        Ok(())
    }

    /// Adds a state from [`save`](Self::save) or `truetally scan`. What both know counts once.
    ///
    /// # Errors
    ///
    /// If the state is damaged or cut short. Nothing is added then.
    pub fn merge(&self, saved: &[u8]) -> Result<(), Error> {
        let mut facts = State::new();
        state_file::decode(saved, &mut facts)?;
        let Counted { state, merged, .. } = &mut *lock(&self.counted)?;
        merged.extend(facts.sources().map(|source| source.origin.path.clone()));
        state.merge(facts);
        Ok(())
    }

    /// Returns the totals as a line of `truetally follow --json`, in which a running turn is no
    /// gap. The cost does not grow with what was counted.
    ///
    /// # Errors
    ///
    /// If the captures conflict or their sum overflows.
    pub fn totals(&self) -> Result<String, Error> {
        let Counted { state, open, .. } = &mut *lock(&self.counted)?;
        let running = open.values().filter_map(|source| source.capture.running());
        to_json(&Totals::of(state, running.map(Into::into).collect())?)
    }

    /// What `truetally sum --json` would print if every source ended here.
    ///
    /// # Errors
    ///
    /// As for [`totals`](Self::totals).
    pub fn summary(&self) -> Result<String, Error> {
        let mut state = self.snapshot(self.request.query.window.filter())?;
        read::require_capture(&mut state, self.template(), NO_SOURCE);
        report_json(&self.request, &mut state)
    }

    /// What `truetally scan` would write if every source ended here.
    ///
    /// # Errors
    ///
    /// As for [`totals`](Self::totals), and with the option `onReset: "new-epoch"`.
    pub fn save(&self) -> Result<Vec<u8>, Error> {
        if self.template().on_reset == OnReset::NewEpoch {
            let reason = "new-epoch depends on the order of all captures, and states have none";
            return Err(Error::invalid_option("onReset", reason));
        }
        Ok(state_file::encode(&mut self.snapshot(Filter::default())?)?.concat())
    }

    fn begin(&self, source: &str) -> OpenSource {
        let order = self.begun.fetch_add(1, Ordering::Relaxed);
        let origin = Origin { path: source.into(), order, ..self.template().clone() };
        OpenSource::new(origin, &self.request.options)
    }

    /// A copy of the state as it would be if every open source ended here.
    fn snapshot(&self, filter: Filter) -> Result<State, Error> {
        let counted = lock(&self.counted)?;
        let mut state = counted.state.clone();
        let endings: Vec<_> = counted.open.values().filter_map(OpenSource::ending).collect();
        drop(counted);
        state.set_filter(filter);
        endings.into_iter().for_each(|ending| state.merge(ending));
        Ok(state)
    }

    fn template(&self) -> &Origin {
        &self.request.search.template
    }

    /// Drops the error of `result` if the option `keepGoing` is set. Its gap is in the state
    /// already.
    fn excuse(&self, result: Result<(), crate::Error>) -> Result<(), Error> {
        if self.template().keep_going { Ok(()) } else { Ok(result?) }
    }
}

impl OpenSource {
    fn new(origin: Origin, options: &Options) -> Self {
        let options = Options { states_reach: true, ..options.clone() };
        Self { capture: feed::start_stream(origin, &options), has_failed: false }
    }

    fn origin(&self) -> Origin {
        Origin::clone(&self.capture.source().origin)
    }

    /// Feeds `bytes` to the capture, and moves its new facts into `state`. The first error adds a
    /// gap.
    fn feed(&mut self, bytes: &[u8], state: &mut State) -> Result<(), crate::Error> {
        let fed = self.capture.feed(bytes);
        if self.has_failed {
            return fed;
        }
        if let Some(facts) = self.capture.take_if_recognised() {
            state.merge(facts);
        }
        fed.inspect_err(|error| {
            self.has_failed = true;
            state.merge(State::set_aside(self.origin(), error));
        })
    }

    /// The facts that the capture would add if it ended here. A source that has failed adds none.
    fn ending(&self) -> Option<State> {
        if self.has_failed {
            return None;
        }
        let ending = self.capture.ending_with_torn_line();
        Some(ending.unwrap_or_else(|error| State::set_aside(self.origin(), &error)))
    }
}
