//! How `sum`, `merge` and `ledger show` print a state.

mod csv;
mod group;
mod prices;
mod render;
mod table;
mod window;

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use truetally::{Filter, State, Summary};

use self::group::{Grouping, Groups, Key};
use self::prices::Prices;
use self::window::{Bound, Window};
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
    by: Vec<Key>,
    /// Count from this date or time on, or from this long ago, as in 7d
    #[arg(long, value_name = "WHEN", help_heading = "Report")]
    since: Option<Bound>,
    /// Count through the end of this date, or up to this time or this long ago
    #[arg(long, value_name = "WHEN", help_heading = "Report")]
    until: Option<Bound>,
    /// The zone of days and dates, such as Europe/Paris, UTC or +05:30 [default: the system's]
    #[arg(long, value_name = "ZONE", value_parser = window::zone, help_heading = "Report")]
    #[arg(allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// Add a list-price estimate from a price file in LiteLLM's format
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    prices: Option<PathBuf>,
    /// The model of usage whose source names none
    #[arg(long, value_name = "NAME", help_heading = "Report")]
    model: Option<String>,
    #[arg(skip)]
    resolved: OnceLock<Box<Resolved>>,
}

/// What the flags stand for. It is worked out once, so that `7d` means one moment, and before any
/// capture is read, so that a bad price file costs no wait.
#[derive(Debug)]
struct Resolved {
    window: Window,
    prices: Option<Prices>,
}

/// Everything that a rendering shows.
struct Report<'a> {
    summary: Summary,
    window: &'a Window,
    keys: &'a [Key],
    groups: Groups,
}

impl Args {
    /// The filter that a state needs before it is printed.
    pub fn filter(&self) -> Result<Filter> {
        Ok(self.resolve()?.window.filter())
    }

    /// Whether the captures must be read with `Options::projects`.
    pub fn wants_projects(&self) -> bool {
        self.by.contains(&Key::Project)
    }

    /// Prints the report, and returns the exit status.
    pub fn print(&self, state: &mut State) -> Result<u8> {
        let Resolved { window, prices } = self.resolve()?;
        let (mut summary, keys) = (state.summary()?, Key::complete(&self.by));
        let mut groups = Groups::default();
        if !keys.is_empty() || prices.is_some() || window.is_bounded() {
            let (zone, model, prices) = (&window.zone, self.model.as_deref(), prices.as_ref());
            groups = Grouping { keys: &keys, zone, model, prices }.fold(state)?;
        }
        window.amend(&mut summary, groups.has_untimed_usage);
        let report = Report { summary, window, keys: &keys, groups };
        output::to_stdout(|out| match (self.json, self.csv) {
            (true, _) => render::json(out, &report),
            (_, true) => csv::write(out, &report),
            _ => render::text(out, &report),
        })?;
        Ok(sum::exit_status(&report.summary, self.allow_partial))
    }

    fn resolve(&self) -> Result<&Resolved> {
        if let Some(resolved) = self.resolved.get() {
            return Ok(resolved);
        }
        let zone = self.timezone.clone().unwrap_or_else(TimeZone::system);
        let window =
            Window::new(self.since.as_ref(), self.until.as_ref(), zone, jiff::Timestamp::now())?;
        let prices = self
            .prices
            .as_deref()
            .map(|path| Prices::read(path).with_context(|| format!("prices {}", path.display())));
        let prices = prices.transpose()?;
        Ok(self.resolved.get_or_init(|| Box::new(Resolved { window, prices })))
    }
}
