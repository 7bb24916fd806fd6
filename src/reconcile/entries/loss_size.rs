//! Estimates how many tokens a gap hides, so that a report can tell a small loss from a large one.
//! An estimate is never added to a total.

use std::cell::OnceCell;

use super::draft::Draft;
use crate::model::{Code, Gap, Time, Until, Usage};
use crate::runtimes::{Place, Reports};

/// See [`Place::moment`].
type Moment = (Option<Time>, u64);

/// The requests of one thread that count, from which the size of a lost one is estimated.
pub(super) struct LossSizes<'a> {
    draft: &'a Draft<'a>,
    /// The requests in order. Most threads never need them.
    requests: OnceCell<Vec<(Moment, Usage)>>,
}

impl<'a> LossSizes<'a> {
    pub(super) fn new(draft: &'a Draft<'a>) -> Self {
        Self { draft, requests: OnceCell::new() }
    }

    /// The likely tokens of each loss that `gap` stands for, if such a loss is one request.
    ///
    /// The context grows slowly, so a request is taken to be as large as the one before it, or else
    /// the one after. A missing sub-agent or a damaged line may hide any amount.
    pub(super) fn of(&self, gap: &Gap, place: &Place) -> Option<u64> {
        let is_one_request = match gap.code {
            Code::LostRequest => true,
            // A stream may report a whole turn at its end, so there these may hide many requests.
            Code::UnfinishedTurn | Code::UsageNotReported => {
                place.scope.format.is_some_and(|format| format.spec().is_record())
            }
            _ => false,
        };
        let requests = is_one_request.then(|| self.requests.get_or_init(|| self.counted()))?;
        if let Until::FinalCounts(_) = gap.until {
            // Only the reply's output is missing, and outputs vary too much for a neighbour to tell.
            let outputs = requests.iter().filter_map(|(_, usage)| usage.tokens().output_tokens);
            let sample =
                outputs.take(100).filter(|&output| output > crate::model::MAX_START_OUTPUT);
            let (sum, count) =
                sample.fold((0, 0), |(sum, count), output| (sum + output, count + 1));
            return u64::checked_div(sum, count);
        }
        let before = requests.partition_point(|&(moment, _)| moment <= place.moment());
        requests.get(before.saturating_sub(1)).map(|(_, usage)| usage.total())
    }

    fn counted(&self) -> Vec<(Moment, Usage)> {
        let draft = self.draft;
        let requests = draft.thread.requests().filter(|request| {
            request.fact.role.has_usage() && !draft.uncounted.contains_key(&*request.fact.id)
        });
        let mut counted: Vec<_> = requests.map(|it| (it.place.moment(), it.fact.usage)).collect();
        for row in &draft.readings {
            let format = row.place.scope.format;
            if format.is_some_and(|format| format.spec().reports == Reports::Counter) {
                counted.extend(row.counted.map(|usage| (row.place.moment(), usage)));
            }
        }
        counted.retain(|(_, usage)| usage.tokens().input_tokens > Some(0));
        counted.sort_unstable();
        counted
    }
}
