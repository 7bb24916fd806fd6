//! `truetally steps`.

use std::io::{self, Read, Write};

use super::status;
use crate::steps::{Envelope, Steps, StepsError};

/// Count the OpenCode steps in a {"events_json": "..."} envelope on stdin
///
/// Prints {"tokens":N,"steps":N} and exits with 0, or prints one USAGE_ code on stderr and exits with 1.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  jq -Rs '{events_json: .}' run.jsonl | truetally steps")]
pub struct Args {}

pub fn run() -> u8 {
    let printed = read().and_then(|Steps { tokens, steps }| {
        writeln!(io::stdout(), r#"{{"tokens":{tokens},"steps":{steps}}}"#)
            .map_err(|_| StepsError::Failure)
    });
    let Err(error) = printed else { return status::OK };
    let _ = writeln!(io::stderr(), "{error}");
    status::FAILED
}

fn read() -> Result<Steps, StepsError> {
    let (mut envelope, mut stdin) = (Envelope::default(), io::stdin().lock());
    loop {
        match stdin.read(envelope.spare()) {
            Ok(0) => return envelope.finish(),
            Ok(count) => envelope.commit(count)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(_) => return Err(StepsError::Failure),
        }
    }
}
