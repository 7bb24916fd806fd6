//! The stretch of time that a report covers.

use std::str::FromStr;
use std::sync::OnceLock;

use jiff::civil::{Date, DateTime, Weekday};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::Serialize;

use crate::{Filter, Summary, Time};

/// Why there is no [`TimeWindow`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WindowError {
    /// The text does not parse as a [`When`].
    #[error(
        "expected a date (2026-09-01, 2026-09, today, monday), a time (2026-09-01T14:30) or an age (7d, 12h, 2w)"
    )]
    NotATime,
    /// The text is neither a known time zone nor an offset.
    #[error("expected a zone that this system knows (Europe/Paris, UTC) or an offset (+05:30)")]
    NotAZone,
    /// The start is outside the calendar.
    #[error("--since")]
    Since(#[source] jiff::Error),
    /// The end is outside the calendar.
    #[error("--until")]
    Until(#[source] jiff::Error),
    /// The window would hold no time.
    #[error("--since must come before --until")]
    Empty,
}

/// One end of a window, as it was typed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum When {
    /// A whole day, in the window's zone.
    Day(Date),
    /// A time in the window's zone.
    Local(DateTime),
    /// A time with its own offset.
    Instant(Timestamp),
    /// This long before now.
    Ago(Box<Span>),
    /// The whole day this many days before today.
    DaysAgo(u16),
    /// The latest day that is this weekday, which may be today.
    Weekday(Weekday),
    /// The whole month of this date.
    Month(Date),
}

const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

impl FromStr for When {
    type Err = WindowError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let word = text.to_ascii_lowercase();
        let mut weekdays = WEEKDAYS.into_iter().zip(Weekday::Monday.cycle_forward());
        if let Some((_, day)) = weekdays.find(|(name, _)| word == *name || word == name[..3]) {
            return Ok(Self::Weekday(day));
        }
        match (&*word, format!("{text}-01").parse()) {
            ("today", _) => return Ok(Self::DaysAgo(0)),
            ("yesterday", _) => return Ok(Self::DaysAgo(1)),
            (_, Ok(first)) if text.len() == "2026-09".len() => return Ok(Self::Month(first)),
            _ => {}
        }
        // jiff's parser of dates would accept `2026-09-01T14:30` and drop the time, so text with a
        // time never reaches it.
        let absolute = if text.contains([':', 'T', 't', ' ']) {
            text.parse().map(Self::Instant).or_else(|_| text.parse().map(Self::Local))
        } else {
            text.parse().map(Self::Day)
        };
        // jiff's parser of spans would take `14:30:00` for fourteen and a half hours.
        let age = || text.parse::<Span>().ok().filter(|_| !text.contains(':'));
        absolute.ok().or_else(|| Some(Self::Ago(age()?.abs().into()))).ok_or(WindowError::NotATime)
    }
}

impl When {
    fn start(&self, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, jiff::Error> {
        let today = zone.to_datetime(now).date();
        let back = |days: i32| zone.to_timestamp(today.checked_sub(Span::new().days(days))?.into());
        match *self {
            Self::Day(date) => zone.to_timestamp(date.into()),
            Self::Month(date) => zone.to_timestamp(date.first_of_month().into()),
            Self::DaysAgo(days) => back(days.into()),
            Self::Weekday(day) => back(today.weekday().since(day).into()),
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
            Self::Month(date) => Self::Day(date.last_of_month()).end(zone, now),
            Self::DaysAgo(_) | Self::Weekday(_) => {
                Self::Day(zone.to_datetime(self.start(zone, now)?).date()).end(zone, now)
            }
            _ => self.start(zone, now),
        }
    }
}

/// Reads a zone's name, such as `Europe/Paris`, or an offset.
pub fn parse_zone(text: &str) -> Result<TimeZone, WindowError> {
    DateTimeParser::new().parse_time_zone(text).map_err(|_| WindowError::NotAZone)
}

/// From `since` up to, but not including, `until`. The default is all time, in UTC.
#[derive(Clone, Debug, Serialize)]
pub struct TimeWindow {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    /// The zone of days. If it is unset, the system's is looked up on first use, which may scan
    /// every zone file.
    #[serde(skip)]
    zone: OnceLock<TimeZone>,
    /// The moment from which ages were counted back.
    #[serde(skip)]
    now: Option<Timestamp>,
}

impl Default for TimeWindow {
    fn default() -> Self {
        Self { since: None, until: None, zone: TimeZone::UTC.into(), now: None }
    }
}

impl TimeWindow {
    /// A window whose days are those of `zone`, and whose ages count back from `now`.
    pub fn new(
        since: Option<&When>,
        until: Option<&When>,
        zone: TimeZone,
        now: Timestamp,
    ) -> Result<Self, WindowError> {
        // `now` is rounded down to a millisecond, which is the precision of captures.
        let now = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        let since =
            since.map(|since| since.start(&zone, now)).transpose().map_err(WindowError::Since)?;
        let until =
            until.map(|until| until.end(&zone, now)).transpose().map_err(WindowError::Until)?;
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            return Err(WindowError::Empty);
        }
        Ok(Self { since, until, zone: zone.into(), now: Some(now) })
    }

