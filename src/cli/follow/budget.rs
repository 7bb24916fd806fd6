//! A limit on what a live run may spend.

use truetally::Tokens;

use crate::cli::text::number;

#[derive(Debug, Default, clap::Args)]
pub struct Budget {
    /// Stop once the total passes N tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// What --max-tokens counts
    #[arg(long, default_value = "total", requires = "max_tokens")]
    metric: Metric,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Metric {
    /// Input plus output
    #[default]
    Total,
    /// The same without cached input, which is most of a real total
    Uncached,
}

impl Budget {
    pub fn is_set(&self) -> bool {
        self.max_tokens.is_some()
    }

    /// Where the cached part is unknown, all of it counts: a gap must not lift a budget.
    fn spent(&self, tokens: &Tokens) -> u64 {
        let uncached = tokens.uncached_tokens().filter(|_| self.metric == Metric::Uncached);
        uncached.or(tokens.total_tokens).unwrap_or(0)
    }

    pub fn is_passed(&self, tokens: &Tokens) -> bool {
        self.max_tokens.is_some_and(|limit| self.spent(tokens) > limit)
    }

    /// `1,200 of 5,000 uncached tokens`, if there is a budget.
    pub fn describe(&self, tokens: &Tokens) -> Option<String> {
        let kind = if self.metric == Metric::Uncached { "uncached tokens" } else { "tokens" };
        Some(format!("{} of {} {kind}", number(self.spent(tokens)), number(self.max_tokens?)))
    }

    /// What to tell the user, if the budget is passed.
    pub fn complaint(&self, tokens: &Tokens) -> Option<anyhow::Error> {
        let spent = self.describe(tokens).filter(|_| self.is_passed(tokens))?;
        Some(anyhow::anyhow!("over budget: {spent}"))
    }
}
