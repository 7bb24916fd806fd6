//! What a whole state adds up to, without its facts.

use serde::{Deserialize, Serialize};

use super::digest::Hash;
use super::issue::Issue;
use super::tally::Tally;
use crate::model::Code;
use crate::runtimes::Runtime;

/// All that a summary needs of some threads. The sums of states that share no
/// [tie](crate::reconcile::Outline::ties) add up to the sums of their merge.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SettledSums {
    pub(in crate::reconcile) tally: Tally,
    pub(in crate::reconcile) issues: Vec<SettledIssue>,
    pub(in crate::reconcile) duplicates: u64,
    pub(in crate::reconcile) digests: Vec<Hash>,
    /// The runtimes with a counter that may have started before the captures did.
    pub(in crate::reconcile) with_earlier_usage: Vec<Runtime>,
}

/// An issue's code, count, capture and line, and whether its remedy is that of a recorded thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::reconcile) struct SettledIssue(Code, u64, String, Option<u64>, bool);

impl SettledSums {
    #[cfg(feature = "ledger")]
    pub(in crate::reconcile) fn add(&mut self, other: Self) {
        self.tally.merge(&other.tally);
        self.issues.extend(other.issues);
        self.duplicates += other.duplicates;
        self.digests.extend(other.digests);
        self.with_earlier_usage.extend(other.with_earlier_usage);
    }
}

impl From<Issue> for SettledIssue {
    fn from(Issue { code, count, source, line, next }: Issue) -> Self {
        Self(code, count, source, line, next != code.next())
    }
}

impl From<&SettledIssue> for Issue {
    fn from(&SettledIssue(code, count, ref source, line, is_recorded): &SettledIssue) -> Self {
        let next = if is_recorded { code.next_with_logs() } else { code.next() };
        Self { count, next, ..Self::new(code, source, line) }
    }
}
