//! Answers queries one family of captures at a time, so that the part of an unchanged family can
//! be kept and used again.

use std::hash::{Hash, Hasher};

use hashbrown::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::group::{Group, SavedGroup};
use super::grouping::Groups;
use super::{Key, Projects, Query, Report};
use crate::reconcile::SettledSums;
use crate::{Error, State, Time};

/// What one family adds to the answers. Only the build that made it may read it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    sums: SettledSums,
    /// For each query, its rows, its total and whether some usage has no time.
    groups: Vec<(Vec<SavedGroup>, SavedGroup, bool)>,
}

/// Queries that share their window, prices and aliases.
pub(crate) struct Questions<'a> {
    queries: Vec<(&'a Query, Vec<Key>)>,
    projects: Projects,
}

impl<'a> Questions<'a> {
    /// Whether `query` can be answered in parts. A condition needs all the entries at once.
    pub fn can_split(query: &Query) -> bool {
        query.only.is_empty() && query.sender_key().is_none()
    }

    /// `whole` is a state that knows the projects of all the families.
    pub fn new(queries: &'a [Query], whole: &State) -> Self {
        let aliases = queries.first().map_or(&[][..], |query| &query.aliases);
        let queries = queries.iter().map(|query| (query, Key::complete(&query.by))).collect();
        Self { queries, projects: Projects::of(whole, aliases) }
    }

    /// Hashes what every part depends on, besides its facts and the rates of a price file.
    pub fn hash_shape(&self, hasher: &mut impl Hasher) {
        for (query, keys) in &self.queries {
            let names: Vec<_> = keys.iter().map(Key::name).collect();
            (names, &query.model, query.prices.is_some(), query.window.is_limited()).hash(hasher);
        }
    }

    /// Hashes what else the part of a family depends on, whose facts lie in `span` and state
    /// `projects`. A window that moves without passing one of those facts changes nothing.
    pub fn hash_setting<'p>(
        &self,
        span: Option<(Time, Time)>,
        projects: impl Iterator<Item = &'p str>,
        hasher: &mut impl Hasher,
    ) {
        for project in projects {
            self.projects.name_of_stated(project).hash(hasher);
        }
        let Some(((query, _), (first, last))) = self.queries.first().zip(span) else { return };
        let filter = query.window.filter();
        for end in [filter.since, filter.until] {
            end.map(|end| end.millis().clamp(first.millis(), last.millis() + 1)).hash(hasher);
        }
        let mut keys = self.queries.iter().flat_map(|(_, keys)| keys);
        if keys.any(|key| key.pattern().is_some()) {
            let zone = query.window.zone();
            let instant = |time: Time| Timestamp::from_millisecond(time.millis());
            let first = instant(first).unwrap_or(Timestamp::MAX);
            let last = instant(last).unwrap_or(Timestamp::MAX);
            zone.to_offset(first).hash(hasher);
            for change in zone.following(first).take_while(|change| change.timestamp() <= last) {
                (change.timestamp(), change.offset()).hash(hasher);
            }
        }
    }

    /// The part of `family`, which has the filter of the queries' window.
    pub fn part(&self, family: &mut State) -> Result<Part, Error> {
        let sums = family.settled_sums()?;
        let projects = self.projects.for_threads_of(family);
        let groups = self.queries.iter().map(|(query, keys)| {
            let groups = query.grouping(keys, &projects).fold_part(&family.listing());
            let rows = groups.rows.into_iter().map(SavedGroup::of).collect();
            (rows, SavedGroup::of(groups.total), groups.has_untimed_usage)
        });
        Ok(Part { sums, groups: groups.collect() })
    }

    /// The answer to each query. `whole` has the captures and the filter, and no facts of the parts.
    pub fn answers(
        &self,
        whole: &mut State,
        parts: impl Iterator<Item = Part>,
    ) -> Result<Vec<Report>, Error> {
        let start = |(query, _): &(&Query, _)| {
            let total = Group::new(query.prices.is_some());
            (Groups { total, ..Groups::default() }, HashMap::<_, usize>::new())
        };
        let mut all: Vec<_> = self.queries.iter().map(start).collect();
        for Part { sums, groups } in parts {
            whole.add_settled(sums);
            for ((sum, index), (rows, total, has_untimed_usage)) in all.iter_mut().zip(groups) {
                sum.total.merge(&total.restore());
                sum.has_untimed_usage |= has_untimed_usage;
                for row in rows.into_iter().map(SavedGroup::restore) {
                    if let Some(&known) = index.get(&row.values) {
                        sum.rows[known].merge(&row);
                    } else {
                        index.insert(row.values.clone(), sum.rows.len());
                        sum.rows.push(row);
                    }
                }
            }
        }
        let summary = whole.summary()?;
        let answer = |((query, _), (mut groups, _)): (&(&Query, _), (Groups, _))| {
            groups.drop_idle_rows();
            query.answer(whole, summary.clone(), groups, Vec::new())
        };
        self.queries.iter().zip(all).map(answer).collect()
    }
}
