//! The tool calls, compactions and rate limits of streams and transcripts.

use crate::json::Value;
use crate::model::{RateLimit, Remark, Time};
use crate::runtimes::Remarked;

pub(super) fn remarks(event: Value<'_>, out: &mut Remarked) {
    match event.get("type").str().unwrap_or_default() {
        "assistant" | "user" if out.wanted.activity => {
            for block in event.get("message").get("content").elements() {
                match block.get("type").str() {
                    Some("tool_use") => out.call(block.get("id"), block.get("name"), false),
                    Some("tool_result") => {
                        out.result(block.get("tool_use_id"), block.get("content"));
                    }
                    _ => {}
                }
            }
        }
        "system" if event.get("subtype").str() == Some("compact_boundary") => {
            out.compaction(event.get("uuid"));
        }
        "rate_limit_event" if out.wanted.rate_limits => {
            let [status, kind, share, reset] = event.get("rate_limit_info").pick([
                "status",
                "rateLimitType",
                "utilization",
                "resetsAt",
            ]);
            // The share is often left out, and a refusal then shows only that the limit is full.
            let share = share.number().or((status.str() == Some("rejected")).then_some(1.0));
            let reset = reset.integer().and_then(|at| Time::from_millis(at.checked_mul(1000)?));
            let limit =
                kind.str().zip(share).and_then(|(kind, it)| rate_limit(kind, it * 100.0, reset));
            out.found.extend(limit.map(Remark::RateLimit));
        }
        _ => {}
    }
}

/// The reading of a limit of this `kind`, such as `five_hour` or `seven_day_opus`.
pub(super) fn rate_limit(
    kind: &str,
    used_percent: f64,
    resets_at: Option<Time>,
) -> Option<RateLimit> {
    let (name, minutes) = match kind {
        "five_hour" => (super::SPEC.name, Some(300)),
        "seven_day" => (super::SPEC.name, Some(10_080)),
        "seven_day_opus" => ("opus", Some(10_080)),
        "seven_day_sonnet" => ("sonnet", Some(10_080)),
        "seven_day_overage_included" => ("overage", Some(10_080)),
        "overage" => ("overage", None),
        _ => return None,
    };
    let limit = RateLimit { name: name.into(), window_minutes: minutes, used_percent, resets_at };
    (0.0..=1000.0).contains(&used_percent).then_some(limit)
}
