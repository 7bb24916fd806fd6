//! Reads many captures in parallel, into one state.

use std::io;
use std::num::NonZeroUsize;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rayon::prelude::*;

use super::cache::{Cache, CachedFile};
use super::driver::Driver;
use super::driver::feed::{check_cancelled, unreadable};
use super::find::{Input, Location, Search};
use super::merger::Merger;
use super::open::{self, Opened};
use super::progress::Progress;
use super::{policy, since, trial_inputs};
use crate::{Code, Error, Filter, Options, State};

/// Reads captures into states, on all cores.
#[derive(Clone)]
pub struct Reader {
    /// How to read each capture.
    pub options: Options,
    /// Which usage counts. Files that are older than the filter's `since` are read only if newer
    /// usage depends on them.
    pub filter: Filter,
    pub(crate) cache: Option<Cache>,
    pub(crate) progress: Arc<dyn Progress>,
    /// The reader's own threads. Without them, it uses rayon's global pool.
    pool: Option<Arc<rayon::ThreadPool>>,
}

/// The most threads that are started. A larger number would only make the start slow.
const MAX_THREADS: usize = 512;

impl Reader {
    /// A reader with one thread per core.
    pub fn new(options: Options) -> Self {
        Self { options, filter: Filter::default(), cache: None, progress: Arc::new(()), pool: None }
    }

    /// Gives the reader `count` threads of its own, or one per core.
    ///
    /// # Errors
    ///
    /// If the system will not start them.
    pub fn with_threads(self, count: Option<NonZeroUsize>) -> io::Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(count.map_or(0, |it| it.get().min(MAX_THREADS)));
        Ok(Self { pool: Some(Arc::new(pool.build().map_err(io::Error::other)?)), ..self })
    }

    /// How many threads the reader uses.
    pub fn threads(&self) -> usize {
        self.install(rayon::current_num_threads)
    }

    /// Has the reader keep what it reads in `cache`, and read only what is new since then.
    #[must_use]
    pub fn with_cache(self, cache: Option<Cache>) -> Self {
        Self { cache, ..self }
    }

    /// Tells `progress` how each read is getting on.
    pub(crate) fn with_progress(self, progress: impl Progress + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Finds and reads captures. To find none is the gap `empty-capture`, not a zero.
    ///
    /// # Errors
    ///
    /// The error of the first capture that has one and may not be set aside.
    pub fn read(&self, search: &Search) -> Result<State, Error> {
        let (mut state, has_old_files) = self.read_recent(search)?;
        if !has_old_files {
            policy::require_capture(&mut state, &search.template, &search.first_path());
        }
        Ok(state)
    }

    /// Like [`read`](Self::read), but to find no capture is no gap. Also returns whether some files
    /// are older than the window.
    pub(crate) fn read_recent(&self, search: &Search) -> Result<(State, bool), Error> {
        // A worker thread lists the inputs. Their memory then belongs to a worker's malloc arena,
        // and is reused for facts as the list shrinks.
        let inputs = self.install(|| search.inputs(self.options.strict))?;
        let read_unfiltered = |input: &Input| {
            Self::new(self.options.clone()).with_cache(self.cache.clone()).read_one(input).ok()
        };
        let window = since::Window {
            since: self.filter.since,
            options: &self.options,
            read_unfiltered: &read_unfiltered,
        };
        let (recent, old) = self.install(|| since::split(inputs, window));
        let mut state = self.read_all(recent)?;
        let has_old_files = !old.is_empty();
        if has_old_files {
            self.install(|| since::complete(old, window, &mut state, |it| self.read_all(it)))?;
        }
        Ok((state, has_old_files))
    }

    /// The merged state of exactly these `inputs`.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read).
    pub fn read_all(&self, inputs: Vec<Input>) -> Result<State, Error> {
        let mut state = State::new();
        state.set_filter(self.filter.clone());
        let merger = Merger::new(state);
        let first_failure = AtomicU32::new(u32::MAX);
        let read = |input: Input| {
            let order = input.origin.order;
            if order > first_failure.load(Ordering::Relaxed) {
                return None;
            }
            let result =
                policy::skip_or_set_aside(self.read_one(&input), &input.origin, input.walked);
            self.progress.add_file();
            // A cancelled read must fail even where errors are set aside, or its total would be short.
            let result = match check_cancelled(&*self.progress) {
                Ok(()) => result,
                Err(reason) => Err(unreadable(&input.origin, &reason)),
            };
            let error = result.map(|facts| merger.add(input.origin, facts)).err()?;
            first_failure.fetch_min(order, Ordering::Relaxed);
            Some((order, error))
        };
        self.progress.begin(inputs.len());
        let failure = self.install(|| drain_in_order(inputs).par_bridge().filter_map(read).min());
        if let Some(cache) = &self.cache {
            cache.flush();
        }
        self.progress.end();
        failure.map_or_else(|| Ok(merger.finish()), |(_, error)| Err(error))
    }

    /// Runs `work` so that its parallel parts use this reader's threads.
    pub(crate) fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }

    /// Reads one input, through the cache if possible. An error is returned as it is, and not set
    /// aside.
    pub(crate) fn read_one(&self, Input { location, origin, .. }: &Input) -> Result<State, Error> {
        if let Location::File(path) = location
            && let Some(state) = CachedFile::new(self.cache.as_ref(), self.driver(), path, origin)
                .and_then(CachedFile::read)
        {
            return Ok(state);
        }
        if let Some(cache) = &self.cache {
            cache.release();
        }
        let opened = match location {
            Location::Stdin => open::bytes(io::stdin()).map(Opened::Text),
            Location::File(path) => open::file(path),
            Location::Unreadable(reason) => return Err(unreadable(origin, reason)),
            Location::Due => return Ok(trial_inputs::awaited_result(origin)),
            Location::Skipped => {
                return Err(Error::new(Code::UnrecognisedFormat, &origin.path, None));
            }
        };
        self.driver().read(opened, origin)
    }

    pub(crate) fn driver(&self) -> Driver<'_> {
        Driver { options: &self.options, filter: &self.filter, progress: &*self.progress }
    }
}

/// Yields the `inputs` in order, and frees the list's memory as it goes, while the facts need more
/// and more.
fn drain_in_order(mut inputs: Vec<Input>) -> impl Iterator<Item = Input> {
    inputs.reverse();
    std::iter::from_fn(move || {
        if inputs.len() < inputs.capacity() / 2 {
            inputs.shrink_to_fit();
        }
        inputs.pop()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cancels the read as soon as it has had a chunk.
    struct CancelsAtOnce(Arc<AtomicU32>);

    impl Progress for CancelsAtOnce {
        fn add_bytes(&self, _count: usize) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }

        fn is_cancelled(&self) -> bool {
            self.0.load(Ordering::Relaxed) > 0
        }
    }

    #[test]
    fn a_cancelled_read_stops_within_a_file_and_gives_no_total() {
        let folder = tempfile::tempdir().unwrap();
        let line = "{\"type\":\"step_start\",\"part\":{}}\n";
        std::fs::write(folder.path().join("a.jsonl"), line.repeat(20_000)).unwrap();
        let chunks = Arc::new(AtomicU32::new(0));
        let reader = Reader::new(Options::default()).with_progress(CancelsAtOnce(chunks.clone()));
        let error = reader.read(&Search::new([folder.path()])).unwrap_err();
        assert_eq!(error.detail.as_deref(), Some("The read was cancelled."));
        assert_eq!(chunks.load(Ordering::Relaxed), 1);
    }
}
