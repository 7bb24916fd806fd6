//! The one place where an option gets its meaning.
//!
//! `cli/` fills a [`RequestSpec`] from flags, and `embed/` fills one from JSON. Neither decides what
//! an option implies. [`RequestSpec::check`] refuses bad combinations, applies the defaults and reads
//! the files that options name. The resulting [`Request`] reads captures and answers its query, or
//! starts a [`FollowLoop`].
//!
//! To add an option, give it a field in the spec of its topic and a meaning in that spec's `check`.
//! Then add the flag in `cli/` and the key in `embed/options.rs`.

mod answers;
mod config;
#[cfg(feature = "cli")]
mod dashboard;
mod error;
mod follow_loop;
mod history;
mod inputs;
#[cfg(feature = "cli")]
mod limits;
mod query;
mod reading;
mod saved;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "cli")]
pub use self::dashboard::LiveDashboard;
pub use self::error::RequestError;
#[cfg(feature = "cli")]
pub use self::follow_loop::Change;
pub use self::follow_loop::FollowLoop;
pub use self::history::HistorySpec;
pub use self::inputs::InputSpec;
pub use self::query::QuerySpec;
#[cfg(feature = "cli")]
pub use self::query::{Environment, load_prices};
pub use self::reading::{CacheChoice, ReadingSpec};
#[cfg(feature = "cli")]
pub use self::reading::{MIN_EVENT_BYTES, is_json_pointer};
use crate::follow::{Budget, Observer, Settings};
use crate::ledger::History;
use crate::read::cache::hash;
use crate::read::identity::Stamp;
use crate::read::local::noted_folders;
use crate::read::{Cache, Input, Reader, Search};
use crate::report::{Alias, Key, Query, Report};
use crate::{Binding, Error, Label, Options, State, gate};

/// Every option as the user gave it. The default of each field means that it was not given.
#[derive(Debug, Default)]
pub struct RequestSpec {
    pub inputs: InputSpec,
    pub reading: ReadingSpec,
    pub binding: Binding,
    pub query: QuerySpec,
    pub live: LiveOptions,
}

/// The options that apply only while captures grow. None of them needs a check.
#[derive(Clone, Debug, Default)]
pub struct LiveOptions {
    /// Look at every file on a timer, and ask the system for no notifications.
    pub poll: bool,
    /// Stop following once nothing has been written for this long.
    pub idle_exit: Option<Duration>,
    /// Stop following once the total passes this budget.
    pub budget: Budget,
    /// Record the captures in this ledger as they grow.
    pub ledger: Option<PathBuf>,
    /// Telemetry will be received, and belongs in the history since no log has it.
    pub receives: bool,
}

impl RequestSpec {
    /// Checks every option, before any capture is read, so that a bad price file costs no wait.
    /// An age such as `7d` is measured from this moment.
    pub fn check(mut self) -> Result<Request, RequestError> {
        self.query.take_defaults()?;
        // The stamp is from before the prices are read, so it never vouches for other rates.
        let prices_key = self.query.price_file().map_or(Some(0), |path| {
            Stamp::of(path).filter(Stamp::is_settled).map(|stamp| hash((path, stamp)))
        });
        let has_history = self.inputs.local || self.live.receives;
        let history = if has_history { self.inputs.history.check()? } else { None };
        let mut query = self.query.check()?;
        let noted = noted_folders(&self.inputs.paths, self.inputs.local);
        query.aliases.extend(noted.iter().map(|folder| Alias::of_known_folder(folder)));
        let options = self.reading.check()?;
        for (key, value) in &self.binding.labels {
            Label::new(key, value).map_err(|error| RequestError::invalid("labels", error))?;
        }
        let named_paths = self.inputs.paths.clone();
        Ok(Request {
            search: self.inputs.check(self.reading.origin(self.binding))?,
            options,
            query,
            live: self.live,
            history,
            prices_key,
            named_paths,
            jobs: self.reading.jobs,
            cache: self.reading.cache,
        })
    }
}

/// Which captures to read, how to read them, and what to ask of their usage.
#[derive(Clone, Debug)]
pub struct Request {
    pub search: Search,
    pub options: Options,
    pub query: Query,
    pub live: LiveOptions,
    pub history: Option<History>,
    /// Identifies the file of prices in the cache. It is `None` for one that may change unnoticed.
    prices_key: Option<u64>,
    /// The paths that the user named one by one, without those of a list.
    named_paths: Vec<PathBuf>,
    jobs: Option<NonZeroUsize>,
    cache: CacheChoice,
}

