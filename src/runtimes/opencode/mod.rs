//! OpenCode. `docs/formats.md` says what each of its formats shows.

mod event;
mod export;
mod fold;
mod info;
mod originals;
mod part;
mod remarks;
mod response;
mod run;
mod schema;
mod server;
mod server_v2;
mod session_total;
mod storage;
mod store;
mod telemetry;
mod tokens;

use std::path::Path;

pub(super) use self::export::OpenCodeExport;
pub(super) use self::run::OpenCodeRun;
pub(super) use self::schema::DATABASE;
pub(super) use self::server::OpenCodeServer;
pub(super) use self::storage::OpenCodeStorage;
pub(super) use self::store::OpenCodeStore;
use super::{Files, Format, LaunchSpec, Marker, Rules, RuntimeSpec};
use crate::model::Version;

const STEP_MARKERS: &[Marker] = &[Marker("\"step", &["_finish\"", "-finish\""])];

/// For the formats that have whole messages, whose lists may be cut.
const MESSAGE_MARKERS: &[Marker] = &[
    Marker("\"step", &["_finish\"", "-finish\""]),
    Marker("\"tool\":\"task", &["\""]),
    Marker("\"name\":\"", &["subagent\"", "task\""]),
];

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    name: "opencode",
    qualified: Version(2, 2, 5),
    derives_from: None,
    files: Files {
        variable: Some("XDG_DATA_HOME"),
        is_variable_shared: true,
        defaults: &[".local/share"],
        entries: &["opencode/opencode.db", "opencode/opencode*", "opencode/storage"],
        file_variable: Some(("OPENCODE_DB", "opencode")),
        format_by_name,
        ..Files::NONE
    },
    client_flags: &["--attach", "--server"],
    launch: LaunchSpec {
        stream_options: &["--format json"],
        no_daemon_flag: Some("--standalone"),
        commands_with_daemon: &["run"],
        daemon_commands: &["serve"],
        ..LaunchSpec::PLAIN
    },
    rules: Rules {
        fields_known_since: Some(Version(1, 0, 62)),
        reasoning_apart_since: Some(Version(1, 14, 34)),
        ..Rules::PLAIN
    },
    telemetry: Some(&telemetry::SPEC),
    earlier_usage: "An OpenCode 2 session's total may include requests from before the stream began.",
};

fn format_by_name(path: &Path) -> Option<Format> {
    is_store_of("opencode", path).then_some(Format::OpenCodeStore)
}

/// Whether the file is `PROGRAM.db`, or the `PROGRAM-CHANNEL.db` of another release channel.
pub(super) fn is_store_of(program: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let channel = name.strip_prefix(program).and_then(|rest| rest.strip_suffix(".db"));
    channel.is_some_and(|channel| channel.is_empty() || channel.starts_with('-'))
}