    /// All time, in the system's zone. That is looked up only if a day or a time has to be named.
    pub fn all_in_system_zone() -> Self {
        Self { since: None, until: None, zone: OnceLock::new(), now: None }
    }

    /// The time from `since` on, in the same zone.
    #[cfg(feature = "cli")]
    pub(crate) fn starting(&self, since: Timestamp) -> Self {
        Self { since: Some(since), until: None, ..self.clone() }
    }

    /// The day of `now`, in the same zone.
    #[cfg(feature = "cli")]
    pub(crate) fn today(&self, now: Timestamp) -> Self {
        self.starting(When::DaysAgo(0).start(self.zone(), now).unwrap_or(now))
    }

    pub(super) fn zone(&self) -> &TimeZone {
        self.zone.get_or_init(TimeZone::system)
    }

    pub(super) fn is_limited(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// The filter to read captures with, so that a state reports on this window alone.
    pub fn filter(&self) -> Filter {
        // A `Time` is at least 1, so an earlier end is raised to that. No capture is older.
        let time = |end: Option<Timestamp>| Time::from_millis(end?.as_millisecond().max(1));
        Filter { since: time(self.since), until: time(self.until), ..Filter::default() }
    }

    /// Adds the window's caveats to `summary`, and gives an idle window a total of zero.
    pub(super) fn amend(&self, summary: &mut Summary, has_untimed_usage: bool) {
        if !self.is_limited() {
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

    /// `time` in the window's zone, in a pattern of `strftime`.
    pub(super) fn format(&self, time: Time, pattern: &str) -> Option<String> {
        Some(self.local(time)?.strftime(pattern).to_string())
    }

    /// The local date and time at `time`, in the window's zone.
    pub(super) fn local(&self, time: Time) -> Option<jiff::civil::DateTime> {
        Some(self.zone().to_datetime(Timestamp::from_millisecond(time.millis()).ok()?))
    }

    /// The end of the window, or the present if that comes first.
    fn end(&self) -> Option<Timestamp> {
        self.until.into_iter().chain(self.now).min()
    }

    /// Whether a limited window has only a part of the day, week or month that `pattern` writes as
    /// `period`.
    pub(super) fn cuts(&self, pattern: &str, period: &str) -> bool {
        let is_in_period = |millis| {
            Time::from_millis(millis).and_then(|it| self.format(it, pattern)).as_deref()
                == Some(period)
        };
        let mut ends = self.since.into_iter().chain(self.end()).map(|end| end.as_millisecond());
        self.is_limited() && ends.any(|end| is_in_period(end) && is_in_period(end - 1))
    }

    /// The window to compare this one with, and how many days earlier it is. That is a whole number
    /// of weeks, so that both have the same weekdays and end at the same hour.
    #[cfg(feature = "cli")]
    pub(crate) fn previous(&self) -> Option<(Self, i32)> {
        let (since, end) = (self.since?, self.end().filter(|&end| Some(end) > self.since)?);
        let local = |time| self.zone().to_datetime(time);
        let millis = u64::try_from(local(end).duration_since(local(since)).as_millis()).ok()?;
        let shift = i32::try_from(millis.div_ceil(7 * 86_400_000) * 7).ok()?;
        let earlier = |time: Timestamp| {
            let span = Span::new().try_days(shift).ok()?;
            Some(time.to_zoned_datetime(self.zone().clone()).checked_sub(span).ok()?.timestamp())
        };
        let (since, until) = (Some(earlier(since)?), Some(earlier(end)?));
        Some((Self { since, until, ..self.clone() }, shift))
    }

    /// The window in words, unless it is all time.
    pub(crate) fn describe(&self) -> Option<String> {
        let local = |time: Timestamp| {
            time.to_zoned_datetime(self.zone().clone()).strftime("%F %R %Z").to_string()
        };
        match (self.since.map(local), self.until.map(local)) {
            (Some(since), Some(until)) => Some(format!("From {since} until {until}")),
            (Some(since), None) => Some(format!("Since {since}")),
            (None, until) => until.map(|until| format!("Until {until}")),
        }
    }
}
