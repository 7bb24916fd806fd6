//! What the cache remembers about each capture of the history, so that an unchanged one is not read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rows::RowMark;
use crate::model::{Id, RateLimit};
use crate::read::policy::HUGE_TOTAL;
use crate::reconcile::Outline;
use crate::{Format, Origin, Runtime, Source, State, Time, UnknownTypes, Version};

/// All that is needed of a capture whose family is not added up again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sketch {
    pub outline: Outline,
    /// The row that holds the facts of this log, unless it has none worth keeping.
    pub row: Option<RowMark>,
    /// The projects of the threads, each with the folder of its checkout.
    pub projects: Vec<(Id, Option<Id>)>,
    pub rate_limits: Vec<(Runtime, Time, RateLimit)>,
    /// The facts state an absurd total, which may overflow beside others.
    pub is_huge: bool,
    /// The log could not be read, and its only fact is the gap that says so.
    pub has_failed: bool,
    source: Option<SourceFields>,
}

/// A [`Source`] without its origin and its field names, which would be most of a sketch.
type SourceFields = (Option<Format>, Option<Version>, Option<u32>, [u64; 3], UnknownTypes, bool);

impl Sketch {
    pub fn of(facts: &State) -> Self {
        let checkouts =
            facts.checkouts().map(|(_, (folder, remote))| (remote.clone(), Some(folder.clone())));
        let projects = facts.projects().map(|(_, project)| (project.into(), None));
        let mut projects: Vec<_> = projects.chain(checkouts).collect();
        projects.sort_unstable();
        projects.dedup();
        let limits = facts.remarks.rate_limits.iter();
        Self {
            outline: facts.outline(),
            row: None,
            has_failed: false,
            projects,
            rate_limits: limits.map(|(key, (time, limit))| (key.0, *time, limit.clone())).collect(),
            is_huge: facts.stated_tokens() > HUGE_TOTAL,
            source: facts.sources().next().map(|it| {
                let counts = [it.events, it.noise, it.oversized];
                (it.format, it.version, it.major, counts, it.unknown.clone(), it.skipped)
            }),
        }
    }

    pub fn runtime(&self) -> Option<Runtime> {
        self.source.as_ref()?.0.map(Format::runtime)
    }

    pub fn source(&self, origin: Origin) -> Option<Source> {
        let (format, version, major, [events, noise, oversized], unknown, skipped) =
            self.source.clone()?;
        let new = Source::new(Arc::new(origin));
        Some(Source { format, version, major, events, noise, oversized, unknown, skipped, ..new })
    }
}
