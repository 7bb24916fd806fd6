//! `truetally ledger`: a durable record of captures that cannot be charged twice.
//!
//! The ledger keeps each capture's facts as the core states them, and never a total. To show it is
//! to merge them all, as `sum` does, so the two agree. `docs/ledger.md` describes the file.

mod capture;
mod extent;
pub mod file;
pub mod import;
pub mod live;
mod moved;
mod part;
mod read;
mod show;
mod verify;
mod write;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// Keep a record that outlives the logs and counts nothing twice
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally ledger import --local\n  truetally ledger show")]
pub struct Args {
    /// The ledger [default: truetally/ledger.db in $XDG_DATA_HOME or ~/.local/share]
    #[arg(long, global = true, value_name = "FILE")]
    ledger: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Import(Box<import::Args>),
    Show(Box<show::Args>),
    Verify(verify::Args),
}

pub fn run(args: &Args) -> Result<u8> {
    let path = args.ledger.clone().map_or_else(default_path, Ok)?;
    match &args.command {
        Command::Import(args) => import::run(args, &path),
        Command::Show(args) => show::run(args, &path),
        Command::Verify(args) => verify::run(args, &path),
    }
}

pub fn default_path() -> Result<PathBuf> {
    let set = env::var_os("XDG_DATA_HOME").filter(|value| !value.is_empty());
    let data = set.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home folder. Pass --ledger FILE.")?.join("truetally/ledger.db"))
}
