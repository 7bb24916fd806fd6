//! The tool calls, compactions and prices of streams and transcripts.

use super::reply;
use crate::json::Value;
use crate::model::Remark;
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
        name @ ("cost-state" | "result") if !event.get("hasUnknownModelCost").is_true() => {
            let usd = event.get(if name == "result" { "total_cost_usd" } else { "totalCostUSD" });
            out.cost(usd, |usd| {
                let (models, _) = reply::by_model(event.get("modelUsage"))?;
                let tokens = models.iter().map(|(_, usage)| usage.total());
                Some(Remark::SessionCost(tokens.fold(0, u64::saturating_add), usd))
            });
        }
        _ => {}
    }
}
