//! Counts the requests whose usage no capture can ever supply, and estimates their size.

use std::collections::BTreeMap;

use super::text::{brief, count, percent};
use crate::{Code, Entry, EntryKind, Issue};

/// A row is marked as partial if its estimated losses are above this share of its tokens.
const NOTABLE_SHARE: f64 = 0.05;

/// Requests whose usage the runtime never recorded, such as those that were interrupted.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Losses {
    pub requests: u64,
    /// An estimate of the lost tokens, which takes each lost request to be as large as the request
    /// next to it. It is never added to a total.
    pub likely_tokens: u64,
    /// How many lost requests have no request next to them to estimate from.
    pub unsized_requests: u64,
    /// How many lost requests have each gap code.
    codes: BTreeMap<Code, u64>,
}

impl Losses {
    pub fn add(&mut self, code: Code, count: u64, neighbour: Option<u64>) {
        self.requests = self.requests.saturating_add(count);
        match neighbour {
            Some(size) => {
                self.likely_tokens = self.likely_tokens.saturating_add(size.saturating_mul(count));
            }
            None => self.unsized_requests = self.unsized_requests.saturating_add(count),
        }
        let sum = self.codes.entry(code).or_default();
        *sum = sum.saturating_add(count);
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.likely_tokens = self.likely_tokens.saturating_add(other.likely_tokens);
        self.unsized_requests = self.unsized_requests.saturating_add(other.unsized_requests);
        for (&code, &count) in &other.codes {
            let sum = self.codes.entry(code).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// Whether every gap of `issue` is one of these lost requests.
    pub fn include_all_of(&self, issue: &Issue) -> bool {
        self.codes.get(&issue.code).is_some_and(|&count| count >= issue.count)
    }

    /// Whether a row with this many `gaps` and `tokens` is marked as partial. It is not if all its
    /// gaps are lost requests that are estimated to be small.
    pub fn make_partial(&self, gaps: u64, tokens: u64) -> bool {
        gaps > self.requests
            || self.unsized_requests > 0
            || self.likely_tokens as f64 > tokens as f64 * NOTABLE_SHARE
    }

    /// One line that describes the losses beside a total of `tokens`, if there are any.
    pub fn describe(&self, tokens: u64) -> Option<String> {
        let size = match (self.likely_tokens, self.unsized_requests) {
            (0, _) => "of unknown size".to_owned(),
            (likely, more) => {
                let (more, share) = (if more > 0 { "+" } else { "" }, percent(likely, tokens));
                format!("est. {}{more} tokens ({share}), not in the total", brief(likely))
            }
        };
        let requests = count(self.requests, "request");
        (self.requests > 0).then(|| format!("Not recorded: {requests}, {size}."))
    }
}

/// If `entry` is a gap that no other capture can close, returns its code, its count, and the likely
/// size of each lost request.
///
/// An unfinished turn in a stream can be closed by the runtime's own record, but one in the record
/// cannot.
pub(super) fn lost_requests(entry: &Entry<'_>) -> Option<(Code, u64, Option<u64>)> {
    let EntryKind::Gap { code, count } = entry.kind else { return None };
    let in_record = entry.format.is_some_and(|format| format.spec().is_record());
    let is_permanent = code == Code::LostRequest || code == Code::UnfinishedTurn && in_record;
    is_permanent.then_some((code, count, entry.likely_tokens))
}
