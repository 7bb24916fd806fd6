//! Says how many tokens a coding agent's run used, from its event streams. The total is exact
//! for what the runtime recorded, and the summary says what is missing.
//!
//! ```text
//! bytes -> lines -> events -> facts -> state -> entries -> summary
//!          frame    decode    fold     reconcile
//! ```
//!
//! - A [`Capture`] reads one stream or file, in chunks of any size, and gathers its facts. No
//!   prompt, command or error text is among them.
//! - A [`State`] holds the facts of any number of captures. States merge in any order, and a
//!   capture that is merged twice counts once.
//! - A [`Summary`] is what a state adds up to. [`State::entries`] gives the rows behind it.
//!
//! The library does no I/O and reads no clock.
//!
//! ```
//! use truetally::{Capture, Code, Options, Origin, State};
//!
//! let stream = br#"{"type":"thread.started","thread_id":"t1"}
//! {"type":"turn.started"}
//! {"type":"turn.completed","usage":{"input_tokens":1100,"output_tokens":100,"reasoning_output_tokens":0}}
//! "#;
//! let mut state = State::new();
//! for name in ["run.jsonl", "copy.jsonl"] {
//!     let mut capture = Capture::new(Origin::new(name), &Options::default());
//!     for chunk in stream.chunks(10) {
//!         capture.feed(chunk)?;
//!     }
//!     state.merge(capture.finish()?);
//! }
//! assert_eq!(state.summary()?.usage.tokens.total_tokens, Some(1200));
//!
//! // A resumed turn that never ends is a gap, not a zero.
//! let mut cut = Capture::new(Origin::new("cut.jsonl"), &Options::default());
//! cut.feed(&stream[..67])?;
//! state.merge(cut.finish()?);
//! assert_eq!(state.summary()?.issues[0].code, Code::UnfinishedTurn);
//! # Ok::<(), truetally::Error>(())
//! ```

#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "a layer has items that only the layers above it use")
)]

mod capture;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "embed")]
pub mod embed;
#[cfg(feature = "follow")]
pub mod follow;
#[cfg(feature = "follow")]
#[cfg(test)]
mod format_suite;
#[cfg(feature = "gate")]
pub mod gate;
mod json;
#[cfg(feature = "ledger")]
pub mod ledger;
#[cfg(feature = "metrics")]
pub mod metrics;
mod model;
#[cfg(feature = "qualify")]
pub mod qualify;
#[cfg(feature = "read")]
pub mod read;
mod reconcile;
pub mod report;
#[cfg(any(feature = "cli", feature = "embed"))]
mod request;
mod runtimes;
pub mod steps;

pub use crate::capture::{Capture, Options};
pub use crate::json::MAX_EVENT_BYTES;
pub use crate::model::{
    Basis, Binding, BlindSpot, Code, Error, Item, Label, LabelError, MAX_TOKENS, OnReset, Origin,
    Purpose, Remarks, Time, Tokens, TurnState, Usage, Verdict, Version,
};
pub use crate::reconcile::{
    Coverage, Entry, EntryKind, Filter, Issue, Observation, Record, Source, State, Tally, Turns,
    UnknownTypes,
};
pub use crate::report::export::Exported;
pub use crate::report::summary::{BlindSpotSummary, Missing, SourceSummary, Summary, UsageSummary};
pub use crate::runtimes::{Format, Runtime};

/// The splitter and the parser on their own, for this project's benchmarks, tests and fuzzers.
/// They are not part of the stable interface.
#[doc(hidden)]
pub mod internals {
    pub use crate::json::{Frame, Parser, Shortener, Splitter, Validator, Value};
}
