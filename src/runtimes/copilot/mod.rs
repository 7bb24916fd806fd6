//! GitHub Copilot CLI. `docs/formats.md` says what each of its formats shows.

mod session;
mod store;
mod stream;
mod usage_file;

use std::path::Path;

pub(super) use self::session::CopilotSession;
pub(super) use self::store::CopilotStore;
pub(super) use self::stream::CopilotStream;
pub(super) use self::usage_file::CopilotUsage;
use super::{Files, Format, Rules, RuntimeSpec, nested_usage};
use crate::json::Value;
use crate::model::{ByModel, Id, Time, Usage, Version, id};

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    rules: Rules { shares_requests: true, totals_cover_children: true, ..Rules::PLAIN },
    earlier_usage: "Copilot CLI's usage file covers the whole session, with its earlier runs and what a fork copied, and leaves compactions out.",
    ..RuntimeSpec::new("copilot", Version(1, 0, 102), FILES)
};

const FILES: Files = Files {
    variable: Some("COPILOT_HOME"),
    defaults: &[".copilot"],
    entries: &["session-state", "session-store.db"],
    format_by_name,
    thread_by_name,
    ..Files::NONE
};

fn format_by_name(path: &Path) -> Option<Format> {
    if path.ends_with("session-store.db") {
        return Some(Format::CopilotStore);
    }
    thread_by_name(path).map(|_| Format::CopilotSession)
}

/// `session-state/ID/events.jsonl`.
fn thread_by_name(path: &Path) -> Option<&str> {
    let folder = path.parent().filter(|_| path.ends_with("events.jsonl"))?;
    folder.parent().filter(|above| above.ends_with("session-state"))?;
    folder.file_name()?.to_str()
}

/// Input includes both kinds of cached token, and output includes reasoning.
const COUNTS: [&str; 5] =
    ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens"];

fn usage(counts: Value<'_>) -> Option<Usage> {
    nested_usage(counts, COUNTS)
}

/// Whether `counts` has tokens of a kind that is not known. The other keys are sizes of the context.
fn has_drifted(counts: Value<'_>) -> bool {
    let mut tokens = counts.members().filter(|(key, _)| key.ends_with("Tokens"));
    tokens.any(|(key, count)| {
        !COUNTS.contains(&key) && !key.starts_with("max") && count.holds_nonzero_number()
    })
}

/// The session's counter, as a shutdown or the usage file gives it.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Counter {
    requests: u64,
    spent: ByModel,
}

impl Counter {
    fn read(model_metrics: Value<'_>) -> Option<Self> {
        let mut counter = Self::default();
        for (model, metrics) in model_metrics.members() {
            let requests = metrics.get("requests").get("count").count()?;
            counter.requests = counter.requests.saturating_add(requests);
            counter.spent.push((id::if_short(model), usage(metrics.get("usage"))?));
        }
        Some(counter)
    }
}

/// The usage file names its session only by the time of its start. The log and the store state an
/// event with this id, so that the file is not counted beside them.
fn start_id(began: Time) -> Id {
    id::local(format_args!("start-{}", began.millis()))
}
