//! The `truetally` command: one module for each subcommand, which turns flags into a request and
//! prints the result. It is public only so that the binary can call it.

mod args;
mod completions;
mod explain;
mod export;
mod follow;
mod gate;
mod ledger;
mod man;
mod merge;
mod output;
mod overview;
mod page;
mod progress;
mod qualify;
mod report;
mod run;
mod scan;
mod sending;
mod status;
mod statusline;
mod steps;
mod sum;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Exact token totals from the streams and logs of coding agents, with what is missing
#[derive(Debug, Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    after_help = "With no command, it shows today and the six days before, against the week before.\n\nExample:\n  codex exec --json 'Fix the tests' | truetally sum"
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    selection: report::Selection,
    #[command(flatten)]
    caching: args::Caching,
    #[command(flatten)]
    remembering: args::Remembering,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    Sum(sum::Args),
    Why(why::Args),
    Report(page::Args),
    Statusline(statusline::Args),
    Explain(explain::Args),
    Export(export::Args),
    Qualify(qualify::Args),
    Follow(follow::Args),
    Run(run::Args),
    Ledger(ledger::Args),
    Gate(gate::Args),
    Scan(scan::Args),
    Merge(merge::Args),
    Steps(steps::Args),
    Completions(completions::Args),
    Man(man::Args),
}

/// Runs the command that the arguments of this process name, and returns its exit status.
pub fn main() -> ExitCode {
    #[cfg(unix)]
    survive_file_size_limit();
    let Cli { command, selection, caching, remembering } = parse();
    let result =
        command.map_or_else(|| overview::recent_days(&selection, &caching, &remembering), dispatch);
    ExitCode::from(result.unwrap_or_else(|error| {
        output::tell(&error);
        status::ERROR
    }))
}

/// Makes a write past `ulimit -f` an ordinary error, which the cache passes over and an output
/// reports. The signal is caught and not ignored, because an agent would inherit an ignored signal.
#[cfg(unix)]
fn survive_file_size_limit() {
    // If no handler can be set, the command still works as long as it stays within the limit.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
}

/// Commands that people know from other tools, each with the key of `--by` that does its job.
const OTHER_TOOLS_COMMANDS: [(&str, &str); 4] =
    [("daily", "day"), ("weekly", "week"), ("monthly", "month"), ("session", "session")];

/// Parses the arguments. To start quickly, clap builds only the flags of the subcommand that is
/// run. Help and errors need every subcommand, so then the arguments are parsed again.
fn parse() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        let word = std::env::args_os().nth(1).unwrap_or_default();
        if let Some((word, key)) = OTHER_TOOLS_COMMANDS.iter().find(|(known, _)| word == *known) {
            let command = format!("truetally sum --local --by {key} --cost");
            output::tell(format!("there is no command `{word}`. Use: {command}"));
            std::process::exit(status::ERROR.into());
        }
        let mut whole = Cli::command();
        whole.build();
        whole.try_get_matches().err().unwrap_or(error).exit()
    })
}

fn dispatch(command: Command) -> anyhow::Result<u8> {
    match command {
        Command::Why(args) => why::run(&args),
        Command::Report(args) => page::run(&args),
        Command::Statusline(args) => statusline::run(&args),
        Command::Sum(args) => sum::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Qualify(args) => qualify::run(&args),
        Command::Follow(args) => follow::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Ledger(args) => ledger::run(&args),
        Command::Gate(args) => gate::run(&args),
        Command::Scan(args) => scan::run(&args),
        Command::Merge(args) => merge::run(&args),
        Command::Steps(_) => Ok(steps::run()),
        Command::Completions(args) => completions::run(&args),
        Command::Man(args) => man::run(&args),
    }
}
