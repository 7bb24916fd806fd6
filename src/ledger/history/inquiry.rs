//! Answers queries about the user's own folders at the cost of the logs that changed.

use super::families::{self, Families};
use super::survey::Survey;
use super::{History, is_plain};
use crate::read::{Reader, Search};
use crate::report::{Query, Questions, Report};
use crate::{Error, State};

/// Questions about any number of windows, for which the logs are looked at once.
pub(crate) struct Inquiry<'a> {
    history: &'a History,
    search: &'a Search,
    /// Identifies the file of prices.
    prices: u64,
    families: Option<Families<'a>>,
}

impl<'a> Inquiry<'a> {
    pub(crate) fn new(history: &'a History, search: &'a Search, prices: u64) -> Self {
        Self { history, search, prices, families: None }
    }

    /// Answers `queries`, which share their prices, their aliases and the window of the `reader`'s
    /// filter. The state has the rate limits.
    pub(crate) fn answer(
        &mut self,
        reader: &Reader,
        queries: &[Query],
    ) -> Result<(State, Vec<Report>), Error> {
        let Self { history, search, prices, .. } = *self;
        if !(is_plain(reader, search) && queries.iter().all(Questions::can_split)) {
            return Query::run_each(queries, history.read(reader, search)?);
        }
        reader.install(|| {
            let families = match &mut self.families {
                Some(families) => families,
                None => match Survey::of(history, reader, true)? {
                    survey if survey.can_stand_for_logs() => {
                        self.families.insert(Families::of(survey))
                    }
                    survey => {
                        let state = families::add_to_logs(survey, reader, search, true)?;
                        return Query::run_each(queries, state);
                    }
                },
            };
            families.answer(search, &reader.filter, queries, prices)
        })
    }
}
