//! The exit statuses that scripts rely on.

use crate::Summary;

/// The result is whole, or the gate passed.
pub const OK: u8 = 0;
/// A gate, a budget or a check failed.
pub const FAILED: u8 = 1;
/// There is no result.
pub const ERROR: u8 = 2;
/// There is a result, but something is missing from it.
pub const PARTIAL: u8 = 3;

/// The status of a command that prints `summary`, or something that adds up to it.
pub fn of_summary(summary: &Summary, allow_partial: bool) -> u8 {
    if summary.ok || allow_partial { OK } else { PARTIAL }
}
