//! Tests that run the binary. They share one test binary, because linking is most of the wait.

mod common;
mod ledger_support;
#[cfg(unix)]
mod limits;
#[cfg(unix)]
mod live;
#[path = "../common/mod.rs"]
mod recordings;

mod attempts;
mod audit;
#[cfg(unix)]
mod cache;
mod cases;
#[cfg(unix)]
mod docs;
mod drift;
#[cfg(unix)]
mod early_and_late;
#[cfg(feature = "embed")]
mod embed;
mod files;
#[cfg(unix)]
mod follow;
mod gate;
mod harbor;
mod help;
#[cfg(unix)]
mod history;
mod ledger;
mod ledger_crash;
mod ledger_file;
#[cfg(unix)]
mod live_ledger;
#[cfg(unix)]
mod messy;
#[cfg(unix)]
mod metrics;
#[cfg(unix)]
mod more_agents;
mod pins;
mod prices;
#[cfg(unix)]
mod privacy;
mod qualify;
#[cfg(unix)]
mod questions;
mod report;
mod report_answers;
mod report_window;
#[cfg(unix)]
mod run;
#[cfg(unix)]
mod run_found;
#[cfg(unix)]
mod run_strays;
#[cfg(unix)]
mod safety;
mod scan;
mod schema;
#[cfg(unix)]
mod shared_budget;
mod team;
#[cfg(unix)]
mod telemetry;
mod why;
