//! The amounts in which the gate can compare two suites.

use serde::Serialize;

use crate::report::text::{dollars, number};

/// An amount in which the gate compares two suites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Metric {
    /// Input plus output tokens.
    Total,
    /// Input tokens, cached or not.
    Input,
    /// The total without cached input.
    Uncached,
    /// Output tokens, reasoning included.
    Output,
    /// Requests to the model.
    Requests,
    /// US dollars at the [list prices](super::Limits::prices).
    Cost,
}

impl Metric {
    /// Every metric.
    pub const ALL: &[Self] =
        &[Self::Total, Self::Input, Self::Uncached, Self::Output, Self::Requests, Self::Cost];

    /// The name that flags and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Total => "total",
            Self::Input => "input",
            Self::Uncached => "uncached",
            Self::Output => "output",
            Self::Requests => "requests",
            Self::Cost => "cost",
        }
    }

    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Total => "token",
            Self::Input => "input token",
            Self::Uncached => "uncached token",
            Self::Output => "output token",
            Self::Requests => "request",
            Self::Cost => "list-price dollar",
        }
    }

    /// The smallest amount above zero: one token or request, or a millionth of a dollar.
    pub(super) fn unit(self) -> f64 {
        if self == Self::Cost { 1e-6 } else { 1.0 }
    }

    /// A mean as text. It has a decimal only below 100, as in 4.5 requests.
    pub(super) fn amount(self, mean: f64) -> String {
        if self == Self::Cost {
            dollars(mean)
        } else if mean < 100.0 && mean.fract() != 0.0 {
            format!("{mean:.1}")
        } else {
            number(mean.round() as u64)
        }
    }
}
