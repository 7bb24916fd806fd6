//! `truetally scan`.

use anyhow::{Result, ensure};

use super::args::Captures;
use super::sending::Sending;
use super::{output, status};
use crate::read::state_file;
use crate::{OnReset, State};

/// Reduce captures to a small, content-free state on stdout, for `merge` to add up
///
/// A gap is part of the state, since another state may close it. Exit status: 0 if the state was
/// written, 2 on an error.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  truetally scan /shared/captures/host-1 > host-1.state")]
pub struct Args {
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    captures: Captures,
}

pub fn run(args: &Args) -> Result<u8> {
    let reading = &args.captures.reading;
    ensure!(
        reading.on_reset != OnReset::NewEpoch,
        "--on-reset new-epoch depends on the order of all captures, and states have no order. \
         Use `truetally sum`, or add the rollouts."
    );
    // Unlike in `sum`, finding no capture is not a gap here, since another scan in the same merge
    // may find some.
    let request = args.captures.request(args.sending.spec())?;
    let read = |reader: &_| Ok(request.read_for_merge(reader, &request.search)?);
    print(&mut args.sending.state(&request, read)?)
}

/// Writes `state` to stdout. Nothing is written if it has a fatal error, such as a conflict.
pub fn print(state: &mut State) -> Result<u8> {
    let lines = state_file::encode(state)?;
    output::to_stdout(|out| lines.iter().try_for_each(|line| out.write_all(line)))?;
    Ok(status::OK)
}