impl Request {
    /// Makes captures keep what [`report`](Self::report) needs, such as projects for `--by project`.
    /// That slows reading, so a command that prints no such report does not ask for it.
    pub fn for_report(mut self) -> Self {
        self.query.prepare(&mut self.options);
        self
    }

    /// The cache that the options choose. By default, only the user's own folders are cached.
    pub fn cache(&self) -> Option<Cache> {
        self.cache_or(|| self.search.local.then(Cache::of_user)?)
    }

    /// The cache that the options choose, for a command that has another `default`.
    pub fn cache_or(&self, default: impl FnOnce() -> Option<Cache>) -> Option<Cache> {
        match &self.cache {
            CacheChoice::Default => default(),
            CacheChoice::Off => None,
            CacheChoice::Folder(folder) => Some(Cache::in_folder(folder)),
        }
    }

    /// A reader that uses `cache`. The reader has threads of its own, because those of the
    /// process's shared pool would be missing after a fork, as in Python's `multiprocessing`.
    pub fn reader(&self, cache: Option<Cache>) -> Result<Reader, RequestError> {
        let reader = Reader::new(self.options.clone()).with_cache(cache);
        reader.with_threads(self.jobs).map_err(RequestError::Threads)
    }

    /// Reads the captures, and the states and ledgers among them, into a state that counts only
    /// the query's time window.
    pub fn read(&self, mut reader: Reader) -> Result<State, Error> {
        reader.filter = self.query.window.filter();
        self.read_with(&reader)
    }

    /// Like [`read`](Self::read), but with the window of the `reader`'s own filter.
    fn read_with(&self, reader: &Reader) -> Result<State, Error> {
        let saved = saved::find(&self.search.paths);
        if !saved.is_empty() {
            return self.read_with_saved(reader, &saved);
        }
        match &self.history {
            Some(history) => history.read(reader, &self.search),
            None => reader.read(&self.search),
        }
    }

    /// Reads the captures and answers the query. With the history and the cache, that costs only the
    /// logs that changed. The state is returned for the caller to free, and may lack the facts.
    pub fn answer(&self, reader: Reader) -> Result<(State, Report), Error> {
        if self.named_paths.is_empty() {
            let (state, [report]) = self.answers(reader).to([self.query.clone()])?;
            return Ok((state, report));
        }
        let mut state = self.read(reader)?;
        let report = self.report(&mut state)?;
        Ok((state, report))
    }

    /// Reads at least the session with a thread whose id starts with `prefix`, or else the latest.
    /// Also returns inputs among which its logs are.
    pub fn read_session(
        &self,
        reader: &Reader,
        prefix: Option<&str>,
    ) -> Result<(State, Vec<Input>), Error> {
        match &self.history {
            Some(history) => history.read_session(reader, &self.search, prefix),
            None => Ok((reader.read(&self.search)?, self.search.inputs(false)?)),
        }
    }

    /// Reads all that `search` finds, of which there may be nothing, for a state that is merged
    /// with others.
    pub fn read_for_merge(&self, reader: &Reader, search: &Search) -> Result<State, Error> {
        match self.history.as_ref().filter(|_| search.local) {
            Some(history) => history.read_with(reader, search, false),
            None => reader.read_all(search.inputs(reader.options.strict)?),
        }
    }

    /// Answers the query. With `--by task`, each named folder is laid out as the gate's suites are:
    /// `runs/login/2.jsonl` is attempt 2 at the task `login`.
    pub fn report(&self, state: &mut State) -> Result<Report, Error> {
        let mut query = self.query.clone();
        self.name_attempts(&mut query, state);
        query.run(state)
    }

    fn name_attempts(&self, query: &mut Query, state: &mut State) {
        if query.by.contains(&Key::Task) {
            for folder in &self.named_paths {
                query.attempts_by_path.extend(gate::attempts_by_path(folder, state));
            }
        }
    }

    /// The settings of a follower or a supervised run, which shows its state to `observer`.
    pub fn follow_settings(&self, observer: Option<Arc<dyn Observer>>) -> Settings {
        Settings {
            options: self.options.clone(),
            template: self.search.template.clone(),
            since: None,
            poll: self.live.poll,
            ledger: self.live.ledger.clone(),
            history: self.history.clone(),
            cache: self.cache(),
            observer,
        }
    }
}
