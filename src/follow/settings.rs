//! What the caller chooses about following.

use std::path::PathBuf;
use std::sync::Arc;

use super::observer::Observer;
use crate::ledger::History;
use crate::read::Cache;
use crate::{Options, Origin, Time};

/// How to read what is followed, and where to record it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// How to read each capture.
    pub options: Options,
    /// What is declared about every capture.
    pub template: Origin,
    /// Usage counts from this time on, in place of the start of a capture or of the following.
    pub since: Option<Time>,
    /// The follower uses no notifications from the system, and checks every file twice a second.
    pub poll: bool,
    /// The ledger in which captures are recorded as they grow.
    pub ledger: Option<PathBuf>,
    /// The history in which received telemetry is kept.
    pub history: Option<History>,
    /// The cache from which the reading of each file resumes. It is not used together with a
    /// ledger, which must hash every byte.
    pub cache: Option<Cache>,
    /// An observer that sees the state whenever the totals have changed, and at the end.
    pub observer: Option<Arc<dyn Observer>>,
}
