//! Finds the rate limits to show beside a report, with the usage in their windows.

use jiff::Timestamp;

use super::Request;
use super::answers::Answers;
use crate::report::{Key, Limit, Limits, Query};

impl Request {
    /// The fullest `count` limits among `logged` and those that the history keeps.
    pub(crate) fn limits(&self, mut logged: Limits, count: usize, now: Timestamp) -> Vec<Limit> {
        logged.add(self.history.iter().flat_map(|history| history.limits()));
        logged.fullest(count, &self.query.only, now)
    }
}

impl Answers<'_> {
    /// Looks up what each limit's runtime has used in the limit's present window. If that fails, the
    /// limit is shown without it.
    pub(crate) fn add_usage_to(&mut self, limits: &mut [Limit], now: Timestamp) {
        let asked = &self.request.query;
        for limit in limits.iter_mut().filter(|limit| limit.is_in_force(now)) {
            // Nothing says which requests count towards an allowance other than the main one.
            let start = limit.start().filter(|_| limit.name == limit.runtime.name());
            let Some(window) = start.map(|start| asked.window.starting(start)) else {
                continue;
            };
            let query = Query { by: vec![Key::Runtime], window, only: Vec::new(), ..asked.clone() };
            let Ok((_, [report])) = self.to([query]) else { continue };
            let mut groups = report.groups.iter();
            let own = groups.find(|it| it.values[0].as_deref() == Some(limit.runtime.name()));
            limit.tokens = own.and_then(|group| group.tally.tokens().total_tokens);
        }
    }
}
