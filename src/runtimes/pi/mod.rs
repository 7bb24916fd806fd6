//! The pi coding agent. `docs/formats.md` says what each of its formats shows.
//!
//! A session and a stream open with the same header and hold the same messages, so they differ only
//! in how they are decoded.

mod event;
mod fold;
mod session;
mod stream;

use std::path::Path;

pub(super) use self::session::PiSession;
pub(super) use self::stream::PiStream;
use super::{Files, Format, FormatSpec, LaunchSpec, Marker, Rules, RuntimeSpec, SourceRole};
use crate::model::Version;

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    launch: LaunchSpec {
        stream_options: &["--mode json"],
        unrecorded_options: &["--no-session"],
        ..LaunchSpec::PLAIN
    },
    rules: Rules { shares_requests: true, totals_cover_children: true, ..Rules::PLAIN },
    ..RuntimeSpec::new("pi", Version(1, 11, 0), FILES)
};

const FILES: Files = Files {
    variable: Some("PI_CODING_AGENT_DIR"),
    defaults: &[".pi/agent"],
    entries: &["sessions"],
    file_variable: Some(("PI_CODING_AGENT_SESSION_DIR", "")),
    format_by_name,
    ..Files::NONE
};

const fn lines(name: &'static str, role: SourceRole) -> FormatSpec {
    FormatSpec {
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"totalTokens", &["\":"])],
        ..FormatSpec::lines(name, role)
    }
}

/// `--PROJECT--/2026-01-01T00-00-00-000Z_ID.jsonl`.
fn format_by_name(path: &Path) -> Option<Format> {
    let (name, folder) = (path.file_name()?.to_str()?, path.parent()?.file_name()?.to_str()?);
    let is_session = name.ends_with(".jsonl") && name.get(23..25) == Some("Z_");
    (is_session && folder.starts_with("--")).then_some(Format::PiSession)
}
