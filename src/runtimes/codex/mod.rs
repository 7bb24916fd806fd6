//! The Codex CLI. `docs/formats.md` says what each of its formats shows.

mod app_server;
mod exec;
mod remarks;
mod rollout;
mod shared;
mod telemetry;

use std::path::Path;

pub(super) use self::app_server::CodexAppServer;
pub(super) use self::exec::CodexExec;
pub(super) use self::rollout::CodexRollout;
use super::{Files, Format, LaunchSpec, Rules, RuntimeSpec};
use crate::model::Version;

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    name: "codex",
    qualified: Version(0, 177, 3),
    derives_from: None,
    files: Files {
        variable: Some("CODEX_HOME"),
        defaults: &[".codex"],
        // The patterns find a folder to which a later release moves its rollouts.
        entries: &["sessions", "archived_sessions", "sessions_*", "sessions-*", "*_sessions"],
        format_by_name,
        thread_by_name,
        ..Files::NONE
    },
    client_flags: &[],
    launch: LaunchSpec {
        stream_options: &["--json", "--experimental-json"],
        unrecorded_options: &["--ephemeral"],
        remote_options: &["--remote", "--cloud"],
        no_daemon_flag: Some("--no-daemon"),
        commands_without_daemon: &["exec", "e", "review"],
        daemon_commands: &["app-server"],
        ..LaunchSpec::PLAIN
    },
    rules: Rules { record_replaces_streams: true, shares_requests: true, ..Rules::PLAIN },
    telemetry: Some(&telemetry::SPEC),
    earlier_usage: "An exec stream cannot show whether its first reading includes earlier turns or a fork's parent.",
};

fn format_by_name(path: &Path) -> Option<Format> {
    path.file_name()?.as_encoded_bytes().starts_with(b"rollout-2").then_some(Format::CodexRollout)
}

/// The thread in a name such as `rollout-2026-09-01T10-00-00-THREAD.jsonl`.
fn thread_by_name(path: &Path) -> Option<&str> {
    const STAMP_LEN: usize = "2026-09-01T10-00-00-".len();
    const UUID_LEN: usize = 36;
    let rest = path.file_name()?.to_str()?.strip_prefix("rollout-")?.get(STAMP_LEN..)?;
    rest.split(['.', '_']).next().filter(|thread| thread.len() == UUID_LEN)
}
