//! The `tokens` of a step, whose fields overlap differently from version to version.

use crate::json::Value;
use crate::model::{Doubt, Tokens, Usage};
use crate::runtimes::has_unknown_counts;

/// A `tokens` object, and those of its members that we know.
pub(super) struct Counts<'a> {
    tokens: Value<'a>,
    total: Value<'a>,
    input: Value<'a>,
    output: Value<'a>,
    reasoning: Value<'a>,
    cache: Value<'a>,
    read: Value<'a>,
    write: Value<'a>,
}

/// The [disjoint](Counts::disjoint) `tokens` of a message or a session, with the `cost` beside them.
pub(super) fn with_cost(holder: Value<'_>) -> Option<Usage> {
    let [tokens, cost] = holder.pick(["tokens", "cost"]);
    Some(Counts::of(tokens).disjoint()?.with_recorded_usd(cost.number()))
}

impl<'a> Counts<'a> {
    pub(super) fn of(tokens: Value<'a>) -> Self {
        let [total, input, output, reasoning, cache] =
            tokens.pick(["total", "input", "output", "reasoning", "cache"]);
        let [read, write] = cache.pick(["read", "write"]);
        Self { tokens, total, input, output, reasoning, cache, read, write }
    }

    pub(super) fn lacks_total(&self) -> bool {
        self.total.is_nothing()
    }

    /// `None` if the counts make no sense.
    pub(super) fn read(&self) -> Option<(Usage, Doubt)> {
        let Self { total, input, output, reasoning, read, write, .. } = *self;
        let total = total.optional_count()?;
        if input.is_nothing() && output.is_nothing() {
            return Some((Usage::from_total(total?)?, Doubt::None));
        }
        let (uncached, visible) = (input.count()?, output.count()?);
        let reasoning = reasoning.optional_count()?;
        let (read, write) = (read.optional_count()?, write.optional_count()?);
        let thought = reasoning.unwrap_or(0);
        let input = uncached + read.unwrap_or(0) + write.unwrap_or(0);

        let (output, doubt) = match total {
            Some(total) if total == input + visible + thought => (visible + thought, Doubt::None),
            Some(total) if total == input + visible && thought <= visible => (visible, Doubt::None),
            Some(total) => match total.checked_sub(input) {
                Some(output) => (output, Doubt::Inconsistent),
                None => return Some((Usage::from_total(total)?, Doubt::Inconsistent)),
            },
            // Output cannot include more reasoning than itself.
            None if thought > visible => (visible + thought, Doubt::None),
            None if thought > 0 => (visible, Doubt::UnlessVersionIsRecent),
            None if (1..=uncached).contains(&read.unwrap_or(0)) => (visible, Doubt::IfVersionIsOld),
            None => (visible, Doubt::None),
        };
        let reasoning = reasoning.filter(|&reasoning| reasoning <= output);
        let fields = [None, Some(input), Some(output), read, write, reasoning];
        Some((Usage::new(Tokens::from_fields(fields))?, doubt))
    }

    /// The five fields, taken not to overlap. OpenCode 2 writes them so, and session totals add them so.
    pub(super) fn disjoint(&self) -> Option<Usage> {
        let Self { input, output, reasoning, read, write, .. } = *self;
        let (reasoning, read, write) =
            (reasoning.optional_count()?, read.optional_count()?, write.optional_count()?);
        let input = input.count()? + read.unwrap_or(0) + write.unwrap_or(0);
        let output = output.count()? + reasoning.unwrap_or(0);
        Usage::new(Tokens::from_fields([None, Some(input), Some(output), read, write, reasoning]))
    }

    /// Whether there is a count that we do not know, and no total to account for it.
    pub(super) fn has_drifted(&self) -> bool {
        let Self { tokens, total, cache, .. } = *self;
        total.is_nothing()
            && (has_unknown_counts(tokens, |key| {
                matches!(key, "input" | "output" | "reasoning" | "cache")
            }) || has_unknown_counts(cache, |key| matches!(key, "read" | "write"))
                || !cache.is_object() && cache.holds_nonzero_number())
    }

    /// Whether the cache's counts have left the `tokens` of `step` for a place beside them.
    pub(super) fn has_moved_cache(&self, step: Value<'_>) -> bool {
        self.lacks_total()
            && self.cache.is_nothing()
            && has_unknown_counts(step, |key| !key.to_ascii_lowercase().contains("cache"))
    }
}
