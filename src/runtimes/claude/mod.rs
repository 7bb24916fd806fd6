//! Claude Code. `docs/formats.md` says what each of its formats shows.

mod remarks;
mod reply;
#[cfg(feature = "cli")]
mod status;
mod stream;
mod telemetry;
mod terms;
mod transcript;

use std::path::Path;

#[cfg(feature = "cli")]
pub(crate) use self::status::StatusInput;
pub(super) use self::stream::ClaudeStream;
pub(super) use self::transcript::ClaudeTranscript;
use super::{Files, Format, LaunchSpec, Marker, Rules, RuntimeSpec};
use crate::model::Version;

const USAGE_MARKERS: &[Marker] =
    &[Marker("\"cache_read_input_tokens", &["\""]), Marker("\"modelUsage", &["\""])];

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    name: "claude",
    qualified: Version(2, 1, 358),
    derives_from: None,
    files: Files {
        variable: Some("CLAUDE_CONFIG_DIR"),
        defaults: &[".claude", ".config/claude"],
        entries: &["projects"],
        // Claude Desktop gives each session a folder of its own. The `audit.jsonl` beside `.claude`
        // only repeats the transcripts.
        config_entries: &["Claude/local-agent-mode-sessions/*/*/local_*/.claude/projects"],
        format_by_name,
        thread_by_name,
        ..Files::NONE
    },
    client_flags: &[],
    launch: LaunchSpec {
        stream_options: &["--output-format stream-json"],
        unrecorded_options: &["--no-session-persistence"],
        process_notes: Some(("sessions", "sessionId")),
        ..LaunchSpec::PLAIN
    },
    rules: Rules {
        shares_requests: true,
        usage_grows: true,
        totals_cover_children: true,
        ..Rules::PLAIN
    },
    telemetry: Some(&telemetry::SPEC),
    earlier_usage: "Claude Code's json output has the total of its whole session, with earlier runs and a fork's parent.",
};

/// `SESSION.jsonl` or `agent-ID.jsonl`, somewhere under a folder called `projects`.
fn format_by_name(path: &Path) -> Option<Format> {
    thread_by_name(path).map(|_| Format::ClaudeTranscript)
}

fn thread_by_name(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?.strip_suffix(".jsonl")?;
    let is_session =
        name.len() == 36 && name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let thread = name.strip_prefix("agent-").or(is_session.then_some(name))?;
    // A project's folder is its path with dashes. A sub-agent's file lies in the `subagents` of its
    // session there, and that of a workflow in `subagents/workflows/RUN`.
    let sub_agents = path.ancestors().find(|folder| folder.ends_with("subagents"));
    let of_sub_agent = sub_agents.and_then(|folder| folder.ancestors().nth(2));
    let mut folders = path.ancestors().skip(1).take(4).chain(of_sub_agent);
    let is_project = |folder: &Path| {
        folder.parent().is_some_and(|above| above.ends_with("projects"))
            && folder.file_name().is_some_and(|name| {
                name.as_encoded_bytes().iter().take(2).any(|&byte| byte == b'-')
            })
    };
    folders.any(is_project).then_some(thread)
}
