//! `truetally man`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_mangen::Man;

use super::{Cli, output, status};

/// Print the man page, or write one for every command into a folder
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally man ~/.local/share/man/man1")]
pub struct Args {
    /// Where to write truetally.1, truetally-sum.1 and the rest; it is created if need be
    folder: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<u8> {
    let command = Cli::command().disable_help_subcommand(true);
    match &args.folder {
        Some(folder) => fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(command, folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
        None => output::to_stdout(|out| Man::new(command).render(out))?,
    }
    Ok(status::OK)
}
