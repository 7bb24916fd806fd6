//! What the entries of one thread add up to.

use std::collections::BTreeMap;

use super::digest::{Hash, ThreadDigest};
use super::issue::Issue;
use super::tally::Tally;
use crate::model::Verdict;
use crate::reconcile::entries::{Context, EntryKind, Evidence, Filter, derive};
use crate::reconcile::facts::ThreadFacts;

#[derive(Clone, Debug, Default)]
pub(crate) struct ThreadSum {
    pub(crate) tally: Tally,
    pub(crate) issues: Box<[Issue]>,
    /// How many readings of a counter repeated another.
    pub(crate) duplicates: u64,
    /// The outer `None` means that no digest was asked for, as a live total needs none. The inner
    /// `None` means that the thread has no entry that the digest covers.
    pub(crate) digest: Option<Option<Hash>>,
}

impl ThreadSum {
    /// Derives the entries of `thread`, which must be sorted, and adds up those that `filter` admits.
    pub(super) fn of(
        context: &Context<'_>,
        thread: &ThreadFacts,
        filter: &Filter,
        with_digest: bool,
    ) -> Self {
        let mut sum = Self::default();
        let mut issues = BTreeMap::new();
        let mut digest = with_digest.then(ThreadDigest::new);
        derive(context, thread, &mut |entry| {
            if !filter.admits(entry) {
                return sum.tally.leave_out(entry);
            }
            sum.tally.add(entry);
            match (entry.kind, entry.evidence) {
                (EntryKind::Gap { code, count }, _) => {
                    Issue::of_gap(code, count, entry).add_to(&mut issues);
                }
                (EntryKind::Usage(seen), Evidence::Reading(_)) => {
                    sum.duplicates += u64::from(seen.verdict == Verdict::Duplicate);
                }
                _ => {}
            }
            if let Some(digest) = &mut digest {
                digest.add(entry);
            }
        });
        sum.issues = issues.into_values().collect();
        sum.digest = digest.map(ThreadDigest::finish);
        sum
    }
}
