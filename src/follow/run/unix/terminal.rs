//! Leaves the terminal usable after an agent that had no chance to tidy it.

use std::io::{self, Write};

use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};

/// Ends a held frame, the keyboard protocols, reports of the mouse, focus and pasting, the second
/// screen and any region of scrolling. Then shows the cursor on a new line at the bottom.
const RESET: &str = "\x1b[?2026l\x1b[<99u\x1b[>4m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\
    \x1b[?1006l\x1b[?1007l\x1b[?2004l\x1b[?1047l\x1b[<99u\x1b[r\x1b[0m\x1b[?25h\x1b[999B\r\n";

/// The modes of the terminal on stdout before the agent started. Dropping this restores them.
pub struct SavedModes(Termios);

impl SavedModes {
    pub fn of_stdout() -> Option<Self> {
        tcgetattr(io::stdout()).ok().filter(|_| is_in_foreground()).map(Self)
    }

    /// Also undoes what a terminal UI sets by escape sequences, which cannot be asked for.
    pub fn reset_screen(&self) {
        if is_in_foreground() {
            // A terminal that is gone needs no tidying.
            let _ = io::stdout().write_all(RESET.as_bytes()).and_then(|()| io::stdout().flush());
        }
    }

    /// Whether the agent has left the terminal in other modes than it found.
    pub fn have_changed(&self) -> bool {
        tcgetattr(io::stdout()).is_ok_and(|now| now.local_flags != self.0.local_flags)
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        if is_in_foreground() {
            let _ = tcsetattr(io::stdout(), SetArg::TCSANOW, &self.0);
        }
    }
}

fn is_in_foreground() -> bool {
    tcgetpgrp(io::stdout()) == Ok(getpgrp())
}
