//! Live totals for each group, such as each task or thread.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::Serialize;

use crate::report::Report;
use crate::report::text::{count, name};
use crate::{Turns, UsageSummary};

/// Tells which groups of a report have changed since the one before.
#[derive(Debug, Default)]
pub struct GroupTracker(HashMap<Vec<Option<String>>, GroupTotals>);

/// What one group has spent so far.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GroupTotals {
    /// The group's value for each key, or `None` where that is unknown.
    pub key: BTreeMap<String, Option<String>>,
    /// The tokens, and whether a gap is open.
    pub usage: UsageSummary,
    /// How many requests were counted, unless some source reports only whole turns.
    pub requests: Option<u64>,
    /// How the turns ended. Those that are running count as unfinished.
    pub turns: Turns,
}

impl GroupTracker {
    /// Returns the groups of `report` that are new or changed. A group that has vanished is
    /// returned with no usage, as when a sub-agent's usage moves to its parent's run.
    pub fn changes(&mut self, report: &Report) -> Vec<GroupTotals> {
        let mut before = std::mem::take(&mut self.0);
        let mut changes = Vec::new();
        for group in &report.groups {
            let names = report.keys.iter().map(|key| key.name().to_owned());
            let totals = GroupTotals::new(names.zip(group.values.clone()).collect(), &group.tally);
            if before.remove(&group.values).as_ref() != Some(&totals) {
                changes.push(totals.clone());
            }
            self.0.insert(group.values.clone(), totals);
        }
        let emptied =
            before.into_values().map(|old| GroupTotals::new(old.key, &Default::default()));
        changes.extend(emptied);
        changes
    }

    /// Like [`changes`](Self::changes), given only the `groups` that may have changed. One that has
    /// vanished is among them, with an empty tally.
    #[cfg(any(feature = "cli", feature = "embed"))]
    pub(crate) fn changes_among(
        &mut self,
        keys: &[crate::report::Key],
        groups: Vec<crate::report::Group>,
    ) -> Vec<GroupTotals> {
        let mut changes = Vec::new();
        for group in groups {
            let names = keys.iter().map(|key| key.name().to_owned());
            let totals = GroupTotals::new(names.zip(group.values.clone()).collect(), &group.tally);
            let is_changed = if group.tally == crate::Tally::default() {
                self.0.remove(&group.values).is_some()
            } else {
                self.0.insert(group.values, totals.clone()).as_ref() != Some(&totals)
            };
            changes.extend(is_changed.then_some(totals));
        }
        changes
    }
}

impl GroupTotals {
    fn new(key: BTreeMap<String, Option<String>>, tally: &crate::Tally) -> Self {
        Self { key, usage: tally.into(), requests: tally.requests(), turns: tally.turns() }
    }
}

impl fmt::Display for GroupTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, value) in &self.key {
            write!(f, "{key}={} ", value.as_deref().map_or("(unknown)".into(), name))?;
        }
        let total =
            self.usage.tokens.total_tokens.map_or("no usage".into(), |it| count(it, "token"));
        write!(f, "{total} so far, {} running", count(self.turns.unfinished, "turn"))
    }
}
