//! The validator against its twin and the parser, and the decoders with and without it.

use proptest::prelude::*;
use proptest::sample::Index;
use truetally::internals::Validator;
use truetally::{Capture, Options, Origin};

use crate::common;
use crate::validator_twin::check;

/// An object as programs write one, with keys that repeat, and tokens across the ends of blocks.
fn plain_object() -> impl Strategy<Value = String> {
    let string =
        r#""([a{}\[\]:,0 é😀\u{fdd0}]|\\[ntbfr"\\/]|\\u00[0-9a-fA-F]{2}|\\ud83d|x{60}){0,9}""#;
    let number = r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,3})?";
    let object = |value: BoxedStrategy<String>| {
        let key = r#""([ab:,{]{0,2}|k{50,140})""#;
        let member = (key, value).prop_map(|(key, value)| format!("{key}:{value}"));
        prop::collection::vec(member, 0..5).prop_map(|members| format!("{{{}}}", members.join(",")))
    };
    let value =
        prop_oneof![string, number, "true|false|null"].prop_recursive(4, 30, 4, move |value| {
            let items = prop::collection::vec(value.clone(), 0..4);
            prop_oneof![items.prop_map(|items| format!("[{}]", items.join(","))), object(value)]
        });
    object(value.boxed())
}

proptest! {
    #![proptest_config(common::seeded(150))]

    #[test]
    fn a_plain_object_is_accepted_and_damage_is_judged_as_the_twin_judges_it(
        text in plain_object(),
        edits in prop::collection::vec((any::<Index>(), 0..3_usize, any::<Index>()), 12),
    ) {
        prop_assert!(check(text.as_bytes()));
        for (at, removed, byte) in edits {
            let (mut text, at) = (text.clone().into_bytes(), at.index(text.len()));
            let byte = byte.get(b"\"\"\\\\{}[],:-+.e01un \0\x1f\x80\xff");
            text.splice(at..at + removed.min(1), (removed < 2).then_some(*byte));
            check(&text);
        }
    }
}

#[test]
fn each_rule_holds_wherever_a_block_ends() {
    let valid = ["0", "-0", "10.05", "[]", "[{},[null]]", r#""\\""#, r#""\u00e9\"""#, r#"{"":0}"#];
    let refused = [
        "",
        "00",
        "-",
        "-01",
        "1.",
        ".5",
        "1.2.3",
        "1e5",
        "1null",
        "nul",
        "nulll",
        "true0",
        " 1",
        "[1,]",
        "[,1]",
        "[1}",
        r#"["a":1]"#,
        r#"["a""b"]"#,
        "{1:2}",
        r#"{"a"}"#,
        r#"{"a":1,}"#,
        r#"{"a":1,2}"#,
        r#"{"a":"b":1}"#,
        r#"{"\n":1}"#,
        r#""\x""#,
        r#""\u12g4""#,
        r#""\""#,
        "\"\t\"",
        r#""a"1"#,
        "1}{",
        "1},{",
        "1}",
    ];
    for indent in 0..66 {
        let text = |value| format!(r#"{{"{:indent$}":{value}}}"#, "");
        for value in valid.into_iter().chain(refused) {
            assert_eq!(check(text(value).as_bytes()), valid.contains(&value), "{}", text(value));
        }
    }
    let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert!(check(nested(30).as_bytes()) && !check(nested(31).as_bytes()));
    assert!(!check(format!(r#"{{"a":{}}}"#, "9".repeat(400)).as_bytes()));
    assert!(!check(format!("{{\"a\":\"{0}\n{0}\"}}", "x".repeat(200)).as_bytes()));
}

#[test]
fn each_escape_in_a_long_string_is_judged_wherever_it_falls() {
    let valid = [r"\n", r#"\""#, r"\\", r"\\n", r#"\\\""#, r"\\\\", r"\/", r"\u00e9", "é"];
    let refused = [r"\x", r"\\\x", r#"\\""#, "\"", "\t", r"\u00g9", r"\é", r"\N", r"\2"];
    // An escaped backslash early on changes the way in which the rest is checked.
    for start in ["", r"\\"] {
        for at in (115..135).chain(185..200) {
            for part in valid.into_iter().chain(refused) {
                let text = format!(r#"{{"a":"{:130}{start}{:at$}{part}{:200}"}}"#, "", "", "");
                assert_eq!(
                    check(text.replace(' ', "x").as_bytes()),
                    valid.contains(&part),
                    "{text}"
                );
            }
        }
    }
}

#[test]
fn a_line_with_too_many_runs_of_keys_is_left_to_the_parser() {
    let accepts = |runs: usize| {
        let text = format!(r#"{{"a":[{}0]}}"#, r#"{"b":0},"#.repeat(runs - 1));
        let padded = [text.as_bytes(), &[0; 64]].concat();
        Validator::default().read(&padded, text.len(), |root| root.get("a").is_array())
    };
    assert_eq!([1023, 1024, 2049].map(accepts), [Some(true), None, None]);
}

/// Keeping remarks about activity sends every line to the parser.
#[test]
fn every_recording_has_the_same_entries_with_the_parser_alone() {
    let entries = |text: &[u8], activity| {
        let mut options = Options::default();
        (options.audit, options.projects) = (true, true);
        options.remarks.activity = activity;
        let mut capture = Capture::new(Origin::new("a"), &options);
        let mut state = capture.feed(text).and_then(|()| capture.finish()).ok()?;
        let mut entries = vec![format!("{:?}", state.summary())];
        state.entries(|entry| entries.push(format!("{entry:?}"))).ok()?;
        Some(entries)
    };
    let (mut validator, mut validated) = (Validator::default(), 0);
    for path in common::scenarios().iter().flat_map(|folder| common::streams(folder)) {
        let text = common::text(&path);
        assert_eq!(entries(&text, false), entries(&text, true), "{}", path.display());
        for line in text.split(|&byte| byte == b'\n').take(3) {
            validated += validator.read(&[line, &[0; 64]].concat(), line.len(), |_| 1).unwrap_or(0);
        }
    }
    assert!(validated > 100);
}
