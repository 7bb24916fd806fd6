//! A question about a state, and its answer.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use super::group::{Group, Grouping, Groups, Key};
use super::prices::{Estimate, Prices};
use super::table::Terminal;
use super::window::TimeWindow;
use super::{csv, render};
use crate::{Error, State, Summary};

/// How to split, limit and price a total.
///
/// ```
/// use truetally::report::{Key, Prices, Query};
/// use truetally::{Capture, Options, Origin};
///
/// let mut capture = Capture::new(Origin::new("run.jsonl"), &Options::default());
/// capture.feed(br#"{"type":"thread.started","thread_id":"t1"}
/// {"type":"turn.started"}
/// {"type":"turn.completed","usage":{"input_tokens":1000,"output_tokens":100}}
/// "#)?;
///
/// let prices = r#"{"small": {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-5}}"#;
/// let mut query = Query::default();
/// query.by = vec![Key::Thread];
/// query.model = Some("small".into());
/// query.prices = Some(Prices::from_json(prices.as_bytes())?.into());
///
/// let report = query.run(&mut capture.finish()?)?;
/// assert_eq!(report.groups[0].values, [Some("t1".to_owned())]);
/// assert_eq!(report.estimate.and_then(|estimate| estimate.usd()), Some(0.002));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Query {
    /// The keys to split by.
    pub by: Vec<Key>,
    /// The time to cover, and the zone of days. Read the captures with its
    /// [filter](TimeWindow::filter), or their usage outside the window is counted too.
    pub window: TimeWindow,
    /// The model of usage whose source names none.
    pub model: Option<String>,
    /// The prices for an estimate.
    pub prices: Option<Arc<Prices>>,
    /// By a capture's path, the task and attempt to show if its usage is charged to no task.
    pub labels: HashMap<String, Label>,
}

/// The task and attempt that a capture's place in a folder stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// The task's name.
    pub task: String,
    /// The attempt's name.
    pub attempt: String,
}

/// The answer to a [`Query`].
#[derive(Debug)]
pub struct Report {
    /// The total, and what is missing.
    pub summary: Summary,
    /// The key of each of a group's values.
    pub keys: Vec<Key>,
    /// The parts of the total, in order of their keys, with the unknown last.
    pub groups: Vec<Group>,
    /// The list price of the total, if there are prices.
    pub estimate: Option<Estimate>,
    pub(super) window: TimeWindow,
}

impl Query {
    /// Splits and prices `state`. It fails where [`State::summary`] does.
    pub fn run(&self, state: &mut State) -> Result<Report, Error> {
        let (mut summary, keys) = (state.summary()?, Key::complete(&self.by));
        let mut groups = Groups::default();
        if !keys.is_empty() || self.prices.is_some() || self.window.is_limited() {
            groups = Grouping { keys: &keys, query: self }.fold(state)?;
        }
        self.window.amend(&mut summary, groups.has_untimed_usage);
        let Groups { rows, estimate, .. } = groups;
        let groups = if keys.is_empty() { Vec::new() } else { rows };
        Ok(Report { summary, keys, groups, estimate, window: self.window.clone() })
    }
}

impl Report {
    /// Writes the summary as one line of JSON, with a field more for each part of the query.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        render::json(out, self)
    }

    /// Writes a row per group, or one row for the total if there are no keys.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        csv::write(out, self)
    }

    /// Writes the report for people.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        render::text(out, self, terminal)
    }
}
