//! How `sum`, `merge` and `ledger show` print a state.

use std::ffi::OsStr;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;

use super::{output, sum};
use crate::report::{self, Alias, Key, Only, Prices, Query, Sort, TimeWindow, When};
use crate::{Filter, State, gate};

#[derive(Debug, clap::Args)]
#[group(id = "report")]
pub struct Args {
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Print one row per group as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Exit with 0 even if usage is missing or a turn failed
    #[arg(long)]
    allow_partial: bool,
    /// Split the total by these keys, separated by commas; may be repeated
    #[arg(long, value_name = "KEY", value_delimiter = ',', help_heading = "Report")]
    #[arg(value_parser = KeyParser)]
    by: Vec<Key>,
    /// The order of the groups [default: key, or tokens with --top]
    #[arg(long, value_name = "ORDER", requires = "by", help_heading = "Report")]
    #[arg(value_parser = one_of(Sort::ALL, Sort::name))]
    sort: Option<Sort>,
    /// Show only the first N groups
    #[arg(long, value_name = "N", requires = "by", help_heading = "Report")]
    top: Option<NonZeroUsize>,
    /// Add an estimate at API list prices, from the built-in list
    #[arg(long, help_heading = "Report")]
    cost: bool,
    #[command(flatten)]
    selection: Selection,
    /// It is worked out once, so that `7d` means one moment, and before any capture is read, so
    /// that a bad price file costs no wait.
    #[arg(skip)]
    query: OnceLock<Box<Query>>,
}

/// Which usage a report is about.
#[derive(Debug, Default, clap::Args)]
pub struct Selection {
    /// Count from this on: 2026-09-01, 2026-09, today, yesterday, monday, a time, or an age (7d)
    #[arg(long, value_name = "WHEN", help_heading = "Report")]
    pub since: Option<When>,
    /// Count through the end of this day or month, or up to this time or this long ago
    #[arg(long, value_name = "WHEN", help_heading = "Report")]
    pub until: Option<When>,
    /// Count only this project, model, provider, runtime, session or thread; may be repeated
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Report")]
    pub only: Vec<Only>,
    #[command(flatten)]
    pub terms: Terms,
}

/// The terms in which it is told.
#[derive(Debug, Default, clap::Args)]
pub struct Terms {
    /// The zone of days, such as Europe/Paris or +05:30 [default: $TRUETALLY_TIMEZONE, or the system's]
    #[arg(long, value_name = "ZONE", value_parser = report::parse_zone, help_heading = "Report")]
    #[arg(allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// Estimate with the prices of a file in LiteLLM's format [default: $TRUETALLY_PRICES]
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub prices: Option<PathBuf>,
    /// The model of usage whose source names none
    #[arg(long, value_name = "NAME", help_heading = "Report")]
    model: Option<String>,
    /// Count a folder or remote under the project NAME; may be repeated [and: $TRUETALLY_ALIASES]
    #[arg(long, value_name = "NAME=PLACE", help_heading = "Report")]
    alias: Vec<Alias>,
}

/// Lists the keys in the help and in completions, and takes `label:KEY` too.
#[derive(Clone)]
pub struct KeyParser;

impl TypedValueParser for KeyParser {
    type Value = Key;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Key, clap::Error> {
        str::parse::<Key>.parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Key::ALL.iter().map(Key::name).chain(["label:KEY"]).map(Into::into)))
    }
}

fn one_of<T>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync,
{
    PossibleValuesParser::new(all.iter().map(|&one| name(one)))
        .try_map(move |text| all.iter().copied().find(|&one| name(one) == text).ok_or("unknown"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(|value| value.to_string_lossy().into())
}

/// The prices that a command estimates with, if any. With `built_in`, those fill in for the file.
pub fn prices(file: Option<&Path>, built_in: bool) -> Result<Option<Prices>> {
    let default = variable("TRUETALLY_PRICES").filter(|_| built_in).map(PathBuf::from);
    let Some(path) = file.or(default.as_deref()) else {
        return Ok(built_in.then(Prices::built_in));
    };
    let read = || -> Result<_> { Ok(Prices::from_json(crate::read::text(File::open(path)?))?) };
    let prices = read().with_context(|| format!("prices {}", path.display()))?;
    Ok(Some(if built_in { prices.or(Prices::built_in()) } else { prices }))
}

impl Terms {
    pub fn query(&self, window: [Option<&When>; 2], built_in_prices: bool) -> Result<Query> {
        let zone = match (&self.timezone, variable("TRUETALLY_TIMEZONE")) {
            (Some(zone), _) => Some(zone.clone()),
            (None, Some(name)) => Some(report::parse_zone(&name).context("TRUETALLY_TIMEZONE")?),
            (None, None) => window.iter().any(Option::is_some).then(TimeZone::system),
        };
        let window = match zone {
            Some(zone) => TimeWindow::new(window[0], window[1], zone, jiff::Timestamp::now())?,
            None => TimeWindow::all_in_system_zone(),
        };
        let mut query = Query { window, model: self.model.clone(), ..Query::default() };
        query.prices = prices(self.prices.as_deref(), built_in_prices)?.map(Into::into);
        query.aliases.clone_from(&self.alias);
        let aliases = variable("TRUETALLY_ALIASES").unwrap_or_default();
        for alias in aliases.split([';', '\n']).filter(|alias| !alias.trim().is_empty()) {
            query.aliases.push(alias.parse().context("TRUETALLY_ALIASES")?);
        }
        Ok(query)
    }
}

impl Selection {
    pub fn query(&self, built_in_prices: bool) -> Result<Query> {
        let window = [self.since.as_ref(), self.until.as_ref()];
        let mut query = self.terms.query(window, built_in_prices)?;
        query.only.clone_from(&self.only);
        Ok(query)
    }
}

impl Args {
    /// The filter that a state needs before it is printed.
    pub fn filter(&self) -> Result<Filter> {
        Ok(self.query()?.window.filter())
    }

    /// Prints the report, and returns the exit status.
    pub fn print(&self, state: &mut State) -> Result<u8> {
        self.print_suites(state, &[], 1)
    }

    /// The same on `jobs` threads, and `--by task` reads each of `folders` as the gate does.
    pub fn print_suites(&self, state: &mut State, folders: &[PathBuf], jobs: usize) -> Result<u8> {
        let mut query = self.query()?.clone();
        query.jobs = jobs;
        if self.by.contains(&Key::Task) {
            query.labels.extend(folders.iter().flat_map(|folder| gate::labels(folder, state)));
        }
        let report = query.run(state)?;
        output::to_stdout(|out| match (self.json, self.csv) {
            (true, _) => report.write_json(out),
            (_, true) => report.write_csv(out),
            _ => report.write_text(out, output::terminal()),
        })?;
        Ok(sum::exit_status(&report.summary, self.allow_partial))
    }

    pub fn query(&self) -> Result<&Query> {
        if let Some(query) = self.query.get() {
            return Ok(query);
        }
        let sorts_by_cost = self.sort == Some(Sort::Cost) && self.selection.terms.prices.is_none();
        let mut query = self.selection.query(self.cost || sorts_by_cost)?;
        query.by.clone_from(&self.by);
        query.top = self.top.map(Into::into);
        query.sort = self.sort.or(self.top.map(|_| Sort::Tokens)).unwrap_or_default();
        query.is_for_people = !self.json && !self.csv;
        Ok(self.query.get_or_init(|| query.into()))
    }
}
