//! `truetally run`.

mod supervise;

use std::ffi::OsString;
use std::path::PathBuf;

pub use self::supervise::run;
use super::args::{Bindings, EventSize};
use super::follow::LiveFlags;
use crate::follow::{Dollars, SharedBudget};

/// Run an agent, pass its output through, and add up what this run spent
///
/// The agent may show its terminal UI, or print text or JSON. Its own logs are found and counted,
/// sub-agents included.
///
/// Exit status: the agent's; 124 if a budget was passed; 2, 126 or 127 if it could not be started.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  truetally run --max-cost 5 -- claude\n  truetally run --summary usage.json --max-tokens 500000 -- codex exec --json 'Fix the tests'"
)]
pub struct Args {
    /// Write the summary to FILE as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Keep the agent's stdout in FILE. It holds prompts and code, so only you may read it
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Stop once the estimated cost passes USD dollars, or some usage has no price
    #[arg(long, value_name = "USD")]
    max_cost: Option<Dollars>,
    /// Take prices from FILE before the built-in ones [default: $TRUETALLY_PRICES]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Stop once all the runs under NAME in the ledger have together passed LIMIT, such as 2M or 5usd
    #[arg(long, value_name = "NAME=LIMIT", requires = "ledger", group = "limit")]
    budget: Option<SharedBudget>,
    /// Also receive the agent's own telemetry, which has side requests such as titles and routing
    #[arg(long)]
    telemetry: bool,
    #[command(flatten)]
    live: LiveFlags,
    #[command(flatten)]
    event_size: EventSize,
    /// The agent and its arguments. No shell reads them
    #[arg(value_name = "COMMAND", last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    bindings: Bindings,
}
