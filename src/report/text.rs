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

/// `text` with an escape such as `\u{1b}` for every character that a terminal would act on.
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

/// A count with commas between its thousands, as in `1,234,567`.
pub fn number(count: u64) -> String {
    let mut text = count.to_string();
    for comma in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(comma, ',');
    }
    text
}

/// An amount such as `$1,234.50`. A small one gets more decimals, so that it does not look free.
pub fn dollars(usd: f64) -> String {
    let cents = (usd * 100.0).round() as u64;
    match usd {
        0.0 | 0.1.. => format!("${}.{:02}", number(cents / 100), cents % 100),
        0.0001.. => format!("${usd:.4}"),
        _ => format!("${usd:.8}"),
    }
}

/// A count to three figures, as in `950`, `12.3k` or `4.10M`.
pub fn brief(count: u64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")];
    let unit = units.into_iter().find(|(size, _)| count as f64 >= size * 0.9995);
    unit.map_or(count.to_string(), |(size, unit)| {
        let figure = count as f64 / size;
        let decimals = usize::from(figure < 99.95) + usize::from(figure < 9.995);
        format!("{figure:.decimals$}{unit}")
    })
}

/// `part` as a share of `whole`. A small one gets a decimal, so that it does not look like nothing.
pub(super) fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share @ (0.0 | 9.95..) => format!("{share:.0}%"),
        share @ 0.05.. => format!("{share:.1}%"),
        _ => "<0.1%".into(),
    }
}

/// The `exact` count, or else `mark` and the `least` that it can be, as in `≥1,200`.
pub(super) fn at_least(exact: Option<u64>, least: Option<u64>, mark: &str) -> String {
    let least = || least.filter(|&least| least > 0).map(|least| format!("{mark}{}", number(least)));
    exact.map(number).or_else(least).unwrap_or("unknown".into())
}

/// A length of time, such as `45 min`, `3 h` or `12 days`.
pub(super) fn duration(millis: i64) -> String {
    match millis.unsigned_abs() / 60_000 {
        0 => "under a minute".into(),
        minutes @ ..120 => format!("{minutes} min"),
        minutes @ ..2880 => format!("{} h", minutes / 60),
        minutes => format!("{} days", minutes / 1440),
    }
}

/// A count with its noun, such as `1 turn` or `3,400 turns`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A place such as `run.jsonl:9`, or the path alone if there is no line.
pub fn location(path: &str, line: Option<u64>) -> String {
    line.map_or_else(|| plain(path), |line| format!("{}:{line}", plain(path)))
}

/// Writes `value` as one line of JSON that is safe in a terminal.
///
/// The checksum of a saved state covers these bytes, so the escaping must never change.
pub fn json_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    // serde_json leaves some characters unescaped that a terminal would act on, such as U+202E.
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_has_a_comma_before_every_three_digits() {
        let numbers = [0, 999, 1000, 123_456, 1_234_567].map(super::number);
        assert_eq!(numbers, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
