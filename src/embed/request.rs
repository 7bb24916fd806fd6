//! The flags of `truetally sum` and `truetally follow`, as one JSON object.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::job::Unwinder;
use super::{Cancel, Error};
use crate::read::{self, Cache, Reader, Search};
use crate::report::{self, Key, Prices, Query, Report, Sort, TimeWindow, When, WindowError};
use crate::{Basis, Binding, Format, Label, OnReset, Options, Origin, State, gate};

/// Below this, the head of a long line could not show its kind.
const MIN_EVENT_BYTES: u32 = 256;

/// The options as they were given.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Flags {
    local: bool,
    after: Vec<PathBuf>,

    format: Option<Format>,
    pointer: Option<String>,
    max_event_bytes: Option<u32>,
    basis: Option<Basis>,
    on_reset: OnReset,
    strict: bool,
    keep_going: bool,
    skim: bool,
    jobs: Option<NonZeroUsize>,
    cache: Option<PathBuf>,
    no_cache: bool,

    task: Option<String>,
    attempt: Option<String>,
    revision: Option<String>,
    runtime_version: Option<String>,
    labels: BTreeMap<String, String>,

    by: Vec<String>,
    sort: Option<String>,
    top: Option<NonZeroUsize>,
    cost: bool,
    since: Option<String>,
    until: Option<String>,
    only: Vec<String>,
    timezone: Option<String>,
    prices: Option<PathBuf>,
    model: Option<String>,
    aliases: Vec<String>,

    poll: bool,
    idle_exit: Option<f64>,
}

/// The options, checked and in the library's own types.
pub struct Request {
    /// It has no paths yet.
    pub search: Search,
    pub options: Options,
    pub query: Query,
    pub poll: bool,
    pub idle_exit: Option<Duration>,
    jobs: Option<NonZeroUsize>,
    cache: Option<PathBuf>,
    no_cache: bool,
}

impl Request {
    /// Reads an object of options, in which `null` is the default. Those named in `refused` would
    /// have no effect on this call, and so are errors.
    pub fn parse(json: &str, refused: &[&str]) -> Result<Self, Error> {
        let mut given: Map<String, Value> = serde_json::from_str(json).map_err(at("options"))?;
        given.retain(|_, value| !value.is_null());
        if let Some(name) = refused.iter().find(|name| given.contains_key(**name)) {
            return Err(Error::invalid_option(name, "it does not apply to this call"));
        }
        let flags: Flags = serde_path_to_error::deserialize(Value::Object(given))
            .map_err(|error| Error::invalid_option(error.path(), error.inner()))?;

        let (query, mut options) = (flags.query()?, flags.options()?);
        query.prepare(&mut options);
        let idle_exit = flags.idle_exit.map(Duration::try_from_secs_f64);
        let template = flags.origin()?;
        Ok(Self {
            search: Search { paths: Vec::new(), after: flags.after, local: flags.local, template },
            options,
            query,
            poll: flags.poll,
            idle_exit: idle_exit.transpose().map_err(at("idleExit"))?,
            jobs: flags.jobs,
            cache: flags.cache,
            no_cache: flags.no_cache,
        })
    }

    /// A reader that `cancel` unwinds. It has threads of its own: those of a pool that the process
    /// shares would be missing after a fork, as in Python's `multiprocessing`.
    pub fn reader(&self, cancel: &Cancel) -> Result<Reader, Error> {
        let reader = Reader::new(self.options.clone()).with_progress(Unwinder(cancel.clone()));
        reader.with_cache(self.cache()).with_threads(self.jobs).map_err(at("jobs"))
    }

    /// The cache that the options name, or else this user's for their own folders.
    pub fn cache(&self) -> Option<Cache> {
        match &self.cache {
            _ if self.no_cache => None,
            Some(folder) => Some(Cache::in_folder(folder)),
            None => self.search.local.then(Cache::of_user)?,
        }
    }

    /// Answers the query. For the key `task`, each of `folders` is read as the gate does.
    pub fn report(&self, state: &mut State, folders: &[PathBuf]) -> Result<Report, Error> {
        let mut query = self.query.clone();
        if query.by.contains(&Key::Task) {
            query.labels.extend(folders.iter().flat_map(|folder| gate::labels(folder, state)));
        }
        Ok(query.run(state)?)
    }

    /// The same, as JSON.
    pub fn summary(&self, state: &mut State, folders: &[PathBuf]) -> Result<String, Error> {
        let mut json = Vec::new();
        self.report(state, folders)?.write_json(&mut json).map_err(Error::internal)?;
        String::from_utf8(json).map_err(Error::internal)
    }
}

