//! Compares a suite of agent tasks with a baseline and with budgets, and says what caused a change.
//!
//! - A [`Side`] is a suite's attempts, from a folder of runs or from a file that truetally wrote.
//! - [`Limits`] say what is compared, and how far it may rise.
//! - A [`GateReport`] has the [`GateOutcome`], and is written as text, JSON, Markdown or JUnit.
//!
//! ```
//! use truetally::gate::{GateOutcome, GateReport, Limits, Side};
//! use truetally::read::Reader;
//! use truetally::{Options, Origin};
//!
//! // In this folder, each of the two files is a task with one attempt.
//! let runs = tempfile::tempdir()?;
//! for task in ["login.jsonl", "search.jsonl"] {
//!     std::fs::copy("corpus/codex/0.177.3/resume/exec-1.jsonl", runs.path().join(task))?;
//! }
//! let reader = Reader::new(Options::default());
//! let side = Side::read(runs.path(), &reader, &Origin::default())?;
//!
//! let mut limits = Limits::default();
//! assert_eq!(GateReport::new(Some(&side), &side, &limits).outcome(), GateOutcome::Passed);
//!
//! limits.max_tokens = Some(1000);
//! let report = GateReport::new(Some(&side), &side, &limits);
//! assert_eq!(report.outcome(), GateOutcome::Failed);
//! report.write_markdown(&mut std::io::stdout())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod annotations;
mod attempt;
mod baseline;
mod causes;
mod circumstances;
mod comparison;
mod error;
mod findings;
mod junit;
mod layout;
mod limits;
mod markdown;
mod measure;
mod metric;
mod noise;
mod notes;
mod outcome;
mod reward;
mod side;
#[cfg(test)]
mod simulation;
mod solved;
mod stats;
mod stored;
mod suite;
mod table;
mod task;
mod words;

pub use self::error::GateError;
#[cfg(any(feature = "cli", feature = "embed"))]
pub(crate) use self::layout::attempts_by_path;
pub use self::limits::{Limits, Percent, TaskLimits};
pub use self::metric::Metric;
pub use self::outcome::GateOutcome;
pub use self::side::{Saved, Side};
pub use self::suite::GateReport;
