//! Points in time as captures state them. The core reads no clock.

use std::num::NonZeroI64;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

/// Milliseconds since 1970. Zero is what writers put for "unknown", so it is not a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(NonZeroI64);

impl Time {
    /// The time `millis` after the Unix epoch.
    pub fn from_millis(millis: i64) -> Option<Self> {
        NonZeroI64::new(millis).map(Self)
    }

    /// Milliseconds since the Unix epoch.
    pub fn millis(self) -> i64 {
        self.0.get()
    }

    /// The time in RFC 3339 form, if it falls within the calendar.
    pub fn to_rfc3339(self) -> Option<String> {
        Timestamp::from_millisecond(self.millis()).ok().map(|time| format!("{time:.3}"))
    }

    pub(crate) fn plus_millis(self, millis: i64) -> Self {
        Self::from_millis(self.millis().saturating_add(millis)).unwrap_or(self)
    }

    /// When a UUIDv7 was made, which its first 48 bits say.
    pub(crate) fn in_uuid(id: &str) -> Option<Self> {
        let is_v7 = id.len() == 36 && id.as_bytes()[13..15] == *b"-7";
        let hex = [id.get(..8)?, id.get(9..13).filter(|_| is_v7)?].concat();
        Self::from_millis(i64::from_str_radix(&hex, 16).ok()?)
    }

    pub(crate) fn parse(rfc3339: &str) -> Option<Self> {
        let any_form = || Some(rfc3339.parse::<Timestamp>().ok()?.as_millisecond());
        Self::from_millis(usual_form(rfc3339.as_bytes()).or_else(any_form)?)
    }
}

/// Reads the one form that agents write, `2026-01-02T03:04:05.678Z`, without the general parser.
fn usual_form(text: &[u8]) -> Option<i64> {
    const FORM: &[u8; 24] = b"2000-00-00T00:00:00.000Z";
    let text: &[u8; 24] = text.try_into().ok()?;
    let fits = |(&byte, &form): (&u8, &u8)| {
        if form == b'0' { byte.is_ascii_digit() } else { byte == form }
    };
    text.iter().zip(FORM).fold(true, |all, pair| all & fits(pair)).then_some(())?;
    let number = |at: usize, len: usize| {
        text[at..at + len].iter().fold(0, |number, &digit| number * 10 + i16::from(digit - b'0'))
    };
    let small = |at| number(at, 2) as i8;
    let time = DateTime::new(number(0, 4), small(5), small(8), small(11), small(14), small(17), 0);
    Some(Offset::UTC.to_timestamp(time.ok()?).ok()?.as_second() * 1000 + i64::from(number(20, 3)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_usual_form_is_read_as_jiff_reads_it() {
        let (mut rng, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let mut text = *b"2024-02-29T23:59:59.678Z";
            for _ in 0..2 {
                text[rng.usize(..24)] = rng.choice(*b"0123456789-:Z ").unwrap();
            }
            let general = str::from_utf8(&text).unwrap().parse::<jiff::Timestamp>().ok();
            if let Some(millis) = super::usual_form(&text) {
                assert_eq!(Some(millis), general.map(jiff::Timestamp::as_millisecond));
                read += 1;
            }
        }
        assert!(read > 200);
    }
}
