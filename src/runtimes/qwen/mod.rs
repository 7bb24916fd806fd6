//! Qwen Code. `docs/formats.md` says what each of its formats shows.
//!
//! Its files look like Claude Code's, but here input includes the cache.

mod chat;
mod history;
mod stream;

use std::path::Path;

pub(super) use self::chat::QwenChat;
pub(super) use self::history::QwenUsage;
pub(super) use self::stream::QwenStream;
use super::{Files, Format, LaunchSpec, Rules, RuntimeSpec};
use crate::json::Value;
use crate::model::{ByModel, Covers, Id, Tokens, Total, Usage, Version};

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    launch: LaunchSpec {
        stream_options: &["--output-format stream-json", "-o stream-json"],
        ..LaunchSpec::PLAIN
    },
    rules: Rules { totals_cover_children: true, ..Rules::PLAIN },
    earlier_usage: "Qwen Code's counter goes on after a resume or a fork. Without the session's chat, it may include earlier usage.",
    ..RuntimeSpec::new("qwen", Version(0, 24, 4), FILES)
};

const FILES: Files = Files {
    variable: Some("QWEN_HOME"),
    defaults: &[".qwen"],
    entries: &["projects", "usage_record.jsonl"],
    file_variable: Some(("QWEN_RUNTIME_DIR", "")),
    format_by_name,
    ..Files::NONE
};

/// `projects/PROJECT/chats/ID.jsonl`.
fn format_by_name(path: &Path) -> Option<Format> {
    let folder = path.parent().filter(|folder| folder.ends_with("chats"))?;
    let is_chat = path.extension()? == "jsonl" && path.file_stem()?.len() == 36;
    (is_chat && folder.parent()?.parent()?.ends_with("projects")).then_some(Format::QwenChat)
}

/// Reads the counts of input, output, cached tokens, thoughts and the total.
///
/// The total is the provider's own. It is 0 if the provider sent none, and above the sum of input
/// and output if the provider counts reasoning apart.
fn usage([input, output, cached, thoughts, total]: [Value<'_>; 5]) -> Option<Usage> {
    let input = input.count()?;
    let output = output.count()?.max(total.optional_count()?.unwrap_or(0).saturating_sub(input));
    let thoughts = thoughts.optional_count()?.filter(|&thoughts| thoughts <= output);
    let cached = cached.optional_count()?;
    Usage::new(Tokens::from_fields([None, Some(input), Some(output), cached, None, thoughts]))
}

/// A reading of the session's counter. A resume starts the counter from the chat, so in a fork it
/// includes the copies.
fn counter(series: &str, id: Id, usage: ByModel) -> Total {
    Total {
        inherits: true,
        may_include_earlier: true,
        ..Total::new(series, id, usage, Covers::Thread)
    }
}
