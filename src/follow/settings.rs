//! What the caller chooses about following.

use std::path::PathBuf;
use std::sync::Arc;

use super::observer::Observer;
use crate::read::Cache;
use crate::{Options, Origin};

/// How to read what is followed, and where to record it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// How to read each capture.
    pub options: Options,
    /// What is declared about every capture.
    pub template: Origin,
    /// Ask the system for no notifications, and look at everything twice a second.
    pub poll: bool,
    /// Record in this ledger as the captures grow.
    pub ledger: Option<PathBuf>,
    /// Start on each file from where this cache has it, unless it is recorded in a ledger.
    pub cache: Option<Cache>,
    /// Show this the state whenever its totals have changed, and at the end.
    pub observer: Option<Arc<dyn Observer>>,
}
