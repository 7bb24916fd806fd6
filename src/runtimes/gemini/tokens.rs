//! Gemini's counts. Cached tokens are within the prompt, and nothing else overlaps.

use crate::json::Value;
use crate::model::{Tokens, Usage};

/// The usage in `tokens`, where the prompt and the reply have these `keys`, and whether its own
/// total says that there is more to it.
pub(super) fn read(tokens: Value<'_>, [prompt, reply]: [&str; 2]) -> Option<(Usage, bool)> {
    let [prompt, reply, cached, tool, thoughts, total] =
        tokens.pick([prompt, reply, "cached", "tool", "thoughts", "total"]);
    let (cached, thoughts) = (cached.optional_count()?, thoughts.optional_count()?);
    let input = prompt.count()? + tool.optional_count()?.unwrap_or(0);
    let output = reply.count()? + thoughts.unwrap_or(0);
    Some((usage(input, output, cached, thoughts)?, total.count() != Some(input + output)))
}

/// Gemini CLI uses only implicit caching, which has no writes.
pub(super) fn usage(
    input: u64,
    output: u64,
    cached: Option<u64>,
    thoughts: Option<u64>,
) -> Option<Usage> {
    Usage::new(Tokens::from_fields([None, Some(input), Some(output), cached, Some(0), thoughts]))
}
