//! All that is known about each agent, one folder for each.
//!
//! A runtime only translates. It describes itself in a [`RuntimeSpec`], and each of its formats is
//! a [`Translator`], which turns events into facts. `docs/adding-a-runtime.md` walks through one.

mod codex;
mod normalized;
mod opencode;

mod emitter;
mod place;
mod registry;
mod spec;
mod translate;

pub(crate) use self::emitter::{Emitter, Statement};
pub(crate) use self::place::{Place, Scope, ThreadKey};
pub(crate) use self::spec::*;
pub(crate) use self::translate::{Decoded, Translator, nested_usage, string_after};

// The numbers give the order in which runtimes and formats sort, and may never change. An event
// belongs to the first format here that recognises it.
registry::registry! {
    /// The writer of normalized records, or of a capture with no recognised event.
    Unknown = 2 in normalized {
        /// truetally's own content-free records.
        Normalized = 6,
    }
    /// The Codex CLI.
    Codex = 0 in codex {
        /// A file under Codex's `sessions/` or `archived_sessions/`.
        CodexRollout = 4,
        /// The output of `codex app-server`.
        CodexAppServer = 5,
        /// The output of `codex exec --json`.
        CodexExec = 3,
    }
    /// OpenCode.
    OpenCode = 1 in opencode {
        /// The `/event` and `/global/event` streams of `opencode serve`.
        OpenCodeServer = 1,
        /// The output of `opencode run --format json`.
        OpenCodeRun = 0,
        /// The rows of `opencode.db`, each given as the server event that would announce it.
        OpenCodeStore = 2,
    }
}
