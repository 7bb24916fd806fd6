//! Gets past the lines of a file that are errors.
//!
//! An error spends a capture, and a new one that began after it would not know its thread or its
//! counter. So the file is read again from its start, with the bad line blanked.

use std::collections::BTreeSet;
use std::io::{self, Read};

use truetally::{Error, State};

/// Each costs another reading of the file.
const MAX_BAD_LINES: usize = 100;

#[derive(Default)]
pub struct BadLines {
    numbers: BTreeSet<u64>,
    gaps: Option<Box<State>>,
    /// How many lines have ended in this reading.
    ended: u64,
}

impl BadLines {
    /// Notes the line of `error`, which leaves `gap`. Returns whether another reading gets further.
    pub fn add(&mut self, error: &Error, gap: &State) -> bool {
        let is_new = self.numbers.len() < MAX_BAD_LINES
            && error.line.is_some_and(|line| self.numbers.insert(line));
        if is_new {
            self.gaps.get_or_insert_default().merge(gap.clone());
        }
        is_new
    }

    pub fn gaps(&self) -> Option<&State> {
        self.gaps.as_deref()
    }

    /// Starts another reading. The lines are forgotten unless it is of the same text.
    pub fn rewind(&mut self, is_same_text: impl FnOnce() -> bool) {
        self.ended = 0;
        if !self.numbers.is_empty() && !is_same_text() {
            *self = Self::default();
        }
    }

    /// A reader of the next bytes of `text`, with spaces for the bad lines.
    pub fn blank<R: Read>(&mut self, text: R) -> impl Read {
        Blanking { bad: self, text }
    }
}

struct Blanking<'a, R> {
    bad: &'a mut BadLines,
    text: R,
}

impl<R: Read> Read for Blanking<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        let BadLines { numbers, ended, .. } = self.bad;
        if numbers.last().is_some_and(|last| last > ended) {
            for line in buffer[..count].split_inclusive_mut(|&byte| byte == b'\n') {
                let is_bad = numbers.contains(&(*ended + 1));
                *ended += u64::from(line.ends_with(b"\n"));
                if is_bad {
                    line.iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
                }
            }
        }
        Ok(count)
    }
}
