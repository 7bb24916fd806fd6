//! The stretch of time that `--since` and `--until` choose.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::Serialize;
use truetally::{Filter, Summary, Time};

/// One end of a window, as it was typed.
#[derive(Clone, Debug)]
pub enum Bound {
    Day(Date),
    Local(DateTime),
    Instant(Timestamp),
    Ago(Box<Span>),
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The parser of dates would accept a time too, and drop it.
        let absolute = if text.contains([':', 'T', 't', ' ']) {
            text.parse().map(Self::Instant).or_else(|_| text.parse().map(Self::Local))
        } else {
            text.parse().map(Self::Day)
        };
        // The parser of spans would take a time of day for that many hours.
        let age = || text.parse::<Span>().ok().filter(|_| !text.contains(':'));
        absolute.ok().or_else(|| Some(Self::Ago(age()?.abs().into()))).ok_or(
            "expected a date (2026-09-01), a time (2026-09-01T14:30) or an age (7d, 12h, 2w)",
        )
    }
}

impl Bound {
    fn start(&self, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, jiff::Error> {
        match *self {
            Self::Day(date) => zone.to_timestamp(date.into()),
            Self::Local(time) => zone.to_timestamp(time),
            Self::Instant(time) => Ok(time),
            Self::Ago(ref span) => {
                Ok(now.to_zoned_datetime(zone.clone()).checked_sub(**span)?.timestamp())
            }
        }
    }

    fn end(&self, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, jiff::Error> {
        match *self {
            // 9999-12-31 is a common way to say "no end".
            Self::Day(date) if date == Date::MAX => Ok(Timestamp::MAX),
            Self::Day(date) => Self::Day(date.tomorrow()?).start(zone, now),
            _ => self.start(zone, now),
        }
    }
}

/// Reads the value of `--timezone`.
pub fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let zone = DateTimeParser::new().parse_time_zone(text);
    zone.map_err(
        |_| "expected a zone that this system knows (Europe/Paris, UTC) or an offset (+05:30)",
    )
}

/// From `since` up to, but not including, `until`.
#[derive(Debug, Serialize)]
pub struct Window {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    #[serde(skip)]
    pub zone: TimeZone,
}

impl Window {
    pub fn new(
        since: Option<&Bound>,
        until: Option<&Bound>,
        zone: TimeZone,
        now: Timestamp,
    ) -> Result<Self> {
        let now = Timestamp::from_millisecond(now.as_millisecond())?;
        let since = since.map(|since| since.start(&zone, now)).transpose().context("--since")?;
        let until = until.map(|until| until.end(&zone, now)).transpose().context("--until")?;
        ensure!(
            since.zip(until).is_none_or(|(since, until)| since < until),
            "--since must come before --until"
        );
        Ok(Self { since, until, zone })
    }

    pub fn is_bounded(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    pub fn filter(&self) -> Filter {
        // Zero is no `Time`, and no capture is older than that.
        let time = |bound: Option<Timestamp>| Time::from_millis(bound?.as_millisecond().max(1));
        let mut filter = Filter::default();
        (filter.since, filter.until) = (time(self.since), time(self.until));
        filter
    }

    /// Adds to `summary` what only the window can tell.
    pub fn amend(&self, summary: &mut Summary, has_untimed_usage: bool) {
        if !self.is_bounded() {
            return;
        }
        if has_untimed_usage {
            summary
                .limits
                .push("Usage with no known time is included, and may lie outside the window.");
        }
        // An idle window is a true zero, whether or not the files outside it were read.
        let tokens = &mut summary.usage.tokens;
        if tokens.total_tokens.is_none() && summary.issues.is_empty() {
            for count in [
                &mut tokens.total_tokens,
                &mut tokens.input_tokens,
                &mut tokens.output_tokens,
                &mut tokens.cached_input_tokens,
                &mut tokens.cache_write_input_tokens,
                &mut tokens.reasoning_output_tokens,
                &mut summary.requests,
            ] {
                *count = Some(0);
            }
        }
    }

    /// The window in words, if it has a bound.
    pub fn describe(&self) -> Option<String> {
        let local = |time: Timestamp| {
            time.to_zoned_datetime(self.zone.clone()).strftime("%F %R %Z").to_string()
        };
        match (self.since.map(local), self.until.map(local)) {
            (Some(since), Some(until)) => Some(format!("From {since} until {until}")),
            (Some(since), None) => Some(format!("Since {since}")),
            (None, until) => until.map(|until| format!("Until {until}")),
        }
    }
}
