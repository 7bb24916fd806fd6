//! The record of each capture that was read.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Binding, Origin, Version};
use crate::runtimes::Format;

/// Unknown types are named only up to this number, since a capture can invent any number of them.
const MAX_UNKNOWN_NAMES: usize = 32;

/// What one capture turned out to be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Source {
    /// Its name, and what was declared about it.
    pub origin: Arc<Origin>,
    /// Its format, if any event was recognised.
    pub format: Option<Format>,
    /// The release that the capture itself names.
    pub version: Option<Version>,
    /// The major version that the events show, if the capture names no release or an older one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) major: Option<u32>,
    /// Lines that were events, known or not.
    pub events: u64,
    /// Lines that were something else, such as stderr.
    pub noise: u64,
    /// Lines over the size bound.
    pub oversized: u64,
    /// Events of types that we do not know.
    pub unknown: UnknownTypes,
    /// Lines that cannot matter were not validated.
    pub skimmed: bool,
    /// It was found in a folder and is no capture.
    pub skipped: bool,
}

impl Source {
    pub(crate) fn new(origin: Arc<Origin>) -> Self {
        Self {
            origin,
            format: None,
            version: None,
            major: None,
            events: 0,
            noise: 0,
            oversized: 0,
            unknown: UnknownTypes::default(),
            skimmed: false,
            skipped: false,
        }
    }

    /// The record of a file that is no capture.
    pub fn skipped(origin: Origin) -> Self {
        Self { skipped: true, ..Self::new(Arc::new(origin)) }
    }
}

/// A count of unknown events, with the names that come first in sort order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnknownTypes {
    /// All unknown events, named or not.
    pub count: u64,
    /// At most 32 types, each cut to 64 bytes, and how often each occurred.
    pub names: BTreeMap<String, u64>,
}

impl UnknownTypes {
    pub(crate) fn add(&mut self, name: &str) {
        self.count += 1;
        self.add_name(name, 1);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        for (name, &count) in &other.names {
            self.add_name(name, count);
        }
    }

    fn add_name(&mut self, name: &str, count: u64) {
        if let Some(sum) = self.names.get_mut(name) {
            *sum = sum.saturating_add(count);
        } else if self.names.len() < MAX_UNKNOWN_NAMES {
            self.names.insert(name.to_owned(), count);
        } else if self.names.last_key_value().is_some_and(|(last, _)| name < last.as_str()) {
            let (mut room, _) = self.names.pop_last().unwrap_or_default();
            name.clone_into(&mut room);
            self.names.insert(room, count);
        }
    }
}

/// One [`Source`] for each path and binding. When a capture is read twice, the longer reading is kept.
///
/// Paths come nearly in order, which leaves half of each tree node empty, so the sources are boxed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources(BTreeMap<Key, Box<Source>>);

/// Compares origins by what makes them two captures: the path, the binding, and being history.
#[derive(Clone, Debug)]
struct Key(Arc<Origin>);

impl Key {
    fn identity(&self) -> (&str, &Binding, bool) {
        (&self.0.path, &self.0.binding, self.0.earlier)
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Key {}

impl Sources {
    pub(crate) fn add(&mut self, source: Source) {
        let progress = |source: &Source| (source.events, source.noise, source.oversized);
        let key = Key(source.origin.clone());
        if self.0.get(&key).is_none_or(|known| progress(known) <= progress(&source)) {
            self.0.insert(key, source.into());
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for source in other.0.into_values() {
            self.add(*source);
        }
    }

    /// How many events the longest reading of the capture `origin` had.
    pub(crate) fn events_of(&self, origin: &Arc<Origin>) -> u64 {
        self.0.get(&Key(origin.clone())).map_or(0, |source| source.events)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Source> + Clone {
        self.0.values().map(Box::as_ref)
    }
}
