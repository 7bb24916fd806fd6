//! The sizes of budgets, as people write them.

use std::fmt;
use std::str::FromStr;

use crate::report::text::dollars;

/// An amount of US dollars, which can be parsed from `5`, `0.25`, `$5` or `5usd`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dollars(pub(super) u64);

/// The error for text that is no amount.
#[derive(Debug, thiserror::Error)]
#[error("expected {0}")]
pub struct ParseAmountError(&'static str);

impl Dollars {
    /// The amount nearest to `usd`, in steps of a billionth of a dollar.
    pub fn new(usd: f64) -> Self {
        Self((usd * 1e9).round() as u64)
    }

    /// The amount as a number of dollars.
    pub fn usd(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// The number in `text`, if that is marked as dollars.
    pub(super) fn without_unit(text: &str) -> Option<&str> {
        text.strip_prefix('$').or(text.strip_suffix("usd")).or(text.strip_suffix("USD"))
    }
}

impl FromStr for Dollars {
    type Err = ParseAmountError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let amount = scaled(Self::without_unit(text).unwrap_or(text), 9);
        amount.map(Self).ok_or(ParseAmountError("an amount of dollars, such as 5 or 0.25"))
    }
}

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&dollars(self.usd()))
    }
}

/// Parses a number of tokens, such as `250000`, `250k`, `2M` or `1.5B`.
///
/// # Errors
///
/// If `text` is no whole number of tokens.
pub fn parse_tokens(text: &str) -> Result<u64, ParseAmountError> {
    let units = [(['k', 'K'], 3), (['m', 'M'], 6), (['b', 'B'], 9), (['g', 'G'], 9)];
    let unit = units.into_iter().find_map(|(unit, zeros)| Some((text.strip_suffix(unit)?, zeros)));
    let (number, zeros) = unit.unwrap_or((text, 0));
    scaled(number, zeros).ok_or(ParseAmountError("a number of tokens, such as 250000, 250k or 2M"))
}

/// A decimal `number` times ten to the power of `zeros`, if that is a whole number.
fn scaled(number: &str, zeros: usize) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_number = number.bytes().any(|byte| byte.is_ascii_digit()) && fraction.len() <= zeros;
    format!("{whole}{fraction:0<zeros$}").parse().ok().filter(|_| is_number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_amounts_are_exact_or_refused() {
        for (text, tokens) in [("0", 0), ("250k", 250_000), ("2M", 2_000_000), ("1.001k", 1001)] {
            assert_eq!(parse_tokens(text).ok(), Some(tokens));
        }
        for text in ["", "M", ".k", "-1", "1.5", "1.0001k", "1e3", "2MM", "99999999999B", "5usd"] {
            assert!(parse_tokens(text).is_err(), "{text}");
        }
        for text in ["0.1", ".1", "$0.10", "0.1usd"] {
            assert_eq!(text.parse().ok(), Some(Dollars(100_000_000)));
        }
        for text in ["", "usd", "-1", "NaN", "inf", "2M"] {
            assert!(text.parse::<Dollars>().is_err(), "{text}");
        }
    }
}
