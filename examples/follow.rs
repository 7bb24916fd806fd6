//! Prints the total of files and folders whenever it changes, until they are quiet for two seconds.
//!
//! `cargo run --example follow -- corpus/codex/0.177.3/subagent`

use std::path::PathBuf;
use std::time::Duration;

use truetally::follow::{Error, Follower, Settings};

const QUIET: Duration = Duration::from_secs(2);

fn main() -> Result<(), Error> {
    let paths: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let mut follower = Follower::start(&paths, &Settings::default())?;
    let mut shown = None;
    while follower.idle() < QUIET {
        let total = follower.totals()?.usage.tokens.total_tokens;
        if let Some(total) = total.filter(|&total| shown.replace(total) != Some(total)) {
            println!("{total} tokens so far");
        }
        follower.notices().iter().for_each(|notice| eprintln!("{notice}"));
        follower.step(QUIET)?;
    }
    println!("{}", truetally::report::headline(&follower.finish()?.summary()?));
    Ok(())
}
