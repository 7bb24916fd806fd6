//! The splitter, the shortener and the parser, each against a slow twin.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};
use truetally::internals::{self, Frame, Parser, Shortener, Splitter};
use truetally::{Capture, Format, Options, Origin};

use crate::common;

/// Reads a value through the parser's own accessors. Numbers become doubles, as in JavaScript.
fn to_serde(value: internals::Value<'_>) -> Value {
    if value.is_object() {
        value.members().map(|(key, _)| (key.to_owned(), to_serde(value.get(key)))).collect()
    } else if value.is_array() {
        value.elements().map(to_serde).collect()
    } else {
        let scalar = value.str().map(Value::from).or(value.bool().map(Value::from));
        scalar.or(value.number().map(Value::from)).unwrap_or_default()
    }
}

fn with_doubles(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(with_doubles).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, value)| (key, with_doubles(value))).collect()
        }
        other => other,
    }
}

fn parse(text: &[u8]) -> Option<Value> {
    Parser::default().parse(&mut [text, &[b'7'; 64]].concat(), text.len(), to_serde)
}

/// JSON text, with escapes, repeated keys, odd numbers and white space.
fn json_text() -> impl Strategy<Value = String> {
    let string = r#""([a-c é😀]|\\[nt"\\/]|\\u00[0-9a-f]{2}|\\ud83d\\ude00|\\\\ud83d){0,40}""#;
    let number = r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,2})?";
    prop_oneof![string, number, "true|false|null"].prop_recursive(4, 40, 5, |value| {
        let member =
            (r#" ?"[ab]?"\t?"#, value.clone()).prop_map(|(key, value)| format!("{key}: {value}"));
        prop_oneof![
            prop::collection::vec(value, 0..5).prop_map(|items| format!("[{}]", items.join(" ,"))),
            prop::collection::vec(member, 0..5)
                .prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    })
}

/// A JSON array of strings, some long and some near the longest id, with other long runs between.
fn long_strings() -> impl Strategy<Value = String> {
    let piece = r#"([ax é€😀]|\\[nt"\\/]){1,9}|€|\\\\|\\"|[0-9,]{9}"#;
    let rare = r"|\\u00e9|\\b|\\ud83d|\\ud83d\\ude00";
    let run = (piece, prop_oneof![0..4_usize, 240..300_usize, 0..900_usize], rare)
        .prop_map(|(piece, times, rare)| piece.repeat(times) + &rare);
    let string = prop::collection::vec(run, 1..3).prop_map(|runs| format!("\"{}\"", runs.concat()));
    let value = prop_oneof![4 => string, 1 => Just("1, ".repeat(400) + "1")];
    prop::collection::vec(value, 1..4).prop_map(|values| format!("[{}]", values.join(",")))
}

fn shortened(text: &[u8]) -> Vec<u8> {
    let mut text = text.to_vec();
    let len = Shortener::default().shorten(&mut text);
    text.truncate(len);
    text
}

proptest! {
    #![proptest_config(common::seeded(1024))]

    #[test]
    fn shortening_changes_only_the_middle_of_strings_too_long_for_an_id(text in long_strings()) {
        let read = |value: &Value| match value.as_str() {
            Some(text) if text.encode_utf16().count() > 256 => json!([text.chars().take(32).collect::<String>()]),
            _ => value.clone(),
        };
        let read = |text: &[u8]| Some(parse(text)?.as_array()?.iter().map(read).collect::<Vec<_>>());
        prop_assert_eq!(read(&shortened(text.as_bytes())).unwrap(), read(text.as_bytes()).unwrap());
    }

    #[test]
    fn shortening_hides_no_damage(
        text in long_strings(),
        at: Index,
        byte in prop::sample::select(b"\"\\ux\t\0\x1f\x80\xc3\xff".to_vec()),
        insert: bool,
    ) {
        let mut text = text.into_bytes();
        let at = at.index(text.len());
        text.splice(at..at + usize::from(!insert), [byte]);
        prop_assert_eq!(parse(&shortened(&text)).is_some(), parse(&text).is_some());
    }

    #[test]
    fn the_parser_reads_what_serde_json_reads(text in json_text()) {
        let expected = with_doubles(serde_json::from_str(&text).unwrap());
        prop_assert_eq!(parse(text.as_bytes()), Some(expected));
    }

    #[test]
    fn the_parser_rejects_what_serde_json_rejects(
        text in json_text(),
        at: Index,
        byte in prop::sample::select(b"\"\\{}[],:-+.e0 \0\x01\xff".to_vec()),
        insert: bool,
    ) {
        let mut text = text.into_bytes();
        let at = at.index(text.len());
        text.splice(at..at + usize::from(!insert), [byte]);
        // Skipping a value accepts lone surrogates and huge exponents, as JavaScript does.
        let is_json = str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        let in_range = !serde_json::from_slice::<Value>(&text).is_err_and(|error| error.to_string().contains("out of range"));
        prop_assume!(in_range);
        prop_assert_eq!(parse(&text).is_some(), is_json, "{}", text.escape_ascii());
    }

    #[test]
    fn the_splitter_finds_the_lines_that_split_finds(
        lines in prop::collection::vec("[ab\r]{0,4}|[ab\r]{120,300}", 0..12),
        bound in 100..280_usize,
        chunk in 1..400_usize,
    ) {
        let text = lines.join("\n");
        let within = |line: &str| Some(line.strip_suffix('\r').unwrap_or(line)).filter(|line| line.len() <= bound).map(Vec::from);
        let expected: Vec<_> = text.split_terminator('\n').map(within).collect();

        let (mut splitter, mut found) = (Splitter::new(bound), Vec::new());
        for chunk in text.as_bytes().chunks(chunk).chain([&[][..]]) {
            splitter.spare()[..chunk.len()].copy_from_slice(chunk);
            splitter.commit(chunk.len());
            if chunk.is_empty() {
                splitter.close();
            }
            while let Some(frame) = splitter.next_frame() {
                match frame {
                    Frame::Line { padded, len } => found.push(Some(padded[..len].to_vec())),
                    Frame::Piece { last, .. } => found.extend(last.then_some(None)),
                }
            }
        }
        prop_assert_eq!(found, expected);
    }
}

#[test]
fn json_that_only_javascript_writes_is_accepted() {
    for (text, expected) in [
        (r#"["\ud83d"]"#, json!(["\u{fdd0}"])),
        (r#"["\uDE00\ud83d\ud83d\ude00"]"#, json!(["\u{fdd0}\u{fdd0}😀"])),
        (r#"["\\\ud83d\\ud83d"]"#, json!(["\\\u{fdd0}\\ud83d"])),
        ("[100000000000000000000000]", json!([1e23])),
        ("[-100000000000000000000000]", json!([-1e23])),
        ("[1e-400]", json!([0.0])),
    ] {
        assert_eq!(parse(text.as_bytes()), Some(expected), "{text}");
    }
}

#[test]
fn the_splitter_never_holds_more_than_one_bound() {
    let mut splitter = Splitter::new(truetally::MAX_EVENT_BYTES);
    let mut held = 0;
    for _ in 0..100 {
        let count = splitter.spare().len();
        splitter.commit(count);
        held += count;
        assert!(count > 0 && held <= truetally::MAX_EVENT_BYTES + "\r\n".len());
        if splitter.next_frame().is_some() {
            held = 0;
        }
    }
}

#[test]
fn a_long_string_is_shortened_wherever_its_escapes_fall() {
    for indent in 0..64 {
        let text = format!(r#"{:indent$}["{}"]"#, "", r#"é\\\"\n😀"#.repeat(1000) + "!");
        let short = shortened(text.as_bytes());
        assert!(short.len() < 600 && parse(&short).is_some(), "{}", short.escape_ascii());
    }
}

#[test]
fn chunks_decide_nothing_about_odd_lines() {
    for (what, text) in [
        ("an object after a long prefix", format!("{} {{\"a\":1}}\n", "x".repeat(600))),
        ("a string that is cut past the bound", format!("{{\"a\":\"{}\"}}\n", "x".repeat(3000))),
        ("returns before a server-sent comment", "\r\r\r\r\r\r\r\r\r\r:\r{\"torn\n".into()),
    ] {
        let read = |size| {
            let mut options = Options::default();
            (options.format, options.max_event_bytes) =
                (Format::from_name("claude-transcript"), 500);
            let mut capture = Capture::new(Origin::new("a"), &options);
            text.as_bytes().chunks(size).try_for_each(|chunk| capture.feed(chunk))?;
            capture.finish()?.summary()
        };
        assert_eq!(read(usize::MAX), read(7), "{what}");
    }
}
