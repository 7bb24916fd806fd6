//! Fits an answer to a terminal: prose wraps at words, and the lesser parts give way to the answer.

use std::io::{self, Write};

use console::measure_text_width;

use super::Terminal;

/// How readily a part of a [`Screen`] is left out. The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Always,
    High,
    Medium,
    Low,
}

/// Parts of a text, in the order in which they are written.
pub(super) struct Screen {
    terminal: Terminal,
    parts: Vec<(Need, Vec<String>)>,
}

impl Screen {
    pub fn new(terminal: Terminal) -> Self {
        Self { terminal, parts: Vec::new() }
    }

    /// Adds lines that wrap at words.
    pub fn prose(&mut self, need: Need, text: &str) {
        let width = self.terminal.width.unwrap_or(usize::MAX);
        self.parts.push((need, text.lines().flat_map(|line| wrap(line, width)).collect()));
    }

    /// Adds lines that are already laid out, such as those of a table.
    pub fn fixed(&mut self, need: Need, text: &str) {
        self.parts.push((need, text.lines().map(Into::into).collect()));
    }

    /// Adds a table whose last rows may give way. Its heading goes only with its first row.
    pub fn table(&mut self, text: &str) {
        let mut lines = text.lines().map(String::from);
        self.parts.push((Need::High, lines.by_ref().take(2).collect()));
        self.parts.extend(lines.map(|line| (Need::Medium, vec![line])));
    }

    pub fn blank(&mut self, need: Need) {
        self.parts.push((need, vec![String::new()]));
    }

    /// The lines that can be added before the prompt would push the first one out of view.
    pub fn room(&self) -> usize {
        self.terminal.height.map_or(usize::MAX, |height| height.saturating_sub(1 + self.height()))
    }

    /// The rows that the parts take. The terminal breaks a word that is wider than itself.
    fn height(&self) -> usize {
        let width = self.terminal.width.unwrap_or(usize::MAX).max(1);
        let lines = self.parts.iter().flat_map(|(_, lines)| lines);
        lines.map(|line| measure_text_width(line).div_ceil(width).max(1)).sum()
    }

    /// Writes the parts that fit above the next prompt, and then `note` if some were left out.
    pub fn write(mut self, out: &mut dyn Write, note: Option<&str>) -> io::Result<()> {
        let room = self.terminal.height.map(|height| height.saturating_sub(1));
        let is_too_high = |screen: &Self| room.is_some_and(|room| screen.height() > room);
        if is_too_high(&self) && self.parts.iter().any(|(need, _)| *need != Need::Always) {
            self.prose(Need::Always, note.unwrap_or_default());
        }
        while is_too_high(&self) {
            let least = self.parts.iter().enumerate().max_by_key(|(_, (need, _))| *need);
            let Some((index, _)) = least.filter(|(_, (need, _))| *need != Need::Always) else {
                break;
            };
            self.parts.remove(index);
        }
        let mut lines = self.parts.iter().flat_map(|(_, lines)| lines);
        lines.try_for_each(|line| writeln!(out, "{line}"))
    }
}

/// What `write` writes.
pub(super) fn captured(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<String> {
    let mut bytes = Vec::new();
    write(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Breaks `line` at spaces. Later lines keep its indent, and a word that is too long, such as a path,
/// stays whole so that it can be copied.
pub(crate) fn wrap(line: &str, width: usize) -> Vec<String> {
    if measure_text_width(line) <= width {
        return vec![line.to_owned()];
    }
    let words = line.trim_start_matches(' ');
    let indent = &line[..line.len() - words.len()];
    let mut lines = Vec::<String>::new();
    for word in words.split(' ') {
        match lines.last_mut() {
            Some(last) if measure_text_width(last) + 1 + measure_text_width(word) <= width => {
                *last += &format!(" {word}");
            }
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}
