//! A question about a state: how to split, narrow and price its total.

use std::collections::HashMap;
use std::sync::Arc;

use super::active_days;
use super::answer::Report;
use super::grouping::{Grouping, Groups, TaskAttempt};
use super::key::Key;
use super::only::{self, Only};
use super::order::{Rest, Sort};
use super::prices::Prices;
use super::projects::{Alias, Projects};
use super::window::TimeWindow;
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
    /// The task and attempt to show for usage that is charged to no task, by the path of its
    /// capture.
    pub(crate) attempts_by_path: HashMap<String, TaskAttempt>,
    /// Conditions on the usage. For each key among them, at least one condition with that key must
    /// hold, and no [exception](Only::except) may.
    pub only: Vec<Only>,
    /// The names of projects that cannot be inferred.
    pub aliases: Vec<Alias>,
    /// The order of the groups.
    pub sort: Sort,
    /// How many groups to keep.
    pub top: Option<usize>,
    /// The report will be written by [`write_text`](Report::write_text), which needs an estimate of
    /// lost requests even if nothing is grouped.
    pub is_for_people: bool,
    /// How many threads may share the grouping of a large state. By default, the caller does it all.
    pub jobs: usize,
}

impl Query {
    /// Sets `options` to keep what this query needs from the captures, such as their projects.
    pub fn prepare(&self, options: &mut Options) {
        let is_of_checkout = |key| matches!(key, Key::Project | Key::Branch);
        options.projects |= self.by.iter().copied().any(is_of_checkout)
            || Key::is_by_session(&Key::complete(&self.by))
            || self.only.iter().any(|only| is_of_checkout(only.key));
    }

    /// Whether the query leaves out some usage, by its window or its conditions.
    pub fn is_narrow(&self) -> bool {
        self.window.is_limited() || !self.only.is_empty()
    }

    /// The label for each of whose values people are shown the days with usage, if there is one.
    pub(super) fn sender_key(&self) -> Option<Key> {
        let first = self.by.first().filter(|key| matches!(key, Key::Label(_)));
        first.filter(|_| self.is_for_people).copied()
    }

    /// Splits and prices `state`, and leaves it narrowed to what [`only`](Self::only) selects. It
    /// fails where [`State::summary`] does.
    pub fn run(&self, state: &mut State) -> Result<Report, Error> {
        let projects = Projects::of(state, &self.aliases);
        let caveats = only::apply(&self.only, self.model.as_deref(), &projects, state)?;
        let (summary, keys) = (state.summary()?, Key::complete(&self.by));
        let mut groups = Groups::default();
        let sizes_losses = self.is_for_people && !summary.issues.is_empty();
        if !keys.is_empty() || self.prices.is_some() || self.window.is_limited() || sizes_losses {
            groups = self.grouping(&keys, &projects).fold(state, self.jobs)?;
        }
        let mut report = self.answer(state, summary, groups, caveats)?;
        if let Some(key) = self.sender_key() {
            let days = self.grouping(&[key, Key::Day], &projects).fold(state, self.jobs)?;
            report.active_days = active_days::describe(&days.rows);
        }
        Ok(report)
    }

    /// The answer to each of `queries`, with the `state` that they were asked of.
    #[cfg(feature = "ledger")]
    pub(crate) fn run_each(
        queries: &[Self],
        mut state: State,
    ) -> Result<(State, Vec<Report>), Error> {
        let reports = queries.iter().map(|query| query.run(&mut state));
        let reports = reports.collect::<Result<_, _>>()?;
        Ok((state, reports))
    }

    /// The report on `state`, which has this `summary` and splits into these `groups`.
    pub(super) fn answer(
        &self,
        state: &mut State,
        mut summary: Summary,
        groups: Groups,
        caveats: Vec<&'static str>,
    ) -> Result<Report, Error> {
        let keys = Key::complete(&self.by);
        let Groups { rows: mut groups, mut total, has_untimed_usage } = groups;
        total.tally = state.tally()?.clone();
        let limits = summary.limits.len();
        self.window.amend(&mut summary, has_untimed_usage);
        summary.limits.extend(caveats);

        self.sort.apply(&keys, &mut groups);
        let described = groups.iter().filter(|_| Key::is_by_session(&keys));
        let ids = described.filter_map(|group| group.values[0].clone()).collect();
        let rest = self.top.and_then(|top| Rest::split_off(&mut groups, top));
        Ok(Report {
            caveats: summary.limits.len() - limits,
            summary,
            keys,
            groups,
            estimate: total.estimate.clone(),
            recorded_cost: total.recorded_cost(),
            window: self.window.clone(),
            conditions: only::describe(&self.only),
            active_days: Vec::new(),
            total,
            rest,
            ids,
            is_in_key_order: self.sort == Sort::Key,
            has_price_file: self.prices.as_deref().is_some_and(Prices::has_file),
        })
    }

    /// What splits entries by `keys`, with this query's zone, default model and prices.
    pub(super) fn grouping<'a>(&'a self, keys: &'a [Key], projects: &'a Projects) -> Grouping<'a> {
        Grouping {
            keys,
            projects,
            window: &self.window,
            default_model: self.model.as_deref(),
            prices: self.prices.as_deref(),
            attempts_by_path: &self.attempts_by_path,
        }
    }
}