impl Flags {
    fn options(&self) -> Result<Options, Error> {
        let is_pointer = |text: &String| text.is_empty() || text.starts_with('/');
        require(self.pointer.iter().all(is_pointer), "pointer", "it starts with a slash")?;
        let is_enough = self.max_event_bytes.is_none_or(|bytes| bytes >= MIN_EVENT_BYTES);
        require(is_enough, "maxEventBytes", format_args!("the least is {MIN_EVENT_BYTES}"))?;
        let is_lenient = self.keep_going || self.skim;
        require(!(self.strict && is_lenient), "strict", "it rules out keepGoing and skim")?;

        let mut options = Options::default();
        (options.format, options.strict, options.skim) = (self.format, self.strict, self.skim);
        options.pointer.clone_from(&self.pointer);
        if let Some(bytes) = self.max_event_bytes {
            options.max_event_bytes = bytes as usize;
        }
        Ok(options)
    }

    fn origin(&self) -> Result<Origin, Error> {
        for (key, value) in &self.labels {
            Label::new(key, value).map_err(at("labels"))?;
        }
        let binding = Arc::new(Binding {
            task_id: self.task.clone(),
            attempt_id: self.attempt.clone(),
            revision: self.revision.clone(),
            runtime_version: self.runtime_version.clone(),
            labels: self.labels.clone(),
        });
        let Self { basis, on_reset, keep_going, .. } = *self;
        Ok(Origin { binding, basis, on_reset, keep_going, ..Origin::default() })
    }

    fn query(&self) -> Result<Query, Error> {
        require(self.sort.is_none() || !self.by.is_empty(), "sort", "it needs by")?;
        require(self.top.is_none() || !self.by.is_empty(), "top", "it needs by")?;
        let sort = self.sort.as_deref().map(sort).transpose()?;
        let wants_built_in = self.cost || sort == Some(Sort::Cost) && self.prices.is_none();
        let prices = match self.prices.as_deref().map(read_prices).transpose()? {
            Some(own) if wants_built_in => Some(own.or(Prices::built_in())),
            own => own.or_else(|| wants_built_in.then(Prices::built_in)),
        };
        Ok(Query {
            by: parse_all("by", &self.by)?,
            window: self.window()?,
            model: self.model.clone(),
            prices: prices.map(Arc::new),
            only: parse_all("only", &self.only)?,
            aliases: parse_all("aliases", &self.aliases)?,
            sort: sort.or(self.top.map(|_| Sort::Tokens)).unwrap_or_default(),
            top: self.top.map(Into::into),
            ..Query::default()
        })
    }

    fn window(&self) -> Result<TimeWindow, Error> {
        let zone = self.timezone.as_deref().map(report::parse_zone).transpose();
        let zone = zone.map_err(at("timezone"))?.unwrap_or_else(TimeZone::system);
        let since = self.since.as_deref().map(When::from_str).transpose().map_err(at("since"))?;
        let until = self.until.as_deref().map(When::from_str).transpose().map_err(at("until"))?;
        let window = TimeWindow::new(since.as_ref(), until.as_ref(), zone, jiff::Timestamp::now());
        window.map_err(|error| match error {
            WindowError::Since(reason) => Error::invalid_option("since", reason),
            WindowError::Until(reason) => Error::invalid_option("until", reason),
            _ => Error::invalid_option("since", "it must come before until"),
        })
    }
}

fn at<E: Display>(name: &str) -> impl Fn(E) -> Error {
    move |reason| Error::invalid_option(name, reason)
}

fn require(holds: bool, name: &str, rule: impl Display) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::invalid_option(name, rule)) }
}

fn parse_all<T: FromStr<Err: Display>>(name: &str, texts: &[String]) -> Result<Vec<T>, Error> {
    texts.iter().map(|text| text.parse().map_err(at(name))).collect()
}

fn sort(name: &str) -> Result<Sort, Error> {
    Sort::ALL.iter().copied().find(|sort| sort.name() == name).ok_or_else(|| {
        let names: Vec<_> = Sort::ALL.iter().map(|sort| sort.name()).collect();
        Error::invalid_option("sort", format_args!("the orders are {}", names.join(", ")))
    })
}

fn read_prices(path: &Path) -> Result<Prices, Error> {
    let name = format!("prices: {}", path.display());
    let file = File::open(path).map_err(at(&name))?;
    Prices::from_json(read::text(file)).map_err(at(&name))
}
