//! Writing results to stdout.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};

use crate::report::Terminal;

/// Runs `write` on stdout. It is no error if the reader closes the pipe early, as `head` does.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// The width and colours of stdout. The width is unknown unless stdout is a terminal.
pub fn measured_terminal() -> Terminal {
    let width = console::Term::stdout().size_checked().map(|(_, width)| width.into());
    Terminal { width, colour: console::colors_enabled() }
}

/// The width and colours of stdout, where the variable `COLUMNS` overrides the width.
pub fn terminal() -> Terminal {
    let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = measured_terminal();
    Terminal { width: stated.filter(|&width| width > 0).or(measured.width), ..measured }
}
