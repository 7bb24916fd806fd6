//! All that is known about each agent, one folder for each.
//!
//! A runtime only translates. It describes itself in a [`RuntimeSpec`], and each of its formats is
//! a [`Translator`], which turns events into facts. `docs/adding-a-runtime.md` walks through one.

mod claude;
mod codex;
#[cfg(test)]
mod demo;
mod gemini;
mod normalized;
mod opencode;

mod by_thread;
mod emitter;
mod open_turn;
mod place;
mod registry;
mod remarks;
mod spec;
mod store;
mod translate;

use self::by_thread::ByThread;
pub(crate) use self::emitter::{Emitter, Statement};
pub(crate) use self::open_turn::OpenTurn;
pub(crate) use self::place::{Place, Scope, ThreadKey};
pub(crate) use self::remarks::Remarked;
pub(crate) use self::spec::*;
pub(crate) use self::store::{Database, Events, Schema, Tree};
pub(crate) use self::translate::{
    Decoded, EarlierUsage, Translator, has_unknown_counts, nested_counts, nested_usage,
    string_after,
};

// The numbers give the order in which runtimes and formats sort, and may never change. An event
// belongs to the first format here that recognises it. cargo-semver-checks warns that variants have
// moved, but the derived order goes by the numbers.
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
        /// The document that `opencode export` or `opencode session export` prints.
        OpenCodeExport = 7,
        /// The `storage/` folder of OpenCode 1.0 and 1.1.
        OpenCodeStorage = 8,
    }
    /// Claude Code.
    Claude = 3 in claude {
        /// The output of `claude -p --output-format stream-json` or `json`.
        ClaudeStream = 9,
        /// A file under Claude Code's `projects/`.
        ClaudeTranscript = 10,
    }
    /// Gemini CLI.
    Gemini = 4 in gemini {
        /// The output of `gemini --output-format stream-json`.
        GeminiStream = 11,
        /// The output of `gemini --output-format json`.
        GeminiJson = 12,
        /// A file under Gemini CLI's `tmp/*/chats/`.
        GeminiChat = 13,
    }
    /// A made-up agent.
    #[cfg(test)]
    Demo = 100 in demo {
        /// Its log.
        DemoLog = 100,
    }
}
