//! Which sessions of a store a follower reads again.

use std::collections::BTreeSet;

/// Which sessions of a store are checked for changes.
#[derive(Clone, Copy)]
pub enum SessionChoice<'a> {
    /// The sessions that are new or have grown, and the few that changed last.
    Recent,
    /// The sessions that are new or have grown, and all that were ever read. The last reading uses
    /// this.
    Known,
    /// These sessions, and their sub-agents at any depth. A supervised run uses this.
    Families(&'a BTreeSet<String>),
}
