//! Text and numbers as people read them.

use std::io::{self, Write};

use serde::Serialize;

/// The most characters of an id or a name from a capture that a table shows.
const MAX_NAME_CHARS: usize = 80;

/// Whether a terminal would act on `letter`, or reorder text because of it.
pub fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with everything that a terminal would act on spelled out.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) {
            plain.extend(letter.escape_default());
        } else {
            plain.push(letter);
        }
    }
    plain
}

/// A name from a capture, [`plain`] and of bounded length.
pub fn name(text: &str) -> String {
    match text.char_indices().nth(MAX_NAME_CHARS) {
        Some((end, _)) => plain(&text[..end]) + "…",
        None => plain(text),
    }
}

/// A count with its thousands set apart.
///
/// ```
/// # use truetally::report::text::number;
/// assert_eq!([0, 999, 1000, 123456, 1234567].map(number), ["0", "999", "1,000", "123,456", "1,234,567"]);
/// ```
pub fn number(count: u64) -> String {
    let mut text = count.to_string();
    for comma in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(comma, ',');
    }
    text
}

/// `$1,234.50`. A small sum gets more decimals, so that it does not look free.
pub fn dollars(usd: f64) -> String {
    let cents = (usd * 100.0).round() as u64;
    match usd {
        0.0 | 0.1.. => format!("${}.{:02}", number(cents / 100), cents % 100),
        0.0001.. => format!("${usd:.4}"),
        _ => format!("${usd:.8}"),
    }
}

/// `1 turn` or `3,400 turns`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `run.jsonl:9`, or the path alone.
pub fn location(path: &str, line: Option<u64>) -> String {
    line.map_or_else(|| plain(path), |line| format!("{}:{line}", plain(path)))
}

/// Writes `value` as one line of JSON that is safe in a terminal.
///
/// The checksum of a saved state covers these bytes, so the escaping must never change.
pub fn json_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    // JSON lets some characters through that a terminal would act on.
    for piece in json.split_inclusive(is_unsafe) {
        match piece.chars().next_back().filter(|&last| is_unsafe(last)) {
            Some(last) => write!(
                out,
                "{}\\u{:04x}",
                &piece[..piece.len() - last.len_utf8()],
                u32::from(last)
            )?,
            None => out.write_all(piece.as_bytes())?,
        }
    }
    writeln!(out)
}
