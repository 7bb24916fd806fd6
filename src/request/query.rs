//! The options that split, narrow and price a total, and the variables that stand in for them.

use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::config::Config;
use super::error::RequestError;
use crate::read;
use crate::report::{self, Alias, Key, Only, Prices, PricesError, Query, Sort, TimeWindow, When};

const TIMEZONE_VARIABLE: &str = "TRUETALLY_TIMEZONE";
const PRICES_VARIABLE: &str = "TRUETALLY_PRICES";
const ALIASES_VARIABLE: &str = "TRUETALLY_ALIASES";

/// What to ask of the usage. [`Query`] describes the fields that it shares with this.
#[derive(Debug, Default)]
pub struct QuerySpec {
    pub by: Vec<Key>,
    pub sort: Option<Sort>,
    pub top: Option<NonZeroUsize>,
    /// Estimate the cost.
    pub cost: bool,
    pub since: Option<When>,
    pub until: Option<When>,
    pub only: Vec<Only>,
    /// Conditions whose usage is left out.
    pub except: Vec<Only>,
    /// The command has `--except`, so the exceptions of `config.toml` apply too.
    pub takes_default_exceptions: bool,
    pub timezone: Option<TimeZone>,
    /// A file of prices, which come before the built-in ones. It implies `cost`.
    pub prices: Option<PathBuf>,
    pub model: Option<String>,
    pub aliases: Vec<Alias>,
    pub environment: Environment,
}

/// The values of the `TRUETALLY_` variables. The bindings leave them all unset.
#[derive(Debug, Default)]
pub struct Environment {
    timezone: Option<String>,
    prices: Option<PathBuf>,
    aliases: Option<String>,
    /// The user's `config.toml` stands in for the variables that are unset.
    has_config: bool,
    /// The aliases of that file, which come after those of the variable.
    default_aliases: Vec<Alias>,
}

impl Environment {
    /// The variables of this process. An empty variable counts as unset.
    pub fn of_process() -> Self {
        let variable = |name| {
            let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
            Some(value.to_string_lossy().into_owned())
        };
        Self {
            timezone: variable(TIMEZONE_VARIABLE),
            prices: variable(PRICES_VARIABLE).map(PathBuf::from),
            aliases: variable(ALIASES_VARIABLE),
            has_config: true,
            default_aliases: Vec::new(),
        }
    }
}

impl QuerySpec {
    /// Takes from `config.toml` what no option and no variable has given.
    pub(super) fn take_defaults(&mut self) -> Result<(), RequestError> {
        if !self.environment.has_config {
            return Ok(());
        }
        let config = Config::of_user()?;
        if self.timezone.is_none() && self.environment.timezone.is_none() {
            self.timezone = config.timezone;
        }
        self.environment.prices = self.environment.prices.take().or(config.prices);
        self.environment.default_aliases = config.aliases;
        if self.takes_default_exceptions {
            // Only the very same condition lifts an exception, so no pattern sends a private project.
            let is_new = |it: &Only| !self.only.contains(it) && !self.except.contains(it);
            let defaults: Vec<_> = config.except.into_iter().filter(is_new).collect();
            self.except.extend(defaults);
        }
        Ok(())
    }

    pub(super) fn check(self) -> Result<Query, RequestError> {
        for (option, is_given) in [("sort", self.sort.is_some()), ("top", self.top.is_some())] {
            if is_given && self.by.is_empty() {
                return Err(RequestError::invalid(option, "it needs by"));
            }
        }
        let window = self.window()?;
        let wants_cost = self.cost || self.sort == Some(Sort::Cost);
        let prices = load_prices(self.prices.as_deref(), wants_cost, &self.environment)?;
        let aliases = self.aliases()?;
        let default_sort = if self.top.is_some() { Sort::Tokens } else { Sort::Key };
        Ok(Query {
            by: self.by,
            window,
            model: self.model,
            prices,
            only: self.only.into_iter().chain(self.except.into_iter().map(Only::except)).collect(),
            aliases,
            sort: self.sort.unwrap_or(default_sort),
            top: self.top.map(NonZeroUsize::get),
            ..Query::default()
        })
    }

    /// The file of prices that [`check`](Self::check) may read.
    pub(super) fn price_file(&self) -> Option<&Path> {
        let wants_cost = self.cost || self.sort == Some(Sort::Cost);
        self.prices.as_deref().or(self.environment.prices.as_deref().filter(|_| wants_cost))
    }

    fn window(&self) -> Result<TimeWindow, RequestError> {
        let zone = match (&self.timezone, &self.environment.timezone) {
            (Some(zone), _) => zone.clone(),
            (None, Some(name)) => report::parse_zone(name)
                .map_err(|error| RequestError::variable(TIMEZONE_VARIABLE, error))?,
            // The system's zone is slow to find, and a report on all time may never need it.
            (None, None) if self.since.is_none() && self.until.is_none() => {
                return Ok(TimeWindow::all_in_system_zone());
            }
            (None, None) => TimeZone::system(),
        };
        Ok(TimeWindow::new(self.since.as_ref(), self.until.as_ref(), zone, Timestamp::now())?)
    }

    /// The aliases of the options, which take precedence, then those of the variable, and then
    /// those of the file.
    fn aliases(&self) -> Result<Vec<Alias>, RequestError> {
        let mut aliases = self.aliases.clone();
        let listed = self.environment.aliases.as_deref().unwrap_or_default();
        for text in listed.split([';', '\n']).filter(|text| !text.trim().is_empty()) {
            let alias = text.parse::<Alias>();
            aliases.push(alias.map_err(|error| RequestError::variable(ALIASES_VARIABLE, error))?);
        }
        aliases.extend(self.environment.default_aliases.iter().cloned());
        Ok(aliases)
    }
}

/// The prices to estimate with, or `None` if there is no `file` and no cost is wanted.
///
/// `TRUETALLY_PRICES` is the default for `file`, and the built-in prices fill in for the models that
/// it lacks.
pub fn load_prices(
    file: Option<&Path>,
    wants_cost: bool,
    environment: &Environment,
) -> Result<Option<Arc<Prices>>, RequestError> {
    let default_file = environment.prices.as_deref().filter(|_| wants_cost);
    let Some(path) = file.or(default_file) else {
        return Ok(wants_cost.then(|| Arc::new(Prices::built_in())));
    };
    let prices =
        read_prices(path).map_err(|source| RequestError::Prices { path: path.into(), source })?;
    Ok(Some(Arc::new(prices)))
}

fn read_prices(path: &Path) -> Result<Prices, PricesError> {
    Prices::from_json(read::text(File::open(path)?))
}
