//! Adds up captures inside your own program. The library needs none of the default features.
//!
//! ```console
//! cargo run --example embed -- corpus/codex/0.177.3/resume/exec-*.jsonl
//! ```

use std::error::Error;
use std::fs::File;
use std::io::Read;

use truetally::{Capture, Options, Origin, State};

fn main() -> Result<(), Box<dyn Error>> {
    let mut state = State::new();
    for path in std::env::args().skip(1) {
        // Any reader will do, such as the stdout of an agent that is still running.
        let mut reader = File::open(&path).map_err(|error| format!("{path}: {error}"))?;
        let mut capture = Capture::new(Origin::new(path), &Options::default());
        loop {
            // The bytes go straight into the buffer where they are decoded.
            match reader.read(capture.spare())? {
                0 => break,
                count => capture.commit(count)?,
            }
        }
        state.merge(capture.finish()?);
    }

    let summary = state.summary()?;
    match summary.usage.tokens.total_tokens {
        Some(total) => println!("{total} tokens"),
        None => println!("no usage was measured"),
    }
    for issue in &summary.issues {
        println!("missing: {} in {}. {}", issue.code, issue.source, issue.next);
    }
    Ok(())
}
