//! Finds usage events in bytes that are not parsed.
//!
//! Each marker is an event's type with both its quotes. Inside a JSON string quotes are escaped, so
//! a transcript that merely mentions an event does not match.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::formats::Format;

/// Markers that share a stem, which is searched for once.
struct Family {
    stem: Finder<'static>,
    endings: &'static [&'static str],
}

impl Family {
    fn new(stem: &'static str, endings: &'static [&'static str]) -> Self {
        Self { stem: Finder::new(stem), endings }
    }

    fn occurs_in(&self, bytes: &[u8]) -> bool {
        self.stem.find_iter(bytes).any(|at| {
            let rest = &bytes[at + self.stem.needle().len()..];
            self.endings.iter().any(|ending| rest.starts_with(ending.as_bytes()))
        })
    }
}

static FAMILIES: LazyLock<[Family; 5]> = LazyLock::new(|| {
    [
        Family::new("\"step", &["_finish\"", "-finish\""]),
        Family::new("\"turn.completed", &["\""]),
        Family::new("\"token_", &["count\"", "usage_record\"", "usage\""]),
        Family::new("tokenUsage", &["/updated\"", "\\/updated\""]),
        Family::new("\"counterId", &["\""]),
    ]
});

/// Whether `bytes` hold a usage event of `format`, or of any format if it is not known yet.
pub(super) fn hold_usage(bytes: &[u8], format: Option<Format>) -> bool {
    let family = match format {
        None => return FAMILIES.iter().any(|family| family.occurs_in(bytes)),
        Some(Format::OpenCodeRun | Format::OpenCodeServer | Format::OpenCodeStore) => 0,
        Some(Format::CodexExec) => 1,
        Some(Format::CodexRollout) => 2,
        Some(Format::CodexAppServer) => 3,
        Some(Format::Normalized) => 4,
    };
    FAMILIES[family].occurs_in(bytes)
}

/// Whether `bytes` hold what is left of a line that said whose the next lines are.
pub(super) fn start_a_thread(bytes: &[u8]) -> bool {
    let names = ["thread.started\"", "\"session_meta\""];
    names.iter().any(|name| memchr::memmem::find(bytes, name.as_bytes()).is_some())
}
