//! Which sessions of a store a follower reads again.

use std::collections::BTreeSet;

/// Which sessions to look at.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// Those that are new or have grown, and those that changed last.
    Recent,
    /// Those that are new or have grown, and all that were ever read.
    Known,
    /// These, and their sub-agents at any depth.
    Families(&'a BTreeSet<String>),
}
