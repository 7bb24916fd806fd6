//! How a capture was read, which decides whether to read it again.

use serde::{Deserialize, Serialize};

use crate::{Basis, OnReset, Options, Origin};

/// The revision of the reader. Raise it whenever a release derives other facts from the same bytes,
/// as a corrected rule for forks does. An import then reads again what an earlier revision read,
/// and replaces its facts.
const READER_REVISION: u32 = 3;

/// Every setting that decides which facts the same bytes give. It is part of the ledger's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadMethod {
    /// The revision of the reader. Format 1 did not store it.
    #[serde(default = "first_revision")]
    reader: u32,
    pointer: Option<String>,
    max_event_bytes: usize,
    skim: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    resource_labels: Vec<String>,
    basis: Option<Basis>,
    on_reset: OnReset,
}

fn first_revision() -> u32 {
    1
}

impl ReadMethod {
    pub fn new(options: &Options, origin: &Origin) -> Self {
        Self {
            reader: READER_REVISION,
            pointer: options.pointer.clone().filter(|pointer| !pointer.is_empty()),
            max_event_bytes: options.max_event_bytes,
            skim: options.skim,
            resource_labels: options.resource_labels.clone(),
            basis: origin.basis,
            on_reset: origin.on_reset,
        }
    }

    /// Whether an earlier revision of the reader was used.
    pub fn is_outdated(&self) -> bool {
        self.reader < READER_REVISION
    }

    /// Marks a reading of which some facts were forgotten, so that any new reading replaces it.
    pub fn mark_trimmed(&mut self) {
        self.reader = 0;
    }

    /// The options with which to read in this way again.
    pub fn options(&self) -> Options {
        let Self { pointer, max_event_bytes, skim, resource_labels, .. } = self.clone();
        Options {
            pointer,
            max_event_bytes,
            skim,
            resource_labels,
            projects: true,
            ..Options::default()
        }
    }

    /// Whether this method finds at least what `other` does. For example, a full reading covers one
    /// with `--skim`.
    pub fn covers(&self, other: &Self) -> bool {
        self.reader >= other.reader
            && self.pointer == other.pointer
            && self.max_event_bytes >= other.max_event_bytes
            && other.resource_labels.iter().all(|key| self.resource_labels.contains(key))
            && self.skim <= other.skim
            && self.basis.is_some() >= other.basis.is_some()
            && (self.on_reset != OnReset::Gap || other.on_reset == OnReset::Gap)
    }

    /// Whether a capture that was read by this method would gain nothing from being read by
    /// `other`.
    pub fn makes_needless(&self, other: &Self) -> bool {
        self.covers(other) && (other.basis.is_none() || other.basis == self.basis)
    }
}
