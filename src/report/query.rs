//! A question about a state, and its answer.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use super::group::Group;
use super::grouping::{Grouping, Groups};
use super::key::Key;
use super::only::{self, Only};
use super::order::{Rest, Sort};
use super::prices::{Estimate, Prices};
use super::projects::{Alias, Projects};
use super::recorded::RecordedCost;
use super::rows::Ids;
use super::table::Terminal;
use super::window::TimeWindow;
use super::{csv, render};
use crate::{Error, Options, State, Summary};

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
    pub(crate) attempts_by_path: HashMap<String, TaskAttempt>,
    /// Conditions on the usage. Of several with one key any may hold, and every key must.
    pub only: Vec<Only>,
    /// The names of projects that cannot be inferred.
    pub aliases: Vec<Alias>,
    /// The order of the groups.
    pub sort: Sort,
    /// How many groups to keep.
    pub top: Option<usize>,
    /// The report is for [`write_text`](Report::write_text), so lost requests are always sized.
    pub is_for_people: bool,
    /// How many threads may share the grouping of a large state. By default, the caller does it all.
    pub jobs: usize,
}

/// The task and attempt that a capture's place in a folder stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TaskAttempt {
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
    /// The parts of the total, in the order and number that the query asks for.
    pub groups: Vec<Group>,
    /// The list price of the total, if there are prices.
    pub estimate: Option<Estimate>,
    /// The runtimes' own price for the usage that has one, if [`Query::prepare`] had it kept.
    pub recorded_cost: Option<RecordedCost>,
    pub(super) window: TimeWindow,
    pub(super) total: Group,
    pub(super) rest: Option<Rest>,
    pub(super) ids: Ids,
    pub(super) is_in_key_order: bool,
    /// How many of the summary's limits, at their end, come of the query.
    pub(super) caveats: usize,
    pub(super) price_source: Option<&'static str>,
    pub(super) overrides_prices: bool,
}

impl Query {
    /// Has `options` keep what this query needs from the captures.
    pub fn prepare(&self, options: &mut Options) {
        options.projects |= self.by.contains(&Key::Project)
            || Key::describes(&Key::complete(&self.by))
            || self.only.iter().any(|only| only.key == Key::Project);
        options.remarks.costs |= self.prices.is_some();
    }

    /// Whether it leaves out some usage, by its time or otherwise.
    pub fn is_narrow(&self) -> bool {
        self.window.is_limited() || !self.only.is_empty()
    }

    /// Splits and prices `state`, and leaves it narrowed to what [`only`](Self::only) selects. It
    /// fails where [`State::summary`] does.
    pub fn run(&self, state: &mut State) -> Result<Report, Error> {
        let projects = Projects::of(state, &self.aliases);
        let caveats = only::apply(self, &projects, state)?;
        let (mut summary, keys) = (state.summary()?, Key::complete(&self.by));
        let mut groups = Groups::default();
        let sizes_losses = self.is_for_people && !summary.issues.is_empty();
        if !keys.is_empty() || self.prices.is_some() || self.window.is_limited() || sizes_losses {
            groups = Grouping { keys: &keys, query: self, projects: &projects }.fold(state)?;
        }
        let Groups { rows: mut groups, mut total, recorded, has_untimed_usage } = groups;
        total.tally = state.tally()?.clone();
        let limits = summary.limits.len();
        self.window.amend(&mut summary, state, has_untimed_usage);
        summary.limits.extend(caveats);

        self.sort.apply(&keys, &mut groups);
        let described = groups.iter().filter(|_| Key::describes(&keys));
        let ids = described.filter_map(|group| group.values[0].clone()).collect();
        let rest = self.top.and_then(|top| Rest::split_off(&mut groups, top));
        Ok(Report {
            caveats: summary.limits.len() - limits,
            summary,
            keys,
            groups,
            estimate: total.estimate.clone(),
            recorded_cost: recorded,
            window: self.window.clone(),
            total,
            rest,
            ids,
            is_in_key_order: self.sort == Sort::Key,
            price_source: self.prices.as_ref().and_then(|prices| prices.built_in_source()),
            overrides_prices: self.prices.as_ref().is_some_and(|it| it.overrides_built_in()),
        })
    }
}

impl Report {
    /// The last of the summary's limits, which come from the query and not from the sources.
    pub fn caveats(&self) -> &[&'static str] {
        &self.summary.limits[self.summary.limits.len().saturating_sub(self.caveats)..]
    }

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
