//! The loop that follows a request's captures, for `truetally follow` and the bindings alike.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::Request;
use crate::Error;
use crate::follow::{self, Finished, Follower, GroupTotals, GroupTracker, Observer, Totals};
use crate::report::{LiveGroups, Query};

/// One line of `truetally follow --json`.
#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub totals: Totals,
    /// The groups that changed, if the query splits the total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<GroupTotals>>,
}

/// A follower, with the request that says when it ends and the totals that were last taken from it.
pub struct FollowLoop {
    pub follower: Follower,
    request: Arc<Request>,
    last_totals: Option<Totals>,
    last_groups: GroupTracker,
    live_groups: LiveGroups,
    /// The request's query, with the attempts that the captures' places stand for.
    query: Query,
}

impl FollowLoop {
    /// Follows the request's paths from their start, or the user's own folders from now on.
    pub fn start(
        request: Arc<Request>,
        observer: Option<Arc<dyn Observer>>,
    ) -> Result<Self, follow::Error> {
        let mut settings = request.follow_settings(observer);
        settings.since = request.query.window.filter().since;
        let follower = if request.search.local {
            Follower::local(&settings)?
        } else {
            Follower::start(&request.search.paths, &settings)?
        };
        let query = request.query.clone();
        Ok(Self {
            follower,
            request,
            last_totals: None,
            last_groups: GroupTracker::default(),
            live_groups: LiveGroups::default(),
            query,
        })
    }

    /// Calls `visit` at once, and again after each wait for input. `visit` either gives the longest
    /// time to wait or breaks with a value, which is returned. The loop can then be run again.
    ///
    /// Returns `None` once the request is over: every pipe has ended, the budget is passed, or
    /// nothing has been written for the idle time.
    pub fn run<T, E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut Self) -> Result<ControlFlow<T, Duration>, E>,
    ) -> Result<Option<T>, E> {
        loop {
            let timeout = match visit(self)? {
                ControlFlow::Continue(timeout) => timeout,
                ControlFlow::Break(value) => return Ok(Some(value)),
            };
            let idle_limit = self.request.live.idle_exit.unwrap_or(Duration::MAX);
            let until_idle = idle_limit.saturating_sub(self.follower.idle());
            // A write may not have been announced yet, so every file is checked before an idle exit.
            if self.follower.streams_ended()
                || self.follower.is_over(&self.request.live.budget)?
                || until_idle.is_zero() && !self.follower.catch_up()?
            {
                return Ok(None);
            }
            self.follower.step(timeout.min(until_idle))?;
        }
    }

    /// The totals, if they differ from those of the last call. The first call always gives them.
    pub fn take_change(&mut self) -> Result<Option<Change>, Error> {
        let totals = self.follower.totals()?;
        if self.last_totals.replace(totals) == Some(totals) {
            return Ok(None);
        }
        let groups = if self.request.query.by.is_empty() {
            None
        } else if LiveGroups::can_keep(&self.query) {
            let prepare = |query: &mut _, state: &mut _| self.request.name_attempts(query, state);
            let (keys, groups) =
                self.live_groups.update(&mut self.query, self.follower.state(), prepare)?;
            Some(self.last_groups.changes_among(&keys, groups))
        } else {
            let report = self.request.report(self.follower.state())?;
            Some(self.last_groups.changes(&report))
        };
        Ok(Some(Change { totals, groups }))
    }

    /// Reads what is left, and ends every capture.
    pub fn finish(self) -> Result<Finished, Error> {
        self.follower.finish()
    }
}
