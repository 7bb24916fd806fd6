//! Shortening a text does not change whether it is JSON, or any string that could be an id.

#![no_main]

use truetally::internals::{Parser, Shortener, Value};

/// The strings of `value`, with those that are too long for an id cut to their start.
fn strings(value: Value<'_>, found: &mut Vec<(bool, String)>) {
    found.extend(value.str().map(|text| {
        let is_long = text.encode_utf16().count() > 256;
        (is_long, text.chars().take(if is_long { 20 } else { 256 }).collect())
    }));
    let members = value.members().map(|(_, member)| member);
    value.elements().chain(members).for_each(|inner| strings(inner, found));
}

fn parse(text: &[u8]) -> Option<Vec<(bool, String)>> {
    let mut found = Vec::new();
    let mut padded = [text, &[0; 64]].concat();
    Parser::default().parse(&mut padded, text.len(), |value| strings(value, &mut found))?;
    Some(found)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Every other piece is repeated, since random bytes seldom make a long string.
    let pieces = data.split(|&byte| byte == b'|').enumerate();
    let pieces = pieces.map(|(nth, piece)| match nth % 2 {
        0 => piece.to_vec(),
        _ => piece.repeat(1200 / piece.len().max(1)),
    });
    let text = [b"[\"", &pieces.take(9).flatten().collect::<Vec<_>>()[..], b"\"]"].concat();
    let mut short = text.clone();
    let len = Shortener::default().shorten(&mut short);
    assert_eq!(parse(&short[..len]), parse(&text));
});
