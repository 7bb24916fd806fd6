//! The flags that split, narrow and price a total, with which `sum`, `merge` and `ledger show`
//! print a state.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;

use super::{output, status};
use crate::State;
use crate::report::{self, Alias, Key, Only, Report, Sort, When};
use crate::request::{Environment, QuerySpec, Request, RequestSpec};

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
    /// Add an estimate at the API list prices of each request's day
    #[arg(long, help_heading = "Report")]
    cost: bool,
    #[command(flatten)]
    selection: Selection,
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
    /// Count only this project, branch, model, provider, runtime, session or thread; may be repeated
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Report")]
    pub only: Vec<Only>,
    /// Leave out what --only would select; may be repeated
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Report")]
    pub except: Vec<Only>,
    #[command(flatten)]
    pub presentation: Presentation,
}

/// The zone, prices and names in which a report states its usage.
#[derive(Debug, Default, clap::Args)]
pub struct Presentation {
    /// The zone of days, such as Europe/Paris or +05:30 [default: $TRUETALLY_TIMEZONE, or the system's]
    #[arg(long, value_name = "ZONE", value_parser = report::parse_zone, help_heading = "Report")]
    #[arg(allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// Add the prices of a file in the format of genai-prices or LiteLLM [default: $TRUETALLY_PRICES]
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub prices: Option<PathBuf>,
    /// The model of usage whose source names none
    #[arg(long, value_name = "NAME", help_heading = "Report")]
    model: Option<String>,
    /// Count a folder or remote under the project NAME; may be repeated [and: $TRUETALLY_ALIASES]
    #[arg(long, value_name = "NAME=PLACE", help_heading = "Report")]
    alias: Vec<Alias>,
}

/// Parses a key of `--by`. The help and completions list the fixed keys, and `label:KEY` is
/// accepted too.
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

/// A parser that accepts the `name` of any of `all`, and lists those names in the help.
pub fn one_of<T>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync,
{
    PossibleValuesParser::new(all.iter().map(|&one| name(one)))
        .try_map(move |text| all.iter().copied().find(|&one| name(one) == text).ok_or("unknown"))
}

impl Presentation {
    pub fn spec(&self) -> QuerySpec {
        QuerySpec {
            timezone: self.timezone.clone(),
            prices: self.prices.clone(),
            model: self.model.clone(),
            aliases: self.alias.clone(),
            environment: Environment::of_process(),
            ..QuerySpec::default()
        }
    }
}

impl Selection {
    /// Whether some flag narrows the usage.
    pub fn is_given(&self) -> bool {
        self.since.is_some() || self.until.is_some() || self.only.len() + self.except.len() > 0
    }

    pub fn spec(&self) -> QuerySpec {
        QuerySpec {
            since: self.since.clone(),
            until: self.until.clone(),
            only: self.only.clone(),
            except: self.except.clone(),
            takes_default_exceptions: true,
            ..self.presentation.spec()
        }
    }
}

impl Args {
    pub fn spec(&self) -> QuerySpec {
        let Self { sort, top, cost, .. } = *self;
        QuerySpec { by: self.by.clone(), sort, top, cost, ..self.selection.spec() }
    }

    /// The request of a command whose state comes from a ledger or a state file, and not from
    /// captures.
    pub fn request(&self) -> Result<Request> {
        Ok(RequestSpec { query: self.spec(), ..RequestSpec::default() }.check()?)
    }

    /// Prints the answer to the request's query, and returns the exit status.
    pub fn print(&self, mut request: Request, state: &mut State) -> Result<u8> {
        request.query.is_for_people = self.is_for_people();
        self.write(&request.report(state)?)
    }

    pub fn is_for_people(&self) -> bool {
        !self.json && !self.csv
    }

    /// Prints `report`, and returns the exit status.
    pub fn write(&self, report: &Report) -> Result<u8> {
        output::to_stdout(|out| match (self.json, self.csv) {
            (true, _) => report.write_json(out),
            (_, true) => report.write_csv(out),
            _ => report.write_text(out, output::terminal()),
        })?;
        Ok(status::of_summary(&report.summary, self.allow_partial))
    }
}
