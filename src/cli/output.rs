//! Writing results to stdout, and messages to stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};

use crate::report::{Terminal, text, wrap};

/// Runs `write` on stdout. It is no error if the reader closes the pipe early, as `head` does.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// Writes `message` to stderr, with its causes if it is an [`anyhow::Error`]. A pipe gets one
/// line, and a terminal gets it wrapped at words.
pub fn tell(message: impl Display) {
    let line = format!("truetally: {}", text::plain(&format!("{message:#}")));
    let width = console::Term::stderr().size_checked().map(|(_, width)| width.into());
    let lines = wrap(&line, width.unwrap_or(usize::MAX));
    // There is nowhere left to report a failure to write to stderr.
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

/// The size and colours of stdout. The size is unknown unless stdout is a terminal.
pub fn measured_terminal() -> Terminal {
    let size = console::Term::stdout().size_checked();
    let (height, width) = size.map(|(height, width)| (height.into(), width.into())).unzip();
    Terminal { width, height, colour: console::colors_enabled() }
}

/// The size and colours of stdout, where the variables `COLUMNS` and `LINES` override the size.
pub fn terminal() -> Terminal {
    let stated = |name| std::env::var(name).ok()?.parse().ok().filter(|&size: &usize| size > 0);
    let measured = measured_terminal();
    let (width, height) =
        (stated("COLUMNS").or(measured.width), stated("LINES").or(measured.height));
    Terminal { width, height, ..measured }
}
