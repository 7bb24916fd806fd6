//! Imports captures into a ledger, and adds up all that it holds. A second run adds nothing.
//!
//! `cargo run --example ledger -- usage.db corpus/codex/0.177.3/subagent`

use std::path::PathBuf;

use truetally::ledger::Ledger;
use truetally::read::{Reader, Search};
use truetally::{Filter, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let mut ledger = Ledger::open(&paths.next().ok_or("Usage: ledger FILE CAPTURE...")?)?;
    let inputs = Search::new(paths).inputs(false)?;
    println!("{}", ledger.import(inputs, &Reader::new(Options::default()))?);
    println!("{}", truetally::report::headline(&ledger.state(Filter::default())?.summary()?));
    Ok(())
}
