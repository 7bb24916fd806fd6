//! Keeps the figures of `follow`'s screen up to date.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Request, RequestError};
use crate::follow::Follower;
use crate::ledger::History;
use crate::read::Reader;
use crate::report::{Dashboard, Estimate, Key, Limits, Overview, Pace};
use crate::{Error, Tally, Time};

/// The least time between two refreshes. A costly one is followed by a pause ten times as long.
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_FACTOR: u32 = 10;
/// Even with no new usage, a day ends and a status line brings new limits.
const IDLE_REFRESH: Duration = Duration::from_secs(15);
/// The pace is that of at most this long, and of at least a minute.
const PACE_TIME: Duration = Duration::from_secs(300);
/// How long a session in the user's own folders stays listed after its last work.
const ACTIVE_MILLIS: i64 = 30 * 60_000;

/// A dashboard, and what is needed to refresh it.
pub struct LiveDashboard {
    pub figures: Dashboard,
    /// The follower's request, split by session.
    request: Request,
    reader: Reader,
    has_own_window: bool,
    /// The follower's tally and number of running threads at the last refresh, and when that was.
    seen: Option<((Tally, usize), Instant)>,
    next_refresh: Instant,
    /// The follower's tokens and dollars at each refresh, back to just before the [`PACE_TIME`].
    samples: VecDeque<(Instant, u64, f64)>,
}

impl LiveDashboard {
    /// The dashboard of a follower of `request`, which must have prices.
    pub fn new(request: &Request) -> Result<Self, RequestError> {
        let mut request = request.clone();
        request.query.by = vec![Key::Session];
        request.history = request.history.map(|it| History::hurried(it).with_listener(|_| {}));
        Ok(Self {
            figures: Dashboard::default(),
            reader: request.reader(request.cache())?,
            has_own_window: request.query.is_narrow(),
            request,
            seen: None,
            next_refresh: Instant::now(),
            samples: VecDeque::new(),
        })
    }

    /// Takes new figures, if there may be any and it is not too soon.
    pub fn refresh(&mut self, follower: &mut Follower) -> Result<(), Error> {
        let start = Instant::now();
        let present = (follower.state().tally()?.clone(), follower.running().count());
        let is_current =
            |(seen, at): &(_, Instant)| *seen == present && at.elapsed() < IDLE_REFRESH;
        if start < self.next_refresh || self.seen.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        self.sample(follower, present.0.tokens().total_tokens.unwrap_or(0))?;
        self.seen = Some((present, start));
        self.read(follower)?;
        self.next_refresh = Instant::now() + PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        Ok(())
    }

    fn read(&mut self, follower: &mut Follower) -> Result<(), Error> {
        let (now, is_local) = (Timestamp::now(), self.request.search.local);
        let window = &mut self.request.query.window;
        self.figures.period = match window.describe().filter(|_| self.has_own_window) {
            Some(period) => period,
            None if is_local => {
                *window = window.today(now);
                "Today".into()
            }
            None => "So far".into(),
        };
        let mut limits = Limits::of(follower.state());
        // The follower has only what is new in the user's own folders, so the day comes from the
        // history, as for the status line. That fails while there is no log at all.
        let query = &self.request.query;
        let day = is_local.then(|| self.request.answers(self.reader.clone()).to([query.clone()]));
        let report = match day {
            Some(Ok((state, [report]))) => {
                limits.add(Limits::of(&state));
                report
            }
            _ => {
                if is_local && !self.has_own_window {
                    self.figures.period = "So far".into();
                }
                query.run(follower.state())?
            }
        };
        self.figures.limits = self.request.limits(limits, Overview::MAX_LIMITS, now);
        self.figures.limits.retain(|limit| limit.is_in_force(now));
        self.figures.issues = follower.state().issues()?;
        let active = Time::from_millis(now.as_millisecond() - ACTIVE_MILLIS).filter(|_| is_local);
        let running = follower.running().map(str::to_owned).collect();
        self.figures.describe(&report, follower.state(), running, active)
    }

    /// Works out the pace. What the first sample has was spent before following began.
    fn sample(&mut self, follower: &mut Follower, tokens: u64) -> Result<(), Error> {
        let prices = self.request.query.prices.clone().unwrap_or_default();
        let usd = Estimate::of(follower.state(), &prices, |_| true)?.usd().unwrap_or(0.0);
        self.samples.push_back((Instant::now(), tokens, usd));
        while self.samples.get(1).is_some_and(|(at, ..)| at.elapsed() >= PACE_TIME) {
            self.samples.pop_front();
        }
        let (since, tokens_then, usd_then) = self.samples[0];
        let minutes = (since.elapsed().as_secs_f64() / 60.0).max(1.0);
        self.figures.pace = (tokens > tokens_then).then(|| Pace {
            tokens_per_minute: ((tokens - tokens_then) as f64 / minutes) as u64,
            usd_per_hour: (usd - usd_then).max(0.0) * 60.0 / minutes,
        });
        Ok(())
    }
}
