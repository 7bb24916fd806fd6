//! The answer to a query, as data. `json.rs`, `csv.rs` and `report_text.rs` each write it in one form.

use super::group::Group;
use super::key::Key;
use super::order::Rest;
use super::prices::{Estimate, RecordedCost};
use super::short_ids::ShortIds;
use super::window::TimeWindow;
use crate::Summary;

/// The answer to a [`Query`](super::Query).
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
    /// The runtimes' own price for the usage that has one, if there are prices.
    pub recorded_cost: Option<RecordedCost>,
    pub(super) window: TimeWindow,
    /// The query's conditions in words.
    pub(super) conditions: Option<String>,
    /// For a table by a label, a line on the days with usage of each of its values.
    pub(super) active_days: Vec<String>,
    pub(super) total: Group,
    /// The sum of the groups that `--top` left out.
    pub(super) rest: Option<Rest>,
    pub(super) ids: ShortIds,
    pub(super) is_in_key_order: bool,
    /// How many of the last entries in the summary's `limits` come from the query.
    pub(super) caveats: usize,
    pub(super) has_price_file: bool,
}

impl Report {
    /// The last of the summary's limits, which come from the query and not from the sources.
    pub fn caveats(&self) -> &[&'static str] {
        &self.summary.limits[self.summary.limits.len().saturating_sub(self.caveats)..]
    }
}
