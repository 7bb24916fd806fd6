//! The rate limits of plans, as the agents last read them. No limit is ever guessed from tokens.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the commands show it all"))]

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::only::{self, Only};
use super::text::{brief, duration, name};
use crate::model::RateLimit;
use crate::{Runtime, State, Time};

const MINUTE_MILLIS: i64 = 60_000;

/// A pace is not worked out from less than this share of a window.
const LEAST_SHARE_FOR_PACE: f64 = 0.02;

/// One reading of one limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Limit {
    pub runtime: Runtime,
    /// Tells apart the allowances of one runtime. The main one has the runtime's name.
    pub name: String,
    pub window_minutes: Option<u64>,
    pub used_percent: f64,
    pub read_at: Timestamp,
    pub resets_at: Option<Timestamp>,
    /// What the runtime's logs have of the present window, if that was looked up.
    #[serde(skip)]
    pub tokens: Option<u64>,
}

impl Limit {
    pub fn new(runtime: Runtime, read_at: Timestamp, limit: &RateLimit) -> Self {
        Self {
            runtime,
            name: limit.name.to_string(),
            window_minutes: limit.window_minutes,
            used_percent: limit.used_percent,
            read_at,
            resets_at: limit.resets_at.and_then(timestamp),
            tokens: None,
        }
    }

    fn window_millis(&self) -> Option<i64> {
        i64::try_from(self.window_minutes?).ok()?.checked_mul(MINUTE_MILLIS)
    }

    /// When the window of the reading began.
    pub fn start(&self) -> Option<Timestamp> {
        let start = self.resets_at?.as_millisecond().checked_sub(self.window_millis()?)?;
        Timestamp::from_millisecond(start).ok()
    }

    /// Whether the limit has not been reset since the reading.
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        // If a whole window has passed since the reading, the limit has been reset, even if the
        // reading gives no time for that.
        let age = between(self.read_at, now).abs();
        let is_recent = self.window_millis().is_none_or(|window| age < window);
        self.resets_at.map_or(is_recent, |reset| reset > now)
    }

    /// When the limit will be full at its pace since the window began, if that is before its reset.
    pub fn full_at(&self, now: Timestamp) -> Option<Timestamp> {
        let start = self.start().filter(|_| self.used_percent < 100.0)?;
        // The time since the reading counts as idle, since work would have brought a new one.
        let elapsed = between(start, now.max(self.read_at)) as f64;
        let window = self.window_millis()? as f64;
        let until_full = elapsed * 100.0 / self.used_percent;
        let is_foreseen = elapsed >= window * LEAST_SHARE_FOR_PACE && until_full < window;
        let full = is_foreseen.then(|| start.as_millisecond() + until_full as i64)?;
        Timestamp::from_millisecond(full).ok()
    }

    /// The window, such as `codex 5h` or `claude opus 7d`. The name of the runtime `own` is left out.
    pub fn label(&self, own: Option<Runtime>) -> String {
        let window = match self.window_minutes {
            None => "rate".into(),
            Some(minutes @ 1440..) => format!("{}d", minutes.div_ceil(1440)),
            Some(minutes @ 60..) => format!("{}h", minutes.div_ceil(60)),
            Some(minutes) => format!("{minutes}m"),
        };
        let runtime = (own != Some(self.runtime)).then(|| self.runtime.name().to_owned());
        let allowance = (self.name != self.runtime.name()).then(|| name(&self.name));
        runtime.into_iter().chain(allowance).chain([window]).collect::<Vec<_>>().join(" ")
    }

    /// When the limit will be full and when it resets, as in `full in 45 min, resets in 3 h`.
    pub fn outlook(&self, now: Timestamp) -> Option<String> {
        let within = |time| duration(between(now, time).max(MINUTE_MILLIS));
        let reset = match self.resets_at? {
            reset if reset > now => format!("resets in {}", within(reset)),
            _ => return Some("since reset".into()),
        };
        let full = self.full_at(now).map(|full| format!("full in {}, ", within(full)));
        Some(full.unwrap_or_default() + &reset)
    }

    /// How old the reading is, as in `3 min ago`.
    pub fn age(&self, now: Timestamp) -> String {
        match between(self.read_at, now) {
            ..MINUTE_MILLIS => "just now".into(),
            age => format!("{} ago", duration(age)),
        }
    }

    /// One line with all that is known.
    pub fn describe(&self, now: Timestamp) -> String {
        let tokens = self.tokens.map(|it| format!(" ({} tokens)", brief(it))).unwrap_or_default();
        let outlook = self.outlook(now).map(|it| format!(", {it}")).unwrap_or_default();
        let (label, used, age) = (self.label(None), self.used_percent, self.age(now));
        format!("{label}: {used:.0}% used {age}{tokens}{outlook}")
    }

    /// Whether this reading is news beside `old`. An idle session repeats its last reading, however
    /// old that is, so within one window only a higher one is.
    fn replaces(&self, old: &Self) -> bool {
        match self.resets_at.zip(old.resets_at).map(|(new, old)| between(old, new)) {
            Some(shift) if shift.abs() < MINUTE_MILLIS => self.used_percent > old.used_percent,
            Some(shift) => shift > 0,
            None => self.read_at > old.read_at,
        }
    }
}

/// The latest reading of each limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Limits(Vec<Limit>);

impl Limits {
    /// The readings in `state` that have a time.
    pub fn of(state: &State) -> Self {
        let readings = state.remarks.rate_limits.iter();
        let limits = readings.filter_map(|((runtime, ..), (time, limit))| {
            Some(Limit::new(*runtime, timestamp(*time)?, limit))
        });
        Self(limits.collect())
    }

    /// Takes in `readings`. Returns whether any was news.
    pub fn add(&mut self, readings: impl IntoIterator<Item = Limit>) -> bool {
        let mut has_news = false;
        for new in readings {
            let is_same = |old: &&mut Limit| {
                (old.runtime, &old.name, old.window_minutes)
                    == (new.runtime, &new.name, new.window_minutes)
            };
            match self.0.iter_mut().find(is_same) {
                Some(old) if !new.replaces(old) => continue,
                Some(old) => *old = new,
                None => self.0.push(new),
            }
            has_news = true;
        }
        has_news
    }

    /// At most `count` limits of the runtimes that `only` admits. The fullest that are in force are
    /// chosen first, and then the latest.
    pub fn fullest(&self, count: usize, only: &[Only], now: Timestamp) -> Vec<Limit> {
        let mut limits = self.0.clone();
        limits.retain(|limit| only::admits(only, limit.runtime));
        limits.sort_by_key(|it| {
            Reverse((it.is_in_force(now).then_some(it.used_percent as u64), it.read_at))
        });
        limits.truncate(count);
        limits.sort_by_key(|limit| (limit.runtime, limit.window_minutes));
        limits
    }
}

impl IntoIterator for Limits {
    type Item = Limit;
    type IntoIter = std::vec::IntoIter<Limit>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

fn timestamp(time: Time) -> Option<Timestamp> {
    Timestamp::from_millisecond(time.millis()).ok()
}

fn between(from: Timestamp, to: Timestamp) -> i64 {
    to.as_millisecond() - from.as_millisecond()
}
