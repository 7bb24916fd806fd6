//! Adds up files and folders on all cores, or this user's own agent folders if none is named.
//!
//! `cargo run --example read -- corpus/codex/0.177.3/subagent`

use truetally::Options;
use truetally::read::{Reader, Search};

fn main() -> Result<(), truetally::Error> {
    let mut search = Search::new(std::env::args_os().skip(1));
    search.local = search.paths.is_empty();
    let summary = Reader::new(Options::default()).read(&search)?.summary()?;
    println!("{}", truetally::report::headline(&summary));
    for issue in &summary.issues {
        println!("{}: {}", issue.code, issue.next);
    }
    Ok(())
}
