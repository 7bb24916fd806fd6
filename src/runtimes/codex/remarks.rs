//! The tool calls, compactions and rate limits of a rollout.

use crate::json::Value;
use crate::model::{RateLimit, Remark, Time};
use crate::runtimes::Remarked;

pub(super) fn remarks(event: Value<'_>, out: &mut Remarked) {
    let [name, payload, timestamp] = event.pick(["type", "payload", "timestamp"]);
    let [kind, call] = payload.pick(["type", "call_id"]);
    match (name.str().unwrap_or_default(), kind.str().unwrap_or_default()) {
        ("response_item", "function_call" | "custom_tool_call") => {
            out.call(call, payload.get("name"), true);
        }
        ("response_item", "local_shell_call" | "tool_search_call") => out.call(call, kind, true),
        ("response_item", kind) if kind.ends_with("_output") => {
            out.result(call, payload.get("output"));
        }
        ("compacted", _) => out.compaction(timestamp),
        ("event_msg", "token_count") if out.wanted.rate_limits => {
            let [id, primary, secondary] =
                payload.get("rate_limits").pick(["limit_id", "primary", "secondary"]);
            let limits = [primary, secondary].map(|window| rate_limit(id, window, timestamp));
            out.found.extend(limits.into_iter().flatten().map(Remark::RateLimit));
        }
        _ => {}
    }
}

fn rate_limit(id: Value<'_>, window: Value<'_>, timestamp: Value<'_>) -> Option<RateLimit> {
    let [used, minutes, at, within] =
        window.pick(["used_percent", "window_minutes", "resets_at", "resets_in_seconds"]);
    let relative = || Some(Time::parse(timestamp.str()?)?.plus_millis(within.integer()? * 1000));
    Some(RateLimit {
        used_percent: used.number().filter(|used| (0.0..=1000.0).contains(used))?,
        name: id.id().unwrap_or_else(|| super::SPEC.name.into()),
        window_minutes: minutes.count(),
        resets_at: at.integer().and_then(|at| Time::from_millis(at * 1000)).or_else(relative),
    })
}
