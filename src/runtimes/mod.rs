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
mod counter;
mod emitter;
mod open_turn;
mod place;
mod registry;
mod remarks;
mod spec;
mod store;
mod translate;

use self::by_thread::ByThread;
use self::counter::CounterTracker;
pub(crate) use self::counter::EpochMap;
use self::emitter::Mark;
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

// Reports list runtimes and formats in this order, so a new one goes at the end. An event belongs to
// the first format here that recognises it.
registry::registry! {
    /// The Codex CLI.
    Codex in codex {
        /// The output of `codex exec --json`.
        CodexExec,
        /// A file under Codex's `sessions/` or `archived_sessions/`.
        CodexRollout,
        /// The output of `codex app-server`.
        CodexAppServer,
    }
    /// OpenCode.
    OpenCode in opencode {
        /// The output of `opencode run --format json`.
        OpenCodeRun,
        /// The `/event` and `/global/event` streams of `opencode serve`.
        OpenCodeServer,
        /// The rows of `opencode.db`, each given as the server event that would announce it.
        OpenCodeStore,
        /// The document that `opencode export` or `opencode session export` prints.
        OpenCodeExport,
        /// The `storage/` folder of OpenCode 1.0 and 1.1.
        OpenCodeStorage,
    }
    /// The writer of normalized records, or of a capture with no recognised event.
    Unknown in normalized {
        /// truetally's own content-free records.
        Normalized,
    }
    /// Claude Code.
    Claude in claude {
        /// The output of `claude -p --output-format stream-json` or `json`.
        ClaudeStream,
        /// A file under Claude Code's `projects/`.
        ClaudeTranscript,
    }
    /// Gemini CLI.
    Gemini in gemini {
        /// The output of `gemini --output-format stream-json`.
        GeminiStream,
        /// The output of `gemini --output-format json`.
        GeminiJson,
        /// A file under Gemini CLI's `tmp/*/chats/`.
        GeminiChat,
    }
    /// A made-up agent.
    #[cfg(test)]
    Demo in demo {
        /// Its log.
        DemoLog,
    }
}
