//! Answers several queries about the captures of one request.

use super::Request;
use crate::ledger::Inquiry;
use crate::read::Reader;
use crate::report::{Query, Report};
use crate::{Error, State};

/// Answers queries that differ from the request's only in their keys, order, window and
/// conditions. With the history, the logs are looked at once for them all.
pub struct Answers<'a> {
    pub(super) request: &'a Request,
    reader: Reader,
    inquiry: Option<Inquiry<'a>>,
}

impl Request {
    pub fn answers(&self, reader: Reader) -> Answers<'_> {
        let history = self.history.as_ref().zip(self.prices_key);
        let inquiry = history.map(|(history, prices)| Inquiry::new(history, &self.search, prices));
        Answers { request: self, reader, inquiry }
    }
}

impl Answers<'_> {
    /// The answers to `queries`, which share one window. The state has the rate limits.
    pub fn to<const N: usize>(
        &mut self,
        queries: [Query; N],
    ) -> Result<(State, [Report; N]), Error> {
        self.reader.filter = queries[0].window.filter();
        let (state, reports) = match &mut self.inquiry {
            Some(inquiry) => inquiry.answer(&self.reader, &queries)?,
            None => Query::run_each(&queries, self.request.read_with(&self.reader)?)?,
        };
        Ok((state, reports.try_into().expect("each query has one report")))
    }

    /// The total of the same hours in an earlier week, and how many days earlier that is. There is
    /// none if the request's window has no start, or if the reading fails.
    #[cfg(feature = "cli")]
    pub fn previous(&mut self) -> Option<(Report, i32)> {
        let asked = &self.request.query;
        let (window, days) = asked.window.previous()?;
        let (_, [report]) = self.to([Query { window, by: Vec::new(), ..asked.clone() }]).ok()?;
        Some((report, days))
    }
}
