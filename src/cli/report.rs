//! How `sum`, `merge` and `ledger show` print a state.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;
use truetally::report::{self, Key, Prices, Query, TimeWindow, When};
use truetally::{Filter, State, gate};

use super::{output, sum};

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
    #[arg(value_parser = key_parser())]
    by: Vec<Key>,
    /// Count from this date or time on, or from this long ago, as in 7d
    #[arg(long, value_name = "WHEN", help_heading = "Report")]
    since: Option<When>,
    /// Count through the end of this date, or up to this time or this long ago
    #[arg(long, value_name = "WHEN", help_heading = "Report")]
    until: Option<When>,
    /// The zone of days and dates, such as Europe/Paris, UTC or +05:30 [default: the system's]
    #[arg(long, value_name = "ZONE", value_parser = report::parse_zone, help_heading = "Report")]
    #[arg(allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// Add a list-price estimate from a price file in LiteLLM's format
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    prices: Option<PathBuf>,
    /// The model of usage whose source names none
    #[arg(long, value_name = "NAME", help_heading = "Report")]
    model: Option<String>,
    /// It is worked out once, so that `7d` means one moment, and before any capture is read, so
    /// that a bad price file costs no wait.
    #[arg(skip)]
    query: OnceLock<Box<Query>>,
}

fn key_parser() -> impl TypedValueParser<Value = Key> {
    PossibleValuesParser::new(Key::ALL.iter().map(|key| key.name())).try_map(|name| {
        Key::ALL.iter().copied().find(|key| key.name() == name).ok_or("no such key")
    })
}

/// The prices that a command estimates with, if any.
pub fn prices(file: Option<&Path>) -> Result<Option<Prices>> {
    let Some(path) = file else { return Ok(None) };
    let read = || -> Result<_> { Ok(Prices::from_json(truetally::read::text(File::open(path)?))?) };
    read().map(Some).with_context(|| format!("prices {}", path.display()))
}

impl Args {
    /// The filter that a state needs before it is printed.
    pub fn filter(&self) -> Result<Filter> {
        Ok(self.query()?.window.filter())
    }

    /// Whether the captures must be read with `Options::projects`.
    pub fn wants_projects(&self) -> bool {
        self.by.contains(&Key::Project)
    }

    /// Prints the report, and returns the exit status.
    pub fn print(&self, state: &mut State) -> Result<u8> {
        self.print_suites(state, &[])
    }

    /// The same, and `--by task` reads each of `folders` as the gate does.
    pub fn print_suites(&self, state: &mut State, folders: &[PathBuf]) -> Result<u8> {
        let mut query = self.query()?.clone();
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

    fn query(&self) -> Result<&Query> {
        if let Some(query) = self.query.get() {
            return Ok(query);
        }
        let (zone, now) =
            (self.timezone.clone().unwrap_or_else(TimeZone::system), jiff::Timestamp::now());
        let mut query = Query::default();
        query.by.clone_from(&self.by);
        query.model.clone_from(&self.model);
        query.window = TimeWindow::new(self.since.as_ref(), self.until.as_ref(), zone, now)?;
        query.prices = prices(self.prices.as_deref())?.map(Into::into);
        Ok(self.query.get_or_init(|| query.into()))
    }
}
