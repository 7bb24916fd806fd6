//! A limit on what a live run may spend.

use crate::Tokens;
use crate::report::text::number;

/// A limit on what may be spent. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// The most tokens that are within the budget.
    pub max_tokens: Option<u64>,
    /// Which tokens count.
    pub metric: Metric,
}

/// What a [`Budget`] counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Metric {
    /// Input plus output
    #[default]
    Total,
    /// The same without cached input, which is most of a real total
    Uncached,
}

impl Budget {
    /// A budget of `max_tokens`, or no limit.
    pub fn new(max_tokens: Option<u64>, metric: Metric) -> Self {
        Self { max_tokens, metric }
    }

    /// Where the cached part is unknown, all of it counts: a gap must not lift a budget.
    fn spent(&self, tokens: &Tokens) -> u64 {
        let uncached = tokens.uncached_tokens().filter(|_| self.metric == Metric::Uncached);
        uncached.or(tokens.total_tokens).unwrap_or(0)
    }

    /// Whether `tokens` are more than the budget allows.
    pub fn is_passed(&self, tokens: &Tokens) -> bool {
        self.max_tokens.is_some_and(|limit| self.spent(tokens) > limit)
    }

    /// `1,200 of 5,000 uncached tokens`, if there is a limit.
    pub fn describe(&self, tokens: &Tokens) -> Option<String> {
        let kind = if self.metric == Metric::Uncached { "uncached tokens" } else { "tokens" };
        Some(format!("{} of {} {kind}", number(self.spent(tokens)), number(self.max_tokens?)))
    }

    /// What to tell the user, if the budget is passed.
    pub fn complaint(&self, tokens: &Tokens) -> Option<String> {
        let spent = self.describe(tokens).filter(|_| self.is_passed(tokens))?;
        Some(format!("over budget: {spent}"))
    }
}
