//! Text and numbers as people read them.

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

/// `1234567` as `1,234,567`.
pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 turn` or `3,400 turns`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `run.jsonl:9`, or the path alone.
pub fn location(path: &str, line: Option<u64>) -> String {
    line.map_or_else(|| plain(path), |line| format!("{}:{line}", plain(path)))
}
