//! All that is known about each agent, one folder for each.
//!
//! A runtime only translates. It describes itself in a [`RuntimeSpec`], and each of its formats is
//! a [`Translator`], which turns events into facts. `src/runtimes/README.md` walks through one.

mod claude;
mod codex;
mod copilot;
#[cfg(test)]
mod demo;
mod gemini;
pub(crate) mod harbor;
mod kilo;
mod normalized;
mod opencode;
mod otlp;
mod pi;
mod qwen;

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
#[cfg(feature = "cli")]
pub(crate) use self::claude::StatusInput;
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
    string_after, time_in,
};

// Reports list runtimes and formats in this order, so a new one goes at the end. An event belongs to
// the first format here that recognises it, or to a later one that resembles that format.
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
    /// The writer of records that name their own agent, or of a capture with no recognised event.
    Unknown in normalized {
        /// truetally's own content-free records.
        Normalized,
        /// The OpenTelemetry output of any agents, as a Collector's file exporter writes it.
        Otlp,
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
        /// The file that `GEMINI_TELEMETRY_OUTFILE` names.
        GeminiTelemetry,
    }
    /// GitHub Copilot CLI.
    Copilot in copilot {
        /// An `events.jsonl` under Copilot CLI's `session-state/`.
        CopilotSession,
        /// The rows of `session-store.db`.
        CopilotStore,
        /// The output of `copilot -p --output-format json`, which has no usage.
        CopilotStream,
        /// The file that `copilot --usage-output-file` writes.
        CopilotUsage,
    }
    /// The pi coding agent.
    Pi in pi {
        /// A file under pi's `sessions/`.
        PiSession,
        /// The output of `pi --mode json` or `--mode rpc`.
        PiStream,
    }
    /// Qwen Code.
    Qwen in qwen {
        /// The output of `qwen --output-format stream-json` or `json`.
        QwenStream,
        /// A file under Qwen Code's `projects/`.
        QwenChat,
        /// Qwen Code's `usage_record.jsonl`.
        QwenUsage,
    }
    /// Kilo CLI, whose streams are read as OpenCode's.
    Kilo in kilo {
        /// The rows of `kilo.db`.
        KiloStore,
    }
    /// The Harbor harness, and any agent that writes ATIF.
    Harbor in harbor {
        /// A trajectory in ATIF 1, such as `agent/trajectory.json`.
        AtifTrajectory,
        /// A trajectory in ATIF 2, such as `run.atif.jsonl`.
        AtifLines,
        /// The `result.json` of one of Harbor's trials.
        HarborResult,
    }
    /// A made-up agent.
    #[cfg(test)]
    Demo in demo {
        /// Its log.
        DemoLog,
    }
}
