//! Counts the requests whose usage no capture can ever supply, and estimates their size.

use std::collections::BTreeMap;

use super::text::{brief, count, percent};
use crate::{Code, Entry, EntryKind, Issue, Observation, Time};

/// A row is marked as partial if its estimated losses are above this share of its tokens.
const NOTABLE_SHARE: f64 = 0.05;

/// Requests whose usage the runtime never recorded, such as those that were interrupted.
#[derive(Clone, Debug, Default)]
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

type TimeAndLine = (Option<Time>, Option<u64>);

/// The requests of the current thread, from which the size of a lost one is estimated. A thread's
/// usage is listed before its gaps.
#[derive(Default)]
pub(super) struct Neighbours {
    thread: Option<String>,
    requests: Vec<(TimeAndLine, u64)>,
    is_sorted: bool,
}

impl Neighbours {
    /// Records `entry`. If it is a gap that no capture can close, returns its code, its count, and
    /// the size of the request before it or else of the one after.
    pub fn see(&mut self, entry: &Entry<'_>) -> Option<(Code, u64, Option<u64>)> {
        if self.thread.as_deref() != entry.thread {
            self.thread = entry.thread.map(str::to_owned);
            self.requests.clear();
        }
        let place = (entry.time, entry.line);
        match entry.kind {
            EntryKind::Usage(Observation { counted: Some(usage), .. }) => {
                if super::prices::context_size(entry, usage) > 0 {
                    self.requests.push((place, usage.total()));
                    self.is_sorted = false;
                }
                None
            }
            EntryKind::Gap { code, count } if is_permanent(code, entry) => {
                if !std::mem::replace(&mut self.is_sorted, true) {
                    self.requests.sort_unstable();
                }
                let before = self.requests.partition_point(|&(other, _)| other <= place);
                let neighbour = self.requests.get(before.saturating_sub(1));
                Some((code, count, neighbour.map(|&(_, size)| size)))
            }
            _ => None,
        }
    }
}

/// Whether no other capture can close the gap. An unfinished turn in a stream can be closed by the
/// runtime's own record, but one in the record cannot.
fn is_permanent(code: Code, entry: &Entry<'_>) -> bool {
    let in_record = entry.format.is_some_and(|format| format.spec().is_record());
    code == Code::LostRequest || code == Code::UnfinishedTurn && in_record
}
