//! OpenCode. `docs/formats.md` says what each of its formats shows.

mod fold;
mod part;
mod run;
mod server;
mod store;
mod tokens;

use std::path::Path;

pub(super) use self::run::OpenCodeRun;
pub(super) use self::server::OpenCodeServer;
pub(super) use self::store::OpenCodeStore;
use super::{Command, Files, Format, Limit, Marker, Rules, RuntimeSpec};
use crate::model::Version;

const STEP_MARKERS: &[Marker] = &[Marker("\"step", &["_finish\"", "-finish\""])];

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    name: "opencode",
    qualified: Version(1, 19, 5),
    files: Files {
        variable: Some("XDG_DATA_HOME"),
        is_variable_shared: true,
        defaults: &[".local/share"],
        entries: &["opencode/opencode.db", "opencode/opencode-*.db"],
        file_variable: Some(("OPENCODE_DB", "opencode")),
        format_by_name,
        ..Files::NONE
    },
    commands: &[Command {
        words: &["opencode", "run"],
        prints: Format::OpenCodeRun,
        client_flags: &["--attach", "--server"],
    }],
    rules: Rules { fields_known_since: Some(Version(1, 0, 62)), ..Rules::PLAIN },
    limits: &[
        Limit {
            with: &[Format::OpenCodeRun, Format::OpenCodeServer, Format::OpenCodeStore],
            unless: &[],
            text: "OpenCode records no usage for title requests.",
        },
        Limit {
            with: &[Format::OpenCodeStore],
            unless: &[],
            text: "OpenCode's store forgets deleted sessions, and reverted steps unless it has an event log.",
        },
    ],
    earlier_usage: "An OpenCode 2 session's total may include requests from before the stream began.",
};

/// A release channel other than the usual one has its own `opencode-CHANNEL.db`.
fn format_by_name(path: &Path) -> Option<Format> {
    let name = path.file_name()?.to_str()?.to_ascii_lowercase();
    let channel = name.strip_prefix("opencode")?.strip_suffix(".db")?;
    (channel.is_empty() || channel.starts_with('-')).then_some(Format::OpenCodeStore)
}
